"""Which samples make up a step, and documents cut into blocks."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import TypeVar

import numpy as np

from paperkit.tokenizers.arrays import owners_of

Item = TypeVar("Item")


def shuffled_steps(samples: int, size: int, seed: int) -> Iterator[tuple[int, np.ndarray]]:
    """The epoch and the samples of each step, without end. Every epoch has its own random order."""
    for epoch in count():
        order = np.random.default_rng([seed, epoch]).permutation(samples)
        yield from ((epoch, step) for step in chunks(order, size))


def prefetched(items: Iterator[list[Item]]) -> Iterator[list[Item]]:
    """The same items, each made in a thread while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def chunks(samples: np.ndarray, size: int) -> list[np.ndarray]:
    return [samples[first : first + size] for first in range(0, len(samples), size)]


def fixed_subset(samples: np.ndarray, most: int | None) -> np.ndarray:
    """The same random choice for every model and seed, in the original order."""
    return np.sort(np.random.default_rng(0).permutation(samples)[:most])


def jittered(lengths: np.ndarray, reach: float, rng: np.random.Generator) -> np.ndarray:
    """An order for the items of samples that lie end to end. Each stays in its sample, and moves less than `reach`."""
    places = np.arange(lengths.sum()) + min(reach, 1e9) * rng.random(lengths.sum())
    return np.lexsort((places, owners_of(lengths)))
