"""Partitions: sorted Parquet files of whole players. Writing them, and finding the one that holds a player."""

import math
import shutil
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Self, TypeVar

import polars as pl

from paperkit import store
from paperkit.events.repeats import without_repeats
from paperkit.events.splits import draws
from paperkit.events.stages import group_and_sort
from paperkit.readers.names import CARRIED, EVENT_ID, FROM_BELOW, NAME, ORDER

ROWS = 500_000
_CELLS = 64 * ROWS  # so that a very wide log has smaller partitions
_MOST_OPEN = 32  # polars holds tens of megabytes for each file that it is writing
_GROUP = " group"  # no column of a log starts with a space
_CARRIED = pl.selectors.starts_with(*CARRIED)
PLAYERS = "players.parquet"


def rows_for(columns: int) -> float:
    return min(ROWS, _CELLS / columns)


def partition_by_player(rows: pl.LazyFrame, sizes: pl.DataFrame, scratch: Path) -> list[pl.LazyFrame]:
    """The rows in buckets of whole players. `sizes` has each `player` and their `len`."""
    count = math.ceil(int(sizes["len"].sum()) / rows_for(len(rows.collect_schema())))
    locations = (draws(sizes["player"], "partition") * count).astype("int64")
    placed = rows.join(
        sizes.select("player", partition=locations).lazy(), on="player", how="left", maintain_order="left"
    )
    return _bucketed(placed, count, scratch)


def buckets_of(rows: pl.LazyFrame, owner: pl.Expr, scratch: Path) -> Iterator[pl.DataFrame]:
    """The rows in frames that fit in memory. Those with the same `owner`, which is a hash, stay together."""
    count = math.ceil(int(rows.select(pl.len()).collect().item()) / rows_for(len(rows.collect_schema())))
    return (bucket.collect() for bucket in _bucketed(rows.with_columns(partition=owner % count), count, scratch))


def _bucketed(placed: pl.LazyFrame, count: int, scratch: Path) -> list[pl.LazyFrame]:
    if count <= _MOST_OPEN:
        _split(placed, "partition", scratch / "buckets")
    else:  # in two passes, each with few files open
        _split(
            placed.with_columns(pl.col("partition").mod(math.isqrt(count)).alias(_GROUP)), _GROUP, scratch / "groups"
        )
        for group in sorted((scratch / "groups").iterdir()):
            _split(_scan(group), "partition", scratch / "buckets")
            shutil.rmtree(group)
    return [_scan(bucket) for bucket in sorted((scratch / "buckets").iterdir())]


def _split(rows: pl.LazyFrame, key: str, folder: Path) -> None:
    rows.sink_ipc(pl.PartitionBy(folder, key=key, include_key=False), mkdir=True, compression="lz4")


def _scan(folder: Path) -> pl.LazyFrame:
    return pl.scan_ipc(list(folder.iterdir()), glob=False, hive_partitioning=False)


def write_partitions(
    buckets: list[pl.LazyFrame], gap: timedelta, passive: Sequence[str], folder: Path
) -> tuple[pl.DataFrame, Counter[str], Counter[str]]:
    """Sorts and writes each bucket. Returns the players, the counts, and the rows that were left out, by event."""

    def write(number: int) -> tuple[pl.DataFrame, Counter[str], Counter[str]]:
        counts: Counter[str] = Counter()
        rows = buckets[number].collect()
        ordered, name = _order(rows, gap, passive, counts), NAME if NAME in rows else "event"
        gone = _tally(rows[name]) - _tally(ordered[name]) if ordered.height < rows.height else Counter()
        events = ordered.drop(_CARRIED)
        write_partition(events, folder, number)
        return count_players(events, number), counts, gone

    players, counts, gone = zip(*overlapped(write, range(len(buckets))), strict=True)
    table = pl.concat(players).sort("player")
    table.write_parquet(folder / PLAYERS)
    return table, sum(counts, Counter()), sum(gone, Counter())


def count_players(events: pl.DataFrame, partition: int) -> pl.DataFrame:
    players = events.group_by("player").agg(events=pl.len(), sessions=pl.col("session").max() + 1)
    return players.cast({"events": pl.Int64, "sessions": pl.Int64}).with_columns(partition=partition)


def _tally(names: pl.Series) -> Counter[str]:
    return Counter(dict(names.value_counts().rows()))


def copy_partitions(frames: Iterable[pl.DataFrame], folder: Path) -> pl.DataFrame:
    """Writes frames of whole players that are sorted already. Returns each `player`'s `partition`."""
    locations = []
    for number, events in enumerate(frames):
        write_partition(events, folder, number)
        locations.append(events.select(pl.col("player").unique(maintain_order=True), partition=number))
    return pl.concat(locations)


def write_partition(events: pl.DataFrame, folder: Path, number: int) -> None:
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


_MANY_FILES = 16


@dataclass(frozen=True)
class PartitionIndex:
    """A log's files, and which of them holds each player."""

    folder: Path
    locations: pl.DataFrame  # `player` and `partition`

    def files(self) -> list[pl.LazyFrame]:
        return [pl.scan_parquet(path, glob=False) for path in sorted(self.folder.glob("part-*.parquet"))]

    def holding(self, players: pl.DataFrame) -> Iterator[tuple[pl.LazyFrame, pl.DataFrame]]:
        """Each file that has any of these players, with their rows of the table. So no file is matched against all."""
        files, placed = self.files(), players.join(self.locations, on="player").sort("partition", maintain_order=True)
        return ((files[own["partition"][0]], own) for own in placed.partition_by("partition"))

    def is_too_wide_for(self, players: int) -> bool:
        """Whether each pass over so few players would mostly read the others."""
        return len(self.files()) > _MANY_FILES and 0 < players < self.locations.height / 4

    def compacted(self, key: str, frames: Iterable[pl.DataFrame]) -> Self:
        """The index of a stored copy of just these frames of whole players, joined into files of the usual size."""

        def build(folder: Path) -> None:
            ordered = (events.sort("player", maintain_order=True) for events in joined_up(frames))
            copy_partitions(ordered, folder).write_parquet(folder / PLAYERS)

        # Beside the logs, so that those of a daily job go with its cache.
        folder = store.entry(str(self.folder.parents[1] / "samples" / store.digest(self.folder.name, key)), build)
        return type(self)(folder, pl.read_parquet(folder / PLAYERS, glob=False))


def joined_up(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Small frames, as of a few players of each partition, in frames of the usual size."""
    bucket: list[pl.DataFrame] = []
    for frame in frames:
        if bucket and sum(map(len, bucket)) + frame.height > rows_for(frame.width):
            yield pl.concat(bucket)
            bucket = []
        bucket.append(frame)
    if bucket:
        yield pl.concat(bucket)


A = TypeVar("A")
B = TypeVar("B")
_AT_ONCE = 2


def overlapped(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """As `map`. Unlike an executor's own, it holds only a few results, so memory does not grow with the log."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        running: deque[Future[B]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > _AT_ONCE:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
