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


def search(
    fit: Examples, tune: Examples, classes: int, trials: int, seed: int, tick: Callable[[int], None]
) -> tuple[lgb.Booster, list[dict[str, Any]]]:
    """The booster with the lowest loss on `tune`, and every trial's settings and loss. No classes means regression."""
    fixed = {
        **({"objective": "multiclass", "num_class": classes} if classes else {"objective": "l2"}),
        "learning_rate": 0.1,
        "seed": seed,
        **REPEATABLE,
    }
    rng = np.random.default_rng(seed)
    boosters, log = [], []
    for trial in range(trials):
        settings = _draw_settings(rng)
        booster = lgb.train(
            {**fixed, **settings},
            lgb.Dataset(*fit),
            num_boost_round=2000,
            valid_sets=[lgb.Dataset(*tune)],
            callbacks=[lgb.early_stopping(20, verbose=False)],
        )
        (loss,) = booster.best_score["valid_0"].values()
        boosters.append(booster)
        log.append({**settings, "trees": booster.best_iteration, "tune_loss": float(loss)})
        tick(trial + 1)
    return boosters[int(np.argmin([trial["tune_loss"] for trial in log]))], log


def predict(booster: lgb.Booster, features: np.ndarray) -> np.ndarray:
    """(samples, outputs): logits or the number, as the networks give."""
    return np.asarray(booster.predict(features, raw_score=True), dtype=np.float32).reshape(len(features), -1)


def _draw_settings(rng: np.random.Generator) -> dict[str, float]:
    return {
        "num_leaves": int(rng.choice([4, 8, 16, 32, 64])),
        "min_data_in_leaf": int(rng.choice([5, 20, 50, 200])),
        "feature_fraction": float(rng.choice([0.6, 0.8, 1.0])),
        "bagging_fraction": float(rng.choice([0.6, 0.8, 0.9])),
        "lambda_l2": float(rng.choice([0.0, 1.0, 10.0])),
    }
