"""Linear discriminant analysis of the two halves of each history, and a weight for each set of features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.preprocessing import normalize

Pairs = tuple[np.ndarray, np.ndarray]  # the same players' earlier and later features
_CLIP = 4.0  # standard deviations
_SETTINGS = [(shrinkage, ridge) for shrinkage in (0, 1) for ridge in (0.1, 0.3, 1.0, 3.0)]
_MOST_QUERIES, _MOST_GALLERY = 1000, 2000


@dataclass(frozen=True)
class Projection:
    mean: np.ndarray
    scale: np.ndarray
    directions: np.ndarray  # (features, dimensions)

    @classmethod
    def standardising(cls, features: np.ndarray, floor: float) -> Self:
        """To a mean length of about 1. The floor keeps a feature that is nearly constant from being blown up."""
        width = features.shape[1]
        mean, sd = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
        return cls(mean, sd.clip(min=floor), np.eye(width) / width**0.5)

    def standard(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(((features - self.mean) / self.scale).clip(-_CLIP, _CLIP))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self.standard(features) @ self.directions, np.float32)


def fit_lda(pairs: Pairs, dimensions: int, floor: float) -> Callable[[int, float], Projection]:
    """Linear discriminant analysis with each player as a class of two, for any `shrinkage` and `ridge`.

    With shrinkage, the ridge is heavier on the features whose two values agree less.
    """
    plain = Projection.standardising(np.vstack(pairs), floor)
    early, late = map(plain.standard, pairs)
    between, within = (early.T @ late + late.T @ early) / (2 * len(early)), np.cov(early - late, rowvar=False) / 2
    drift = (early - late).mean(axis=0)  # what changes in every player, such as leaving the tutorial
    within = np.atleast_2d(within) + np.outer(drift, drift) / 2
    reliability = (between.diagonal() / (between + within).diagonal().clip(min=1e-9)).clip(0.01, 0.95)

    def project(shrinkage: int, ridge: float) -> Projection:
        noise = within + np.diag(ridge * (1 - reliability) * (reliability.mean() / reliability) ** shrinkage)
        signal, directions = eigh(between, noise, subset_by_index=(max(0, len(noise) - dimensions), len(noise) - 1))
        signal = signal.clip(min=1e-3)
        return Projection(plain.mean, plain.scale, (directions * np.sqrt(signal / (1 + signal)))[:, ::-1].copy())

    return project


def choose_projection(
    pairs: Pairs, held_out: np.ndarray, dimensions: int, floor: float
) -> tuple[Projection, np.ndarray]:
    """The setting that best matches the held-out players' parts, refitted on all players. And its trial's cosines."""
    trial = fit_lda((pairs[0][~held_out], pairs[1][~held_out]), dimensions, floor)
    shown = (pairs[0][_gallery(held_out)], pairs[1][_queries(held_out)])

    def trials() -> Iterator[tuple[float, tuple[int, float], np.ndarray]]:
        for setting in _SETTINGS:
            found = _cosines(*map(trial(*setting), shown))
            yield weigh([found])[1], setting, found

    _, setting, found = min(trials(), key=lambda tried: tried[0])
    return fit_lda(pairs, dimensions, floor)(*setting), found


def cosines(pairs: Pairs, held_out: np.ndarray) -> np.ndarray:
    """(queries, gallery), between held-out players' later parts and anyone's earlier. Their own is on the diagonal."""
    return _cosines(pairs[0][_gallery(held_out)], pairs[1][_queries(held_out)])


def weigh(similarities: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """The weights whose sum of similarities makes each query's own part likeliest, and that cross-entropy."""
    stacked = np.stack(similarities)
    own = stacked.diagonal(axis1=1, axis2=2).mean(axis=1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.tensordot(weights.astype(np.float32), stacked, 1), axis=1)
        slope = np.tensordot(stacked, np.exp(logs), 2) / len(logs) - own
        return -float(logs.diagonal().mean(dtype=np.float64)), slope.astype(np.float64)

    start, bounds = np.full(len(stacked), 5.0), [(0, 200)] * len(stacked)
    best = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-5, "maxiter": 30})
    return best.x, float(best.fun)


def recall_at_1(similarity: np.ndarray) -> float:
    """The share of queries that are closer to their own part than to any other."""
    return float(np.mean((similarity >= similarity.diagonal()[:, None]).sum(axis=1) == 1))


def _queries(held_out: np.ndarray) -> np.ndarray:
    return np.flatnonzero(held_out)[:_MOST_QUERIES]


def _gallery(held_out: np.ndarray) -> np.ndarray:
    return np.append(np.flatnonzero(held_out), np.flatnonzero(~held_out))[:_MOST_GALLERY]


def _cosines(gallery: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return np.asarray(normalize(queries) @ normalize(gallery).T, np.float32)
