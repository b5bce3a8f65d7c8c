"""What a column's cells look like, counted over the log. Each distinct value is examined once."""

from dataclasses import dataclass

import polars as pl

from paperkit.readers.cells import (
    CONVENTION,
    EITHER,
    NOTHING,
    as_list,
    as_text,
    bare,
    from_bare,
    is_sequence,
    normalised,
)
from paperkit.readers.personal import are_full_names, names_players, personal_detail
from paperkit.readers.time_checks import looks_like_times

OWNER = " owner"  # a number for each player
_MOST_DISTINCT, _GLANCE = 2_000_000, 100_000


@dataclass(frozen=True)
class ColumnProfile:
    """Counts of cells, except where a name says otherwise."""

    rows: int
    present: int
    distinct: int
    shared: int  # cells whose value two players have
    owners: int  # players who have a value that no one else has
    unshared: int  # such values
    numbers: int
    whole: int
    lowest: float | None
    highest: float | None
    blanks: int
    padded: int
    point_zero: int
    lists: int
    dates: int
    decimals: dict[str, int]  # cells that only this decimal mark explains
    either: dict[str, str | None]  # a value such as 1.234 or 1,234, by its mark
    large: int  # plain whole numbers over 999, which a writer of thousands would have marked
    is_time: bool
    personal: str | None
    has_full_names: bool
    names_players: bool


def profile_column(rows: pl.LazyFrame, column: str, height: int, ids: pl.Series | None = None) -> ColumnProfile:
    """`ids` are the players', in lower case."""
    dtype, owner = rows.collect_schema()[column], pl.col(OWNER)
    rows = _within_memory(rows, column, height)
    values = rows.group_by(pl.col(column).alias("cell")).agg(pl.len(), low=owner.min(), high=owner.max())
    cell = pl.col("cell")
    text = as_list(cell, dtype).list.join(",") if is_sequence(dtype) else normalised(as_text(cell, dtype))
    table = values.select("len", "low", "high", text=text).with_columns(bare=bare(pl.col("text")))
    found = table.with_columns(number=from_bare(pl.col("bare"))).collect()
    text, digits, number = pl.col("text"), pl.col("bare"), pl.col("number")
    is_text = not dtype.is_numeric() and not is_sequence(dtype)
    fits = {mark: digits.str.contains(pattern) & is_text for mark, pattern in CONVENTION.items()}
    is_shared = pl.col("low") != pl.col("high")
    looks = {
        "present": text.is_not_null(),
        "shared": text.is_not_null() & is_shared,
        "numbers": number.is_not_null(),
        "whole": number == number.round(),
        "blanks": text.is_in(NOTHING) | text.str.contains("(?i)^[-+]?inf(inity)?$"),
        "padded": text.str.contains(r"^0\d"),
        "point_zero": text.str.contains(r"^\d+\.0$"),
        "lists": text.str.starts_with("[") & text.str.ends_with("]"),
        "dates": text.str.contains(r"^\d\d?/\d\d?/\d{2,4}\b|^\d\d?[.-]\d\d?[.-]\d{4}\b|^\d\d:\d\d:\d\d"),
        "large": digits.str.contains(r"^-?\d{4,}$"),
        ".": fits["."] & ~fits[","],
        ",": fits[","] & ~fits["."],
    }
    counts = found.select(
        **{name: pl.col("len").filter(look).sum() for name, look in looks.items()},
        **{f"either{mark}": digits.filter(digits.str.contains(EITHER[mark]) & is_text).min() for mark in EITHER},
        rows=pl.col("len").sum(),
        distinct=text.drop_nulls().n_unique(),
        owners=pl.col("low").filter(text.is_not_null() & ~is_shared).n_unique(),
        unshared=(text.is_not_null() & ~is_shared).sum(),
        lowest=number.min(),
        highest=number.max(),
    ).row(0, named=True)
    texts = found["text"].drop_nulls()
    items = _items(texts, is_list := bool(is_sequence(dtype) or counts["lists"]))
    return ColumnProfile(
        decimals={mark: counts.pop(mark) for mark in ".,"},
        either={mark: counts.pop(f"either{mark}") for mark in ".,"},
        is_time=dtype in (pl.Datetime, pl.Date) or _are_times(texts, counts["numbers"], counts["highest"]),
        personal=personal_detail(column, items if is_list else texts) if len(texts) else None,
        has_full_names=are_full_names(texts),
        names_players=ids is not None
        and names_players(column, items.str.to_lowercase().str.strip_suffix(".0").unique(), ids),
        **counts,
    )


def _items(texts: pl.Series, are_lists: bool) -> pl.Series:
    if are_lists or texts.head(1000).str.contains("[,;|]").any():
        texts = texts.to_frame("cell").select(as_list(pl.col("cell"), pl.String()).explode()).to_series().drop_nulls()
    return texts.unique()


def _within_memory(rows: pl.LazyFrame, column: str, height: int) -> pl.LazyFrame:
    """A second clock or an id has a value for nearly every row, so in a large log its first values stand for it."""
    cell = pl.col(column)
    if height <= _MOST_DISTINCT:
        return rows
    filled, distinct = rows.head(_GLANCE).select(cell.count(), distinct=cell.n_unique()).collect().row(0)
    if filled > _GLANCE / 2 and distinct < filled / 100:  # plainly neither, which spares a pass
        return rows
    filled, distinct = rows.select(filled=cell.count(), distinct=cell.hash().approx_n_unique()).collect().row(0)
    return rows if distinct <= _MOST_DISTINCT else rows.head(_MOST_DISTINCT * height // filled)


def _are_times(texts: pl.Series, numbers: int, highest: float | None) -> bool:
    if numbers and (highest or 0) < 1e7:
        return False
    sample = texts.gather(texts.hash().arg_sort().head(200))  # the same, whatever order the values came in
    return bool(sample.str.contains(r"\d\d").any()) and looks_like_times(sample)
