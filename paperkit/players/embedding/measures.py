"""Histories as named measures in the game's own units, as an analyst would compute them at a given moment."""

import calendar
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import polars as pl

from paperkit.events.moments import format_duration
from paperkit.players.embedding.habits import by_event, by_player, opens_day, value_counts
from paperkit.players.embedding.histories import DAY, HOUR, HistoryTokenizer, number_of, timing_of, weekday_of
from paperkit.tokenizers.arrays import TokenArrays, owners_of

EVENTS, RECENCY, TENURE = "number of events", "days since last event", "days since first event"
ACTIVITY = (EVENTS, "number of sessions", "active days", "days from first to last event")
COUNT = "count of "
_MOST_TYPES, _MOST_VALUES, _MOST_LAST, _MOST_CONTEXTS, _MOST_CROSSED = 100, 200, 40, 12, 6
_DAY_PARTS = ("0 to 6", "6 to 12", "12 to 18", "18 to 24")
_DURATIONS = {  # by how a measure's name ends
    **dict.fromkeys((RECENCY, TENURE, ACTIVITY[3], "age of events in days"), DAY),
    "hours between sessions": HOUR,
    "session minutes": 60,
    "seconds between events": 1,
}
Measures = Iterator[tuple[str, np.ndarray]]


def measures(
    events: pl.DataFrame, tokens: TokenArrays, tokenizer: HistoryTokenizer, as_of: np.ndarray
) -> dict[str, np.ndarray]:
    """A value for each player of `tokens`, NaN where there is none. `as_of` has each one's moment in seconds."""
    return timing_measures(events, tokens, tokenizer, as_of) | content_measures(events, tokens, tokenizer)


def content_measures(events: pl.DataFrame, tokens: TokenArrays, tokenizer: HistoryTokenizer) -> dict[str, np.ndarray]:
    """Those of `measures` that tell what a player's events were."""
    players = _Groups(owners_of(tokens.lengths), len(tokens.lengths))
    return _clipped(_labels(tokens, tokenizer, players), _numbers(events, tokens, tokenizer, players))


def timing_measures(
    events: pl.DataFrame, tokens: TokenArrays, tokenizer: HistoryTokenizer, as_of: np.ndarray
) -> dict[str, np.ndarray]:
    """Those of `measures` that tell how much and when a player has played."""
    players = _Groups(owners_of(tokens.lengths), len(tokens.lengths))
    gaps = timing_of(events, tokenizer.session_gap)[0][:, 0]
    return _clipped(_activity(tokens, players, as_of), _sessions(tokens, players, gaps, as_of))


def format_measure(name: str, value: float) -> str:
    """In the unit that the measure's name implies."""
    if np.isnan(value):
        return format_number(value)
    if name.startswith("share of "):
        return f"{format_number(100 * value, 2)}%"
    if name.startswith("last event is "):
        return "yes" if value else "no"
    if name.startswith("weekday of the "):
        return calendar.day_name[int(value)]
    if name.startswith("hour (UTC) of the "):
        return "{:02}:{:02}".format(*divmod(int(60 * value), 60))
    if seconds := next((value * unit for ending, unit in _DURATIONS.items() if name.endswith(ending)), 0):
        return format_duration(timedelta(seconds=float(seconds)), digits=2)
    return format_number(value)


def format_number(value: float, digits: int = 3) -> str:
    if np.isnan(value):
        return "none"
    return (
        f"{value:,.0f}" if abs(value) >= 100 else np.format_float_positional(value, digits, fractional=False, trim="-")
    )


def _clipped(*parts: Measures) -> dict[str, np.ndarray]:
    return {name: np.asarray(values).clip(-1e30, 1e30).astype(np.float32) for part in parts for name, values in part}


class _Groups:
    """Statistics of each player's rows, which leave NaN out."""

    def __init__(self, owners: np.ndarray, count: int) -> None:
        self.owners, self.count = owners, count

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.owners, np.nan_to_num(values.astype(np.float64)), self.count)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return _ratio(self.sum(values), self.sum(np.isfinite(values)))

    def describe(self, name: str, values: np.ndarray, *statistics: str) -> Measures:
        frame = pl.DataFrame({"owner": self.owners, "value": values}).filter(pl.col("value").is_finite())
        found = frame.group_by("owner").agg(**{statistic: _STATISTICS[statistic] for statistic in statistics})
        for statistic in statistics:
            column = np.full(self.count, np.nan)
            column[found["owner"].to_numpy()] = found[statistic].to_numpy()
            yield f"{statistic} {name}", column


_VALUE = pl.col("value")
_STATISTICS = {
    "mean": _VALUE.mean(),
    "median": _VALUE.median(),
    "spread of": _VALUE.std(),
    "lowest": _VALUE.min(),
    "highest": _VALUE.max(),
    "total": _VALUE.sum(),
    "first": _VALUE.first(),
    "last": _VALUE.last(),
    "recent change in": _VALUE.tail(3).mean() - _VALUE.mean(),
    "events since the highest": _VALUE.len() - 1 - _VALUE.arg_max(),
}


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.asarray(above / np.where(below > 0, below, np.nan))


def activity(tokens: TokenArrays) -> list[np.ndarray]:
    """The measures that `ACTIVITY` names."""
    total, (first, last) = by_player(tokens), ends_of(tokens)
    return [tokens.lengths, total @ tokens["opens"], total @ opens_day(tokens), (last - first) / DAY]


def ends_of(tokens: TokenArrays) -> tuple[np.ndarray, np.ndarray]:
    return tokens["seconds"][tokens.offsets[:-1]], tokens["seconds"][tokens.offsets[1:] - 1]


