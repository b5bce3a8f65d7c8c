"""Tracking that has broken. The players whom it no longer sees would pass for players who have left."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from paperkit.errors import counted, listing
from paperkit.events.coverage import VISITS, Coverage, at_hour, find_coverage, hour_after_the_last
from paperkit.events.empty_files import Files, newest_empty
from paperkit.readers.attributes import ATTRIBUTES, is_platform
from paperkit.readers.read_report import ReadReport

_DAYS, _LOOK_BACK, _FEWEST_DAYS = 56, 21, 5  # that are read, in which a fault can start, and that show what is usual
_MOST_PLAYERS, _FEWEST = 10_000, 20
_MORE_WITHOUT_ID = 0.1  # of a day's rows
_FEWER, _FAR_FEWER = 0.75, 0.25  # of the players who were expected
_LOW = 0.8  # and on each single day
_ERRORS = 4  # standard errors, since the check runs every day
_UNDO = "If it is sound, set complete = true in a .toml description."


class Fault(NamedTuple):
    """In days of 24 hours, the last of which ends with the log. One that goes on stops at `_DAYS`."""

    start: int
    stop: int
    cause: str


def checked_coverage(folder: Path, files: Files, read_report: ReadReport, untimed: dict[str, int]) -> Coverage:
    """Of the log in `folder`. It ends on the last sound day if tracking is broken, and a mended fault is an outage.

    `untimed` has the count of rows with no time at the end of a log that is one file.
    """
    rows = pl.read_parquet(folder / VISITS, glob=False)
    coverage = find_coverage(visits := rows.drop_nulls("player"), read_report)
    if read_report.description.complete or visits.is_empty():
        return coverage
    origin, zone = hour_after_the_last(rows) - 24 * _DAYS, ZoneInfo(read_report.description.timezone or "UTC")
    rows = rows.with_columns(day=(pl.col("hour") - origin) // 24).filter(pl.col("day").is_between(0, _DAYS - 1))
    seen, attributes = (
        rows.select("player", "day").drop_nulls().unique(),
        pl.read_parquet(folder / ATTRIBUTES, glob=False),
    )
    outages = list(coverage.outages)
    lasting = [(at_hour(origin + 24 * _DAYS), f"the last {count:,} rows have no time") for count in untimed.values()]
    for fault in sorted([*_without_ids(rows), *_unseen(seen), *_silent_platforms(seen, attributes)]):
        start, stop = (at_hour(origin + 24 * day) for day in fault[:2])
        if fault.stop == _DAYS:
            lasting.append((_whole_day(start, zone), fault.cause))
        elif not any(start < other[1] and other[0] < stop for other in outages):
            outages.append((start, stop))
            read_report.repair(
                f"Tracking was broken for {counted(fault.stop - fault.start, 'day')} from {start:%Y-%m-%d %H:%M} UTC: "
                f"{fault.cause}. That time counts as nobody's absence. {_UNDO}"
            )
    for last, names in newest_empty(files, coverage.end):
        if last // 3600 >= origin + 24 * (_DAYS - _LOOK_BACK):
            cause = f"the newest files have next to no events with a player and a time ({listing(names, 4)})"
            lasting.append((at_hour(last // 3600 + 1), cause))
    coverage, since = replace(coverage, outages=sorted(outages)), min(lasting, default=[None])[0]
    if not since or not (end := visits.select(pl.col("last").filter(pl.col("last") < since).max()).item()):
        return coverage
    end, causes = min(end, coverage.end or end), "; ".join(cause for _, cause in sorted(lasting))
    text = f"Tracking is broken after {end.astimezone(zone):%Y-%m-%d}: {causes}. Scores and labels stop at that day."
    read_report.repair(text := f"{text} Mend the export. {_UNDO}")
    outages = [outage for outage in coverage.outages if outage[1] <= end]
    return replace(coverage, end=end, outages=outages, fault=text, broken_from=since)


def _whole_day(moment: datetime, zone: ZoneInfo) -> datetime:
    """Days are counted back from the log's last hour. One that breaks in its first half is no sound day."""
    local = moment.astimezone(zone)
    return moment - timedelta(hours=local.hour * (local.hour < 12), minutes=local.minute)


