"""Numbers in either convention: 1,234.5 and 1.234,5."""

import polars as pl

from paperkit.events.cells import by_distinct, spelt, tidied

# A value that only one convention can have written is read by that one. These few fit both.
EITHER = {mark: rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$" for mark in ".,"}
CONVENTION = {
    ".": r"^[-+]?(?:\d*\.\d+(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(?:\.\d+)?)$",
    ",": r"^[-+]?(?:\d+,\d+(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?)$",
}


def bare(text: pl.Expr) -> pl.Expr:
    """Plain digits, with no currency or per cent sign, and no spaces or apostrophes between thousands."""
    text = tidied(text).str.normalize("NFKC").str.replace("−", "-", literal=True)
    text = text.str.replace(r"^(-?)[$€£¥] ?", "$1").str.replace(r" ?[%€£$]$", "")
    is_grouped = text.str.contains(r"^[-+]?[1-9]\d{0,2}(?:[ '\x{2019}]\d{3})+(?:[.,]\d+)?$")
    return pl.when(is_grouped).then(text.str.replace_all(r"[ '\x{2019}]", "")).otherwise(text)


def from_bare(text: pl.Expr, decimal: str = ".") -> pl.Expr:
    has = {mark: text.str.contains(pattern) for mark, pattern in CONVENTION.items()}
    with_comma = has[","] & (~has["."] | (decimal == ","))
    with_point = pl.when(has["."]).then(text.str.replace_all(",", "", literal=True)).otherwise(text)
    plain = pl.when(with_comma).then(text.str.replace_many({".": "", ",": "."})).otherwise(with_point)
    return _finite(plain.cast(pl.Float64, strict=False))


def as_number(cell: pl.Expr, dtype: pl.DataType, decimal: str = ".") -> pl.Expr:
    """Null where the cell is no finite number. `decimal` settles the values that fit both conventions."""
    if dtype.is_numeric():
        return _finite(cell.cast(pl.Float64))
    return by_distinct(spelt(cell, dtype), lambda text: from_bare(bare(text), decimal), pl.Float64())


def _finite(number: pl.Expr) -> pl.Expr:
    return pl.when(number.is_finite()).then(number)
