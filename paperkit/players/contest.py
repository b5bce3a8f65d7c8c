"""The candidates for a predictor, compared on the same folds. Each is a calibrated mix of its members."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from paperkit.analysis.intervals import compare
from paperkit.events.splits import draws
from paperkit.models.player_encoder import PlayerEncoder
from paperkit.players.features import Features
from paperkit.players.members import Lesson, Linear, Member, Trees, Tuned, best_measures
from paperkit.players.targets import FOLDS, Target

RULE, BLEND = "one rule", "blend"
_INPUTS = ("counts", "aggregates", "embeddings", "both")
_EVENNESS = 20.0  # the pull towards equal weights: a prior with a standard deviation of 0.16


@dataclass(frozen=True)
class Mix:
    """outputs = Σ weight · member + bias, fitted on held-out outputs. That also calibrates them."""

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
            total = losses.sum() + _EVENNESS * uneven @ uneven + 0.05 * parameters @ parameters
            slope = np.append(np.tensordot(stacked, slopes, 2) + 2 * _EVENNESS * uneven, slopes.sum(axis=0))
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
class Contest:
    members: dict[str, Member]
    mixes: dict[str, Mix]  # by candidate
    held_out: dict[str, np.ndarray]  # each candidate's outputs for players that neither members nor mix were fitted on
    folds: np.ndarray
    kept: str
    table: pd.DataFrame

    @classmethod
    def hold(
        cls, features: Features, target: Target, truth: np.ndarray, encoder: PlayerEncoder | None, steps: int, seed: int
    ) -> Self:
        folds = deal_folds(features.measures.index, truth, seed)
        lesson = Lesson(features, target.learnt(truth), len(target.classes), folds, seed)
        members = _members(lesson, encoder, steps)
        outputs = {name: lesson.own(member.outputs(features)) for name, member in members.items()}
        teams: dict[str, list[str]] = {}
        for name in members:
            teams.setdefault(name.partition(":")[0], []).append(name)
        mixes, held_out = {}, {}
        for candidate, team in (teams | {BLEND: list(members)}).items():
            mixes[candidate] = Mix.fit({name: outputs[name] for name in team}, target, truth)
            held_out[candidate] = np.zeros((len(folds), target.width))
            for out in (folds == fold for fold in range(FOLDS)):
                mix = Mix.fit({name: outputs[name][~out] for name in team}, target, truth[~out])
                held_out[candidate][out] = mix(outputs)[out]
        losses = pd.DataFrame({name: target.losses(found, truth)[0] for name, found in held_out.items()})
        kept = _winner(losses)
        table = scored(held_out, target, truth).assign(loss=losses.mean(), kept=losses.columns == kept)
        return cls(members, mixes, held_out, folds, kept, table)


def scored(outputs: dict[str, np.ndarray], target: Target, truth: np.ndarray) -> pd.DataFrame:
    return compare(
        {name: target.score(found, truth) for name, found in outputs.items()}, len(truth), RULE, target.metric
    )


def _members(lesson: Lesson, encoder: PlayerEncoder | None, steps: int) -> dict[str, Member]:
    members: dict[str, Member] = {RULE: Linear.fit("aggregates", lesson, best_measures(lesson))}
    for inputs in _INPUTS:
        kernel = inputs == "embeddings"
        members[f"{inputs}: {'kernel' if kernel else 'linear'}"] = Linear.fit(inputs, lesson, kernel=kernel)
        members[f"{inputs}: trees"] = Trees.fit(inputs, lesson)
    return members | ({"fine-tuned": Tuned.fit(encoder, lesson, steps)} if encoder else {})


def deal_folds(players: pd.Index, truth: np.ndarray, seed: int) -> np.ndarray:
    """Dealt in turn along the sorted labels, so that every fold has its share of each."""
    return np.lexsort([draws(players, f"fold{seed}"), truth]).argsort() % FOLDS


def _winner(losses: pd.DataFrame) -> str:
    """The blend, unless another is better by a standard error: the lowest of several close losses is mostly luck."""
    leads = losses.drop(columns=BLEND).rsub(losses[BLEND], axis=0)
    sure = leads.mean()[leads.mean() > leads.sem()]
    return str(sure.idxmax()) if len(sure) else BLEND
