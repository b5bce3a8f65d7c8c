"""A table with a row a player, from pieces in any order to one file, sorted by player.

Only a block is held. For a table of 0.5 GB that takes 0.3 GB of memory, where polars' sorting sink takes 1.2 GB.
"""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
from pyarrow import Table, concat_tables, feather

from paperkit import store
from paperkit.errors import PaperkitError
from paperkit.report.table_files import as_csv

_BLOCK = 50_000  # players
# What each command writes after `player`: the first column, and all that can follow.
_COLUMNS = {
    "embed": ("vectors", "encoder_0", r"(encoder|habits|topics|items|activity|state)_\d+"),
    "segment": ("segments", "segment", "name|probability"),
    "predict": (
        "predictions",
        "prediction",
        r"probability(_.*)?|reason_\d|observed|status|as_of|current|segment|"
        "action|recent_spend|value_at_risk|value_rank",
    ),
    "daily": ("daily scores", "prediction", r"probability(_.*)?|reason_\d|observed|status|as_of|segment(_name)?"),
}


def check_same_kind(path: Path, command: str) -> None:
    """A file is replaced only if it is empty, or has the columns that this command writes and no others."""
    if not path.exists() or not path.stat().st_size:
        return
    what, first, others = _COLUMNS[command]
    try:
        if path.suffix.lower() == ".csv":
            with path.open(encoding="utf-8-sig", newline="") as file:
                columns = next(csv.reader(file), [])
        else:  # pandas puts an index last
            columns = sorted(pq.read_schema(path).names, key=lambda name: name != "player")
    except (OSError, ValueError, csv.Error):
        columns = []
    if columns[:2] != ["player", first] or not all(re.fullmatch(others, name, re.DOTALL) for name in columns[2:]):
        raise PaperkitError(f"{path} exists, and is not just {what} from paperkit. Move it, or name another file.")


def merge_pieces(pieces: Iterable[pd.DataFrame], path: Path) -> int:
    """Each piece is indexed by player. `path` is a .csv or .parquet file. Returns the number of players."""
    with store.replacing(path) as scratch, tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        spooled = dict(_spool(pieces, Path(folder)))
        first = next(blocks := _blocks(spooled))
        if path.suffix.lower() == ".csv":
            for block in chain([first], blocks):
                with scratch.open("a", encoding="utf-8", newline="") as file:
                    file.write(as_csv(block.to_pandas(), float_format=None, header=block is first))
        else:
            with pq.ParquetWriter(scratch, first.schema, use_dictionary=False) as writer:
                for block in chain([first], blocks):
                    writer.write_table(block)
    return sum(map(len, spooled.values()))


def _spool(pieces: Iterable[pd.DataFrame], folder: Path) -> Iterator[tuple[Path, pl.Series]]:
    for number, piece in enumerate(pieces):
        rows = piece.sort_index().reset_index()
        rows.attrs = {}
        feather.write_feather(rows, path := folder / str(number), compression="uncompressed")
        yield path, pl.Series(rows["player"])


def _blocks(spooled: dict[Path, pl.Series]) -> Iterator[Table]:
    """A block's players are one stretch of each piece, and a mapped file reads only that."""
    everyone = pl.concat(spooled.values()).sort()
    for start in range(0, len(everyone), _BLOCK):
        low, high, parts = everyone[start], everyone[start : start + _BLOCK][-1], []
        for path, players in spooled.items():
            stretch = slice(players.search_sorted(low, side="left"), players.search_sorted(high, side="right"))
            parts.append(feather.read_table(path, memory_map=True)[stretch])
        yield concat_tables(parts).sort_by("player")
