"""Whether two periods differ: in what players do, and in their embeddings.

A large log makes any difference significant, and a small one makes large ones by chance. So an alarm needs both.
"""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
from scipy.stats import ks_2samp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from threadpoolctl import threadpool_limits

from paperkit.analysis.segments import by_player, measure_definitions
from paperkit.errors import require
from paperkit.events.log import EventLog

EMBEDDING = "(embedding)"
_FALSE_ALARMS = 0.01  # for all the inputs together, and again for the embedding
_NOTABLE_INPUT, _NOTABLE_EMBEDDING = 0.1, 0.2
_FEWEST_PLAYERS, _PLENTY, _MOST_PLAYERS = 20, 100, 10_000


def two_periods(log: EventLog) -> tuple[EventLog, EventLog]:
    """Equal times before and after the median event, or the log's two halves if a burst leaves too few players so."""
    quantiles = (pl.col("time").quantile(share, "nearest").alias(str(share)) for share in (0.001, 0.5, 0.999))
    start, middle, end = log.scan().select(quantiles).collect().row(0)
    cuts = (_around(log, cut, min(cut - start, end - cut)) for cut in (middle, start + (end - start) / 2))
    return max(cuts, key=lambda periods: min(_PLENTY, *(period.players.height for period in periods)))


def _around(log: EventLog, middle: datetime, length: timedelta) -> tuple[EventLog, EventLog]:
    """Whole weeks or days if they can be, for the calendar."""
    length = next((length // unit * unit for unit in (timedelta(7), timedelta(1)) if length >= unit), length)

    def period(first: object) -> EventLog:
        return log.since(log.players.select("player", cutoff=pl.lit(first)))

    return period(middle - length).before(middle), period(middle).before(middle + length)


def drift_samples(before: EventLog, after: EventLog) -> tuple[EventLog, EventLog]:
    fewest = min(before.players.height, after.players.height)
    require(fewest >= _FEWEST_PLAYERS, f"Drift needs {_FEWEST_PLAYERS} players in each period, and one has {fewest}.")
    return before.sample(players=_MOST_PLAYERS), after.sample(players=_MOST_PLAYERS)


def input_drift(before: EventLog, after: EventLog, trend: tuple[EventLog, float] | None = None) -> pd.DataFrame:
    """A row a behaviour measure: its means, and the Kolmogorov–Smirnov distance between the periods' players.

    `trend` is the period that ends where `before` starts, and how many periods later `after` is. A measure may then go
    on as it was going, as the players' levels do.
    """
    definitions = measure_definitions(before) | measure_definitions(after)  # an event that is new counts too
    first, second = (_measured(log, definitions) for log in (before, after))
    chance = np.sqrt(np.log(2 * len(definitions) / _FALSE_ALARMS) / 2 * (1 / len(first) + 1 / len(second)))
    limit, distances = max(chance, _NOTABLE_INPUT), {name: _distance(first[name], second[name]) for name in definitions}
    if trend and (moved := {name: definitions[name] for name in distances if distances[name] > limit}):
        earlier = _measured(trend[0], moved)
        distances |= {name: _beyond_trend(earlier[name], first[name], second[name], trend[1]) for name in moved}
    table = pd.DataFrame({"before": first.mean(), "after": second.mean(), "distance": distances})
    return _judged(table.sort_values("distance", ascending=False, kind="stable"), limit)


@threadpool_limits.wrap(1)
def embedding_drift(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """One row. A linear model learns to tell a vector's period, and the distance is 2 AUROC − 1 on other players."""
    vectors, is_after = pd.concat([before, after]), np.repeat([0, 1], [len(before), len(after)])
    scaled = ((vectors - vectors.mean()) / vectors.std().clip(lower=1e-3)).to_numpy()
    model = LogisticRegression(C=0.02, max_iter=300, class_weight="balanced")
    folds = GroupKFold(4, shuffle=True, random_state=0)
    scores = cross_val_predict(model, scaled, is_after, groups=vectors.index, cv=folds, method="decision_function")
    # 3 standard errors, not 2.3: the folds share their training players, which widens the scatter.
    chance = 3 * np.sqrt((1 / len(before) + 1 / len(after)) / 3)
    table = pd.DataFrame({"distance": max(0.0, 2 * roc_auc_score(is_after, scores) - 1)}, [EMBEDDING])
    return _judged(table, max(chance, _NOTABLE_EMBEDDING))


def _measured(log: EventLog, definitions: dict[str, pl.Expr]) -> pd.DataFrame:
    columns = set(log.scan().collect_schema())
    possible = {name: measure for name, measure in definitions.items() if {*measure.meta.root_names()} <= columns}
    return by_player(log, possible).reindex(columns=list(definitions)).round(9)


def _distance(first: pd.Series, second: pd.Series) -> float:
    """A missing value is the lowest, so that a field that stops arriving is noticed."""
    return float(ks_2samp(first.fillna(-np.inf), second.fillna(-np.inf), method="asymp").statistic)


def _beyond_trend(earlier: pd.Series, first: pd.Series, second: pd.Series, periods: float) -> float:
    """The distance to the nearest distribution whose quantiles have moved on at up to twice their earlier pace.

    That is their own, or the median player's: newcomers hold the quantiles of a level back only while they keep coming.
    """
    shares = np.linspace(0.005, 0.995, 100)
    then, start, now = (np.quantile(x.fillna(-np.inf), shares, method="nearest") for x in (earlier, first, second))
    gains = (first - earlier).dropna()
    with np.errstate(invalid="ignore"):
        paces = np.nan_to_num(
            [0 * shares, start - then, 0 * shares + (gains.median() if len(gains) else 0)], posinf=0, neginf=0
        )
    low, high = (np.sort(start + 2 * periods * pace) for pace in (paces.min(axis=0), paces.max(axis=0)))
    points = np.concatenate([low, high, now])
    below = [each.searchsorted(points, side="right") / len(shares) for each in (low, now, high)]
    return float(max((below[1] - below[0]).max(), (below[2] - below[1]).max()))


def _judged(table: pd.DataFrame, limit: float) -> pd.DataFrame:
    return table.assign(limit=limit, drifted=table["distance"] > limit).rename_axis("measure")
