"""Labels that the log gives away. A predictor of those scores nearly perfectly, and can tell nothing in advance."""

import numpy as np
import polars as pl
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from paperkit.errors import PaperkitError
from paperkit.events.log import EventLog
from paperkit.players.labels.targets import FOLDS, Target

_NEARLY_PERFECT = 0.95


def check_needs_no_cutoff(log: EventLog, rows: pl.DataFrame, target: Target) -> None:
    spans = rows.select("player").join(log.spans(), on="player", maintain_order="left")
    clues = {"the time of each player's last event": spans["last"]}
    clues["the time from each player's first event to their last"] = spans["last"] - spans["first"]
    for clue, values in clues.items():
        if (score := _score(values.to_physical().to_numpy(), target, target.truth(rows))) >= _NEARLY_PERFECT:
            raise PaperkitError(
                f"The labels have no cutoff, and {clue} alone gives them away ({_metric(target)} {score:.3f}). Add a "
                "column cutoff, with the moment that each label is to be predicted from. If they do describe the "
                "whole log, or a time after it, say so with --whole-log (whole_log=True)."
            )


def _metric(target: Target) -> str:
    return "AUROC" if target.classes else "Spearman's correlation"


def _score(clue: np.ndarray, target: Target, truth: np.ndarray) -> float:
    """In either direction. Among several classes, that of the common one which stands out most."""
    if np.ptp(clue) == 0:
        return 0.0
    if not target.classes:
        return abs(float(spearmanr(clue, truth).statistic))
    fewest = FOLDS if target.width == 2 else max(FOLDS, len(truth) / 10)
    sides = (truth == place for place in range(target.width))
    scores = (roc_auc_score(side, clue) for side in sides if fewest <= side.sum() < len(side))
    return max((max(score, 1 - score) for score in scores), default=0.0)
