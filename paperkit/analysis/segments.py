"""Clusters in the game's own terms: behaviour measures, profiles, and names drawn from the profiles."""

import numpy as np
import pandas as pd
import polars as pl

from paperkit.events.log import EventLog
from paperkit.tokenizers.vocabulary import common_values

QUARTERS = ("lowest quarter", "second quarter", "third quarter", "highest quarter")
_NOTABLE = 0.1  # a cluster's mean percentile has to lie this far from the middle to enter its name


def event_counts(log: EventLog, most: int = 200) -> pd.DataFrame:
    """Players by their commonest event types."""
    types = common_values(log.scan(), pl.col("event"), most)
    return by_player(log, {name: (pl.col("event") == name).sum() for name in types} or {"events": pl.len()})


def behaviour_measures(log: EventLog, most: int = 20) -> pd.DataFrame:
    """For each player: activity, the share of each common event, each number's mean and small categories' shares."""
    # Rounded, so that equal shares tie however they were summed.
    table = by_player(log, measure_definitions(log, most)).round(9)
    return table.loc[:, (table.nunique() > 1) & (table.notna().mean() >= 0.5)]


def measure_definitions(log: EventLog, most: int = 20) -> dict[str, pl.Expr]:
    events, sessions = log.scan(), pl.col("session").n_unique()
    measures = {"sessions": sessions, "events per session": pl.len() / sessions}
    measures |= {
        f"{name} share": (pl.col("event") == name).mean() for name in common_values(events, pl.col("event"), most)
    }
    measures |= {f"mean {name}": pl.col(name).mean() for name in log.names("number")}
    for name in log.names("category"):
        values = common_values(events, pl.col(name), 5)
        if 1 < len(values) < 5:
            measures[f"{name} = {values[0]}"] = (pl.col(name) == values[0]).mean()
    return measures


def by_player(log: EventLog, measures: dict[str, pl.Expr]) -> pd.DataFrame:
    numbered = [measure.cast(pl.Float64).alias(str(place)) for place, measure in enumerate(measures.values())]
    table = pl.concat(part.group_by("player").agg(numbered) for part in log.partitions()).sort("player")
    return table.to_pandas().set_index("player").set_axis(list(measures), axis=1)


def percentiles(measures: pd.DataFrame) -> pd.DataFrame:
    """Each player's rank in (0, 1). Ties share their middle rank, so every measure averages 0.5."""
    return (measures.rank() - 0.5) / measures.count()


def number_by_size(labels: np.ndarray, index: pd.Index) -> pd.Series:
    """Cluster 1 is the largest."""
    order = pd.Series(labels).value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    return pd.Series(order.get_indexer(labels) + 1, index=index, name="cluster")


def cluster_profiles(measures: pd.DataFrame, clusters: pd.Series) -> pd.DataFrame:
    """Clusters by measures: the mean percentile. A player who lacks a measure counts as typical."""
    return percentiles(measures).fillna(0.5).groupby(clusters).mean()


def telling_measures(measures: pd.DataFrame, clusters: pd.Series, count: int) -> list[str]:
    """The measures that set clusters apart, without near copies: each cluster's best first, then its next best."""
    distances, alike = (cluster_profiles(measures, clusters) - 0.5).abs(), _near_copies(measures)
    preferences = [_without_copies(row, alike, count) for _, row in distances.iterrows()]
    in_turn = [names[place] for place in range(count) for names in preferences if place < len(names)]
    return list(dict.fromkeys(in_turn))[:count]


def name_clusters(measures: pd.DataFrame, clusters: pd.Series) -> pd.Series:
    """Such as `high purchase share, low sessions`: the two measures furthest from the middle, if any is far."""
    alike, names = _near_copies(measures), {}
    for cluster, profile in (cluster_profiles(measures, clusters) - 0.5).iterrows():
        notable = _without_copies(profile.abs()[profile.abs() >= _NOTABLE], alike, 2)
        names[cluster] = ", ".join(f"{'high' if profile[m] > 0 else 'low'} {m}" for m in notable) or "no marked trait"
    return pd.Series(names, name="name").rename_axis("cluster")


def _near_copies(measures: pd.DataFrame) -> dict[str, dict[str, bool]]:
    return dict((percentiles(measures).corr().abs() > 0.9).to_dict())


def _without_copies(strengths: pd.Series, alike: dict[str, dict[str, bool]], count: int) -> list[str]:
    chosen: list[str] = []
    for name in strengths.sort_values(ascending=False, kind="stable").index:
        if len(chosen) < count and not any(alike[name][other] for other in chosen):
            chosen.append(name)
    return chosen


def quarter_shares(measures: pd.DataFrame, clusters: pd.Series) -> pd.DataFrame:
    """The share of each cluster's players in each quarter of each measure, and the share who lack the measure.

    Players who tie are spread evenly over the ranks that they hold, so the population has equal quarters.
    """
    low, high = (measures.rank(method="min") - 1) / measures.count(), measures.rank(method="max") / measures.count()
    parts = {
        name: ((high.clip(upper=(place + 1) / 4) - low.clip(lower=place / 4)).clip(lower=0) / (high - low)).fillna(0)
        for place, name in enumerate(QUARTERS)
    }
    parts["not measured"] = measures.isna()
    shares = {name: part.groupby(clusters).mean().stack() for name, part in parts.items()}
    return pd.DataFrame(shares).rename_axis(["cluster", "measure"])
