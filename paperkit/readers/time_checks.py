"""What a whole column says about the spelling of its times, and the times that cannot be right."""

import datetime
from dataclasses import replace
from zoneinfo import ZoneInfo

import polars as pl

from paperkit.errors import ColumnError, PaperkitError, SettingError, counted, listing
from paperkit.readers.cells import as_id, as_number, as_text, from_bare
from paperkit.readers.description import advice
from paperkit.readers.names import FILE, LINE
from paperkit.readers.read_report import ReadReport
from paperkit.readers.times import EITHER_WAY, PLAUSIBLE, SERIAL, SERIALS, UNITS, TimeParser, unit_of

WRITTEN = " time"  # the cell that a row's time was read from
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_RARE = 0.05
_BLOCK = 20  # rows with no time, before they are more than a few slips
_GLANCE = 20_000  # rows of each file
# Shaped like a date, whether or not a calendar has it.
_DATE = r"^([-+]?\d{4,6}-\d\d?-\d\d?|\d\d?[-/.]\d\d?[-/.]\d{5,6})([T ][\d:.,]+(Z| ?UTC| ?[-+][\d:]+)?)?$"


def looks_like_times(sample: pl.Series) -> bool:
    """Whether most of these cells are plausible times, in any spelling."""
    cells = sample.drop_nulls().head(200).to_frame("cell")
    if sample.dtype.is_nested() or sample.dtype == pl.Boolean or cells.is_empty():
        return False
    ways = (TimeParser(day_first=way).read(pl.col("cell"), sample.dtype) for way in (True, False))
    return bool(cells.select(pl.coalesce(ways).is_between(*PLAUSIBLE).fill_null(False).mean()).item() > 0.5)


def find_time_parser(
    rows: pl.LazyFrame, column: str, read_report: ReadReport, local_epochs: bool = False
) -> TimeParser:
    """The user's settings, completed from the cells. `local_epochs` says that the layout's epochs follow a zone."""
    described, parser = read_report.description, _find_spelling(rows, column, read_report)
    if described.local_epochs and not described.timezone:
        raise PaperkitError(f"local_epochs needs the zone that they count in: {advice('timezone', 'Europe/Berlin')}.")
    if described.timezone and not described.local_epochs and _are_dates(rows, parser):
        return replace(parser, timezone=_without_clock_changes(described.timezone))
    if described.local_epochs is not None or not described.timezone:
        return replace(parser, local_epochs=bool(described.local_epochs))
    cells = rows.select(WRITTEN).drop_nulls().head(_GLANCE).collect()
    plain, shifted = (replace(parser, local_epochs=way).read(pl.col(WRITTEN), cells.dtypes[0]) for way in (False, True))
    if not local_epochs and cells.select((plain != shifted).mean() > 1 - _RARE).item():
        raise SettingError(
            f"The times in {column!r} are epochs, which count in UTC, so the timezone would change nothing. If the "
            f"export counted them in {described.timezone}, {advice('local_epochs')}; if not, false "
            "(--no-local-epochs).",
            "local_epochs",
        )
    return replace(parser, local_epochs=local_epochs)


def _are_dates(rows: pl.LazyFrame, parser: TimeParser) -> bool:
    time = replace(parser, timezone=None).read(pl.col(WRITTEN), rows.collect_schema()[WRITTEN])
    is_midnight = (time == time.dt.truncate("1d")).all()
    return all(some.select(is_midnight).collect().item() for some in (rows.head(_GLANCE), rows))


