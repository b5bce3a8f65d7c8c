"""Clusters, and whether they are real: do they come back in a resample, and is there a valley between them?"""

import warnings
from dataclasses import dataclass
from itertools import combinations, cycle
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

_THREADS = ThreadpoolController()  # with several, k-means adds up in an order that differs between runs
_RESAMPLES, _ITERATIONS = 10, 40
_SHRINKAGE = 0.1  # of the covariance, towards a round one
_VALLEY = 0.7  # the density between two clusters, as a share of the lower of their own


def find_centres(points: np.ndarray, count: int, seed: int, starts: int = 10) -> np.ndarray:
    """By k-means, the largest cluster first. Where too few points differ, there are fewer."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), _THREADS.limit(limits=1):
        fitted = KMeans(min(count, len(points)), n_init=starts, random_state=seed).fit(points)
    sizes = np.bincount(nearest(points, fitted.cluster_centers_))
    return np.asarray(fitted.cluster_centers_[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]])


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.asarray(cdist(points, centres, "sqeuclidean").argmin(axis=1))


@dataclass(frozen=True)
class Mixture:
    """Gaussians of equal weight that share one covariance, the largest first.

    k-means cuts across the widest direction, even if that only varies within groups. The covariance discounts it.
    scikit-learn's mixture learns its weights, and then spends segments on a few outliers.
    """

    whitening: np.ndarray  # (dimensions, dimensions): after it, each Gaussian is a standard one
    centres: np.ndarray  # whitened

    @classmethod
    def fit(cls, points: np.ndarray, count: int, seed: int, starts: int = 6) -> Self:
        """By expectation-maximisation from k-means. Where too few points differ, there are fewer Gaussians."""
        seeds = np.random.default_rng(seed).integers(2**31, size=starts).tolist()
        spaces = cycle([points, points / points.std(axis=0).clip(min=1e-9)])  # the second favours no direction
        with _THREADS.limit(limits=1):
            firsts = (
                nearest(x, find_centres(x, count, each, starts=1)) for each, x in zip(seeds, spaces, strict=False)
            )
            tried = [cls._improved(points, clusters) for clusters in firsts]
        best = max(tried, key=lambda found: found[0])[1]
        sizes = np.bincount(best.clusters(points))
        return cls(best.whitening, best.centres[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]])

    @classmethod
    def _improved(cls, points: np.ndarray, clusters: np.ndarray) -> tuple[float, Self]:
        """The mean log-likelihood, up to a constant, and its mixture."""
        shares, moments = np.eye(clusters.max() + 1)[clusters].T, points.T @ points
        floor, likelihood = 1e-6 * points.var(axis=0).mean() + 1e-12, -np.inf
        for _ in range(_ITERATIONS):
            sizes = shares.sum(axis=1).clip(min=1e-9)
            means = shares @ points / sizes[:, None]
            covariance = (moments - means.T * sizes @ means) / len(points)
            covariance += (_SHRINKAGE * covariance.diagonal().mean() + floor) * np.eye(len(moments))
            whitening = np.linalg.cholesky(np.linalg.inv(covariance))
            whitened, centres = points @ whitening, means @ whitening
            logits = centres @ whitened.T - np.square(centres).sum(axis=1, keepdims=True) / 2  # (clusters, points)
            shares = np.exp(logits - (total := np.logaddexp.reduce(logits)))
            earlier = likelihood
            likelihood = np.log(whitening.diagonal()).sum() + (total.sum() - np.square(whitened).sum() / 2) / len(
                points
            )
            if abs(likelihood - earlier) < 1e-4:
                break
        return likelihood, cls(whitening, centres)

    def clusters(self, points: np.ndarray) -> np.ndarray:
        return nearest(points @ self.whitening, self.centres)


def stability(points: np.ndarray, mixture: Mixture, seed: int) -> np.ndarray:
    """Each cluster's mean Jaccard overlap with its best match among the clusters of a resample (Hennig, 2007)."""
    rng, count, overlaps = np.random.default_rng(seed), len(mixture.centres), []
    own = np.eye(count)[mixture.clusters(points)]
    for _ in range(_RESAMPLES):
        again = Mixture.fit(rng.choice(points, len(points)), count, int(rng.integers(2**31)), starts=2)
        other = np.eye(count)[again.clusters(points)]
        shared = own.T @ other
        overlaps.append((shared / (own.sum(axis=0)[:, None] + other.sum(axis=0) - shared).clip(min=1)).max(axis=1))
    return np.asarray(np.mean(overlaps, axis=0))


def separate_groups(points: np.ndarray, count: int, seed: int) -> int:
    """How many groups are left when clusters with no valley between them are merged. One is a continuum.

    Clustering cuts any cloud, and puts its cuts where the sample happens to be thin. So one half of the points places
    the clusters, and the other half is counted.
    """
    placing, counted = np.array_split(np.random.default_rng(seed).permutation(points), 2)
    mixture = Mixture.fit(placing, count, seed, starts=3)
    counted, centres = counted @ mixture.whitening, mixture.centres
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
