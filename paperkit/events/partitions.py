"""Events to sorted Parquet files of whole players, with counts of what only a player's rows together can show."""

import math
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path

import polars as pl

from paperkit.events.overlap import overlapped
from paperkit.events.repeats import without_repeats
from paperkit.events.splits import draws
from paperkit.events.stages import CARRIED, EVENT_ID, FROM_BELOW, NAME, ORDER, group_and_sort

ROWS = 500_000
_CELLS = 64 * ROWS  # so that a very wide log has smaller partitions
_MOST_OPEN = 32  # polars holds tens of megabytes for each file that it is writing
_HEAP = " heap"  # no column of a log starts with a space
_CARRIED = pl.selectors.starts_with(*CARRIED)
PLAYERS = "players.parquet"


def rows_for(columns: int) -> float:
    return min(ROWS, _CELLS / columns)


def deal(rows: pl.LazyFrame, sizes: pl.DataFrame, scratch: Path) -> list[pl.LazyFrame]:
    """The rows in piles of whole players. `sizes` has each `player` and their `len`."""
    count = math.ceil(int(sizes["len"].sum()) / rows_for(len(rows.collect_schema())))
    homes = (draws(sizes["player"], "partition") * count).astype("int64")
    placed = rows.join(sizes.select("player", partition=homes).lazy(), on="player", how="left", maintain_order="left")
    return _dealt(placed, count, scratch)


def piles_of(rows: pl.LazyFrame, owner: pl.Expr, scratch: Path) -> Iterator[pl.DataFrame]:
    """The rows in frames that fit in memory. Those with the same `owner`, which is a hash, stay together."""
    count = math.ceil(int(rows.select(pl.len()).collect().item()) / rows_for(len(rows.collect_schema())))
    return (pile.collect() for pile in _dealt(rows.with_columns(partition=owner % count), count, scratch))


def _dealt(placed: pl.LazyFrame, count: int, scratch: Path) -> list[pl.LazyFrame]:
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


def write_partitions(
    piles: list[pl.LazyFrame], gap: timedelta, passive: Sequence[str], folder: Path
) -> tuple[pl.DataFrame, Counter[str], Counter[str]]:
    """Sorts and writes each pile. Returns the players, the counts, and the rows that were left out, by event."""

    def write(number: int) -> tuple[pl.DataFrame, Counter[str], Counter[str]]:
        counts: Counter[str] = Counter()
        rows = piles[number].collect()
        ordered, name = _order(rows, gap, passive, counts), NAME if NAME in rows else "event"
        gone = _tally(rows[name]) - _tally(ordered[name]) if ordered.height < rows.height else Counter()
        events = ordered.drop(_CARRIED)
        _write_partition(events, folder, number)
        players = events.group_by("player").agg(events=pl.len(), sessions=pl.col("session").max() + 1)
        return players.with_columns(partition=number), counts, gone

    players, counts, gone = zip(*overlapped(write, range(len(piles))), strict=True)
    table = pl.concat(players).cast({"events": pl.Int64, "sessions": pl.Int64}).sort("player")
    table.write_parquet(folder / PLAYERS)
    return table, sum(counts, Counter()), sum(gone, Counter())


def _tally(names: pl.Series) -> Counter[str]:
    return Counter(dict(names.value_counts().rows()))


def copy_partitions(frames: Iterable[pl.DataFrame], folder: Path) -> pl.DataFrame:
    """Writes frames of whole players that are sorted already. Returns each `player`'s `partition`."""
    homes = []
    for number, events in enumerate(frames):
        _write_partition(events, folder, number)
        homes.append(events.select(pl.col("player").unique(maintain_order=True), partition=number))
    return pl.concat(homes)


def _write_partition(events: pl.DataFrame, folder: Path, number: int) -> None:
    events.write_parquet(folder / f"part-{number:05}.parquet", compression="lz4", statistics=False)


def _order(rows: pl.DataFrame, gap: timedelta, passive: Sequence[str], counts: Counter[str]) -> pl.DataFrame:
    counts["redelivered"] += rows.height - (rows := without_repeats(rows)).height
    steps = rows.select("row", "player", "time").drop_nulls().sort("row").select(pl.col("time").diff().over("player"))
    counts["pairs"] += steps["time"].count()
    counts["backwards"] += int((steps["time"] < timedelta()).sum())
    ordered = group_and_sort(_renumbered(rows), gap, passive)
    counts["never timed"] += rows.height - ordered.height
    counts["untimed"] += rows["time"].null_count() - (rows.height - ordered.height)
    time = pl.col("time")
    tied = ordered.filter((time == time.shift(1)) | (time == time.shift(-1))).drop(
        "row", _CARRIED - pl.selectors.starts_with(EVENT_ID)
    )
    counts["identical"] += tied.height - tied.n_unique()
    return ordered


def _renumbered(rows: pl.DataFrame) -> pl.DataFrame:
    """A player's events of one time trade their `row`, so that it puts them in the order that the source gives."""
    orders = [*sorted(name for name in rows.columns if name.startswith(ORDER)), *[FROM_BELOW] * (FROM_BELOW in rows)]
    if not orders:
        return rows
    ranks = (pl.when(pl.col("time").is_not_null()).then(name) for name in orders)
    return rows.sort("player", "time", *ranks, "row").with_columns(rows.sort("player", "time", "row")["row"])
