import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

from paperkit import read_events
from paperkit.analysis.fine_tuning import RecentPlay
from paperkit.errors import PaperkitError
from paperkit.papers.profiles import SMOKE
from paperkit.training.engagement import SessionCount
from paperkit.training.networks import build_task
from paperkit.training.runs import Run

PLAYERS = pd.Index([f"p{number:03}" for number in range(160)])
TRUTH = pd.DataFrame({"builds": np.arange(160) % 2, "rich": np.arange(160) // 2 % 2}, PLAYERS).astype(float)


@pytest.fixture(scope="module", params=["Structformer-Tiny", "player2vec-medium"])
def case(request, events, tmp_path_factory):
    """Players with one to nine sessions. The untrained encoder, and what it reads."""
    rng = np.random.default_rng(0)
    rows = [
        (player, 60 * session + minute, "build" if rng.random() < 0.1 + 0.8 * builds else "fight", rng.normal(4 * rich))
        for place, (player, builds, rich) in enumerate(TRUTH.itertuples())
        for session in range(1 + place % 9)
        for minute in range(5)
    ]
    player, minutes, event, gold = zip(*rows, strict=True)
    log = read_events(events(player, minutes, event=event, gold=gold))
    if request.param in SMOKE.player2vec.sizes:
        spec = SMOKE.player2vec.spec(SMOKE.player2vec.prepare(log), request.param, 0)
    else:
        spec = SMOKE.structformer.spec(SMOKE.structformer.prepare(log), SessionCount(), request.param, 0)
    return build_task(spec, torch.device("cpu")).model, Run(tmp_path_factory.mktemp("run"), spec), log


def test_a_players_vector_does_not_depend_on_the_others(case):
    encoder, run, log = case
    together = RecentPlay.of(run, log).embed(encoder, PLAYERS[::-1])
    alone = RecentPlay.of(run, log.select(pl.Series(["p008"]))).embed(encoder, pd.Index(["p008"]))
    np.testing.assert_allclose(together.loc[["p008"]], alone, atol=1e-4)
    assert not np.allclose(together.loc[["p017"]], alone, atol=1e-3)


def test_a_player_who_is_not_in_the_log_gets_nobody_elses_vector(case):
    encoder, run, log = case
    with pytest.raises(PaperkitError, match="no play by 'stranger'"):
        RecentPlay.of(run, log).embed(encoder, pd.Index(["p008", "stranger"]))


def test_a_copy_learns_several_tasks_with_gaps_in_their_labels(case):
    encoder, run, log = case
    before = {name: weight.clone() for name, weight in encoder.state_dict().items()}
    shown = TRUTH[:120].mask(np.random.default_rng(0).random((120, 2)) < 0.3)
    extras = pd.DataFrame({"nothing": 1.0}, PLAYERS)
    found = RecentPlay.of(run, log).fine_tune(encoder, shown, extras, PLAYERS[120:], steps=10, seed=0)
    assert ((found > 0) == TRUTH[120:]).mean().min() > 0.85
    torch.testing.assert_close(encoder.state_dict(), before)
