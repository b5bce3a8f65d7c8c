"""The kind of each field, with the reason. The papers chose their fields by hand."""

import re
from dataclasses import dataclass

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.events.cells import NO_NUMBER, as_list, as_number, as_text, is_sequence
from paperkit.events.description import Description
from paperkit.events.times import ISO_START, as_time

_ID_NAME = re.compile(r"(?:^|[^A-Za-z])(?i:id|code|version)$|[a-z](?:Id|ID|Code|Version)$")
_CLOCK_NAME = re.compile(r"time|date|(?:^|[^a-z])(?:ts|at)$", re.IGNORECASE)
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Field:
    name: str
    column: str
    kind: str
    reason: str
    item: int | None = None  # the place in a vector such as [x, y]

    def read(self, dtype: pl.DataType) -> pl.Expr:
        cell = pl.col(self.column)
        if self.item is not None:
            cell, dtype = as_list(cell, dtype).list.get(self.item, null_on_oob=True), pl.String()
        if self.kind == "number":
            return as_number(cell, dtype)
        if self.kind == "clock":
            return as_time(cell, dtype)
        return as_list(cell, dtype) if self.kind == "list" else as_text(cell, dtype)


def infer_fields(rows: pl.LazyFrame, columns: list[str], description: Description) -> list[Field]:
    """A decision for every column, from all its values."""
    for setting in ("fields", "kinds", "dictionary"):
        known = [*columns, "event"] if setting == "dictionary" else columns
        if unknown := [name for name in getattr(description, setting) or () if name not in known]:
            raise PaperkitError(f"The setting {setting!r} names {listing(unknown)}. The fields are {listing(columns)}.")
    return [field for column in columns for field in _decide(rows, column, description)]


def _decide(rows: pl.LazyFrame, column: str, description: Description) -> list[Field]:
    dtype = rows.collect_schema()[column]
    if description.fields is not None and column not in description.fields:
        return [Field(column, column, "ignore", "not among the fields to keep")]
    if dtype == pl.Object or (isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_nested()):
        return [Field(column, column, "ignore", "holds nested objects")]
    if column in description.kinds:
        return [Field(column, column, description.kinds[column], "named in the description")]
    if is_sequence(dtype):
        return _list_fields(rows, column, dtype)
    if column in description.dictionary:
        return [Field(column, column, "category", "has a dictionary")]
    kind, reason = _scalar_kind(rows, column, dtype, asked_for=description.fields is not None)
    return _list_fields(rows, column, dtype) if kind == "list" else [Field(column, column, kind, reason)]


def _scalar_kind(rows: pl.LazyFrame, column: str, dtype: pl.DataType, asked_for: bool) -> tuple[str, str]:
    if dtype in (pl.Datetime, pl.Date):
        return "clock", "a second clock"
    if dtype == pl.Duration:
        return "ignore", "a duration: store it as a number to keep it"
    n = _census(rows, column, dtype)
    nearly_all = _NEARLY_ALL * n["present"]
    if not n["present"]:
        return "ignore", "always missing"
    if not asked_for and n["distinct"] == 1 and n["present"] == n["rows"]:
        return "ignore", "the same in every event"
    if not asked_for and rows.select((as_text(pl.col(column), dtype) == pl.col("player")).all()).collect().item():
        return "ignore", "a copy of the player id"
    if n["dates"] >= nearly_all or (n["epochs"] >= nearly_all and _CLOCK_NAME.search(column)):
        return "clock", "a second clock"
    if n["lists"] == n["present"]:
        return "list", ""
    if n["commas"] and n["commas"] + n["numbers"] + n["blanks"] == n["present"]:
        raise PaperkitError(
            f"The field {column!r} has numbers with commas or spaces, which can mark decimals or thousands. Save them "
            f'as plain numbers such as 1234.5, or put "{column}" = "category" or "ignore" under [kinds] in a '
            ".toml description."
        )
    if n["distinct"] == 1:  # standardised, a number with one value could not be told from a missing one
        return "category", "one value, which marks some events"
    is_numeric = n["numbers"] and n["numbers"] + n["blanks"] >= nearly_all
    if is_numeric and not n["padded"] and not _ID_NAME.search(column):
        others = n["present"] - n["numbers"]
        return "number", f"numbers; {others:,} other cells count as missing" if others else "every value is a number"
    if not asked_for and n["distinct"] > max(50, 0.9 * n["present"]):
        return "ignore", "nearly every value is different, like an id"
    return "category", f"{n['distinct']:,} distinct values"


def _census(rows: pl.LazyFrame, column: str, dtype: pl.DataType) -> dict[str, int]:
    """How many cells look like each kind of value. Each distinct value is examined once."""
    values = rows.group_by(pl.col(column).alias("cell")).len().select("len", text=as_text(pl.col("cell"), dtype))
    text = pl.col("text")
    number = as_number(text, pl.String())
    looks = {
        "present": text.is_not_null(),
        "numbers": number.is_not_null(),
        "blanks": text.is_in(NO_NUMBER),
        "padded": text.str.contains(r"^0\d"),
        "commas": text.str.contains(r"^-?\d[\d.]*(?:,\d+|[\s'\x{2019}]\d{3})+(?:\.\d+)?$"),
        "lists": text.str.starts_with("[") & text.str.ends_with("]") & ~text.str.contains("{", literal=True),
        "dates": text.str.contains(ISO_START),
        "epochs": as_time(number, pl.Float64()).is_not_null(),
    }
    counts = {name: pl.col("len").filter(look).sum() for name, look in looks.items()}
    census = values.select(rows=pl.col("len").sum(), distinct=text.drop_nulls().n_unique(), **counts)
    return census.collect().row(0, named=True)


def _list_fields(rows: pl.LazyFrame, column: str, dtype: pl.DataType) -> list[Field]:
    """A list of tags, or a vector such as [x, y]: always the same few places, and many different numbers."""
    lists = rows.select(column).unique().select(items=as_list(pl.col(column), dtype)).drop_nulls()
    length, item = pl.col("items").list.len(), pl.col("items")
    shortest, longest = lists.select(shortest=length.min(), longest=length.max()).collect().row(0)
    if not longest:
        return [Field(column, column, "ignore", "always missing")]
    if shortest == longest <= 4 and not _ID_NAME.search(column.removesuffix("s")):
        items = lists.explode("items").select(
            n=item.n_unique(), numeric=as_number(item, pl.String()).is_not_null().all()
        )
        distinct, numeric = items.collect().row(0)
        if numeric and distinct > 50:
            reason = f"one of {longest} numbers in a vector"
            return [Field(f"{column}.{place}", column, "number", reason, place) for place in range(longest)]
    return [Field(column, column, "list", f"lists of up to {longest} values")]
