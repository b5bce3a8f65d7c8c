"""The first four preprocessing stages of player2vec's Figure 3. The fifth is `TextTokenizer.join_events`."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from paperkit.readers.fields import Field
from paperkit.readers.names import CARRIED, KEYS, NAME


def retain_events(rows: pl.LazyFrame, events: list[str] | None) -> pl.LazyFrame:
    return rows if events is None else rows.filter(pl.col("event").is_in(events))


def drop_fields(rows: pl.LazyFrame, fields: list[Field]) -> pl.LazyFrame:
    return rows.select(*_keys(rows), *dict.fromkeys(field.column for field in fields if field.kind != "ignore"))


def convert_values(rows: pl.LazyFrame, fields: list[Field], dictionary: dict[str, dict[str, str]]) -> pl.LazyFrame:
    """Give each field its type, and identifiers their words. Numbers are binned later, on training players."""
    schema = rows.collect_schema()
    values = {}
    for field in fields:
        if field.kind == "ignore":
            continue
        value = field.read(schema[field.column])
        if (words := dictionary.get(field.column)) and field.kind == "category":
            value = value.replace(words)
        elif words and field.kind == "list":
            value = value.list.eval(pl.element().replace(words))
        values[field.name] = value
    if words := dictionary.get("event"):
        rows = rows.with_columns(pl.col("event").alias(NAME), pl.col("event").replace(words))
    return rows.select(*_keys(rows), *(value.alias(name) for name, value in values.items()))


def group_and_sort(rows: pl.DataFrame, gap: timedelta, passive: Sequence[str] = ()) -> pl.DataFrame:
    """Order whole players' events and number their sessions. Ties go by `row`.

    An event with no time takes that of the player's previous row, or else the next. A player with no time at all
    has no place to stand, and is left out. A `passive` event neither starts a session nor keeps one open, unless its
    player has no others.
    """
    time = pl.col("time")
    if rows["time"].has_nulls():
        rows = rows.sort("row").with_columns(time.forward_fill().backward_fill().over("player")).drop_nulls("time")
    since = time.diff()
    if passive:
        played = pl.when(is_activity(passive)).then(time)
        since = (played - played.forward_fill().shift()).over("player")
    pauses = (since >= gap).fill_null(False).cum_sum().cast(pl.Int32)
    before_player = pl.when(pl.col("player").ne_missing(pl.col("player").shift())).then(pauses).forward_fill()
    ordered = rows.sort("player", "time", "row").with_columns(session=pauses - before_player)
    return ordered.select("player", "session", pl.exclude("player", "session"))


def is_activity(passive: Sequence[str]) -> pl.Expr:
    """Within a group of events: those that are play, or all of them if none is."""
    plays = ~pl.col("event").is_in(passive)
    return plays | ~plays.any()


def _keys(rows: pl.LazyFrame) -> list[str]:
    return [*KEYS, *(name for name in rows.collect_schema() if name.startswith(CARRIED))]
