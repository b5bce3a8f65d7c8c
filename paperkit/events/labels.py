"""Engagement labels for sessions, from their player's number of sessions (Structformer §3.3)."""

from typing import Literal

import numpy as np
import polars as pl

Counting = Literal["all", "later"]
Weighting = Literal["sessions", "players"]
QUANTILES = {"binary": (0.5,), "multiclass": (0.25, 0.5, 0.75)}


def session_counts(sessions: pl.DataFrame, counting: Counting = "all") -> np.ndarray:
    """For each session, its player's sessions in the whole log, as in the paper, or only those that come later."""
    total = pl.len().over("player").cast(pl.Int64)
    return sessions.select(total if counting == "all" else total - 1 - pl.col("session")).to_series().to_numpy()


def fit_cuts(counts: np.ndarray, quantiles: tuple[float, ...]) -> list[int]:
    """The upper edges of all classes but the last. Tied quantiles merge, and equal counts give none.

    Counts are whole numbers, so a quantile falls between two possible cuts. The closer one balances the classes
    better; if it is taken already, the other may still save a class.
    """
    values, frequencies = np.unique(counts, return_counts=True)
    at_or_below = frequencies.cumsum()[:-1] / len(counts)  # a cut at the highest count would leave nobody above
    cuts: set[int] = set()
    for quantile in quantiles if len(at_or_below) else ():
        closest = int(values[np.abs(at_or_below - quantile).argmin()])
        above = int(values[min(int(at_or_below.searchsorted(quantile)), len(at_or_below) - 1)])
        cuts.add(above if closest in cuts else closest)
    return sorted(cuts)


def classify(counts: np.ndarray, cuts: list[int]) -> np.ndarray:
    return np.searchsorted(cuts, counts, side="left")


def class_names(cuts: list[int], lowest: int = 1) -> list[str]:
    """Such as `1–2`, `3` and `4+`."""
    starts = [lowest, *(cut + 1 for cut in cuts)]
    closed = [str(end) if start == end else f"{start}–{end}" for start, end in zip(starts, cuts, strict=False)]
    return [*closed, f"{starts[-1]}+"]
