"""Tokens as flat arrays with offsets, written a partition at a time and read through memory maps."""

import mmap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from paperkit import store

Chunk = tuple[pl.DataFrame, dict[str, np.ndarray]]


@dataclass(frozen=True)
class TokenArrays:
    """Sample i, a document or a session, owns the rows `offsets[i]:offsets[i + 1]` of every array."""

    samples: pl.DataFrame
    offsets: np.ndarray
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(cls, *chunks: Chunk) -> Self:
        """In memory, for what is used once."""
        samples = pl.concat(samples for samples, _ in chunks)
        arrays = {name: np.concatenate([arrays[name] for _, arrays in chunks]) for name in chunks[0][1]}
        return cls(samples, offsets_of(samples["length"].to_numpy()), arrays)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def release(self) -> None:
        """Pages that have been read count as this process's memory, and a cluster's scheduler may kill it for them."""
        owner: object
        for owner in self.arrays.values():
            while isinstance(owner, np.ndarray):
                owner = owner.base
            if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                owner.madvise(mmap.MADV_DONTNEED)

    def in_split(self, split: str) -> np.ndarray:
        return np.flatnonzero((self.samples["split"] == split).to_numpy())


def write_arrays(folder: Path, chunks: Iterable[Chunk]) -> None:
    """Each chunk is a table of samples with their `length`, and their rows of each array."""
    tables, layout = [], {}
    for samples, arrays in chunks:
        tables.append(samples)
        for name, array in arrays.items():
            layout[name] = {"dtype": array.dtype.str, "row": array.shape[1:]}
            with (folder / f"{name}.bin").open("ab") as file:
                array.tofile(file)
    pl.concat(tables, rechunk=True).write_parquet(folder / "samples.parquet")
    store.write_json(folder / "arrays.json", {"arrays": layout})


def open_arrays(folder: Path) -> TokenArrays:
    samples = pl.read_parquet(folder / "samples.parquet", glob=False)
    offsets = offsets_of(samples["length"].to_numpy())
    arrays = {
        name: np.asarray(np.memmap(folder / f"{name}.bin", layout["dtype"], "r", shape=(offsets[-1], *layout["row"])))
        for name, layout in store.read_json(folder / "arrays.json")["arrays"].items()
    }
    return TokenArrays(samples, offsets, arrays)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def chunks(samples: np.ndarray, size: int) -> list[np.ndarray]:
    return [samples[first : first + size] for first in range(0, len(samples), size)]


def batches_of(lengths: np.ndarray, rows: int) -> list[np.ndarray]:
    """The places of neighbouring samples, in batches of about this many rows. No sample is cut."""
    return np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(offsets_of(lengths)[:-1] // rows)) + 1)


def owners_of(lengths: np.ndarray) -> np.ndarray:
    """Each row's sample."""
    return np.repeat(np.arange(len(lengths)), lengths)


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start:start + length`, one after another, with no Python loop."""
    offsets = offsets_of(lengths)
    return np.asarray(np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1]))


@dataclass(frozen=True)
class Blocks:
    """Stretches of a flat token array."""

    starts: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: np.ndarray) -> Self:
        return type(self)(self.starts[which], self.lengths[which])

    @property
    def rows(self) -> np.ndarray:
        return spans(self.starts, self.lengths)

    def cut(self, size: int) -> Self:
        counts = -(-self.lengths // size)
        skipped = spans(np.zeros_like(counts), counts) * size
        remaining = np.repeat(self.lengths, counts) - skipped
        return type(self)(np.repeat(self.starts, counts) + skipped, remaining.clip(max=size))

    def last(self, size: int) -> Self:
        lengths = self.lengths.clip(max=size)
        return type(self)(self.starts + self.lengths - lengths, lengths)
