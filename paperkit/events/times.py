"""A column of times, in any of the usual spellings, to UTC."""

import datetime

import polars as pl

from paperkit.errors import PaperkitError
from paperkit.events.cells import as_number, as_text

UTC = pl.Datetime("us", "UTC")
ISO_START = r"^\d{4}[-/]\d\d[-/]\d\d[T ]\d\d?:\d\d"
EARLIEST_EPOCH = 3e8  # seconds, in 1979: smaller numbers are likelier durations, or dates such as 20240131
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_ZONED = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M%#z")
_PLAIN = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d")


def as_time(cell: pl.Expr, dtype: pl.DataType, time_format: str | None = None) -> pl.Expr:
    """Null where the cell is no time. A time with no zone is UTC."""
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return cell.dt.convert_time_zone("UTC").cast(UTC)
    if dtype in (pl.Datetime, pl.Date):
        return cell.cast(pl.Datetime("us")).dt.replace_time_zone("UTC")
    if time_format in _MICROSECONDS:
        return _from_microseconds(as_number(cell, dtype) * _MICROSECONDS[time_format])
    if time_format:
        return _parse(as_text(cell, dtype), time_format)
    epoch = _from_epoch(as_number(cell, dtype))
    if dtype.is_numeric():
        return epoch
    text = as_text(cell, dtype).str.replace(r"^(\d{4})[-/](\d\d?)[-/](\d\d?)T?\s*", "$1-$2-$3 ")
    text = text.str.replace(r"\s*(?:UTC|GMT|Z)?\s*$", "").str.replace(r"\s+([+-]\d\d)", "$1")
    text = pl.when(text.str.contains(r"^\d{4}-")).then(text)  # or 01-02-03 would read as the year 1
    return pl.coalesce(epoch, *(_parse(text, pattern) for pattern in _ZONED + _PLAIN))


def check_times(rows: pl.LazyFrame, column: str, time_format: str | None, source: str) -> None:
    """Stop at a time that is written but cannot be read: guessing would reorder events silently."""
    cell, dtype = pl.col(column), rows.collect_schema()[column]
    if dtype in (pl.Datetime, pl.Date):
        return
    unread = as_text(cell, dtype).is_not_null() & as_time(cell, dtype, time_format).is_null()
    try:
        first = rows.select(cell).with_row_index(" row", 1).filter(unread).head(1).collect()
    except pl.exceptions.PolarsError as error:
        raise PaperkitError(f"Cannot read the times in column {column!r} of {source}: {error}") from None
    if first.height:
        row, value = first.row(0)
        raise PaperkitError(
            f"Cannot read the time {value!r} in column {column!r} of {source}, row {row}. Times are read as ISO 8601 "
            "or as epoch seconds to nanoseconds. For others, set time_format in a .toml description: a pattern such "
            'as "%d/%m/%Y %H:%M:%S", or the unit "s", "ms", "us" or "ns".'
        )


def check_finest_clock(events: pl.LazyFrame, clocks: list[str], column: str, source: str) -> None:
    """Stop if the detected column has dates alone while another has times of day: sessions would become days."""
    has_hours = events.select((pl.col(name).dt.time() != datetime.time()).any() for name in ("time", *clocks))
    if clocks and not (found := has_hours.collect().row(0, named=True))["time"] and any(found.values()):
        finer = next(name for name in clocks if found[name])
        raise PaperkitError(
            f"In {source}, {column!r} has no times of day and {finer!r} has. Name the time column, as in TIME={finer}."
        )


def _parse(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.to_datetime(pattern, time_unit="us", time_zone="UTC", strict=False)


def _from_epoch(number: pl.Expr) -> pl.Expr:
    # Only one unit puts a number between 1979 and 2096.
    return _from_microseconds(
        pl.coalesce(
            pl.when((number * scale / 1e6).is_between(EARLIEST_EPOCH, 4e9)).then(number * scale)
            for scale in _MICROSECONDS.values()
        )
    )


def _from_microseconds(number: pl.Expr) -> pl.Expr:
    return number.round().cast(pl.Int64, strict=False).cast(UTC)
