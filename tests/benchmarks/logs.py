"""The workloads that read and tokenize a log. Each round starts from an empty store."""

import os
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

from paperkit import read_events
from paperkit.events.splits import split_players, training_players
from paperkit.papers import player2vec, structformer
from tests.reference import preprocessing as plain

KINDS = {"sub_event": "category", "tags": "list", **dict.fromkeys(("x0", "y0", "x1", "y1"), "number")}


def soccer():
    folder = os.environ.get("PAPERKIT_REFERENCE_DATA")
    return path if folder and (path := Path(folder) / "logs/soccer.parquet").is_file() else None


def prepare(contender, precision):
    """Reading, sessions and both tokenizers. Ours also infers the field kinds and writes all it makes to disk."""

    def ours():
        log = read_events(soccer())
        player2vec.PAPER.prepare(log)
        structformer.PAPER.prepare(log)

    def stock():
        events = plain.read(soccer())
        players = pl.Series(events["player"].unique().tolist())
        for tokenize, recipe in ((plain.text_ids, player2vec.PAPER), (plain.structured_arrays, structformer.PAPER)):
            training = training_players(split_players(players, recipe.validation)).to_list()
            tokenize(events, events[events["player"].isin(training)], KINDS, recipe.values_per_field)

    return lambda seed: partial(_in_empty_store, ours if contender == "ours" else stock)


def read(contender, precision, folder, suffix):
    """Ours reads the ten copies that `write_copies` made, and the reference is ours on one."""
    path = Path(folder) / f"{10 if contender == 'ours' else 1}.{suffix}"
    return lambda seed: partial(_in_empty_store, partial(read_events, path))


def write_copies(folder, suffix):
    """Each copy has players of its own."""
    rows = pl.scan_parquet(soccer())
    if suffix == "csv":
        rows = rows.with_columns(tags=pl.format("[{}]", pl.col("tags").cast(pl.List(pl.String)).list.join(", ")))
    for count in (1, 10):
        copies = pl.concat(rows.with_columns(pl.col("player") + f"-{copy}") for copy in range(count))
        getattr(copies, f"sink_{suffix}")(Path(folder) / f"{count}.{suffix}")


def _in_empty_store(work):
    with tempfile.TemporaryDirectory() as os.environ["PAPERKIT_HOME"]:
        work()
