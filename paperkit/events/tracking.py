"""Tracking that is broken at a log's end. The players whom it no longer sees would pass for players who have left."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from paperkit.errors import listing
from paperkit.events.coverage import VISITS, Coverage, at_hour, find_coverage, hour_after_the_last
from paperkit.readers.attributes import ATTRIBUTES, is_platform
from paperkit.readers.containers.tables import Table
from paperkit.readers.names import FILE
from paperkit.readers.read_report import ReadReport

Files = dict[str, int | None]  # the last second of play in each file, if it has any
_DAYS, _LOOK_BACK, _FEWEST_DAYS = 56, 21, 5  # that are read, that a fault can have lasted, and that show what is usual
_MOST_PLAYERS, _FEWEST = 10_000, 20
_MORE_WITHOUT_ID = 0.1  # of a day's rows
_FEWER, _FAR_FEWER = 0.75, 0.25  # of the players who were expected
_LOW = 0.8  # and on each single day
_ERRORS = 4  # standard errors, since the check runs every day


class Fault(NamedTuple):
    since: datetime
    cause: str


def file_ends(played: pl.LazyFrame, tables: list[Table], untimed: dict[str, int], read_report: ReadReport) -> Files:
    """A file that has lost most of its times counts as empty."""
    skipped = [name for name, reason in read_report.skipped_files.items() if "skip_files" not in reason]
    seconds = pl.col("time").dt.epoch("s")
    if len(tables) == 1:  # which spares a pass in the largest logs
        ends = played.select(pl.lit(tables[0].name), pl.len(), seconds.max())
    else:
        ends = played.group_by(FILE).agg(pl.col("time").count().alias("len"), seconds.max())
    found = {name: end for name, count, end in ends.collect().rows() if count > untimed.get(name, 0)}
    return {name: found.get(name) for name in (*(table.name for table in tables), *skipped)}


def checked_coverage(folder: Path, files: Files, read_report: ReadReport, untimed: dict[str, int]) -> Coverage:
    """Of the log in `folder`. Where tracking is broken, it ends on the last sound day.

    `untimed` has the count of rows with no time at the end of a log that is one file.
    """
    rows = pl.read_parquet(folder / VISITS, glob=False)
    coverage = find_coverage(visits := rows.drop_nulls("player"), read_report)
    if read_report.description.complete or visits.is_empty():
        return coverage
    stop = hour_after_the_last(rows)
    rows = rows.with_columns(day=_DAYS - 1 - (stop - 1 - pl.col("hour")) // 24).filter(
        pl.col("day").is_between(0, _DAYS - 1)
    )
    zone = ZoneInfo(read_report.description.timezone or "UTC")
    visible, attributes = rows.drop_nulls("player"), pl.read_parquet(folder / ATTRIBUTES, glob=False)
    days = [*_without_ids(rows), *_unseen(visible), *_silent_platforms(visible, attributes)]
    faults = [Fault(_whole_day(at_hour(stop - 24 * (_DAYS - day)), zone), cause) for day, cause in days]
    faults += [Fault(at_hour(stop), f"the last {count:,} rows have no time") for count in untimed.values()]
    if not (faults := sorted([*faults, *_empty_files(files)])):
        return coverage
    if (end := visits.select(pl.col("last").filter(pl.col("last") < faults[0].since).max()).item()) is None:
        return coverage
    end, causes = min(end, coverage.end or end), "; ".join(fault.cause for fault in faults)
    fault = (
        f"Tracking is broken after {end.astimezone(zone):%Y-%m-%d}: {causes}. Scores and labels stop at that day. Mend "
        "the export. If it is sound, set complete = true in a .toml description."
    )
    read_report.repair(fault)
    outages = [outage for outage in coverage.outages if outage[1] <= end]
    return replace(coverage, end=end, outages=outages, fault=fault, broken_from=faults[0].since)


def _whole_day(moment: datetime, zone: ZoneInfo) -> datetime:
    """Days are counted back from the log's last hour. One that breaks in its first half is no sound day."""
    local = moment.astimezone(zone)
    return moment - timedelta(hours=local.hour * (local.hour < 12), minutes=local.minute)


def _without_ids(rows: pl.DataFrame) -> Iterator[tuple[int, str]]:
    """The first of the last days on which far more rows than before have no player."""
    lost = pl.col("events").filter(pl.col("player").is_null()).sum()
    days, totals, losses = rows.group_by("day").agg(pl.sum("events"), lost=lost).sort("day").to_numpy().T
    shares = losses / totals
    for place in range(max(_FEWEST_DAYS, int(days.searchsorted(_DAYS - _LOOK_BACK))), len(days)):
        usual = np.quantile(shares[:place], 0.8)
        if losses[place:].sum() >= _FEWEST and (shares[place:] > usual + _MORE_WITHOUT_ID).all():
            share = losses[place:].sum() / totals[place:].sum()
            yield days[place], f"{share:.0%} of the later rows have no player, against {usual:.0%} before"
            return


