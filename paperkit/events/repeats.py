"""Events that a log holds twice: delivered again, or exported in two files whose periods overlap."""

from itertools import compress

import polars as pl

from paperkit.errors import listing
from paperkit.readers.names import EVENT_ID, FILE, ORDER, OVERLAPPING, RESENT
from paperkit.readers.read_report import ReadReport

_SAME = ("player", "time", "event")
_SAMPLED = 200_000  # rows, of whole players
_MOSTLY = 0.8
_MOST_COPIES = 8


def overlap_marks(rows: pl.LazyFrame, height: int, fields: list[str], read_report: ReadReport) -> pl.Expr | None:
    """The column `OVERLAPPING`, if it is needed.

    Equal rows can be two real events. They are one if, over a period, one file has little but another's rows.
    """
    some = rows.filter(pl.col("player").hash() % max(1, height // _SAMPLED) == 0).drop_nulls("time")
    if not (possible := _overlaps(some, [])):  # the first look spares reading the fields
        return None
    # An export that is made again can have more columns, so two files are compared on those that both have.
    filled = some.group_by(FILE).agg(pl.col("row", *fields).count() > 0).collect().rows_by_key(FILE, unique=True)
    shared = {pair: tuple(compress(fields, map(min, *(filled[name][1:] for name in pair)))) for pair in possible}
    found = {names: _overlaps(some, list(names)) for names in set(shared.values())}
    if not (pairs := [pair for pair, names in shared.items() if pair in found[names]]):
        return None
    read_report.note(f"Files overlap, such as {listing(pairs[0])}. An event that is in several counts once.")
    files, copy = list({name for pair in pairs for name in pair}), pl.selectors.by_name(OVERLAPPING, require_all=False)
    marks = pl.when(pl.col(FILE).is_in(files)).then(pl.struct(FILE, copy).hash())
    return pl.coalesce(marks, copy).alias(OVERLAPPING)


def _overlaps(rows: pl.LazyFrame, fields: list[str]) -> list[tuple[str, str]]:
    seen = rows.select("time", file=FILE, key=pl.struct(*_SAME, *fields).hash()).unique().collect()
    repeated = seen.filter(pl.col("key").is_duplicated()).sort("file")
    others = repeated.group_by("key").head(_MOST_COPIES).select("key", other="file")
    time = pl.col("time")
    shared = repeated.join(others, on="key").filter(pl.col("other") < pl.col("file")).group_by("other", "file")
    periods = shared.agg(pl.len(), first=time.min(), last=time.max()).filter(pl.col("first") < pl.col("last"))
    times = {name: own["time"].sort() for (name,), own in seen.partition_by("file", as_dict=True).items()}
    pairs = []
    for one, other, count, _, _ in periods.sort("other", "file").rows():
        first, last = max(times[one][0], times[other][0]), min(times[one][-1], times[other][-1])
        if count >= _MOSTLY * min(int(times[name].is_between(first, last).sum()) for name in (one, other)):
            pairs.append((one, other))
    return pairs


def without_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    """Of whole players. The copy with the most fields stays, and among those the first."""
    orders = [name for name in rows.columns if name.startswith(ORDER)]
    if not (orders or {EVENT_ID, OVERLAPPING} & set(rows.columns)):
        return rows
    fields = [name for name in rows.columns if not name.startswith(" ") and name not in (*_SAME, "row")]
    rows, has_id = rows.sort("row"), pl.col(EVENT_ID).is_not_null() if EVENT_ID in rows else pl.lit(False)
    if OVERLAPPING in rows:  # a file's own equal rows all stay
        turn = pl.int_range(pl.len()).over(*_SAME, OVERLAPPING)
        rows = _firsts(rows, [turn.alias(" turn")], pl.col(OVERLAPPING).is_null() | has_id)
    if orders:  # two events never have the same place in a sequence
        rows = _firsts(rows, [pl.col(*orders, *fields)], pl.col(max(orders)).is_null() | has_id)
    if EVENT_ID in rows:
        fullest = rows.sort(pl.sum_horizontal(pl.col("row", *fields).is_null()), maintain_order=True)
        rows = _firsts(fullest, [pl.col(EVENT_ID)], ~has_id)
    if RESENT in rows:
        is_first = pl.struct("player", "event", RESENT).hash().is_first_distinct()
        rows = rows.sort("time", "row", nulls_last=True).filter(is_first | pl.col(RESENT).is_null())
    return rows


def _firsts(rows: pl.DataFrame, keys: list[pl.Expr], is_exempt: pl.Expr) -> pl.DataFrame:
    return rows.filter(pl.struct(*_SAME, *keys).hash().is_first_distinct() | is_exempt)
