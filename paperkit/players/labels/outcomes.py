"""Labels that the log itself holds: churn, retention, and future sessions or spend (docs/players.md)."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from paperkit.errors import PaperkitError, Unsupported, listing, notify
from paperkit.events.log import EventLog
from paperkit.events.moments import INSTANT, Moment, as_moment, format_duration, format_moment, format_roughly
from paperkit.players.schema import checked
from paperkit.readers.description import as_duration

Duration = str | timedelta
SESSIONS, EVERYONE = "sessions", "all"
_DAY = timedelta(days=1)


def churn_labels(
    log: EventLog,
    observe: Duration | None = None,
    horizon: Duration = "7d",
    *,
    cutoff: Moment | None = None,
    active: Duration | None = None,
) -> pd.DataFrame:
    """`player`, `cutoff`, and a `label` of 1 for those with no event in the `horizon` from their cutoff.

    The cutoff is `observe` after each player's first event, or else one `cutoff` for all: by default, the last that
    leaves a whole horizon. Only players who were seen within `active` before their cutoff count. At one cutoff for all
    that is two horizons, since those who left long ago flatter every score; "all" keeps them.
    """
    labels = defined("churn", observe, horizon, active).labels(log, cutoff)
    return log.own_ids(labels)


def retention_labels(log: EventLog, day: int = 7, *, rolling: bool = False, observe: Duration = "1d") -> pd.DataFrame:
    """A `label` of 1 for an event on that day after the player's first, or with `rolling` on that day or any later.

    Days are 24 hours from the first event, which starts day 0. The cutoff is `observe` after it. With
    `rolling`, only players who have had the time to come back count.
    """
    seen = as_duration(observe, "observe")
    if not isinstance(day, Integral) or not seen <= int(day) * _DAY < 36_500 * _DAY:
        raise PaperkitError(f"day must be a whole number of days no less than observe ({observe}), and is {day!r}.")
    horizon = _DAY + follow_up(checked(log)) if rolling else _DAY
    labels = Outcome("rolling" if rolling else "retention", horizon, seen, delay=int(day) * _DAY - seen).labels(log)
    return log.own_ids(labels)


def future_labels(
    log: EventLog,
    of: str = SESSIONS,
    observe: Duration | None = None,
    horizon: Duration = "7d",
    *,
    cutoff: Moment | None = None,
    active: Duration | None = None,
) -> pd.DataFrame:
    """As `churn_labels`, with the number of sessions that start in the horizon, or the sum `of` a numeric field."""
    if of != SESSIONS and of not in (numbers := checked(log).names("number")):
        raise PaperkitError(f"The log has no numeric field {of!r}. Choose one of {listing([SESSIONS, *numbers])}.")
    labels = replace(defined("total", observe, horizon, active), field=of).labels(log, cutoff)
    return log.own_ids(labels)


def follow_up(log: EventLog) -> timedelta:
    """The days within which 95% of the players who will come back have done so, counted from any day of a break."""
    day = log.coverage.clock(pl.col("time")).dt.epoch("d")
    visits = (events.select("player", day=day).unique().sort("player", "day") for events in log.played().partitions())
    table = pl.concat(each.select("day", gap=pl.col("day").diff().over("player")) for each in visits)
    longer = np.bincount(table["gap"].drop_nulls().to_numpy(), minlength=1)[::-1].cumsum()[::-1][1:]  # than 0, 1, ...
    days = np.searchsorted(longer.cumsum(), 0.95 * longer.sum())
    return min(int(days), int(np.ptp(table["day"].to_numpy())) // 3) * _DAY


def past_of(log: EventLog, moment: datetime) -> timedelta:
    """The covered time before a moment, from when 1% of the players had come."""
    start = pl.col("first").quantile(0.01, "higher")
    past: timedelta = log.spans().select(log.coverage.between(start, pl.lit(moment))).item()
    return past


def defined(measure: str, observe: Duration | None, horizon: Duration, active: Duration | None) -> "Outcome":
    observed = None if observe is None else as_duration(observe, "observe")
    length = as_duration(horizon, "horizon")
    usual = None if observed else 2 * length
    recent = usual if active is None else None if active == EVERYONE else as_duration(active, "active")
    return Outcome(measure, length, observed, recent)


@dataclass(frozen=True)
class Outcome:
    """The label's window starts `delay` after the cutoff. It includes its start, and not its end.

    Every length counts only the time that the log covers.
    """

    measure: str
    horizon: timedelta
    observe: timedelta | None = None
    active: timedelta | None = None
    delay: timedelta = timedelta()
    field: str = SESSIONS

    def __str__(self) -> str:
        window = f"in the {format_duration(self.horizon)} after the cutoff"
        day = (self.delay + (self.observe or timedelta())).days
        return {
            "churn": f"no event {window}",
            "retention": f"an event on day {day}",
            "rolling": f"an event on day {day} or later",
            "total": f"{'sessions' if self.field == SESSIONS else f'the sum of {self.field}'} {window}",
        }[self.measure]

    def check_has_history(self, log: EventLog, cutoff: datetime) -> None:
        """A predictor must have met players who were away for a whole horizon, since it will be asked about such."""
        if not self.observe and (past := past_of(log, cutoff)) < self.horizon:
            raise Unsupported(
                f"The log is too short to learn {self}: it has {format_roughly(past)} of history before that cutoff, "
                f"and needs {format_duration(self.horizon)}. Use a log of over twice the horizon, a shorter horizon, "
                "or each player's first days (--observe)."
            )

    def labels(self, log: EventLog, cutoff: Moment | None = None, quietly: bool = False) -> pd.DataFrame:
        end, spans = checked(log).end(), log.spans()
        if self.observe and cutoff is not None:
            raise PaperkitError("Give observe, for a cutoff after each player's first event, or cutoff, not both.")
        if spans["last"].max() == end or (log.coverage.fault and log.coverage.end == end):
            end += INSTANT  # so that the last event lies inside the last window
        coverage, at = log.coverage, pl.col("cutoff")
        moment = self._latest(log, end) if cutoff is None else as_moment(cutoff, log, "cutoff")
        own = coverage.after(pl.col("first"), self.observe) if self.observe else pl.lit(moment)
        cutoffs = spans.with_columns(cutoff=own)
        table = cutoffs.join(self._measure(log, cutoffs), on="player", maintain_order="left")
        closes = coverage.after(at, self.delay + self.horizon)
        reasons = {
            "never played": ~pl.col("has_played"),
            "first seen after the cutoff": pl.col("first") >= at,
            "their window passes the end of the log": closes > end,
        }
        if self.observe:
            new = log.new_players().players["player"]
            reasons = {"installed before the log began": ~pl.col("player").is_in(new.implode())} | reasons
        if self.active:
            reasons[f"not seen in the {format_duration(self.active)} before the cutoff"] = ~pl.col("active")
        if self.observe:  # a window that reaches across an outage asks about a later time of their lives
            is_stretched = closes > pl.col("first") + self.observe + self.delay + self.horizon
            if table.filter(closes <= end).select(is_stretched.sum() <= 0.7 * pl.len()).item():
                reasons["their window includes an outage"] = is_stretched
        left_out = {}
        for reason, is_out in reasons.items():
            left_out[reason], table = table.filter(is_out).height, table.filter(~is_out)
        left_out = {reason: count for reason, count in left_out.items() if count}
        when = (
            f"{format_duration(self.observe)} after each player's first event"
            if self.observe
            else format_moment(moment)
        )
        counts = "; ".join(f"{count:,} ({reason})" for reason, count in left_out.items())
        if table.is_empty():
            raise Unsupported(
                f"No player can be labelled with a cutoff of {when}. Left out: {counts}. The log runs from "
                f"{format_moment(spans.select(pl.min('first')).item())} to {format_moment(end)}. Use shorter times."
            )
        if not quietly:
            mean = table.select(pl.mean("label")).item()
            rate = f"{mean:,.3g} on average for" if self.measure == "total" else f"{mean:.1%} with"
            notify(f"Labelled {table.height:,} players, {rate} {self}.{f' Left out: {counts}.' * bool(counts)}")
        labels = table.select("player", "cutoff", "label").to_pandas()
        labels.attrs = {"meaning": f"{self}; the cutoff is {when}", "left_out": left_out, "outcome": self.plain()}
        return labels

    @classmethod
    def of(cls, labels: object, log: EventLog, measure: str | None = None) -> "Outcome | None":
        """How a frame of labels was made, if it was made here. `attrs` survive any edit, so the rows are checked."""
        if not (isinstance(labels, pd.DataFrame) and (plain := labels.attrs.get("outcome")) and "cutoff" in labels):
            return None
        outcome = cls.from_plain(plain)
        if measure not in (None, outcome.measure):  # spares the pass over the log
            return None
        try:
            remade = outcome.labels(log, None if outcome.observe else labels["cutoff"].max(), quietly=True)
            return outcome if len(labels[list(remade)].astype({"player": str}).merge(remade)) == len(labels) else None
        except (PaperkitError, KeyError, ValueError, pl.exceptions.ColumnNotFoundError):
            return None

    def _latest(self, log: EventLog, end: datetime) -> datetime:
        """The last cutoff whose window has no outage. If that leaves little history, the window reaches across."""
        moment = end - self.horizon
        for start, stop in reversed(log.coverage.outages):
            moment = start - self.horizon if start < moment + self.horizon and stop > moment else moment
        if moment + self.horizon == end or past_of(log, moment) >= 2 * self.horizon:
            return moment
        return log.coverage.earlier(end, self.horizon)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Outcome":
        parts: dict[str, Any] = {k: timedelta(seconds=v) if isinstance(v, float) else v for k, v in plain.items()}
        return cls(**parts)

    def plain(self) -> dict[str, Any]:
        """pandas writes a frame's attrs into Parquet as JSON."""
        return {k: v.total_seconds() if isinstance(v, timedelta) else v for k, v in vars(self).items()}

    def _measure(self, log: EventLog, cutoffs: pl.DataFrame) -> pl.DataFrame:
        since = log.coverage.between(pl.col("cutoff"), pl.col("time"))
        is_later = (pl.col("time") >= pl.col("cutoff")) & (pl.col("time") <= log.end())
        inside = is_later & (since >= self.delay) & ((since < self.delay + self.horizon) | (self.measure == "rolling"))
        plays = pl.col("plays")
        if self.measure != "total":
            label = ((inside & plays).any() != (self.measure == "churn")).cast(pl.Int64)
        elif self.field == SESSIONS:
            label = (inside & plays & pl.when(plays).then("session").is_first_distinct()).sum().cast(pl.Int64)
        else:
            label = pl.col("value").filter(inside).sum()
        is_earlier = plays & (pl.col("time") < pl.col("cutoff"))
        active = (is_earlier & (since >= -self.active)).any() if self.active else pl.lit(True)
        value = pl.lit(0.0) if self.field == SESSIONS else pl.col(self.field).cast(pl.Float64)
        return pl.concat(
            events.select("player", "session", "time", value=value, plays=log.is_play)
            .join(cutoffs, on="player", maintain_order="left")
            .group_by("player")
            .agg(label=label, active=active, has_played=plays.any())
            for events in log.partitions()
        )
