"""When each player installed the game, where the log says. One who did so before it began is not new."""

from dataclasses import replace
from datetime import timedelta

import polars as pl

from paperkit.readers.layouts import Layout
from paperkit.readers.names import USUAL, candidates
from paperkit.readers.times import PLAUSIBLE, TIME, TimeParser

INSTALLS = "installs.parquet"


def install_column(names: list[str], layout: Layout) -> list[str]:
    """The layout's, or else one with a usual name, or none."""
    declared = [name for column in layout.installed for name in layout.columns_like(column, names)]
    return (declared or candidates(USUAL["installed"], names))[:1]


def read_installs(rows: pl.LazyFrame, column: list[str], parser: TimeParser) -> pl.DataFrame:
    """Each `player` and when they `installed`, at the latest: a bare date stands for its end."""
    if not column:
        return pl.DataFrame(schema={"player": pl.String, "installed": TIME})
    cells, parser = rows.select("player", cell=column[0]).unique().collect(), replace(parser, time_format=None)
    installed, written = (
        way.read(pl.col("cell"), cells.schema["cell"]) for way in (parser, replace(parser, timezone=None))
    )
    rest = pl.when((written == written.dt.truncate("1d")).all()).then(timedelta(days=1, microseconds=-1))
    times = cells.select("player", installed=installed + rest.otherwise(timedelta()))
    return times.filter(pl.col("installed").is_between(*PLAUSIBLE)).group_by("player").min().sort("player")
