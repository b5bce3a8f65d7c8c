"""Why a player scores as they do, in the game's terms.

An embedding's dimensions mean nothing to a reader. So a surrogate of small trees is fitted to the predictor
from the named measures alone, and their SHAP values are the reasons. `fidelity` says how closely they follow.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from paperkit.players.embedding.measures import format_measure, format_number
from paperkit.players.prediction.learners import call_boosters, load_boosters, save_boosters

_REASONS, _MOST_PLAYERS = 3, 10_000
_ALIKE = 0.1  # values within this share of each other are no difference to a reader
_SLIGHT = 0.05  # an effect below this share of a player's strongest is no reason


@dataclass(frozen=True)
class SurrogateExplainer:
    boosters: list[str]  # one a class, or one in all
    typical: dict[str, float | None]  # the median of each measure that they read
    fidelity: float  # R² on players that they did not learn from
    # By booster, those medians in the quarters of players whom it scores lowest and highest. Format 1 has none.
    contrasts: list[list[list[float | None]]] | None = None
    # Whether only effects in the direction of their sum are named. Related measures can pull both ways, which reads as
    # a contradiction. A predictor that was saved without this keeps its reasons.
    one_way: bool = False

    @classmethod
    def fit(cls, measures: pd.DataFrame, outputs: np.ndarray, seed: int) -> Self:
        rows = np.random.default_rng(seed).permutation(len(measures))[:_MOST_PLAYERS]
        checked, fit = np.split(rows, [len(rows) // 5])
        measures = measures[_without_copies(measures.iloc[fit])]
        matrix, scores = measures.to_numpy(), _scores(outputs)
        boosters = call_boosters("fit_surrogate", matrix[fit], scores[fit], seed)
        followed = call_boosters("outputs", boosters, matrix[checked])[:, :, 0].T
        typical = {name: None if np.isnan(value) else float(value) for name, value in measures.median().items()}
        fidelity = float(r2_score(scores[checked], followed, multioutput="variance_weighted"))
        quarter, orders = max(1, len(scores) // 4), scores.argsort(axis=0, kind="stable").T
        contrasts = [[_medians(measures.iloc[end]) for end in (order[:quarter], order[-quarter:])] for order in orders]
        return cls(boosters, typical, fidelity, contrasts, one_way=True)

    def effects(self, measures: pd.DataFrame, outputs: np.ndarray) -> pd.DataFrame:
        """Players by measures: what each adds to the logit of 1, or of the predicted class, or to the scaled number."""
        measures = measures[list(self.typical)]
        values = call_boosters("contributions", self.boosters, measures.to_numpy(), _scores(outputs).argmax(axis=1))
        return pd.DataFrame(values, measures.index, measures.columns)

    def drivers(self, measures: pd.DataFrame, outputs: np.ndarray) -> pd.DataFrame:
        """A row a measure: its share of all effects, and the rank correlation of its value with its effect.

        But for classes, also its median in the quarters of players who score lowest and highest.
        """
        measures, outputs = measures[:_MOST_PLAYERS], outputs[:_MOST_PLAYERS]
        effects = self.effects(measures, outputs)
        effects = effects.loc[:, effects.nunique() > 1]
        with np.errstate(invalid="ignore", divide="ignore"):
            direction = effects.rank().corrwith(measures[effects.columns].rank())
        table = pd.DataFrame({"importance": effects.abs().mean() / effects.abs().mean().sum(), "direction": direction})
        if self.contrasts and len(self.contrasts) == 1:
            ends = pd.DataFrame(self.contrasts[0], ["where_low", "where_high"], list(self.typical), float)
            table = table.join(ends.T)
        return table.sort_values("importance", ascending=False, kind="stable").rename_axis("measure")

    def words(self, measures: pd.DataFrame, outputs: np.ndarray) -> dict[str, list[str]]:
        """Such as `active days: 1 (typically 3 where the prediction is low) raises it`, strongest first.

        The comparison is with those who score the other way, since most players can share a value that means risk.
        """
        effects, names = self.effects(measures, outputs).to_numpy(), list(self.typical)
        values = measures[names].to_numpy()
        if self.one_way:
            effects = effects * (effects * effects.sum(axis=1, keepdims=True) > 0)
        if self.contrasts:
            ends = np.array(self.contrasts, float)[_scores(outputs).argmax(axis=1)]  # (players, 2, measures)
            others = np.where(effects > 0, ends[:, 0], ends[:, 1])
            effects = effects * ~np.isclose(values, others, rtol=_ALIKE, atol=0, equal_nan=True)
            effects *= np.abs(effects) >= _SLIGHT * np.abs(effects).max(axis=1, keepdims=True)
        else:
            others = np.broadcast_to(np.array([*self.typical.values()], float), values.shape)
        strongest = np.argsort(-np.abs(effects), axis=1, kind="stable")
        reasons = {f"reason_{rank + 1}": [""] * len(values) for rank in range(_REASONS)}
        for column, places in zip(reasons.values(), strongest.T, strict=False):
            for row, place in enumerate(places):
                column[row] = self._sentence(names[place], values[row, place], others[row, place], effects[row, place])
        return reasons

    def _sentence(self, name: str, value: float, other: float, effect: float) -> str:
        if not effect:
            return ""
        way, where = ("raises", "low") if effect > 0 else ("lowers", "high")
        if not self.contrasts:
            return f"{name}: {format_number(value)} (typically {format_number(other)}) {way} it"
        own, others = format_measure(name, value), format_measure(name, other)
        return f"{name}: {own} (typically {others} where the prediction is {where}) {way} it"

    def save(self, folder: Path) -> dict[str, Any]:
        return vars(self) | {"boosters": save_boosters(folder / "reasons", self.boosters)}

    @classmethod
    def load(cls, folder: Path, about: dict[str, Any]) -> Self:
        boosters = load_boosters(folder / "reasons", about["boosters"])
        return cls(boosters, about["typical"], about["fidelity"], about.get("contrasts"), about.get("one_way", False))


def _scores(outputs: np.ndarray) -> np.ndarray:
    if outputs.shape[1] == 2:
        return np.diff(outputs, axis=1)
    return outputs - outputs.mean(axis=1, keepdims=True) if outputs.shape[1] > 2 else outputs


def _without_copies(measures: pd.DataFrame) -> list[str]:
    """Near copies would split one reason in three. The plainer measures come first, and stay."""
    varied = measures.loc[:, measures.nunique(dropna=False) > 1]
    ranks = varied.rank(pct=True).fillna(-0.1).to_numpy()
    alike = np.abs(np.atleast_2d(np.corrcoef(ranks, rowvar=False))) > 0.97 if varied.shape[1] > 1 else np.zeros((1, 1))
    kept: list[int] = []
    for place in range(varied.shape[1]):
        if not alike[place, kept].any():
            kept.append(place)
    return list(varied.columns[kept]) or list(measures.columns[:1])


def _medians(measures: pd.DataFrame) -> list[float | None]:
    """Values that a player has, or None where most have none."""
    middles = measures.quantile(0.5, interpolation="nearest").where(measures.notna().mean() >= 0.5)
    return [None if np.isnan(middle) else float(middle) for middle in middles]
