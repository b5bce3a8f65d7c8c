"""Times in any of the usual spellings to UTC, whatever the machine's zone and locale."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import polars as pl

from paperkit.readers.cells import as_number, as_text, filled, from_bare

TIME = pl.Datetime("us", "UTC")
PLAUSIBLE = (datetime(1971, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC))
UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}  # in microseconds
SERIAL = "spreadsheet"
SERIALS = (32_874, 55_000)  # days since 1899-12-30, from 1990 to 2050
EITHER_WAY = r"^(?:[A-Za-z]+,? )?(\d\d?)[-/.] ?(\d\d?)(?:[-/.] ?(\d{4})|[/.](\d\d)\b)"  # 01/02/2024, 1.2.24
_EPOCHS = (1e8, 4.1e9)  # seconds, from 1973 to 2099: no two units overlap
_TICKS, _TICKS_AT_1970 = (6.3e17, 6.5e17), 621_355_968e9  # .NET; as nanoseconds these would be 1990

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]*\.?"
_TO_YEAR_FIRST = {
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ": "",
    r"^((?:19|20)\d\d)(\d\d)(\d\d)[t _]?(\d\d)(\d\d)(\d\d)": "$1-$2-$3 $4:$5:$6",
    r"^((?:19|20)\d\d)(\d\d)(\d\d)[t _]?(\d\d)(\d\d)$": "$1-$2-$3 $4:$5",
    r"^((?:19|20)\d\d)(\d\d)(\d\d)($|[t ]\d\d?:)": "$1-$2-$3$4",
    r"^(\d{4})(?:[/.年] ?)(\d\d?)(?:[/.月] ?)(\d\d?)[.日]?": "$1-$2-$3",
    rf"^{_MONTH} (\d\d?) (\d\d?:[\d:.]+(?: [a-z]+| [-+]\d{{4}})?) (\d{{4}})$": "$4-$1-$2 $3",
    rf"^{_MONTH}[- ](\d\d?)(?:st|nd|rd|th)?,?[- ](\d{{4}})": "$3-$1-$2",
    rf"^(\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH},?[-/ ]?(\d{{4}})": "$3-$2-$1",
    rf"^(\d\d?)[-/ ]{_MONTH}[-/ ](\d\d)\b": "20$3-$2-$1",
    r"^(\d\d?[/.]\d\d?[/.])(\d\d)\b": "${1}20$2",
    r" ?(?:\(.*\)|\[.*\])$": "",  # the name of a zone after its offset
}
_PARTS = (
    r"^(?<year>\d{4})-(?<month>\d\d?|[a-z]{3})-(?<day>\d\d?)"
    r"(?:(?:[t_:]|,? (?:at |- )?)(?<hour>\d\d?)[:.](?<minute>\d\d)(?:[:.](?<second>\d\d)(?:[.,:](?<fraction>\d+))?)?"
    r" ?(?:(?<half>[ap])\.?m\.?)?)? ?(?<zone>[a-z]+)? ?(?:(?<sign>[-+])(?<hours>\d\d?):?(?<minutes>\d\d)?)?$"
)
# Abbreviations with one meaning. CST and IST have several.
_ZONES = dict(z=0, utc=0, gmt=0, pst=-8, pdt=-7, mst=-7, mdt=-6, est=-5, edt=-4, cet=1, cest=2, jst=9, kst=9)  # noqa: C408


@dataclass(frozen=True)
class TimeParser:
    """How a column spells its times. Where `day_first` is None, dates that could go either way are not read."""

    time_format: str | None = None
    day_first: bool | None = None
    timezone: str | None = None
    local_epochs: bool = False  # whether an epoch counts from midnight in `timezone`

    def read(self, cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        """Null where the cell is no time."""
        if isinstance(dtype, pl.Datetime) and self.time_format in UNITS:  # an epoch that was typed in the wrong unit
            typed = replace(self, time_format=None).read(cell, dtype)
            return pl.when(cell.dt.year() == 1970).then(self.read(cell.to_physical(), pl.Int64())).otherwise(typed)
        if isinstance(dtype, pl.Datetime) and dtype.time_zone:
            return cell.dt.convert_time_zone("UTC").cast(TIME)
        if dtype in (pl.Datetime, pl.Date):
            return self._from_local(cell.cast(pl.Datetime("us")))
        if self.time_format in UNITS:
            return self._placed(_from_microseconds(as_number(cell, dtype) * UNITS[self.time_format]))
        if self.time_format == SERIAL:  # to the millisecond, which is all that the fraction of a day holds
            milliseconds = ((as_number(cell, dtype) - 25_569) * 86_400_000).round()
            serial = self._from_local(_from_microseconds(milliseconds * 1e3).dt.replace_time_zone(None))
            return pl.coalesce(serial, replace(self, time_format=None).read(cell, dtype))
        if dtype.is_integer() and not self.time_format:
            return cell.map_batches(self._read_integers, TIME, is_elementwise=True)
        return as_text(cell, dtype).map_batches(self._read_text, TIME, is_elementwise=True)

    def _read_integers(self, cells: pl.Series) -> pl.Series:
        """Epochs need not be spelt out. A batch with anything else, such as 20240301, is."""
        times = self._quick_number(cells.to_frame("text").lazy()).collect().to_series()
        return times if times.null_count() == cells.null_count() else self._read_text(cells.cast(pl.String))

    def _read_text(self, cells: pl.Series) -> pl.Series:
        """Each reader sees only the cells that the quicker ones before it left."""
        readers = (
            [self._by_pattern]
            if self.time_format
            else [self._quick_number, _quick_zoned, self._quick_local, self._by_parts, self._by_number]
        )
        times = pl.repeat(None, len(cells), dtype=pl.Int64, eager=True)
        for reader in readers:
            left = (times.is_null() & cells.is_not_null()).arg_true()
            if len(left):
                times.scatter(left, reader(cells.gather(left).to_frame("text").lazy()).collect().to_series().cast(int))
        return times.cast(TIME)

    def _by_pattern(self, cells: pl.LazyFrame) -> pl.LazyFrame:
        text, pattern = filled(pl.col("text")), (self.time_format or "").replace(".%f", "%.f")  # Python's spelling
        if "z" in pattern:
            return cells.select(text.str.to_datetime(pattern, time_unit="us", time_zone="UTC", strict=False))
        return cells.select(self._from_local(text.str.to_datetime(pattern, time_unit="us", strict=False)))

    def _quick_local(self, cells: pl.LazyFrame) -> pl.LazyFrame:
        return cells.select(self._from_local(_iso().str.to_datetime("%F %T%.f", time_unit="us", strict=False)))

    def _by_parts(self, cells: pl.LazyFrame) -> pl.LazyFrame:
        """Any other spelling, such as a whole column of 01/02/2024 10:00. dateutil takes nine times as long."""
        text = filled(pl.col("text")).str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
        for pattern, spelling in _TO_YEAR_FIRST.items():
            text = text.str.replace(pattern, spelling)
        if self.day_first is not None:
            order = "$3-$2-$1" if self.day_first else "$3-$1-$2"
            text = text.str.replace(r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})\.?", order)
        parts = cells.select(text.str.extract_groups(_PARTS)).unnest("text")

        def number(name: str) -> pl.Expr:
            return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

        month = pl.col("month").replace(_MONTHS, [str(month) for month in range(1, 13)])
        hour = pl.coalesce(number("hour") % 12 + 12 * (pl.col("half") == "p").cast(int), number("hour"))
        clock = (hour, number("minute"), number("second"), pl.col("fraction").fill_null("0").str.head(6))
        stamp = pl.format("{}-{}-{} {}:{}:{}.{}", "year", month, "day", *clock)
        written = stamp.str.to_datetime("%F %T%.f", time_unit="us", strict=False)
        named = pl.col("zone").fill_null("utc").replace_strict(_ZONES, default=None, return_dtype=pl.Int64)
        offset = 60 * named + (60 * number("hours") + number("minutes")) * pl.when(sign="-").then(-1).otherwise(1)
        zoned = (written - pl.duration(minutes=offset)).dt.replace_time_zone("UTC")
        is_local = pl.col("zone").is_null() & pl.col("sign").is_null()
        return parts.select(pl.when(is_local).then(self._from_local(written)).otherwise(zoned))

    def _quick_number(self, cells: pl.LazyFrame) -> pl.LazyFrame:
        number = pl.col("text").cast(pl.Float64, strict=False)
        epoch = pl.when(~number.is_between(1.9e11, 2.1e11)).then(number)  # not 202403011000
        return cells.select(self._placed(_from_epoch(epoch)))

    def _by_number(self, cells: pl.LazyFrame) -> pl.LazyFrame:
        """A number that fits no unit counts as seconds, so that it lands where the checks will see it."""
        number = from_bare(filled(pl.col("text")).str.normalize("NFKC"))
        return cells.select(pl.coalesce(self._placed(_from_epoch(number)), _from_microseconds(number * 1e6)))

    def _placed(self, epoch: pl.Expr) -> pl.Expr:
        return self._from_local(epoch.dt.replace_time_zone(None)) if self.local_epochs else epoch

    def _from_local(self, local: pl.Expr) -> pl.Expr:
        """An hour that the clocks repeat is the first one. One that they skip keeps the offset from before."""
        if not self.timezone:
            return local.dt.replace_time_zone("UTC")

        def placed(shift: timedelta) -> pl.Expr:
            earlier = (local - shift).dt.replace_time_zone(self.timezone, ambiguous="earliest", non_existent="null")
            return earlier.dt.convert_time_zone("UTC") + shift

        return pl.coalesce(placed(timedelta()), placed(timedelta(hours=2)))


def unit_of(number: float) -> str | None:
    """The one unit in which this is a plausible time."""
    return next((unit for unit, scale in UNITS.items() if _EPOCHS[0] <= number * scale / 1e6 <= _EPOCHS[1]), None)


def _iso() -> pl.Expr:
    text = pl.col("text")
    return pl.when(text.str.contains(r"^\d{4}-\d\d-\d\d[T ]")).then(text.str.replace("T", " ", literal=True))


def _quick_zoned(cells: pl.LazyFrame) -> pl.LazyFrame:
    zoned = pl.when(pl.col("text").str.contains(r"(?:\dZ|[-+]\d\d:\d\d)$")).then(_iso())
    return cells.select(zoned.str.to_datetime("%F %T%.f%#z", time_unit="us", time_zone="UTC", strict=False))


def _from_epoch(number: pl.Expr) -> pl.Expr:
    ticks = pl.when(number.is_between(*_TICKS)).then(((number - _TICKS_AT_1970) / 1e3).round() * 100)
    scaled = (pl.when((number * scale / 1e6).is_between(*_EPOCHS)).then(number * scale) for scale in UNITS.values())
    return _from_microseconds(pl.coalesce(ticks, *scaled))


def _from_microseconds(number: pl.Expr) -> pl.Expr:
    return number.clip(-6e16, 2.5e17).round().cast(pl.Int64).cast(TIME)  # the years 68 to 9892
