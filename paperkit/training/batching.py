"""Choosing and ordering samples, for scoring and for augmentation."""

import numpy as np

from paperkit.tokenizers.arrays import owners_of


def fixed_subset(samples: np.ndarray, most: int | None) -> np.ndarray:
    """The same random choice for every model and seed, in the original order."""
    return np.sort(np.random.default_rng(0).permutation(samples)[:most])


def jittered(lengths: np.ndarray, reach: float, rng: np.random.Generator) -> np.ndarray:
    """An order for the items of samples that lie end to end. Each stays in its sample, and moves less than `reach`."""
    places = np.arange(lengths.sum()) + min(reach, 1e9) * rng.random(lengths.sum())
    return np.lexsort((places, owners_of(lengths)))
