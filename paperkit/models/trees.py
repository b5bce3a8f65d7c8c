"""The tabular baseline (Structformer §4.2): LightGBM, tuned by a small random search with early stopping.

Import this only in a process without torch: on macOS their two copies of OpenMP crash together.
"""

from collections.abc import Callable
from typing import Any

import lightgbm as lgb
import numpy as np

Examples = tuple[np.ndarray, np.ndarray]
REPEATABLE: dict[str, Any] = {
    "bagging_freq": 1,  # without bagging, seeds change nothing
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}
_SEARCH_RATE, _FINAL_RATE = 0.1, 0.03


def search(
    fit: Examples, tune: Examples, classes: int, trials: int, seed: int, report: Callable[[float], None]
) -> tuple[lgb.Booster, list[dict[str, Any]]]:
    """The booster with the lowest loss on `tune`, and every trial's settings and loss. No classes means regression.

    After the random trials, the best one is trained again with a lower learning rate.
    """
    objectives: dict[int, dict[str, Any]] = {0: {"objective": "l2"}, 2: {"objective": "binary"}}
    objective = objectives.get(classes, {"objective": "multiclass", "num_class": classes})
    fixed = {**objective, "seed": seed, "feature_pre_filter": False, **REPEATABLE}
    fitting = lgb.Dataset(*fit, params=fixed)  # binned once, for every trial
    tuning = lgb.Dataset(*tune, params=fixed, reference=fitting)
    rng = np.random.default_rng(seed)
    boosters, drawn = [], []
    log: list[dict[str, Any]] = []
    for trial in range(trials + 1):
        if trial < trials:
            drawn.append(settings := {**_draw_settings(rng), "learning_rate": _SEARCH_RATE})
        else:
            settings = {**drawn[_best(log)], "learning_rate": _FINAL_RATE}
        patience = lgb.early_stopping(round(2 / settings["learning_rate"]), verbose=False)
        booster = lgb.train({**fixed, **settings}, fitting, 5000, valid_sets=[tuning], callbacks=[patience])
        (loss,) = booster.best_score["valid_0"].values()
        boosters.append(booster)
        log.append({**settings, "trees": booster.best_iteration, "tune_loss": float(loss)})
        report((trial + 1) / (trials + 1))
    return boosters[_best(log)], log


def predict(booster: lgb.Booster, features: np.ndarray) -> np.ndarray:
    """(samples, outputs): logits or the number, as the networks give."""
    outputs = np.asarray(booster.predict(features, raw_score=True), dtype=np.float32).reshape(len(features), -1)
    return np.pad(outputs, ((0, 0), (1, 0))) if booster.params["objective"] == "binary" else outputs


def _best(log: list[dict[str, Any]]) -> int:
    return int(np.argmin([trial["tune_loss"] for trial in log]))


def _draw_settings(rng: np.random.Generator) -> dict[str, float]:
    return {
        "num_leaves": int(rng.choice([4, 8, 16, 32, 64])),
        "min_data_in_leaf": int(rng.choice([5, 20, 50, 200])),
        "feature_fraction": float(rng.choice([0.3, 0.6, 1.0])),
        "bagging_fraction": float(rng.choice([0.6, 0.8, 0.9])),
        "lambda_l2": float(rng.choice([0.0, 1.0, 10.0])),
    }