def _scan(starting_on: Callable[[int], Fault | None]) -> Iterator[Fault]:
    day = _DAYS - _LOOK_BACK
    while day < _DAYS:
        yield from filter(None, [fault := starting_on(day)])
        day = fault.stop if fault else day + 1


def _run(is_bad: np.ndarray) -> int:
    """How many of the first are true."""
    return int(np.logical_and.accumulate(is_bad).sum())


def _without_ids(rows: pl.DataFrame) -> Iterator[Fault]:
    """Days on which far more rows than before have no player."""
    totals, losses = (
        np.bincount(part["day"], part["events"], _DAYS) for part in (rows, rows.filter(pl.col("player").is_null()))
    )

    def starting_on(day: int) -> Fault | None:
        if len(earlier := np.flatnonzero(totals[:day])) < _FEWEST_DAYS or np.median(totals[earlier]) < 2 * _FEWEST:
            return None
        usual = np.quantile(losses[earlier] / totals[earlier], 0.8)
        stop = day + _run(losses[day:] >= (usual + _MORE_WITHOUT_ID) * totals[day:])
        if not totals[day] or (lost := losses[day:stop].sum()) < _FEWEST:
            return None
        return Fault(day, stop, f"{lost / totals[day:stop].sum():.0%} of the rows have no player, against {usual:.0%}")

    return _scan(starting_on)


def _unseen(seen: pl.DataFrame) -> Iterator[Fault]:
    """Days on which returning players are missing. `seen` has each `player` and `day`."""
    players = seen["player"].unique().sort()[:_MOST_PLAYERS]  # they are hashed, so these are a random sample
    seen = seen.filter(pl.col("player").is_in(players.implode()))
    played = np.zeros((len(players), _DAYS), bool)
    played[players.search_sorted(seen["player"]).to_numpy(), seen["day"].to_numpy()] = True
    (sizes, returns), new = _returns(played), np.bincount(played.argmax(axis=1), minlength=_DAYS)

    def starting_on(day: int) -> Fault | None:
        # Those with one day of play are less predictable, so they count only where nearly all are missing.
        found = _shortfall(sizes[:, 4:], returns[:, 4:], day, _FEWER) or _shortfall(sizes, returns, day, _FAR_FEWER)
        if not found:
            return None
        stop, cause = found[0], f"{1 - found[1]:.0%} of the usual returning players are not seen"
        if new[day:stop].max() > 2 * new[day - 7 : day].max() + _FEWEST:  # histories stay split, even once ids are back
            return Fault(day, _DAYS, f"{cause}, and new ids surge, as when ids change")
        return Fault(day, stop, cause)

    return _scan(starting_on)


def _silent_platforms(seen: pl.DataFrame, attributes: pl.DataFrame) -> Iterator[Fault]:
    everyone = np.bincount(seen["day"], minlength=_DAYS)
    for name in filter(is_platform, attributes.columns):
        placed = seen.join(attributes.select(pl.col("player").hash(), own=pl.col(name).str.to_lowercase()), on="player")
        for platform, days in placed.drop_nulls().group_by("own").agg("day").sort("own").iter_rows():
            cause = f"the {name} {platform!r} has gone silent"
            yield from _scan(partial(_silence, np.bincount(days, minlength=_DAYS), everyone, cause))


def _silence(own: np.ndarray, everyone: np.ndarray, cause: str, day: int) -> Fault | None:
    """Both by its count and by its share, since a holiday lowers the one and another platform's campaign the other."""
    if len(earlier := np.flatnonzero(everyone[:day])[-14:]) < _FEWEST_DAYS:
        return None
    count, share = np.quantile([own[earlier], own[earlier] / everyone[earlier]], 0.25, axis=1)
    if count < 4 or not 0.05 <= share < 1:
        return None
    expected = np.minimum(count, (everyone - own) * share / (1 - share))
    stop = day + _run((own <= _FAR_FEWER * expected)[day:])
    # A count's root has an error of ½.
    errors = 2 * (expected[day:stop].sum() ** 0.5 - (own[day:stop].sum() + 0.375) ** 0.5)
    return Fault(day, stop, cause) if expected[day] >= 3 and errors >= _ERRORS else None


