"""The time that a log covers: where it really ends, and the days on which nobody could be seen.

Nobody is absent during an outage or a holiday closure. So windows and absences are measured on a clock that stops then.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import numpy as np
import polars as pl

from paperkit.errors import counted
from paperkit.readers.read_report import ReadReport

VISITS = "visits.parquet"
_HOUR = timedelta(hours=1)
_QUIET = 0.12  # of a usual day's players: one server of several can stay up
_USUAL, _MISSED = 5, 12  # players a day, and in a whole silence, before it is more than chance
_UNDO = "If players did stay away, set complete = true in a .toml description."
_STRAY = 0.02  # the most events that wrong clocks can account for


@dataclass(frozen=True)
class Coverage:
    end: datetime | None  # if the events after it have wrong clocks
    outages: list[tuple[datetime, datetime]]
    silence: timedelta  # the longest that is ordinary, such as a night or a weekend
    fault: str | None = None  # what has broken in the tracking, if that is why the log ends at `end`
    broken_from: datetime | None = None

    def to_dict(self) -> dict[str, Any]:
        outages = [[start.isoformat(), end.isoformat()] for start, end in self.outages]
        moments = {"end": self.end, "broken_from": self.broken_from}
        found = {name: moment and moment.isoformat() for name, moment in moments.items()}
        return found | {"outages": outages, "silent_hours": self.silence // _HOUR, "fault": self.fault}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        read = datetime.fromisoformat
        outages = [(read(start), read(end)) for start, end in stored["outages"]]
        end, broken_from = (stored[name] and read(stored[name]) for name in ("end", "broken_from"))
        return cls(end, outages, stored["silent_hours"] * _HOUR, stored["fault"], broken_from)

    def is_broken_at(self, moment: datetime | None) -> bool:
        """Whether tracking broke before a moment, or with None at all."""
        return bool(self.broken_from and (moment is None or moment > self.broken_from))

    def clock(self, time: pl.Expr) -> pl.Expr:
        """The time, less the outages before it."""
        stopped = time
        for start, end in self.outages:
            stopped = stopped - (time.clip(start, end) - pl.lit(start))
        return stopped

    def calendar(self, clock: pl.Expr) -> pl.Expr:
        """The first time at which `clock` reads so."""
        time, lost = clock, timedelta()
        for start, end in self.outages:
            time = time + pl.when(clock > start - lost).then(end - start).otherwise(timedelta())
            lost += end - start
        return time

    def after(self, time: pl.Expr, length: timedelta) -> pl.Expr:
        """When this much covered time has passed."""
        return self.calendar(self.clock(time) + length)

    def earlier(self, moment: datetime, length: timedelta) -> datetime:
        """This much covered time before it."""
        found: datetime = pl.select(self.after(pl.lit(moment), -length)).item()
        return found

    def between(self, earlier: pl.Expr, later: pl.Expr) -> pl.Expr:
        return self.clock(later) - self.clock(earlier)


def hourly_visits(rows: pl.LazyFrame) -> pl.DataFrame:
    """The `events` of each hashed `player` in each `hour`, and the time of the `last`. Nobody's have no player."""
    player, hour = pl.col("player"), (pl.col("time").dt.epoch("s") // 3600).alias("hour")
    by_hour = rows.drop_nulls("time").group_by(pl.when(player.is_not_null()).then(player.hash()), hour)
    return by_hour.agg(events=pl.len(), last=pl.col("time").max()).collect()


def find_coverage(visits: pl.DataFrame, read_report: ReadReport) -> Coverage:
    if visits.is_empty():
        return Coverage(None, [], _HOUR)
    hours = _by_hour(visits)
    origin = hours["hour"][0] // 24 * 24
    events, players = (np.bincount(hours["hour"] - origin, hours[name]) for name in ("events", "players"))
    stop, end = min(_after_a_cliff(players, events, origin), _after_a_gap(visits, hours) - origin), None
    if read_report.description.complete:
        return Coverage(None, [], (1 + int(np.diff(np.flatnonzero(events)).max(initial=0))) * _HOUR)
    if stop < len(events):
        kept = pl.col("hour") < origin + stop
        end, late = visits.select(pl.col("last").filter(kept).max(), pl.col("events").filter(~kept).sum()).row(0)
        read_report.repair(
            f"The log ends at {end:%Y-%m-%d %H:%M} UTC. It has {counted(late, 'event')} dated later, when almost "
            f"nobody is seen, as from wrong clocks or in a closure. Labels and predictions leave those out. {_UNDO}"
        )
    outages, covered = _outages(players[:stop], origin), np.ones(min(stop, len(events)), bool)
    for first, last in outages:
        covered[first:last] = False
    gaps = np.diff(np.flatnonzero(events[:stop][covered]))
    moments = [(at_hour(origin + first), at_hour(origin + last)) for first, last in outages]
    if moments:
        spelt = "; ".join(f"{counted((b - a).days, 'day')} from {a:%Y-%m-%d %H:%M} UTC" for a, b in moments[:5])
        read_report.repair(
            f"Almost nobody is seen for {spelt}{', and more' * (len(moments) > 5)}, as in an outage or a closure. "
            f"That time counts as nobody's absence. {_UNDO}"
        )
    return Coverage(end, moments, (1 + int(gaps.max(initial=0))) * _HOUR)


def hour_after_the_last(visits: pl.DataFrame) -> int:
    """Of those that are not plainly from wrong clocks."""
    return _after_a_gap(visits, _without_strays(visits.group_by("hour").agg(pl.sum("events"))))


def _by_hour(visits: pl.DataFrame) -> pl.DataFrame:
    is_first = pl.col("hour") == pl.col("hour").min().over("player", pl.col("hour") // 24)  # a player counts once a day
    return _without_strays(visits.with_columns(players=is_first).group_by("hour").agg(pl.sum("events", "players")))


def _without_strays(hours: pl.DataFrame) -> pl.DataFrame:
    """A few rows from long ago would make any later silence look ordinary."""
    return hours.sort("hour").filter(pl.col("events").cum_sum() > _STRAY / 2 * pl.col("events").sum())


def at_hour(hour: int) -> datetime:
    return datetime.fromtimestamp(int(hour) * 3600, UTC)


def _by_day(hourly: np.ndarray) -> np.ndarray:
    return np.asarray(np.pad(hourly, (0, -len(hourly) % 24)).reshape(-1, 24).sum(axis=1))


def _after_a_gap(visits: pl.DataFrame, hours: pl.DataFrame) -> int:
    """The hour from which a few players' few events follow a silence of twice any earlier one."""
    gap, left = pl.col("hour").diff(), pl.col("events").cum_sum(reverse=True)
    is_long = gap > (2 * gap.shift().cum_max()).clip(lower_bound=12)
    for hour in hours.filter(is_long & (left <= _STRAY * pl.col("events").sum()))["hour"]:
        late, everyone = visits.filter(pl.col("hour") >= hour), visits["player"].n_unique()
        players = late["player"].n_unique()  # many of them with many events each have really come back
        if players <= everyone / 10 and (players <= max(1, everyone / 100) or late["events"].sum() <= 5 * players):
            return int(hours.filter(pl.col("hour") < hour)["hour"][-1] + 1)
    return int(hours["hour"][-1] + 1)


def _after_a_cliff(players: np.ndarray, events: np.ndarray, origin: int) -> int:
    """The hour at which a busy log drops to a trickle for good, on days of the week that used to be busy."""
    days, left = _by_day(players), _by_day(events)[::-1].cumsum()[::-1]
    busiest_later = np.maximum.accumulate(days[::-1])[::-1]
    for day in np.flatnonzero((left <= 5 * _STRAY * left[0])[:-1] & np.roll(days > 0, 1)[:-1]).tolist():
        usual = np.median(days[max(0, day - 14) : day]) if day >= 7 else 0  # a launch's first days are not usual
        is_sharp = usual >= 2 * _USUAL and days[max(0, day - 2) : day].max() >= 0.4 * usual
        ended = range(day, min(day + 7, len(days) - 1))  # the last day can be one that has only begun
        is_quiet = busiest_later[day] <= _QUIET * usual * min(1, len(ended) / 5)  # a short lull has to be deeper
        if (
            is_sharp
            and is_quiet
            and any(_missed(days, d, ended, origin) for d in ended)
            and _is_steady(days, range(day, len(days)))
        ):
            first = 24 * max(0, day - 2)
            hourly = events[first : 24 * day + 24]
            return int(first + 1 + (hourly - 0.1 * events[max(0, first - 168) : 24 * day].mean()).cumsum().argmax())
    return len(events)


def _outages(players: np.ndarray, origin: int) -> list[tuple[int, int]]:
    """In whole days. A missing file's day can start at any hour, so the hour that explains the most is taken."""

    def cut_at(hour: int) -> tuple[tuple[int, float], list[tuple[int, int]]]:
        days = _by_day(players[hour:])
        missing = _missing_days(days, origin + hour + 12)
        edges = np.flatnonzero(np.diff(missing, prepend=False, append=False)).reshape(-1, 2)
        return (missing.sum(), -days[missing].sum()), [(hour + 24 * a, hour + 24 * b) for a, b in edges]

    return max(map(cut_at, range(24)), key=lambda found: found[0])[1]


def _missing_days(days: np.ndarray, origin: int) -> np.ndarray:
    """Sudden silences that end again, in a log whose other days are steady."""
    missing, day = np.zeros(len(days), bool), 0
    if np.count_nonzero(days) < 0.4 * len(days) and np.diff(days > 0).sum() > 12:  # silence is this log's usual state
        return missing
    while (day := day + 1) < len(days):
        before = days[max(0, day - 3) : day].max()  # three days reach across a weekend
        if before >= _USUAL and days[day] <= 2 * _QUIET * before and (busy := days[day:] > 2 * _QUIET * before).any():
            run = range(day, day + busy.argmax())
            missed = np.array([_missed(days, each, run, origin) for each in run])
            seen = days[run][missed > 0].sum()
            depth = min(1, np.count_nonzero(missed) / 3)  # a short lull has to be deeper
            is_quiet = seen <= _QUIET * missed.sum() * depth
            missing[run] = (missed > 0) & (is_quiet and missed.sum() - 3 * seen >= _MISSED and _is_steady(days, run))
            day = run.stop
    return missing


def _missed(days: np.ndarray, day: int, run: range, origin: int) -> float:
    """The players of this day of the week, if they are missing. In a log of one week, only the weekend may be quiet."""
    others = sorted((d for d in range(day % 7, len(days), 7) if d not in run), key=lambda d: abs(d - day))[:4]
    if not others:
        return float(np.median(np.delete(days, run))) * (at_hour(origin + 24 * day).weekday() < 5)
    usual = float(np.median(days[others]))
    return usual * (usual >= _USUAL and days[day] <= 2 * _QUIET * usual)


def _is_steady(days: np.ndarray, run: range) -> bool:
    """Whether the game is played evenly, on most days around a run. Play in bursts has no outages."""
    near = np.array([d for d in range(max(0, run.start - 14), min(len(days), run.stop + 14)) if d not in run])
    weekdays = np.array([np.median(days[near[near % 7 == weekday]]) for weekday in np.unique(near % 7)])
    played = days[near][days[near] > _QUIET * weekdays.max()]
    is_even = np.abs(np.diff(np.log2(played))) <= 1
    return bool((weekdays >= max(_USUAL, weekdays.max() / 4)).mean() > 0.7 and is_even.sum() >= 0.6 * len(is_even))
