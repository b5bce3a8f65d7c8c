"""Tasks that any log can set for itself: who leaves, and whose later events these are."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import pandas as pd
import polars as pl

from paperkit.analysis.segments import by_player, measure_definitions
from paperkit.errors import Unsupported, require
from paperkit.events.log import EventLog
from paperkit.events.splits import halves
from paperkit.players.labels.outcomes import Outcome, defined, follow_up
from paperkit.players.labels.status import ACTIVE, LEFT, RETURNED, Status, first_returns
from paperkit.readers.description import as_duration

_ENOUGH, _FEWEST = 100, 15  # players with the rarer label
_HORIZONS = [timedelta(hours=hours) for hours in (168, 72, 24, 6, 1, 0.25)]


@dataclass(frozen=True)
class Churn:
    labels: pd.DataFrame
    current: list[str]  # the players whose own answer is still open at the log's end
    outcome: Outcome

    @property
    def is_of_newcomers(self) -> bool:
        return self.outcome.observe is not None

    @property
    def meaning(self) -> str:
        return str(self.labels.attrs["meaning"])

    @property
    def rarer(self) -> int:
        return int(min(self.labels["label"].sum(), (1 - self.labels["label"]).sum()))

    def open_period(self, log: EventLog) -> tuple[datetime, datetime]:
        """From the earliest start of a current player's horizon that is still to come, to the latest end."""
        first = last = log.end()
        if self.outcome.observe and self.current:
            cutoffs = first_returns(log.select(self.current), self.outcome.observe)
            first, last = cutoffs.select(pl.min("cutoff").alias("first"), pl.max("cutoff")).row(0)
        return max(first, log.end()), last + self.outcome.horizon

    def risk_now(self, log: EventLog, explained: pd.DataFrame) -> pd.DataFrame:
        """A new player's score comes from their first days. This adds what the log has shown of them since.

        With p from the first days, and a share s of those who stay being silent for this long: p / (p + (1 − p) s).
        """
        if self.outcome.observe is None:
            return explained
        now = Status.of_outcome(self.outcome).at(log, log.end()).reindex(explained.index)
        stayed = self.labels["player"][self.labels["label"] == 0]
        waits = first_returns(log.select(stayed), self.outcome.observe)["wait"].sort().to_pandas()
        p, s = explained["prediction"], 1 - waits.searchsorted(now["away"].fillna(timedelta())) / (len(waits) + 1)
        is_known = now["status"].isin([RETURNED, LEFT])
        table = explained.assign(prediction=(p / (p + (1 - p) * s)).mask(is_known, (now["status"] == LEFT) * 1.0))
        table.loc[is_known, table.filter(like="reason_").columns] = ""
        return table


def churn_task(
    log: EventLog, horizon: str | None = None, observe: str | None = None, active: str | None = None
) -> Churn:
    """The first definition that has enough players on both sides, or else the one that comes closest.

    Only the numbers of players decide, and no model's score. What the user names is kept.
    """
    found, refusals = [], []
    for outcome in _definitions(log.spans(), horizon, observe, active):
        try:
            labels = outcome.labels(log, quietly=True)
            outcome.check_has_history(log, labels["cutoff"].max().to_pydatetime())
        except Unsupported as reason:
            refusals.append(str(reason))
            continue
        status = Status.of_outcome(outcome).at(log.new_players() if outcome.observe else log, log.end())["status"]
        found.append(Churn(labels, list(status.index[status == ACTIVE]), outcome))
        if found[-1].rarer >= _ENOUGH:
            return found[-1]
    require(found, f"The log is too short to tell who left. {''.join(refusals[:1])}")
    best = max(found, key=lambda question: question.rarer)
    require(
        best.rarer >= _FEWEST,
        f"Churn needs {_FEWEST} players who stay and {_FEWEST} who leave. At best ({best.meaning}), "
        f"{best.labels['label'].sum():,} of {len(best.labels):,} leave.",
    )
    return best


