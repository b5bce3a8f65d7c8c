"""When each player installed the game, where the log says. One who did so before it began is not new."""

import re
from dataclasses import replace
from datetime import timedelta

import polars as pl

from paperkit.readers.layouts import Layout
from paperkit.readers.names import words
from paperkit.readers.times import PLAUSIBLE, TIME, TimeParser

INSTALLS = "installs.parquet"
_NAME = re.compile(
    r"(^|_)(install(ed|ation)?|first_(open|launch|seen|login)|sign(ed)?_?up|regist(ered|ration)|"
    r"(account|user|player)_creat(ed|ion))_?(at|on|date|day|dt|time|datetime|timestamp|ts)?(_(utc|ms))?$"
)


def install_columns(names: list[str], layout: Layout) -> list[str]:
    """The layout's, or else those with a usual name."""
    declared = [name for column in layout.installed for name in layout.columns_like(column, names)]
    return declared or [name for name in names if _NAME.search(words(name))]


def read_installs(rows: pl.LazyFrame, columns: list[str], parser: TimeParser) -> pl.DataFrame:
    """Each `player` and when they `installed`, by the earliest of the columns that hold times."""
    nobody = pl.DataFrame(schema={"player": pl.String, "installed": TIME})
    found = (_times(rows.select("player", cell=column).unique().collect(), parser) for column in columns)
    return pl.concat([nobody, *found]).drop_nulls().group_by("player").min().sort("player")


def _times(cells: pl.DataFrame, parser: TimeParser) -> pl.DataFrame:
    """A bare date stands for its end."""

    def read(zone: str | None) -> pl.Expr:
        ways = (replace(parser, time_format=spelling, timezone=zone) for spelling in (None, parser.time_format))
        times = (way.read(pl.col("cell"), cells.schema["cell"]) for way in ways)
        return pl.coalesce(pl.when(time.is_between(*PLAUSIBLE)).then(time) for time in times)

    rest = pl.when((read(None) == read(None).dt.truncate("1d")).all()).then(timedelta(days=1, microseconds=-1))
    return cells.select("player", installed=read(parser.timezone) + rest.otherwise(timedelta()))
