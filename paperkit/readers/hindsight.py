"""Fields that were joined to every row at export, such as a lifetime total. They tell each event what came after it."""

from dataclasses import replace

import polars as pl

from paperkit.readers.fields import Field

_FEWEST_PLAYERS, _GLANCE, _MOST_SUMMED = 30, 50_000, 12
_FOLLOWS = 0.95  # Spearman's correlation over players


def without_hindsight(rows: pl.LazyFrame, fields: list[Field], asked_for: set[str]) -> list[Field]:
    """Numbers are left out if a player always has the same one, and it follows a measure of their whole history."""
    schema, time = rows.collect_schema(), pl.col("time")
    numbers = [field for field in fields if field.kind == "number"]
    values = {f"value {place}": field.read(schema[field.column]) for place, field in enumerate(numbers)}
    events = rows.select("player", "time", **values)
    inferred = {name: field for name, field in zip(values, numbers, strict=True) if field.column not in asked_for}
    suspects = _fixed_by_player(events.head(_GLANCE), list(inferred), fewest=1)
    if not (suspects := _fixed_by_player(events, suspects, _FEWEST_PLAYERS)):
        return fields
    facts = {
        "events": pl.len(),
        "days": time.dt.date().n_unique(),
        "sessions": (time.sort().diff() >= pl.duration(minutes=15)).sum(),
        "span": (time.max() - time.min()).dt.total_seconds(),
        "last": time.max().dt.epoch("s"),
    }
    for name in [name for name in values if name not in suspects][:_MOST_SUMMED]:
        facts |= {f"total {name}": pl.col(name).sum(), f"highest {name}": pl.col(name).max()}
    table = events.group_by("player").agg(pl.col(suspects).max(), **facts, first=time.min().dt.epoch("s")).collect()

    def follows(name: str, fact: str) -> float:
        both = table.select(name, fact).drop_nulls()
        return abs(both.select(pl.corr(name, fact, method="spearman").fill_nan(0)).item() or 0)

    # An install date goes with the last event too, where most players come once.
    late = [name for name in suspects if max(follows(name, f) for f in facts) > max(_FOLLOWS, follows(name, "first"))]
    reason = "one value a player, which follows their whole history, so it gives later events away"
    return [replace(f, kind="ignore", reason=reason) if f in [inferred[name] for name in late] else f for f in fields]


def never_changing(events: pl.LazyFrame, names: list[str]) -> list[str]:
    """The fields of which each player has one value, in all their sessions. Nothing dates such a value.

    A field with a single value is among them only if it marks players: all the events of some, and none of others.
    """

    def is_fixed(rows: pl.LazyFrame, name: str, fewest: int) -> bool:
        cell, time = pl.col(name), pl.col("time")
        is_filled = cell.is_not_null()
        carriers = rows.filter(is_filled.any().over("event") & (time >= time.filter(is_filled).min()))
        players = carriers.group_by("player").agg(
            values=cell.drop_nulls().n_unique(),
            value=cell.drop_nulls().first(),
            filled=is_filled.mean(),
            later=pl.col("session").filter(is_filled).n_unique() > 1,
        )
        found = players.collect()
        own = found.filter("later")
        if own.height < fewest or (own["values"] == 1).sum() < 0.9 * own.height:
            return False
        marks = found["value"].has_nulls() and (own["filled"] >= 0.8).sum() >= 0.8 * own.height
        return not fewest or found["value"].drop_nulls().n_unique() > 1 or marks

    glance = events.head(_GLANCE).collect().lazy()
    return [name for name in names if is_fixed(glance, name, 0) and is_fixed(events, name, 5)]


def _fixed_by_player(events: pl.LazyFrame, names: list[str], fewest: int) -> list[str]:
    """The columns in which nearly every player with several values has only one."""
    if not names:
        return []
    is_fixed = (pl.when(pl.col(name).count() > 1).then(pl.col(name).drop_nulls().n_unique() == 1) for name in names)
    table = events.group_by("player").agg(is_fixed).collect()
    return [name for name in names if table[name].count() >= fewest and table[name].sum() >= 0.95 * table[name].count()]
