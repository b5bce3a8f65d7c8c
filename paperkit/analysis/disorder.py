"""Ordering noise (player2vec §3.2), as far as a log's second clock reveals it."""

import pandas as pd
import polars as pl

from paperkit.events.log import EventLog


def clock_disorder(log: EventLog) -> pd.DataFrame:
    """For each other clock, the share of neighbouring events in a session that it puts the other way round."""
    rows = []
    for clock in log.names("clock"):
        step = pl.col(clock).diff().over("player", "session").dt.total_microseconds()
        pairs, inverted = log.scan().select(pairs=step.count(), inverted=(step < 0).sum()).collect().row(0)
        if pairs:
            rows.append({"clock": clock, "pairs": pairs, "out_of_order": inverted / pairs})
    return pd.DataFrame(rows, columns=["clock", "pairs", "out_of_order"])
