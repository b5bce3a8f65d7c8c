"""Events to sorted Parquet files of whole players, with counts of what only a player's rows together can show."""

import math
import shutil
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

import polars as pl

from paperkit.events.overlap import overlapped
from paperkit.events.splits import draws
from paperkit.events.stages import EVENT_ID, group_and_sort

ROWS = 500_000
_CELLS = 64 * ROWS  # so that a very wide log has smaller partitions
_MOST_OPEN = 32  # polars holds tens of megabytes for each file that it is writing
_HEAP = " heap"  # no column of a log starts with a space
PLAYERS = "players.parquet"


def rows_for(columns: int) -> float:
    return min(ROWS, _CELLS / columns)


def deal(rows: pl.LazyFrame, sizes: pl.DataFrame, scratch: Path) -> list[pl.LazyFrame]:
    """The rows in piles of whole players. `sizes` has each `player` and their `len`."""
    count = math.ceil(int(sizes["len"].sum()) / rows_for(len(rows.collect_schema())))
    homes = (draws(sizes["player"], "partition") * count).astype("int64")
    placed = rows.join(sizes.select("player", partition=homes).lazy(), on="player", how="left", maintain_order="left")
    if count <= _MOST_OPEN:
        _split(placed, "partition", scratch / "piles")
    else:  # in two passes, each with few files open
        _split(placed.with_columns(pl.col("partition").mod(math.isqrt(count)).alias(_HEAP)), _HEAP, scratch / "heaps")
        for heap in sorted((scratch / "heaps").iterdir()):
            _split(_scan(heap), "partition", scratch / "piles")
            shutil.rmtree(heap)
    return [_scan(pile) for pile in sorted((scratch / "piles").iterdir())]


def _split(rows: pl.LazyFrame, key: str, folder: Path) -> None:
    rows.sink_ipc(pl.PartitionBy(folder, key=key, include_key=False), mkdir=True, compression="lz4")


def _scan(folder: Path) -> pl.LazyFrame:
    return pl.scan_ipc(list(folder.iterdir()), glob=False, hive_partitioning=False)


def write_partitions(piles: list[pl.LazyFrame], gap: timedelta, folder: Path) -> tuple[pl.DataFrame, Counter[str]]:
    """Sorts and writes each pile. Returns the players, and the counts."""

    def write(number: int) -> tuple[pl.DataFrame, Counter[str]]:
        counts: Counter[str] = Counter()
        ordered = _order(piles[number].collect(), gap, counts)
        _write_partition(ordered, folder, number)
        players = ordered.group_by("player").agg(events=pl.len(), sessions=pl.col("session").max() + 1)
        return players.with_columns(partition=number), counts

    players, counts = zip(*overlapped(write, range(len(piles))), strict=True)
    table = pl.concat(players).cast({"events": pl.Int64, "sessions": pl.Int64}).sort("player")
    table.write_parquet(folder / PLAYERS)
    return table, sum(counts, Counter())


def copy_partitions(frames: Iterable[pl.DataFrame], folder: Path) -> pl.DataFrame:
    """Writes frames of whole players that are sorted already. Returns each `player`'s `partition`."""
    homes = []
    for number, events in enumerate(frames):
        _write_partition(events, folder, number)
        homes.append(events.select(pl.col("player").unique(maintain_order=True), partition=number))
    return pl.concat(homes)


def _write_partition(events: pl.DataFrame, folder: Path, number: int) -> None:
    events.write_parquet(folder / f"part-{number:05}.parquet", compression="lz4", statistics=False)


def _order(rows: pl.DataFrame, gap: timedelta, counts: Counter[str]) -> pl.DataFrame:
    if EVENT_ID in rows.columns:
        is_first = pl.struct(EVENT_ID, "player", "event", "time").is_first_distinct() | pl.col(EVENT_ID).is_null()
        merged = rows.sort("row").filter(is_first)
        counts["redelivered"] += rows.height - merged.height
        rows = merged
    steps = rows.select("row", "player", "time").drop_nulls().sort("row").select(pl.col("time").diff().over("player"))
    counts["pairs"] += steps["time"].count()
    counts["backwards"] += int((steps["time"] < timedelta()).sum())
    ordered = group_and_sort(rows, gap)
    counts["never timed"] += rows.height - ordered.height
    counts["untimed"] += rows["time"].null_count() - (rows.height - ordered.height)
    time = pl.col("time")
    tied = ordered.filter((time == time.shift(1)) | (time == time.shift(-1))).drop("row")
    counts["identical"] += tied.height - tied.n_unique()
    return ordered.drop(EVENT_ID, strict=False)
