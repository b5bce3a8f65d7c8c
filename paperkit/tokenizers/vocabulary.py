"""Which values earn a token of their own, and where a column's values stand among those."""

import numpy as np
import polars as pl


def common_values(events: pl.LazyFrame, value: pl.Expr, most: int) -> list[str]:
    """The most frequent values, among those that at least two players share: one player's value is as good as an id."""
    values = events.select(pl.col("player").hash(), value.alias("value"))
    if values.collect_schema()["value"] == pl.List:
        values = values.explode("value")
    player = pl.col("player")
    counts = values.drop_nulls().group_by("value").agg(pl.len(), shared=player.min() != player.max())
    shared = counts.filter("shared").sort(["len", "value"], descending=[True, False])
    return shared.head(most).collect()["value"].to_list()


def flat_values(column: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """How many values each event has, in a column of values or of lists, and all the values end to end."""
    if column.dtype == pl.List:
        return column.list.len().fill_null(0).cast(pl.Int32).to_numpy(), column.explode().drop_nulls()
    return column.is_not_null().cast(pl.Int8).to_numpy(), column.drop_nulls()


def places_among(values: pl.Series, known: list[str]) -> np.ndarray:
    """Each value's place in `known`, or -1."""
    return values.cast(pl.Enum(known), strict=False).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