def _returns(played: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each day, the players of the week before it in groups: twice their days of play, and 1 if the last is one.

    `played` is (players, days). Returns the sizes, (days, groups), and how many were seen, (days, groups, days later).
    """
    sizes, seen = np.zeros((_DAYS, 16)), np.zeros((_DAYS, 16, _DAYS))
    for day in range(int(played.any(axis=0).argmax()) + 3, _DAYS):
        groups = 2 * played[:, max(0, day - 7) : day].sum(axis=1) + played[:, day - 1]
        players, lags = np.nonzero(played[groups > 0, day : day + _LOOK_BACK])
        sizes[day] = np.bincount(groups := groups[groups > 0], minlength=16)
        seen[day] = np.bincount(groups[players] * _DAYS + lags, minlength=16 * _DAYS).reshape(16, _DAYS)
    # A campaign can bring many who play once, so such players weigh no more than on a usual day.
    once = sizes[:, :4].sum(axis=1, keepdims=True)
    weights = np.ones_like(sizes)
    weights[:, :4] = (np.median(once[once > 0]) / once.clip(min=1)).clip(max=1) if once.any() else 1
    return sizes * weights, seen * weights[:, :, None]


def _shortfall(sizes: np.ndarray, seen: np.ndarray, day: int, most: float) -> tuple[int, float] | None:
    """If from this day on under `most` of the expected players are seen: until when, and that share.

    Earlier weeks show how many of each group to expect on each later day. So new players change nothing.
    """
    found, first = seen[day, :, : _DAYS - day].sum(axis=0), _expected(sizes, seen[:, :, 0], day, 0)
    if not first or first[0] < _FEWEST / 2 or found[0] >= _LOW * first[0]:
        return None
    usual = [each for lag in range(len(found)) if (each := _expected(sizes, seen[:, :, lag], day, lag))]
    expected, noise = np.transpose(usual)
    missing = _LOW * expected - found[: len(usual)]
    days = int(missing.cumsum().argmax()) + 1
    share = float(found[:days].sum() / expected[:days].sum())
    # The days share their players, so several of them are less evidence than if they did not.
    errors = ((expected[:days] - found[:days]) / noise[:days]).mean() * days**0.25
    if share >= most or errors < _ERRORS or (missing[:days] >= 0).mean() < 0.8:
        return None
    if days == len(usual):  # too few earlier days to say what to expect now, so it lasts until more are seen
        days += _run(found[days:] <= 1.3 * found[:days].max() + 1)
    return day + days, share


def _expected(sizes: np.ndarray, seen: np.ndarray, day: int, lag: int) -> tuple[float, float] | None:
    """How many of a day's players to expect `lag` days later, and the standard error of that."""
    earlier = np.flatnonzero(sizes[: day - lag].sum(axis=1))[-28:]
    if len(earlier) < _FEWEST_DAYS:
        return None
    rates = seen[earlier].sum(axis=0) / sizes[earlier].sum(axis=0).clip(min=1)
    ratios = dict(
        zip(earlier.tolist(), seen[earlier].sum(axis=1) / (sizes[earlier] @ rates).clip(min=1e-9), strict=True)
    )
    weekday = [ratio for then, ratio in ratios.items() if then % 7 == day % 7]
    steps = [(ratio - ratios[then - 7]) / 2**0.5 for then, ratio in ratios.items() if then - 7 in ratios]
    scatter = np.array(steps) if len(steps) >= _FEWEST_DAYS else np.array([*ratios.values()]) - 1
    spread = np.quantile(np.abs(scatter), 0.8) / 1.28  # a standard deviation that an earlier outage does not inflate
    expected = sizes[day] @ rates * min(1.0, float(np.median(weekday or [1])))
    return expected, max(spread * (sizes[day] @ rates), (sizes[day] @ (rates * (1 - rates))) ** 0.5, 1.0)