def _definitions(
    spans: pl.DataFrame, horizon: str | None, observe: str | None, active: str | None
) -> Iterator[Outcome]:
    """Recent players at the latest cutoff come first, since a studio can act on them. Then new players."""
    span = spans.select(pl.col("last").quantile(0.99, "higher") - pl.col("first").quantile(0.01, "lower")).item()
    fitting = [length for length in _HORIZONS if 4 * length <= span] or _HORIZONS[-1:]
    horizons = [as_duration(horizon, "The churn horizon")] if horizon else fitting[:2]
    if observe:
        yield from (defined("churn", observe, length, active) for length in horizons)
        return
    yield from (defined("churn", None, length, active) for length in horizons)
    if active:
        return
    for first in (timedelta(days=1), timedelta(days=3), timedelta(hours=1), timedelta(minutes=5)):
        yield from (Outcome("churn", length, first) for length in horizons if first <= length)


def later_habits(log: EventLog, labels: pd.DataFrame, taught: pd.Index, most: int = 2) -> pd.DataFrame:
    """More yes-or-no labels at the same cutoffs: whether a measure of later play is above the `taught` players' median.

    A player who does not return has NaN. The measures are the first few that cut the taught players near the middle.
    """
    later = log.since(labels)
    if (known := later.select(taught)).players.height < 4 * _FEWEST:
        return pd.DataFrame(index=labels["player"])
    measures = by_player(later, measure_definitions(known)).drop(columns="sessions").reindex(labels["player"])
    high = (measures > measures.loc[taught].median()).astype(float).where(measures.notna())
    is_even = high.loc[taught].mean().between(0.3, 0.7) & (high.loc[taught].count() >= 4 * _FEWEST)
    return high.loc[:, is_even].iloc[:, :most].add_prefix("later ")


def retention_curve(log: EventLog, most_days: int = 30) -> pd.DataFrame:
    """For each day after the first: the share of `players` seen `on_the_day`, and of those `followed`, `then_or_later`.

    A player is followed if the log goes on long enough after that day to show their return. An outage is no day.
    Those who installed before the log began do not count.
    """
    players, wait = _days_played(log), follow_up(log).days
    shares = (
        players.filter(pl.col("whole_days") > day).select(
            day=day,
            players=pl.len(),
            on_the_day=pl.col("days").list.contains(day).mean(),
            then_or_later=(pl.col("last") >= day).filter(pl.col("whole_days") > day + wait).mean(),
            followed=(pl.col("whole_days") > day + wait).sum(),
        )
        for day in range(1, most_days + 1)
    )
    return pl.concat(shares).filter(pl.col("players") > 0).to_pandas()


def came_back(log: EventLog, day: int) -> pd.Series:
    """By player, whether they were seen on that day after their first. Only those whom the log follows to its end."""
    players = _days_played(log).filter(pl.col("whole_days") > day)
    return players.select("player", back=pl.col("days").list.contains(day)).to_pandas().set_index("player")["back"]


def _days_played(log: EventLog) -> pl.DataFrame:
    end, time = log.coverage.clock(pl.lit(log.end())), log.coverage.clock(pl.col("time"))
    first = time.min().over("player")
    ages = {"day": (time - first).dt.total_days(), "whole_days": (end - first).dt.total_days()}
    parts = (part.select("player", "time") for part in log.new_players().played()._parts())
    days = pl.concat(part.filter(time <= end).select("player", **ages).unique().collect() for part in parts)
    return days.group_by("player", "whole_days").agg(days=pl.col("day"), last=pl.col("day").max())


def earlier_and_later(log: EventLog) -> tuple[EventLog, EventLog]:
    """Each history cut at a long pause near its middle. Returning players are used alone, if there are enough."""
    returning = log.players.filter(pl.col("sessions") > 1)["player"]
    log = log.select(returning) if len(returning) >= 2 * _ENOUGH else log
    later = pl.concat(halves(events.select("player", "time"))[1] for events in log.partitions())
    cutoffs = later.group_by("player").agg(cutoff=pl.col("time").min())
    earlier = log._before(cutoffs)
    require(earlier.players.height >= 2 * _FEWEST, f"Fewer than {2 * _FEWEST} players have events at two moments.")
    return earlier, log.select(earlier.players["player"]).since(cutoffs)
