"""Labels that the log gives away. A predictor of those scores nearly perfectly, and can tell nothing in advance."""

import numpy as np
import pandas as pd
import polars as pl
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from paperkit.errors import PaperkitError
from paperkit.events.log import EventLog
from paperkit.players.labels.targets import FOLDS, Target
from paperkit.readers.hindsight import fixed_by_player

_NEARLY_PERFECT, _MOST_PLAYERS, _MOST_VALUES = 0.95, 20_000, 20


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


def check_no_field_tells(log: EventLog, rows: pl.DataFrame, target: Target) -> None:
    """A field that never changes for a player, before or after their cutoff, may have been joined on at export."""
    rows = rows.sample(min(rows.height, _MOST_PLAYERS), seed=0)
    events, truth = log.select(rows["player"]).scan(), target.truth(rows)
    named = {field.name for field in log.fields if field.column in log.description.asked_for}
    fixed = fixed_by_player(events, [name for name in log.names("number", "category") if name not in named], FOLDS)
    table = events.group_by("player").agg(pl.col(name).max() for name in fixed).collect()
    for name, values in (
        rows.select("player").join(table, on="player", maintain_order="left").to_pandas()[fixed].items()
    ):
        if values.dtype.kind == "f":
            clue = values.fillna(-np.inf).rank()
        elif values.nunique() <= min(_MOST_VALUES, len(values) / 10):
            clue = pd.Series(truth).groupby(values.fillna("")).transform("mean")
        else:
            continue
        if (score := _score(clue.to_numpy(), target, truth)) >= _NEARLY_PERFECT:
            raise PaperkitError(
                f"The field {name!r} has one value for each player, and alone gives the labels away "
                f"({_metric(target)} {score:.3f}), as a later fact does. Leave it out, with skip_fields in a .toml "
                "description. If it was known before the cutoffs, give it a kind there under [kinds]."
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