def _without_clock_changes(zone: str) -> str:
    """Local midnights are 23 or 25 hours apart where the clocks change, so bare dates keep to standard time."""
    offsets = {
        datetime.datetime(year, month, 1, tzinfo=ZoneInfo(zone)).utcoffset()
        for year in (2015, 2025)
        for month in (1, 7)
    }
    hours = min(offset // datetime.timedelta(hours=1) for offset in offsets if offset is not None)
    return zone if len(offsets) == 1 else f"Etc/GMT{-hours:+}"  # whose sign is the reverse of the usual


def _find_spelling(rows: pl.LazyFrame, column: str, read_report: ReadReport) -> TimeParser:
    """Stops where day and month could be either way round."""
    described = read_report.description
    dtype = rows.collect_schema()[WRITTEN]
    if described.time_format or dtype.is_temporal():
        return TimeParser(described.time_format, described.day_first, described.timezone)
    text = as_text(pl.col(WRITTEN), dtype).str.strip_chars(' \t"')
    first, second = (text.str.extract(EITHER_WAY, group).cast(pl.Int32, strict=False) for group in (1, 2))
    number = pl.col(WRITTEN) if dtype.is_integer() else from_bare(text)
    shows = {"day": first > 12, "month": second > 12, "either": first != second}
    evidence = rows.select(
        **{name: None if dtype.is_integer() else text.filter(shown).first() for name, shown in shows.items()},
        serials=number.is_between(*SERIALS).sum(),
        numbers=(number > 0).sum(),
    )
    seen = evidence.collect().row(0, named=True)
    if are_serials := seen["serials"] > (1 - _RARE) * seen["numbers"]:
        read_report.note(f"The numbers in {column!r} were read as spreadsheet dates: days since 1899-12-30.")
    day_first = described.day_first
    if day_first is None:
        if seen["day"] and seen["month"]:
            raise PaperkitError(
                f"The column {column!r} has dates with the day first ({seen['day']!r}) and with the month first "
                f"({seen['month']!r}). Save them one way. If one is a slip, set day_first to have its line named."
            )
        if seen["either"] and not (seen["day"] or seen["month"]):
            raise SettingError(
                f"The dates in column {column!r}, such as {seen['either']!r}, are ambiguous: the day or the month "
                f"could come first. For the day, {advice('day_first')}; for the month, false (--no-day-first).",
                "day_first",
            )
        day_first = not seen["month"]
        read_report.day_first = day_first if seen["day"] or seen["month"] else None
    return TimeParser(SERIAL if are_serials else None, day_first, described.timezone)


def check_times(rows: pl.LazyFrame, column: str, parser: TimeParser, read_report: ReadReport) -> pl.LazyFrame:
    """The rows without those whose time cannot be read, and with no time where a few clocks were plainly wrong."""
    dtype, time = rows.collect_schema()[WRITTEN], pl.col("time")
    written = pl.col(WRITTEN) if dtype.is_temporal() else as_id(pl.col(WRITTEN), dtype)
    unread = rows.filter(time.is_null()).filter(written.is_not_null())
    count = int(unread.select(pl.len()).collect().item())
    if read_report.description.time_format and count and not rows.select(time.count()).collect().item():
        name, line, cell = unread.select(FILE, LINE, WRITTEN).head(1).collect().row(0)
        problem = f"Line {line} of {name} has {cell!r:.80} in column {column!r}, which is not read as a time"
        raise SettingError(f"{problem}. No time fits the time_format {parser.time_format!r}.", "time_format")
    is_kept = time.is_not_null() | written.is_null()
    if count and not dtype.is_temporal():
        is_impossible = time.is_null() & written.str.contains(_DATE)
        timed, impossible = rows.select(time.count(), is_impossible.sum().alias("n")).collect().row(0)
        if 0 < impossible <= min(max(2, _RARE * timed), timed / 2):
            name, line, cell = rows.filter(is_impossible).select(FILE, LINE, WRITTEN).head(1).collect().row(0)
            read_report.note(
                f"In column {column!r}, no calendar has {counted(impossible, 'time')}, such as {cell!r:.80} on line "
                f"{line} of {name}. They count as missing."
            )
            unread, count, is_kept = unread.filter(~is_impossible), count - impossible, is_kept | is_impossible
    for name, line, cell in unread.select(FILE, LINE, WRITTEN).head(5).collect().rows():
        hint = 'if all are spelt so, time_format takes a pattern such as "%d/%m/%Y %H:%M"'
        read_report.broken(name, line, f"has {cell!r:.80} in column {column!r}, which is not read as a time ({hint})")
    if count:
        read_report.broken_lines += max(0, count - 5)
        rows = rows.filter(is_kept)
    return _without_implausible(rows, column, parser, read_report)


def _without_implausible(rows: pl.LazyFrame, column: str, parser: TimeParser, read_report: ReadReport) -> pl.LazyFrame:
    time, dtype = pl.col("time"), rows.collect_schema()[WRITTEN]
    wrong = ~time.is_between(*PLAUSIBLE)
    unset = (time.dt.epoch("ms").abs() <= 1000) | (time.dt.year() < 1900)  # 0, -1 and 0001-01-01 stand for no time
    timed, count, blanks = rows.select(timed=time.count(), n=wrong.sum(), unset=unset.sum()).collect().row(0)
    if not count:
        return rows
    number = pl.col(WRITTEN).to_physical() if dtype.is_temporal() else as_number(pl.col(WRITTEN), dtype)
    number = pl.coalesce(number, time.dt.epoch("us") / 1e6)
    example = rows.filter(wrong).select(FILE, LINE, WRITTEN, number.alias("n"), time.dt.year(), unset=unset)
    name, line, cell, value, year, _ = example.head(1000).collect().sort("unset", maintain_order=True).row(0)
    unit = unit_of(value)
    is_counted = not dtype.is_temporal() and bool(pl.select(as_number(pl.lit(str(cell)), pl.String()).count()).item())
    if parser.time_format in UNITS and not unit and year == 1970 and count > timed / 2:
        read_report.note(
            f"Times in {column!r} land in 1970. They count from some other start, so only their gaps hold."
        )
        return rows
    where = f"{count:,} of {timed:,} times in column {column!r} land in 1970 or far from today"
    where += f": {str(cell)!r:.80} on line {line} of {name} is in the year {year}"
    if count == timed or (count - blanks > max(2, _RARE * timed) and not read_report.description.skip_broken):
        raise SettingError(
            f"{where}. {_suggestion(unit, parser, dtype, is_counted)}", "time_format" if count == timed else ""
        )
    read_report.note(f"{where}. They count as missing. Check their unit: s, ms, us or ns.")
    return rows.with_columns(pl.when(~wrong).then(time))


def _suggestion(unit: str | None, parser: TimeParser, dtype: pl.DataType, is_counted: bool) -> str:
    if unit and (parser.time_format in UNITS or dtype == pl.Datetime):
        return f"The unit looks like {_UNIT_NAMES[unit]}: {advice('time_format', unit)}."
    cause = "Check the unit: they may be seconds that were converted as milliseconds or nanoseconds, or the reverse."
    if not is_counted:  # no setting brings back what the conversion has lost
        return f"{cause} Export them again."
    return (
        f"{cause} If they are numbers that count from some other start, {advice('time_format', 's')}, or ms, us or ns."
    )


def without_untimed_blocks(rows: pl.LazyFrame, read_report: ReadReport) -> tuple[pl.LazyFrame, dict[str, int]]:
    """Without the rows that would borrow their times from another day: most of a file, or its end.

    Also returns their number in each file.
    """
    untimed = pl.col("time").is_null()
    if read_report.description.skip_broken or rows.select(untimed.sum()).collect().item() < _BLOCK:
        return rows, {}
    last_timed = pl.when(untimed.mean() <= 0.5).then(pl.col("row").filter(~untimed).max().cast(pl.Int64)).otherwise(-1)
    is_lost = untimed & (pl.col("row") > last_timed)
    found = rows.group_by(FILE).agg(
        after=last_timed, lost=is_lost.sum(), players=pl.col("player").filter(is_lost).n_unique()
    )
    blocks = found.filter((pl.col("lost") >= _BLOCK) & (pl.col("players") >= 5)).sort(FILE).collect()
    if blocks.is_empty():
        return rows, {}
    read_report.repair(
        f"{counted(int(blocks['lost'].sum()), 'row')} in {listing(blocks[FILE], 3)} have no time, and none nearby to "
        "go by, so they are left out."
    )
    after = pl.col(FILE).replace_strict(blocks[FILE], blocks["after"], default=None)
    return rows.filter(~(untimed & (pl.col("row") > after)).fill_null(False)), dict(blocks.select(FILE, "lost").rows())


def check_finest_clock(events: pl.LazyFrame, clocks: list[str], column: str, source: str) -> None:
    """Stop if the detected column has dates alone while another has their hours: sessions would become days."""
    time = pl.col("time")
    if not clocks or events.select((time.dt.time() != datetime.time()).any()).collect().item():
        return
    for name in clocks:
        other = pl.col(name)
        same_day = ((other - time).abs() < datetime.timedelta(days=2)).mean() > 0.9
        if events.select(same_day & (other.dt.time() != datetime.time()).any()).collect().item():
            raise ColumnError(
                f"In {source}, {column!r} has no times of day and {name!r} has. Name the time column, as in "
                f"TIME={name} for make.",
                {"time": name},
            )


def newest_first(rows: pl.LazyFrame, is_one_file: bool) -> list[str]:
    """The files whose first rows nearly all go back in time: in the whole file, or within each player."""
    some = rows.head(_GLANCE) if is_one_file else rows.filter(pl.col(LINE) <= _GLANCE)
    step = pl.col("time").diff().dt.total_microseconds()
    steps = some.drop_nulls("time").select(FILE, whole=step.over(FILE), own=step.over(FILE, "player"))

    def goes_back(name: str) -> pl.Expr:
        back, forward = (pl.col(name) < 0).sum(), (pl.col(name) > 0).sum()
        return (back >= 2) & (forward <= _RARE * back)

    found = steps.group_by(FILE).agg(back=goes_back("own") | goes_back("whole")).filter("back").collect()
    return found[FILE].sort().to_list()
