"""Scores for players whose first days are not over yet.

A predictor that learnt from five whole days would take the days still to come for absence. So labelled players are
cut short in the same way, and their held-out outputs show how to correct for each share of the window.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl

from paperkit.events.moments import INSTANT
from paperkit.players.labels.targets import Target
from paperkit.players.prediction.features import Features
from paperkit.players.prediction.stacking import Blender, Stacking

_SHARES = (0.0, 0.01, 0.1, 0.3, 0.6)


@dataclass(frozen=True)
class PartialWindowCalibrator:
    seconds: float  # of the window
    shares: list[float]
    scales: list[float]
    biases: list[list[float]]

    @property
    def window(self) -> timedelta:
        return timedelta(seconds=self.seconds)

    @classmethod
    def fit(
        cls,
        window: timedelta,
        rows: pl.DataFrame,
        read: Callable[[pl.DataFrame], tuple[Features, pl.DataFrame]],
        stacking: Stacking,
        target: Target,
    ) -> Self:
        """`rows` have each labelled player's `truth` and `fold`. `read` gives their features, and them in its order."""
        blender, corrections = stacking.mixes[stacking.kept], []
        for share in _SHARES:
            features, cut = read(rows.with_columns(as_of="cutoff", cutoff=pl.col("first") + share * window + INSTANT))
            own = (cut["fold"].to_numpy(), np.arange(cut.height))
            outputs = blender({name: stacking.members[name].outputs(features)[own] for name in blender.weights})
            corrections.append(Blender.fit({"kept": outputs}, target, cut["truth"].to_numpy()))
        scales, biases = [c.weights["kept"] for c in corrections], [c.bias for c in corrections]
        return cls(window.total_seconds(), [*_SHARES, 1.0], [*scales, 1.0], [*biases, [0.0] * target.width])

    def corrected(self, outputs: np.ndarray, observed: np.ndarray) -> np.ndarray:
        scale, *bias = (np.interp(observed, self.shares, each) for each in (self.scales, *np.transpose(self.biases)))
        return np.asarray(scale[:, None] * outputs + np.column_stack(bias))
