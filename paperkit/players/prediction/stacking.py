"""Stacking: each candidate is a calibrated blend of base learners, and all are cross-validated on the same folds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from paperkit.analysis.intervals import compare
from paperkit.events.splits import draws
from paperkit.players.embedding.network import PlayerEncoder
from paperkit.players.labels.targets import FOLDS, Target
from paperkit.players.prediction.features import Features
from paperkit.players.prediction.learners import FoldData, Learner, Linear, Trees, Tuned, best_measures

RULE, BLEND = "one rule", "blend"
_INPUTS = ("counts", "aggregates", "embeddings", "both")
_SHRINKAGE = 20.0  # the pull towards equal weights: a prior with a standard deviation of 0.16


@dataclass(frozen=True)
class Blender:
    """outputs = Σ weight · learner + bias, fitted on out-of-fold outputs. That also calibrates them."""

    weights: dict[str, float]
    bias: list[float]

    @classmethod
    def fit(cls, outputs: dict[str, np.ndarray], target: Target, truth: np.ndarray) -> Self:
        stacked, count = np.stack([*outputs.values()], dtype=np.float64), len(outputs)

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            weights, bias = parameters[:count], parameters[count:]
            losses, slopes = target.losses(np.tensordot(weights, stacked, 1) + bias, truth)
            uneven = weights - weights.mean()
            # The slight ridge keeps the solution finite where the classes can be told apart perfectly.
            total = losses.sum() + _SHRINKAGE * uneven @ uneven + 0.05 * parameters @ parameters
            slope = np.append(np.tensordot(stacked, slopes, 2) + 2 * _SHRINKAGE * uneven, slopes.sum(axis=0))
            return total / len(truth), (slope + 0.1 * parameters) / len(truth)

        start = np.append(np.full(count, 1 / count), np.zeros(target.width))
        bounds = [(1e-3 if count == 1 else 0, None)] * count + [(None, None)] * target.width
        best = minimize(loss, start, jac=True, bounds=bounds).x.tolist()
        weights = dict(zip(outputs, best, strict=False))
        used = {name: weight for name, weight in weights.items() if weight > 0}
        return cls(used or weights, best[count:])

    def __call__(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        return (
            np.asarray(sum(weight * outputs[name].astype(np.float64) for name, weight in self.weights.items()))
            + self.bias
        )


@dataclass(frozen=True)
class Stacking:
    members: dict[str, Learner]
    mixes: dict[str, Blender]  # by candidate
    held_out: dict[
        str, np.ndarray
    ]  # each candidate's outputs for players that neither learners nor blender were fitted on
    folds: np.ndarray
    kept: str
    table: pd.DataFrame

    @classmethod
    def fit(
        cls, features: Features, target: Target, truth: np.ndarray, encoder: PlayerEncoder | None, steps: int, seed: int
    ) -> Self:
        folds = stratified_folds(features.measures.index, truth, seed)
        data = FoldData(features, target.learnt(truth), len(target.classes), folds, seed)
        members = _base_learners(data, encoder, steps)
        outputs = {name: data.out_of_fold(learner.outputs(features)) for name, learner in members.items()}
        candidates: dict[str, list[str]] = {}
        for name in members:
            candidates.setdefault(name.partition(":")[0], []).append(name)
        mixes, held_out = {}, {}
        for candidate, names in (candidates | {BLEND: list(members)}).items():
            mixes[candidate] = Blender.fit({name: outputs[name] for name in names}, target, truth)
            held_out[candidate] = np.zeros((len(folds), target.width))
            for out in (folds == fold for fold in range(FOLDS)):
                blender = Blender.fit({name: outputs[name][~out] for name in names}, target, truth[~out])
                held_out[candidate][out] = blender(outputs)[out]
        losses = pd.DataFrame({name: target.losses(found, truth)[0] for name, found in held_out.items()})
        kept = _select(losses)
        table = scored(held_out, target, truth).assign(loss=losses.mean(), kept=losses.columns == kept)
        return cls(members, mixes, held_out, folds, kept, table)


def scored(outputs: dict[str, np.ndarray], target: Target, truth: np.ndarray) -> pd.DataFrame:
    return compare(
        {name: target.score(found, truth) for name, found in outputs.items()}, len(truth), RULE, target.metric
    )


def _base_learners(data: FoldData, encoder: PlayerEncoder | None, steps: int) -> dict[str, Learner]:
    members: dict[str, Learner] = {RULE: Linear.fit("aggregates", data, best_measures(data))}
    for inputs in _INPUTS:
        kernel = inputs == "embeddings"
        members[f"{inputs}: {'kernel' if kernel else 'linear'}"] = Linear.fit(inputs, data, kernel=kernel)
        members[f"{inputs}: trees"] = Trees.fit(inputs, data)
    return members | ({"fine-tuned": Tuned.fit(encoder, data, steps)} if encoder else {})


def stratified_folds(players: pd.Index, truth: np.ndarray, seed: int) -> np.ndarray:
    """Assigned in turn along the sorted labels, so that every fold has its share of each."""
    return np.lexsort([draws(players, f"fold{seed}"), truth]).argsort() % FOLDS


def _select(losses: pd.DataFrame) -> str:
    """The blend, unless another is better by a standard error: the lowest of several close losses is mostly luck."""
    leads = losses.drop(columns=BLEND).rsub(losses[BLEND], axis=0)
    sure = leads.mean()[leads.mean() > leads.sem()]
    return str(sure.idxmax()) if len(sure) else BLEND
