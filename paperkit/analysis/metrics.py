"""Finished runs to the papers' metrics: one row a run, or a row for each point of its curves."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from paperkit.errors import PaperkitError
from paperkit.events.labels import session_counts
from paperkit.tokenizers.datasets import Sessions
from paperkit.tokenizers.text import Role
from paperkit.training.engagement import SessionCount
from paperkit.training.masked_lm import MaskedTokens
from paperkit.training.runs import Run

Scores = dict[str, Any]


def language_metrics(scores: Scores) -> dict[str, float]:
    """Perplexity is exp(cross-entropy) of one run; tables then average it over seeds."""
    masked, correct = np.array(scores["masked"]), np.array(scores["correct"])
    by_role = {
        f"{role.name.lower()}_accuracy": correct[role] / masked[role] if masked[role] else np.nan
        for role in (Role.VALUE, Role.FIELD, Role.EVENT)
    }
    loss = scores["loss"]
    return {"accuracy": correct.sum() / masked.sum(), "perplexity": np.exp(loss), "cross_entropy": loss, **by_role}


def class_metrics(confusion: list[list[int]]) -> dict[str, float]:
    """Macro averages over all classes. A class that is never predicted has precision 0."""
    matrix = np.array(confusion)
    hits, actual, predicted = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    return {
        "accuracy": hits.sum() / matrix.sum(),
        "f1": np.mean(2 * hits / (actual + predicted).clip(min=1)),
        "precision": np.mean(hits / predicted.clip(min=1)),
        "recall": np.mean(hits / actual.clip(min=1)),
    }


def count_metrics(log_predictions: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """Errors in sessions. A constant has no rank correlation."""
    errors = np.expm1(log_predictions.astype(np.float64)).clip(min=0) - counts
    varied = np.ptp(log_predictions) > 0 and np.ptp(counts) > 0
    spearman = spearmanr(log_predictions, counts).statistic if varied else np.nan
    return {"mae": np.abs(errors).mean(), "rmse": np.sqrt(np.mean(errors**2)), "spearman": spearman}


def named(runs: Iterable[Run]) -> list[tuple[str, Run]]:
    """Runs of one name are its seeds. If they differ in more, each name gains the settings in which they do."""
    runs = list(runs)
    settings = [_settings(run) for run in runs]
    found = []
    for run, own in zip(runs, settings, strict=True):
        others = [each for other, each in zip(runs, settings, strict=True) if other.spec.name == run.spec.name]
        differing = [key for key in own if any(each.get(key) != own[key] for each in others)]
        detail = ", ".join(f"{key.rpartition('.')[2]}={own[key]}" for key in differing)
        found.append((f"{run.spec.name} ({detail})" if detail else run.spec.name, run))
    return found


def _settings(run: Run) -> dict[str, Any]:
    parts = {name: part for name, part in run.spec.to_dict().items() if isinstance(part, dict)}
    flat = {f"{name}.{key}": value for name, part in parts.items() for key, value in part.items()}
    return flat | {"data": run.record["data_fingerprint"][:6], "code": run.record.get("code", "")[:6]}


def final_metrics(runs: Iterable[Run]) -> pd.DataFrame:
    return pd.DataFrame([{"model": name, "seed": run.spec.seed, **_final(run)} for name, run in named(runs)])


def _final(run: Run) -> dict[str, float]:
    objective, validation = run.spec.objective, run.record["validation"]
    if isinstance(objective, MaskedTokens):
        return {**language_metrics(validation), "train_cross_entropy": run.record["fit"]["loss"]}
    losses = {"train_loss": run.record["fit"]["loss"], "val_loss": validation["loss"]}
    if not isinstance(objective, SessionCount) or objective.cuts:
        return {**_metrics(validation), **losses}
    predictions = run.predictions()
    counts = session_counts(Sessions(run.spec.data).tokens.samples, objective.counting)[predictions["samples"]]
    return {**count_metrics(predictions["outputs"][:, 0], counts), **losses}


def _metrics(scores: Scores) -> dict[str, float]:
    """Those that follow from a task's counts, or else the numbers that it gave beside its loss."""
    if "confusion" in scores:
        return class_metrics(scores["confusion"])
    if "masked" in scores and "correct" in scores:
        return language_metrics(scores)
    return {name: value for name, value in scores.items() if name != "loss" and isinstance(value, int | float)}


def curves(runs: Iterable[Run]) -> pd.DataFrame:
    """The mean training loss since the last evaluation, and the validation loss and metrics at this one."""
    rows = []
    for name, run in named(runs):
        for point in run.record["curve"]:
            scores = point["validation"]
            row = {"model": name, "seed": run.spec.seed, "step": point["step"], "rate": point["rate"]}
            rows.append(row | {"train_loss": point["train_loss"], "val_loss": scores["loss"]} | _metrics(scores))
    return pd.DataFrame(rows)


def late_gain(runs: Iterable[Run]) -> float:
    """How far the lowest held-out loss still fell in the last fifth of training, as a mean over the runs.

    It is measured on tune players where there are any. Trees stop when it no longer falls, so theirs is 0.
    """

    def gain(run: Run) -> float:
        curve = run.record["curve"]
        losses = {point["step"]: point["tune_loss"] for point in curve if "tune_loss" in point}
        losses = losses or {point["step"]: point["validation"]["loss"] for point in curve}
        earlier = [loss for step, loss in losses.items() if step <= math.ceil(0.8 * curve[-1]["step"])]
        return float(min(earlier) - min(losses.values())) if earlier else np.nan if curve else 0.0

    return float(np.mean([gain(run) for run in runs]))


def over_seeds(metrics: pd.DataFrame) -> pd.DataFrame:
    """A row a model: each metric's mean, then its sample standard deviation as `<metric>_sd`."""
    if (repeated := metrics.duplicated(["model", "seed"])).any():
        raise PaperkitError(
            f"{metrics['model'][repeated].iloc[0]!r} has the same seed twice, so its rows are no sample of seeds. Give "
            "each setting a name of its own, or pass all the runs to final_metrics at once."
        )
    models = metrics.drop(columns="seed").groupby("model", sort=False)
    is_whole = models.count().eq(models.size(), axis=0)  # a seed that diverged spoils the mean, and does not vanish
    table = pd.concat([models.mean().where(is_whole), models.std().where(is_whole).add_suffix("_sd")], axis=1)
    names = [name for name in metrics if name not in ("model", "seed")]
    return table[[column for name in names for column in (name, f"{name}_sd")]].reset_index()


def model_sizes(runs: Iterable[Run]) -> pd.DataFrame:
    """A row a model with its real size, so that nobody takes a scaled model for the paper's."""
    sizes = {name: str(run.spec.model) for name, run in named(runs)}
    return pd.DataFrame({"model": list(sizes), "size": list(sizes.values())})


def has_collapsed(run: Run) -> bool:
    """Whether the loss stopped being finite, or the classifier gives every session the same class."""
    is_classifier = isinstance(run.spec.objective, SessionCount) and run.spec.objective.cuts
    one_class = is_classifier and np.count_nonzero(np.sum(run.record["validation"]["confusion"], axis=0)) == 1
    return bool(run.record.get("diverged") or one_class)
