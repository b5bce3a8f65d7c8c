"""One event is one row: some exports give it a row for each parameter, or for each of its parts."""

from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from paperkit.events.partitions import buckets_of
from paperkit.readers.cells import as_text
from paperkit.readers.containers import limits
from paperkit.readers.names import ANONYMOUS, DEPTH, EVENT_ID, KEY, KEYS, ORDER, PARENT, VALUE

_EVENT, _LOOSE, _TURN = " first row", " stands alone", " turn"


def fold_parameters(rows: pl.LazyFrame, name_of: Callable[[str], str], scratch: Path) -> pl.LazyFrame:
    """An event takes the place of its first row. `name_of` gives a parameter's field."""
    schema = rows.collect_schema()
    ids = [name for name in schema if name == "player" or name.startswith(ANONYMOUS)]
    same = [*ids, "time", "event", *(name for name in schema if name.startswith((ORDER, EVENT_ID)))]
    keys = rows.select(pl.col(KEY).drop_nulls().unique(maintain_order=True)).collect().to_series().to_list()
    limits.check_fields(keys, "The log")
    fields = {key: name_of(key) for key in keys}
    # BigQuery's console leaves all but the parameters empty after an event's first row.
    opens = pl.any_horizontal(pl.col(*ids, "time").is_not_null())
    rows = rows.with_columns(pl.when(opens).then("row").forward_fill().fill_null(pl.col("row")).alias(_EVENT))
    owner = pl.when(opens).then(pl.coalesce(ids).hash()).forward_fill().fill_null(0)
    buckets = buckets_of(rows, owner, scratch / "rows of parameters")
    return _written((_with_parameters(bucket, same, fields) for bucket in buckets), scratch / "parameters")


def fold_parts(rows: pl.LazyFrame, scratch: Path) -> pl.LazyFrame:
    """A part repeats its event's fields and adds its own, which become lists."""
    schema, is_part = rows.collect_schema(), pl.col(DEPTH).fill_null(0) > 0
    names = [name for name in schema if not name.startswith(" ") and name not in KEYS]
    filled = rows.select(pl.col("row", *names).filter(~is_part).count()).collect().row(0, named=True)
    lists = [name for name in names if not filled[name]]
    same = ["player", PARENT] if PARENT in schema else ["player", "time", "event"]
    buckets = buckets_of(rows, pl.col("player").hash(), scratch / "rows of parts")
    return _unwrapped(
        _written((_with_parts(bucket, same, is_part, lists) for bucket in buckets), scratch / "parts"), lists
    )


def _with_parameters(rows: pl.DataFrame, same: list[str], fields: dict[str, str]) -> pl.DataFrame:
    """Events of one batch can share a time and a name, so a parameter that comes again belongs to the next."""
    rows = rows.sort("row").with_columns((pl.col(KEY).is_not_null() & pl.col(_EVENT).is_unique()).alias(_LOOSE))
    rows = rows.with_columns(pl.int_range(pl.len()).over(*same, _LOOSE, KEY).alias(_TURN))
    first = pl.col("row").min().over(*same, _LOOSE, _TURN)
    rows = rows.with_columns(pl.when(_LOOSE).then(first).otherwise(_EVENT).alias(_EVENT))
    events = rows.filter(pl.col("row") == pl.col(_EVENT)).drop(KEY, VALUE, _LOOSE, _TURN)
    names = list(dict.fromkeys(fields.values()))
    values = rows.drop_nulls(KEY).select(_EVENT, pl.col(KEY).replace(fields), VALUE)
    wide = values.pivot(KEY, on_columns=names, index=_EVENT, values=VALUE, aggregate_function="first")
    both = events.join(wide, on=_EVENT, how="left", suffix=VALUE, maintain_order="left")
    twice = [name for name in names if name in events.columns]  # other files have them as columns
    merged = (pl.coalesce(as_text(pl.col(name), events.schema[name]), name + VALUE).alias(name) for name in twice)
    return both.with_columns(merged).drop(_EVENT, *(name + VALUE for name in twice))


def _with_parts(rows: pl.DataFrame, same: list[str], is_part: pl.Expr, lists: list[str]) -> pl.DataFrame:
    """Parts whose main row is absent make an event together."""
    main = pl.when(~is_part).then("row")
    event = pl.coalesce(main.forward_fill(), main.backward_fill(), pl.col("row").first()).over(same)
    rows = rows.sort("row").with_columns(event.alias(_EVENT)).sort(is_part, maintain_order=True)
    own = (as_text(pl.col(name), rows.schema[name]).drop_nulls().alias(name) for name in lists)
    shared = pl.exclude(_EVENT, *lists).drop_nulls().first()
    return rows.group_by(_EVENT).agg(shared, *own).sort("row").select(pl.exclude(_EVENT, DEPTH, PARENT))


def _unwrapped(rows: pl.LazyFrame, lists: list[str]) -> pl.LazyFrame:
    """A field that no event has twice, such as a price, stays one value."""
    if not lists:
        return rows
    longest = rows.select(pl.col(lists).list.len().max()).collect().row(0, named=True)
    return rows.with_columns(
        pl.when(pl.col(name).list.len() > 0).then(name) if longest[name] > 1 else pl.col(name).list.first()
        for name in lists
    )


def _written(frames: Iterable[pl.DataFrame], folder: Path) -> pl.LazyFrame:
    folder.mkdir()
    for number, frame in enumerate(frames):
        frame.write_parquet(folder / f"{number:05}.parquet", compression="lz4", statistics=False)
    return pl.scan_parquet(sorted(folder.iterdir()), glob=False, hive_partitioning=False)
