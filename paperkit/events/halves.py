"""Each history cut in two, so that what stays the same about a player can be told from chance."""

import polars as pl


def halves(events: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The earlier and later events of the players who have two or more.

    The cut is the longest pause between 30% and 70% of a player's events. One in the middle of a session would leave
    both parts with that session's hour and mood, and one at exactly half would leave them with the same size.
    """
    events = events.filter(pl.len().over("player") > 1)
    place, count = pl.int_range(pl.len()), pl.len()
    is_central = (place - count / 2).abs() <= pl.max_horizontal(0.2 * count, 0.5)
    pause = pl.when(is_central).then(pl.col("time").diff().dt.total_microseconds())
    is_early = events.select((place < pause.fill_null(-1).arg_max()).over("player")).to_series()
    return events.filter(is_early), events.filter(~is_early)
