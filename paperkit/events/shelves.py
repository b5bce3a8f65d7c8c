"""The Parquet files of a log, and which of them holds each player."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from paperkit import store
from paperkit.events import partitions

_MANY_FILES = 16


@dataclass(frozen=True)
class Shelf:
    folder: Path
    homes: pl.DataFrame  # `player` and `partition`

    def files(self) -> list[pl.LazyFrame]:
        return [pl.scan_parquet(path, glob=False) for path in sorted(self.folder.glob("part-*.parquet"))]

    def holding(self, players: pl.DataFrame) -> Iterator[tuple[pl.LazyFrame, pl.DataFrame]]:
        """Each file that has any of these players, with their rows of the table. So no file is matched against all."""
        files, placed = self.files(), players.join(self.homes, on="player").sort("partition", maintain_order=True)
        return ((files[own["partition"][0]], own) for own in placed.partition_by("partition"))

    def is_too_wide_for(self, players: int) -> bool:
        """Whether each pass over so few players would mostly read the others."""
        return len(self.files()) > _MANY_FILES and 0 < players < self.homes.height / 4

    def gathered(self, key: str, frames: Iterable[pl.DataFrame]) -> Self:
        """A shelf in the store with just these frames of whole players, joined into files of the usual size."""

        def build(folder: Path) -> None:
            ordered = (events.sort("player", maintain_order=True) for events in _joined(frames))
            partitions.copy_partitions(ordered, folder).write_parquet(folder / partitions.PLAYERS)

        folder = store.entry(f"cache/samples/{store.digest(self.folder.name, key)}", build)
        return type(self)(folder, pl.read_parquet(folder / partitions.PLAYERS, glob=False))


def _joined(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    pile: list[pl.DataFrame] = []
    for frame in frames:
        if pile and sum(map(len, pile)) + frame.height > partitions.rows_for(frame.width):
            yield pl.concat(pile)
            pile = []
        pile.append(frame)
    yield pl.concat(pile)
