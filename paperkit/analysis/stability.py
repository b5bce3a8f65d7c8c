"""Whether clusters are real: do they come back in a resample, and is there a valley between them?"""

import warnings
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin
from threadpoolctl import ThreadpoolController

_THREADS = ThreadpoolController()  # with several, k-means adds up in an order that differs between runs
_RESAMPLES = 10
_VALLEY = 0.7  # the density between two clusters, as a share of the lower of their own


def find_centres(points: np.ndarray, count: int, seed: int, starts: int = 10) -> np.ndarray:
    """By k-means, the largest cluster first. Where too few points differ, there are fewer."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), _THREADS.limit(limits=1):
        fitted = KMeans(min(count, len(points)), n_init=starts, random_state=seed).fit(points)
    sizes = np.bincount(nearest(points, fitted.cluster_centers_))
    return np.asarray(fitted.cluster_centers_[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]])


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.asarray(pairwise_distances_argmin(points, centres))


def stability(points: np.ndarray, centres: np.ndarray, seed: int) -> np.ndarray:
    """Each cluster's mean Jaccard overlap with its best match among the clusters of a resample (Hennig, 2007)."""
    rng, own, overlaps = np.random.default_rng(seed), np.eye(len(centres))[nearest(points, centres)], []
    for _ in range(_RESAMPLES):
        again = find_centres(rng.choice(points, len(points)), len(centres), int(rng.integers(2**31)), starts=3)
        other = np.eye(len(again))[nearest(points, again)]
        shared = own.T @ other
        overlaps.append((shared / (own.sum(axis=0)[:, None] + other.sum(axis=0) - shared).clip(min=1)).max(axis=1))
    return np.asarray(np.mean(overlaps, axis=0))


def separate_groups(points: np.ndarray, count: int, seed: int) -> int:
    """How many groups are left when clusters with no valley between them are merged. One is a continuum.

    k-means cuts any cloud, and puts its cuts where the sample happens to be thin. So one half of the points places
    the clusters, and the other half is counted.
    """
    placing, counted = np.array_split(np.random.default_rng(seed).permutation(points), 2)
    centres = find_centres(placing, count, seed)
    clusters, joined = nearest(counted, centres), np.zeros((len(centres), len(centres)), bool)
    for a, b in combinations(range(len(centres)), 2):
        line = centres[b] - centres[a]
        joined[a, b] = not _has_valley((counted[np.isin(clusters, (a, b))] - centres[a]) @ line / (line @ line))
    return int(connected_components(joined, directed=False)[0])


def _has_valley(places: np.ndarray) -> bool:
    """Of points along the line from one centre, at 0, to another, at 1. The dip must be two standard errors deep."""
    start, *between, end = ((np.abs(places - middle) < 0.125).sum() for middle in (0, 0.375, 0.5, 0.625, 1))
    peak, dip = min(start, end), min(between)
    return bool(dip < _VALLEY * peak and peak - dip > 2 * np.sqrt(peak + dip))
