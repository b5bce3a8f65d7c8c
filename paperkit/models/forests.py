"""LightGBM for predictors, with boosters passed as text. Like `trees`, it runs only in a process without torch."""

from typing import Any

import lightgbm as lgb
import numpy as np

from paperkit.models.trees import REPEATABLE

_PATIENCE, _MOST_TREES = 25, 1200


def fit_folds(features: np.ndarray, targets: np.ndarray, folds: np.ndarray, classes: int, seed: int) -> list[str]:
    """A booster without each fold. They stop together, so that no fold's own luck sets its number of trees."""
    settings = _settings(features, seed) | {"objective": "binary" if classes else "l2"}
    if classes > 2:
        settings |= {"objective": "multiclass", "num_class": classes, "learning_rate": 0.1}
    boosters = []
    for held_out in (folds == fold for fold in np.unique(folds)):
        fit = lgb.Dataset(features[~held_out], targets[~held_out], params=settings)
        boosters.append(lgb.Booster(settings, fit))
        boosters[-1].add_valid(fit.create_valid(features[held_out], targets[held_out], params=settings), "held out")
    losses: list[float] = []
    while len(losses) < _MOST_TREES // max(1, classes) and (not losses or len(losses) - np.argmin(losses) <= _PATIENCE):
        for booster in boosters:
            booster.update()
        losses.append(sum(booster.eval_valid()[0][2] for booster in boosters))
    return [booster.model_to_string(num_iteration=int(np.argmin(losses)) + 1) for booster in boosters]


def outputs(boosters: list[str], features: np.ndarray) -> np.ndarray:
    """(boosters, players, outputs): logits or the number. Two classes have one logit."""
    found = [lgb.Booster(model_str=text).predict(features, raw_score=True) for text in boosters]
    return np.array(found, np.float32).reshape(len(boosters), len(features), -1)


def imitate(features: np.ndarray, scores: np.ndarray, seed: int) -> list[str]:
    """For each column of `scores`, a small booster that follows it."""
    settings = _settings(features, seed) | {"objective": "l2", "learning_rate": 0.12, "feature_fraction": 0.7}
    settings |= {"num_leaves": 10, "min_data_in_leaf": 5, "lambda_l2": 1.0}
    return [lgb.train(settings, lgb.Dataset(features, column), 80).model_to_string() for column in scores.T]


def contributions(boosters: list[str], features: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """(players, features): the SHAP values of each player's `chosen` booster."""
    found = np.zeros(features.shape, np.float32)
    for place in np.unique(chosen):
        values = lgb.Booster(model_str=boosters[place]).predict(features[chosen == place], pred_contrib=True)
        found[chosen == place] = np.asarray(values)[:, :-1]
    return found


def _settings(features: np.ndarray, seed: int) -> dict[str, Any]:
    """Small trees on few features at a time: labels are scarce and noisy, and the features many and alike."""
    players, width = features.shape
    return REPEATABLE | {
        "seed": seed,
        "learning_rate": 0.05,
        "num_leaves": int(np.clip(players**0.5 / 8, 6, 24)),
        "min_data_in_leaf": int(np.clip(players**0.5 / 2, 3, 80)),
        "feature_fraction": float(np.clip(3 / width**0.5, 0.1, 0.8)),
        "bagging_fraction": 0.8,
        "lambda_l2": 5.0,
        "max_bin": 63,
    }
