"""Which values earn a token of their own."""

import polars as pl


def common_values(events: pl.LazyFrame, value: pl.Expr, most: int) -> list[str]:
    """The most frequent values, among those that at least two players share: one player's value is as good as an id."""
    values = events.select("player", value.alias("value"))
    if values.collect_schema()["value"] == pl.List:
        values = values.explode("value")
    counts = values.drop_nulls().group_by("value").agg(pl.len(), players=pl.col("player").n_unique())
    shared = counts.filter(pl.col("players") > 1).sort(["len", "value"], descending=[True, False])
    return shared.head(most).collect()["value"].to_list()
