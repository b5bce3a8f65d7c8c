"""LightGBM for predictors, with boosters passed as text. It runs only in a process without torch."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import lightgbm as lgb
import loky
import numpy as np

from paperkit.models.trees import REPEATABLE

_PATIENCE, _MOST_TREES = 25, 1200


def fit_folds(features: np.ndarray, targets: np.ndarray, folds: np.ndarray, classes: int, seed: int) -> list[str]:
    """A booster without each fold. They stop together, so that no fold's own luck sets its number of trees."""
    settings = _settings(features, seed) | {"objective": "binary" if classes else "l2"}
    if classes > 2:
        settings |= {"objective": "multiclass", "num_class": classes, "learning_rate": 0.1}

    def start(held_out: np.ndarray) -> lgb.Booster:
        fit = lgb.Dataset(features[~held_out], targets[~held_out], params=settings)
        check = fit.create_valid(features[held_out], targets[held_out], params=settings)
        return lgb.Booster(settings, fit).add_valid(check, "held out")

    def grow(booster: lgb.Booster) -> list[float]:
        losses = []
        for _ in range(_PATIENCE):
            booster.update()
            losses.append(booster.eval_valid()[0][2])
        return losses

    boosters, losses = [start(folds == fold) for fold in np.unique(folds)], np.zeros(0)
    while len(losses) * max(1, classes - 1) < _MOST_TREES:
        losses = np.append(losses, np.sum(_side_by_side(grow, boosters), axis=0))
        if len(losses) - losses.argmin() > _PATIENCE:
            break
    return [booster.model_to_string(num_iteration=int(losses.argmin()) + 1) for booster in boosters]


def outputs(boosters: list[str], features: np.ndarray) -> np.ndarray:
    """(boosters, players, outputs): logits or the number. Two classes have one logit."""
    found = _side_by_side(lambda text: _predict(text, features, raw_score=True), boosters)
    return np.array(found, np.float32).reshape(len(boosters), len(features), -1)


def fit_surrogate(features: np.ndarray, scores: np.ndarray, seed: int) -> list[str]:
    """For each column of `scores`, a small booster fitted to it."""
    settings = _settings(features, seed) | {"objective": "l2", "learning_rate": 0.12, "feature_fraction": 0.7}
    settings |= {"num_leaves": 10, "min_data_in_leaf": 5, "lambda_l2": 1.0}
    return [lgb.train(settings, lgb.Dataset(features, column), 80).model_to_string() for column in scores.T]


def contributions(boosters: list[str], features: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """(players, features): the SHAP values of each player's `chosen` booster."""
    found = np.zeros(features.shape, np.float32)

    def fill(rows: np.ndarray) -> None:
        found[rows] = _predict(boosters[chosen[rows[0]]], features[rows], pred_contrib=True)[:, :-1]

    groups = (np.flatnonzero(chosen == place) for place in np.unique(chosen))
    _side_by_side(fill, [rows for group in groups for rows in np.array_split(group, 1 + len(group) // 2000)])
    return found


def _predict(text: str, features: np.ndarray, **options: Any) -> np.ndarray:
    return np.asarray(lgb.Booster(model_str=text).predict(features, num_threads=1, **options))


def _side_by_side(work: Callable[[Any], Any], jobs: list[Any]) -> list[Any]:
    """One thread a booster. LightGBM's own threads wait for each other, which on a busy machine is most of the time."""
    with ThreadPoolExecutor(loky.cpu_count(), initializer=_quieten) as pool:
        return list(pool.map(work, jobs))


def _quieten() -> None:
    """LightGBM keeps its verbosity for each thread, and takes it from the last settings that it read there."""
    lgb.Dataset(np.zeros((1, 1)), params=REPEATABLE).construct()


def _settings(features: np.ndarray, seed: int) -> dict[str, Any]:
    """Small trees on few features at a time: labels are scarce and noisy, and the features many and alike."""
    players, width = features.shape
    return REPEATABLE | {
        "seed": seed,
        "num_threads": 1,
        "learning_rate": 0.05,
        "num_leaves": int(np.clip(players**0.5 / 8, 6, 24)),
        "min_data_in_leaf": int(np.clip(players**0.5 / 2, 3, 80)),
        "feature_fraction": float(np.clip(3 / width**0.5, 0.1, 0.8)),
        "bagging_fraction": 0.8,
        "lambda_l2": 5.0,
        "max_bin": 63,
    }
