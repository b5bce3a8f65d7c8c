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

from paperkit.players.prediction.learners import call_boosters, load_boosters, save_boosters

_REASONS, _MOST_PLAYERS = 3, 10_000


@dataclass(frozen=True)
class SurrogateExplainer:
    boosters: list[str]  # one a class, or one in all
    typical: dict[str, float | None]  # the median of each measure that they read
    fidelity: float  # R² on players that they did not learn from

    @classmethod
    def fit(cls, measures: pd.DataFrame, outputs: np.ndarray, seed: int) -> Self:
        rows = np.random.default_rng(seed).permutation(len(measures))[:_MOST_PLAYERS]
        checked, fit = np.split(rows, [len(rows) // 5])
        measures = measures[_without_copies(measures.iloc[fit])]
        matrix, scores = measures.to_numpy(), _scores(outputs)
        boosters = call_boosters("fit_surrogate", matrix[fit], scores[fit], seed)
        followed = call_boosters("outputs", boosters, matrix[checked])[:, :, 0].T
        typical = {name: None if np.isnan(value) else float(value) for name, value in measures.median().items()}
        return cls(boosters, typical, float(r2_score(scores[checked], followed, multioutput="variance_weighted")))

    def effects(self, measures: pd.DataFrame, outputs: np.ndarray) -> pd.DataFrame:
        """Players by measures: what each adds to the logit of 1, or of the predicted class, or to the scaled number."""
        measures = measures[list(self.typical)]
        values = call_boosters("contributions", self.boosters, measures.to_numpy(), _scores(outputs).argmax(axis=1))
        return pd.DataFrame(values, measures.index, measures.columns)

    def drivers(self, measures: pd.DataFrame, outputs: np.ndarray) -> pd.DataFrame:
        """A row a measure: its share of all effects, and the rank correlation of its value with its effect."""
        measures, outputs = measures[:_MOST_PLAYERS], outputs[:_MOST_PLAYERS]
        effects = self.effects(measures, outputs)
        effects = effects.loc[:, effects.nunique() > 1]
        with np.errstate(invalid="ignore", divide="ignore"):
            direction = effects.rank().corrwith(measures[effects.columns].rank())
        table = pd.DataFrame({"importance": effects.abs().mean() / effects.abs().mean().sum(), "direction": direction})
        return table.sort_values("importance", ascending=False, kind="stable").rename_axis("measure")

    def words(self, measures: pd.DataFrame, outputs: np.ndarray) -> dict[str, list[str]]:
        """Such as `active days: 1 (typically 3) raises it`, strongest first."""
        effects, names = self.effects(measures, outputs).to_numpy(), list(self.typical)
        values, strongest = measures[names].to_numpy(), np.argsort(-np.abs(effects), axis=1, kind="stable")
        return {
            f"reason_{rank + 1}": [
                self._sentence(names[place], values[row, place], effects[row, place])
                for row, place in enumerate(places)
            ]
            for rank, places in enumerate(strongest.T[np.arange(_REASONS).clip(max=len(names) - 1)])
        }

    def _sentence(self, name: str, value: float, effect: float) -> str:
        if not effect:
            return ""
        way = "raises" if effect > 0 else "lowers"
        return f"{name}: {_formatted(value)} (typically {_formatted(self.typical[name])}) {way} it"

    def save(self, folder: Path) -> dict[str, Any]:
        return vars(self) | {"boosters": save_boosters(folder / "reasons", self.boosters)}

    @classmethod
    def load(cls, folder: Path, about: dict[str, Any]) -> Self:
        return cls(load_boosters(folder / "reasons", about["boosters"]), about["typical"], about["fidelity"])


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


def _formatted(value: float | None) -> str:
    if value is None or np.isnan(value):
        return "none"
    return f"{value:,.0f}" if abs(value) >= 100 else np.format_float_positional(value, 3, fractional=False, trim="-")
