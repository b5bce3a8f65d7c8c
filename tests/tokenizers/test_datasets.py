"""Nothing about validation players may reach what is fitted."""

from datetime import timedelta

import polars as pl
import pytest

from paperkit import read_events
from paperkit.papers.profiles import SMOKE

RECIPES = {"player2vec": SMOKE.player2vec, "structformer": SMOKE.structformer}


@pytest.mark.parametrize("paper", RECIPES)
def test_no_player_is_in_two_splits(log, paper):
    samples = RECIPES[paper].prepare(log).tokens.samples
    assert samples.select("player", "split").n_unique() == samples["player"].n_unique() == log.players.height
    held_out = samples.filter(split="validation")["player"].n_unique()
    assert held_out == round(RECIPES[paper].validation * log.players.height)


def fitted(recipe, frame):
    dataset = recipe.prepare(read_events(frame))
    files = {
        path.name: path.read_text() for path in dataset.folder.glob("*.json") if path.stem not in ("entry", "arrays")
    }
    return files, recipe.cuts(dataset, "multiclass") if recipe is SMOKE.structformer else None


@pytest.mark.parametrize("paper", RECIPES)
@pytest.mark.parametrize(("split", "matters"), [("validation", False), ("fit", True)])
def test_vocabularies_bins_scales_and_cuts_come_from_training_players_only(log, paper, split, matters):
    recipe = RECIPES[paper]
    frame = log.scan().select("player", "time", "event", "score", "item_id").collect()
    chosen = recipe.prepare(read_events(frame)).tokens.samples.filter(split=split)["player"].unique().sort()[:40]
    theirs = frame.filter(pl.col("player").is_in(chosen.implode()))
    wild = [
        theirs.with_columns(
            pl.col("time") + timedelta(days=40 * i), event=pl.lit("new"), score=1e9, item_id=pl.lit("z")
        )
        for i in range(1, 9)
    ]
    (files, cuts), (changed_files, changed_cuts) = fitted(recipe, frame), fitted(recipe, pl.concat([frame, *wild]))
    assert files
    assert all((files[name] != changed_files[name]) == matters for name in files)
    assert cuts is None or (cuts != changed_cuts) == matters
