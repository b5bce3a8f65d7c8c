"""One moment that a user names, in any spelling that a log's times may have."""

from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import polars as pl

from paperkit.errors import PaperkitError
from paperkit.readers.times import TimeParser

if TYPE_CHECKING:
    from paperkit.events.log import EventLog

Moment = str | date | datetime
INSTANT = timedelta(microseconds=1)  # the step of a log's times
_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def as_moment(value: Moment, log: "EventLog", name: str) -> datetime:
    """In UTC. One with no zone is read as the log's times were."""
    described, cell = log.description, pl.Series("cell", [value.isoformat() if isinstance(value, date) else str(value)])
    ways = (True, False) if described.day_first is None else (described.day_first,)
    parsers = (TimeParser(None, day_first, described.timezone, log.report["local_epochs"]) for day_first in ways)
    readings = (cell.to_frame().select(parser.read(pl.col("cell"), cell.dtype)).item() for parser in parsers)
    found: set[datetime] = set(readings) - {None}
    if len(found) != 1:
        raise PaperkitError(f'{name} must be a time such as "2024-03-31" or "2024-03-31 18:00", and is {value!r:.80}.')
    return found.pop()


def format_moment(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def format_day(log: "EventLog") -> str:
    """The last day that the log tells of, in its own zone."""
    last = (end := log.end()) - INSTANT * (end == log._until)  # a view stops just before its cutoff
    return f"{last.astimezone(ZoneInfo(log.description.timezone or 'UTC')):%Y-%m-%d}"


def format_duration(length: timedelta, digits: int | None = None) -> str:
    """Exactly, as in `36 hours`. With `digits`, rounded to so many in the largest unit that fits: `1.5 days`."""
    seconds = length.total_seconds()
    fitting = (unit for unit, size in _UNITS.items() if (seconds >= size if digits else seconds % size == 0))
    count = seconds / _UNITS[unit := next(fitting, "second")]
    text = f"{count:,.0f}" if digits and count >= 10 ** (digits - 1) else f"{count:.{digits or 6}g}"
    return f"{text} {unit}{'s' * (text != '1')}"


def format_roughly(length: timedelta) -> str:
    days_or_hours = (timedelta(days=1), timedelta(hours=1))
    fitting = (unit for unit in days_or_hours if length >= unit and (length >= 2 * unit or not length % unit))
    unit = next(fitting, timedelta(minutes=1))
    return format_duration(max(1, round(length / unit)) * unit)


def latest_known(log: "EventLog") -> datetime:
    """A log can end in a silence of its own usual kind, or within its last day. It says nothing of any later time."""
    return log.end() + max(log.coverage.silence, timedelta(days=1))


def up_to(log: "EventLog", as_of: Moment | None) -> tuple["EventLog", datetime]:
    """The log as it stood at a moment, by default its end, and that moment. It stops where tracking broke."""
    moment = None if as_of is None else as_moment(as_of, log, "The time to predict from")
    if log.coverage.is_broken_at(moment):
        return log._before(log.end() + INSTANT), log.end()
    if moment is None:
        return log, log.end()
    if moment > latest_known(log):
        raise PaperkitError(
            f"The log ends at {format_moment(log.end())}, and cannot tell who was absent until "
            f"{format_moment(moment)}. Add the later days, or predict from the log's end by leaving out --as-of "
            "(as_of=)."
        )
    view = log._before(moment)
    if view.players.is_empty():
        raise PaperkitError(
            f"The log has no events before {format_moment(moment)}. It starts {log.summary()['start']}."
        )
    return view, view.end()