def _unseen(visits: pl.DataFrame) -> Iterator[tuple[int, str]]:
    """The first of the last days on which returning players are missing."""
    seen = visits.select("player", "day").unique()
    players = seen["player"].unique().sort()[:_MOST_PLAYERS]  # they are hashed, so these are a random sample
    seen = seen.filter(pl.col("player").is_in(players.implode()))
    played = np.zeros((len(players), _DAYS), bool)
    played[players.search_sorted(seen["player"]).to_numpy(), seen["day"].to_numpy()] = True
    sizes, returns = _returns(played)
    # Those with one day of play are less predictable, so they count only where nearly all are missing.
    if found := _shortfall(sizes[:, 4:], returns[:, 4:], _FEWER) or _shortfall(sizes, returns, _FAR_FEWER):
        day, share = found
        new = (played.argmax(axis=1)[:, None] == np.arange(day - 7, _DAYS)).sum(axis=0)
        ids = ", and new ids surge, as when ids change" * bool(new[7:].max() > 2 * new[:7].max() + _FEWEST)
        yield day, f"{1 - share:.0%} of the usual returning players are not seen{ids}"


def _silent_platforms(visits: pl.DataFrame, attributes: pl.DataFrame) -> Iterator[tuple[int, str]]:
    """The first of the last days on which a platform has a small part of its usual share of the players."""
    seen = visits.select("player", "day").unique()
    everyone = np.bincount(seen["day"], minlength=_DAYS)
    for name in filter(is_platform, attributes.columns):
        placed = seen.join(attributes.select(pl.col("player").hash(), own=pl.col(name).str.to_lowercase()), on="player")
        for platform, days in placed.drop_nulls().group_by("own").agg("day").sort("own").iter_rows():
            own = np.bincount(days, minlength=_DAYS)
            for day in range(_DAYS - _LOOK_BACK, _DAYS):
                earlier = np.flatnonzero(everyone[:day])[-14:]
                if (
                    len(earlier) < _FEWEST_DAYS
                    or not 0.05 <= (share := np.quantile(own[earlier] / everyone[earlier], 0.25)) < 1
                ):
                    continue
                expected, found = (everyone - own)[day:] * share / (1 - share), own[day:]
                is_low = (found <= _FAR_FEWER * expected).all() and expected[0] >= 3
                # The square root of a count has a standard error of a half.
                if is_low and 2 * (expected.sum() ** 0.5 - (found.sum() + 0.375) ** 0.5) >= _ERRORS:
                    yield day, f"the {name} {platform!r} has gone silent"
                    break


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


def _shortfall(sizes: np.ndarray, seen: np.ndarray, most: float) -> tuple[int, float] | None:
    """A day from which on under `most` of the expected players are seen, and that share.

    Earlier weeks show how many of each group to expect on each later day. So new players change nothing.
    """
    for day in range(_DAYS - _LOOK_BACK, _DAYS):
        found, first = seen[day, :, : _DAYS - day].sum(axis=0), _expected(sizes, seen[:, :, 0], day, 0)
        if not first or first[0] < _FEWEST / 2 or found[0] >= _LOW * first[0]:
            continue
        usual = [each for lag in range(len(found)) if (each := _expected(sizes, seen[:, :, lag], day, lag))]
        expected, noise = np.transpose(usual)
        judged = found[: len(expected)]
        is_low = (judged < _LOW * expected) | (expected < 3)
        is_lasting = is_low[-1] and is_low.mean() >= 0.8 and found[-1] <= 1.3 * judged.max() + 1
        # The days share their players, so several of them are less evidence than if they did not.
        errors = ((expected - judged) / noise).mean() * len(judged) ** 0.25
        if is_lasting and judged.sum() < most * expected.sum() and errors >= _ERRORS:
            return day, float(judged.sum() / expected.sum())
    return None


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


def _empty_files(files: Files) -> Iterator[Fault]:
    """The newest files of a series, if they give no events. An empty shard or a table of players is in no series."""
    series: dict[str, list[str]] = {}
    for name in files:
        series.setdefault(re.sub(r"\d+", "0", name), []).append(name)
    last = max(filter(None, files.values()), default=0)
    for names in series.values():
        filled = {name: end for name in names if (end := files[name])}
        if len(filled) in (0, 1, len(names)):
            continue
        for order in (slice(None), slice(None, None, -1)):  # a date can end with its year
            ordered = sorted(names, key=lambda name: [*map(int, re.findall(r"\d+", name))][order])
            newest = max(map(ordered.index, filled))
            ends = np.array([filled[name] for name in ordered if name in filled])
            is_chronological = (np.diff(ends) >= 1800).mean() >= 0.8 and ends.max() == last
            if is_chronological and len(filled) > 0.8 * newest and (empty := ordered[newest + 1 :]):
                cause = f"the newest files have no event with a player and a time ({listing(empty, 4)})"
                yield Fault(at_hour(last // 3600 + 1), cause)
                break
