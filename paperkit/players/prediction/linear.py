"""Linear models with a ridge, on features of any scale or on a kernel."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

_STRENGTHS = 10.0 ** np.arange(4, -1.1, -0.5)
_LANDMARKS = 400
_ABSENT = -10.0  # the logit of a class that no training player has


@dataclass(frozen=True)
class ArcsinhScaler:
    """Counts and sums have long tails, so each feature is near linear up to its usual size and logarithmic beyond."""

    size: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> Self:
        known = np.isfinite(features).sum(axis=0).clip(min=1)
        size = (np.nansum(np.abs(features), axis=0, dtype=np.float64) / known).clip(min=1e-9).astype(np.float32)
        values = np.arcsinh(features / size)
        mean = (np.nansum(values, axis=0, dtype=np.float64) / known).astype(np.float32)
        return cls(
            size, mean, np.sqrt(np.nansum((values - mean) ** 2, axis=0) / known).clip(min=0.01).astype(np.float32)
        )

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """A missing value is the mean."""
        return np.nan_to_num((np.arcsinh(features / self.size) - self.mean) / self.sd).clip(-4, 4)


@dataclass(frozen=True)
class LandmarkFeatures:
    """A Gaussian kernel, by Nyström's method. It keeps an embedding's own distances, which scaling would flatten."""

    points: np.ndarray
    whitening: np.ndarray
    gamma: np.ndarray  # one number

    @classmethod
    def fit(cls, features: np.ndarray) -> Self:
        gamma = 1 / max(float(features.var(axis=0).sum()), 1e-6)
        points = features[np.random.default_rng(0).permutation(len(features))[:_LANDMARKS]].astype(np.float64)
        # The ridge keeps players who coincide from blowing up rounding errors.
        sizes, axes = np.linalg.eigh(rbf_kernel(points, gamma=gamma))
        return cls(points, axes / np.sqrt(sizes.clip(min=0) + 1e-3) * len(points) ** 0.5, np.array([gamma]))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        closeness = rbf_kernel(features.astype(np.float64), self.points, gamma=self.gamma.item())
        return np.asarray(closeness @ self.whitening, np.float32)


@threadpool_limits.wrap(1)  # NumPy's and SciPy's thread pools fight, and two threads take ten times as long
def fit_folds(splits: Sequence[tuple[np.ndarray, ...]], classes: int) -> list[np.ndarray]:
    """For each (features, targets, held-out features, held-out targets), the (features + 1, outputs) weights.

    All share one ridge, which is loosened for as long as the held-out loss falls. No classes means regression.
    """
    models = [LogisticRegression(warm_start=True, max_iter=60, tol=3e-4) if classes else Ridge() for _ in splits]
    best, best_loss = [], np.inf
    for strength in _STRENGTHS:
        weights, loss = [], 0.0
        for model, (features, targets, held_out, truth) in zip(models, splits, strict=True):
            model.set_params(**({"C": 1 / strength} if classes else {"alpha": 5 * strength}))
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                weights.append(_weights(model.fit(features, targets), classes))
            outputs = apply(weights[-1], held_out)
            errors = (
                -log_softmax(outputs, axis=1)[np.arange(len(truth)), truth] if classes else (outputs[:, 0] - truth) ** 2
            )
            loss += errors.sum()
        if loss >= best_loss:
            break
        best, best_loss = weights, loss
    return best


def apply(weights: np.ndarray, features: np.ndarray) -> np.ndarray:
    return np.asarray(features @ weights[:-1] + weights[-1])


def _weights(model: LogisticRegression | Ridge, classes: int) -> np.ndarray:
    fitted = np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)]).T.astype(np.float32)
    if not classes:
        return fitted
    weights = np.zeros((len(fitted), classes), np.float32)
    weights[-1] = _ABSENT
    weights[:, model.classes_] = np.hstack([-fitted / 2, fitted / 2]) if len(model.classes_) == 2 else fitted
    return weights