def _activity(tokens: TokenArrays, players: _Groups, as_of: np.ndarray) -> Measures:
    seconds, opens, new_day, (first, last) = tokens["seconds"], tokens["opens"], opens_day(tokens), ends_of(tokens)
    yield from zip(ACTIVITY, activity(tokens), strict=True)
    yield RECENCY, (as_of - last) / DAY
    yield TENURE, (as_of - first) / DAY
    yield "events per active day", tokens.lengths / players.sum(new_day)
    yield "share of days active", players.sum(new_day) / ((as_of - first) / DAY + 1)
    ago, age = (as_of[players.owners] - seconds) / DAY, (seconds - first[players.owners]) / DAY
    for days in (1, 3, 7, 14, 30):
        period = "day" if days == 1 else f"{days} days"
        yield f"events in the last {period}", players.sum(ago <= days)
        yield f"sessions in the last {period}", players.sum(opens & (ago <= days))
        if days > 1:
            yield f"active days in the last {period}", players.sum(new_day & (ago <= days))
    yield "events in the first hour", players.sum(age < 1 / 24)
    yield "events in the first day", players.sum(age < 1)
    yield "events after the first day", players.sum(age >= 1)
    yield "mean age of events in days", players.mean(ago)
    yield from calendar_measures(tokens)


def calendar_measures(tokens: TokenArrays) -> Measures:
    players = _Groups(owners_of(tokens.lengths), len(tokens.lengths))
    seconds, (first, last) = tokens["seconds"], ends_of(tokens)
    for part, hours in enumerate(_DAY_PARTS):
        yield f"share of events from {hours} h UTC", players.mean(seconds % DAY // (6 * HOUR) == part)
    yield "share of events at weekends", players.mean(weekday_of(seconds) >= 5)
    for end, moment in (("first", first), ("last", last)):
        yield f"hour (UTC) of the {end} event", moment % DAY / HOUR
        yield f"weekday of the {end} event (Monday is 0)", weekday_of(moment)


def _sessions(tokens: TokenArrays, players: _Groups, gaps: np.ndarray, as_of: np.ndarray) -> Measures:
    seconds, opens = tokens["seconds"], tokens["opens"]
    sessions = _Groups(players.owners[opens], players.count)
    minutes = (seconds[np.roll(opens, -1)] - seconds[opens]) / 60
    yield from sessions.describe("session minutes", minutes, "mean", "highest", "total", "first", "last")
    sizes = np.bincount(opens.cumsum() - 1).astype(float)
    yield from sessions.describe("events in a session", sizes, "mean", "highest", "first", "last")
    yield from sessions.describe("hours between sessions", gaps[opens] / HOUR, "mean", "median", "highest", "last")
    within = np.where(opens, np.nan, gaps)
    statistics = ("mean", "median", "spread of", "lowest", "highest", "first", "last")
    yield from players.describe("seconds between events", within, *statistics)
    absence = as_of - ends_of(tokens)[1]
    yield "absence as a multiple of the usual break", _ratio(absence, sessions.mean(gaps[opens]))


def _labels(tokens: TokenArrays, tokenizer: HistoryTokenizer, players: _Groups) -> Measures:
    counts, categories, types = value_counts(tokens, tokenizer), tokens["categories"], tokenizer.tables[0]
    rows = types.first + 1 + np.arange(min(len(types.values), _MOST_TYPES) if len(types.values) > 1 else 0)
    for row, count in zip(rows, counts[:, rows].toarray().T, strict=True):
        yield f"{COUNT}{_called(tokenizer, row)}", count
        yield f"share of {_called(tokenizer, row)}", count / tokens.lengths
    for row in rows[:_MOST_LAST]:
        yield f"last event is {tokenizer.meaning(int(row))[1]}", categories[tokens.offsets[1:] - 1, 0] == row
    rows = tokenizer.commonest_rows(_MOST_VALUES, first_table=1)
    for row, count in zip(rows, counts[:, rows].toarray().T, strict=True):
        yield f"share of {_called(tokenizer, row)}", count / tokens.lengths
    for table in tokenizer.tables[:_MOST_LAST]:
        if len(table.values) > 1:
            own = counts[:, table.first : table.first + 1 + len(table.values)]
            distinct = (own > 0).sum(axis=1)
            yield f"distinct values of {table.name}", distinct
            yield f"repeats of each {table.name}", _ratio(own.sum(axis=1), distinct)
        if len(table.values) > _MOST_VALUES:
            popularity = np.log1p([0, *table.counts])
            yield f"mean log popularity of {table.name}", _ratio(own @ popularity, own.sum(axis=1))


def _numbers(events: pl.DataFrame, tokens: TokenArrays, tokenizer: HistoryTokenizer, players: _Groups) -> Measures:
    rows = tokenizer.commonest_rows(_MOST_CONTEXTS) if tokenizer.rows > 3 else np.arange(0)
    contexts, total = by_event(tokens, tokenizer)[:, rows], by_player(tokens)
    for place, scale in enumerate(tokenizer.scales[2:]):
        values = number_of(events, scale.name).clip(-1e30, 1e30)
        yield from players.describe(scale.name, values, *_STATISTICS)
        if place < _MOST_CROSSED:
            weights = (np.nan_to_num(values), np.isfinite(values))
            sums, counts = ((total @ contexts.multiply(each[:, None])).toarray() for each in weights)
            for row, means in zip(rows, _ratio(sums, counts).T, strict=True):
                yield f"mean {scale.name} in {_called(tokenizer, row)}", means


def _called(tokenizer: HistoryTokenizer, row: int | np.integer) -> str:
    field, value = tokenizer.meaning(int(row))
    return f"{value} events" if field == "event" else f"events with {field} = {value}"
