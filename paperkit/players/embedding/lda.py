"""Linear discriminant analysis of the two halves of each history, and a weight for each set of features."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.preprocessing import normalize

Pairs = tuple[np.ndarray, np.ndarray]  # the same players' earlier and later features
_CLIP = 4.0  # standard deviations
_RIDGES = (0.1, 0.3, 1.0, 2.5, 6.0)
_OFFSET = 0.7  # of the players' root-mean-square distance from the mean
_MOST_QUERIES, _MOST_GALLERY, _FOLDS = 1000, 2000, 3


@dataclass(frozen=True)
class Projection:
    mean: np.ndarray
    scale: np.ndarray
    directions: np.ndarray  # (features, dimensions)
    # A last dimension that is the same for all. With it, a cosine also sees how far from the mean a player is.
    offset: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def standardising(cls, features: np.ndarray, floor: float) -> Self:
        """To a mean length of about 1. The floor keeps a feature that is nearly constant from being blown up."""
        width = features.shape[1]
        mean, sd = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
        return cls(mean, sd.clip(min=floor), np.eye(width) / width**0.5)

    def standard(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(((features[:, : len(self.mean)] - self.mean) / self.scale).clip(-_CLIP, _CLIP))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        projected = self.standard(features) @ self.directions
        return np.hstack([projected, np.tile(self.offset, (len(features), 1))], dtype=np.float32)


def pair_weights(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """From each part's number of events. Two small parts differ by chance, and would hide what is stable."""
    precision = 1 / (1 / earlier + 1 / later)
    return np.asarray(precision / (precision + 3 * np.median(precision)))


def fit_lda(pairs: Pairs, weights: np.ndarray, dimensions: int, floor: float) -> Callable[[float], Projection]:
    """Linear discriminant analysis with each player as a class of two, for any `ridge`.

    The ridge is heavier on the features whose two values agree less. What changes in every player, such as leaving
    the tutorial, counts as noise.
    """
    plain = Projection.standardising(np.vstack(pairs), floor)
    early, late = (plain.standard(part) * np.sqrt(weights / weights.sum())[:, None] for part in pairs)
    between, within = (early.T @ late + late.T @ early) / 2, (early - late).T @ (early - late) / 2
    reliability = (between.diagonal() / (between + within).diagonal().clip(min=1e-9)).clip(0.01, 0.95)

    def project(ridge: float) -> Projection:
        noise = within + np.diag(ridge * (1 - reliability) * np.sqrt(reliability.mean() / reliability))
        signal, directions = eigh(between, noise, subset_by_index=(max(0, len(noise) - dimensions), len(noise) - 1))
        signal = signal.clip(min=1e-3)
        directions = (directions * np.sqrt(signal / (1 + signal)))[:, ::-1].copy()
        spread = np.sqrt(max(0, ((between + within) @ directions * directions).sum()))
        return replace(plain, directions=directions, offset=np.array([_OFFSET * spread]))

    return project


def choose_projection(
    pairs: Pairs, weights: np.ndarray, held_out: np.ndarray, dimensions: int, floor: float, *, is_learnt: bool
) -> tuple[Projection, np.ndarray]:
    """The ridge that best matches held-out players' parts, refitted on all players. And its cosines for `held_out`.

    Where those are few, the others are cross-validated too, unless the features were learnt from them.
    """
    folds = [held_out]
    for number in range(0 if is_learnt else _FOLDS):
        if np.sum(folds) < _MOST_QUERIES and (others := ~held_out & ((~held_out).cumsum() % _FOLDS == number)).any():
            folds.append(others)
    losses, found = np.zeros(len(_RIDGES)), list[np.ndarray]()
    for fold in folds:
        trial = fit_lda((pairs[0][~fold], pairs[1][~fold]), weights[~fold], dimensions, floor)
        shown = (pairs[0][_gallery(fold)], pairs[1][_queries(fold)])
        tried = [_cosines(*map(trial(ridge), shown)) for ridge in _RIDGES]
        losses += [np.log(_ranks(similarity)).sum() for similarity in tried]
        found = found or tried
    # Among equals the heaviest, which rests on most features. Where all players are told apart, all are equal.
    best = np.flatnonzero(losses <= losses.min() + 0.005 * min(np.sum(folds), 2 * _MOST_QUERIES) + 1)[-1]
    return fit_lda(pairs, weights, dimensions, floor)(_RIDGES[best]), found[best]


def cosines(pairs: Pairs, held_out: np.ndarray) -> np.ndarray:
    """(queries, gallery), between held-out players' later parts and anyone's earlier. Their own is on the diagonal."""
    return _cosines(pairs[0][_gallery(held_out)], pairs[1][_queries(held_out)])


def weigh(similarities: list[np.ndarray], trust: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights whose sum of similarities makes each query's own part likeliest, and that cross-entropy.

    `trust` has the `pair_weights` of the held-out players.
    """
    stacked = np.stack(similarities)
    shares = (trust[: stacked.shape[1]] / trust[: stacked.shape[1]].sum()).astype(np.float32)
    own = stacked.diagonal(axis1=1, axis2=2) @ shares

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.tensordot(weights.astype(np.float32), stacked, 1), axis=1)
        slope = np.tensordot(stacked, np.exp(logs) * shares[:, None], 2) - own
        return -float(logs.diagonal().astype(np.float64) @ shares), slope.astype(np.float64)

    start, bounds = np.full(len(stacked), 5.0), [(0, 200)] * len(stacked)
    best = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-5, "maxiter": 30})
    return best.x, float(best.fun)


def recall_at_1(similarity: np.ndarray) -> float:
    """The share of queries that are closer to their own part than to any other."""
    return float(np.mean(_ranks(similarity) == 1))


def _ranks(similarity: np.ndarray) -> np.ndarray:
    return np.asarray((similarity >= similarity.diagonal()[:, None]).sum(axis=1))


def _queries(held_out: np.ndarray) -> np.ndarray:
    return np.flatnonzero(held_out)[:_MOST_QUERIES]


def _gallery(held_out: np.ndarray) -> np.ndarray:
    return np.append(np.flatnonzero(held_out), np.flatnonzero(~held_out))[:_MOST_GALLERY]


def _cosines(gallery: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return np.asarray(normalize(queries) @ normalize(gallery).T, np.float32)
