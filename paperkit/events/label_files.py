"""A user's labels, from any file or frame that a log could come in."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.readers.cells import CONVENTION, as_id, as_number, filled, normalised_text
from paperkit.readers.containers.frames import as_polars
from paperkit.readers.containers.tables import Table, TableReader
from paperkit.readers.description import Description
from paperkit.readers.keys import player_ids
from paperkit.readers.names import FILE, LINE, USUAL, matches
from paperkit.readers.read_report import ReadReport
from paperkit.readers.time_checks import WRITTEN, find_time_parser
from paperkit.readers.times import PLAUSIBLE

if TYPE_CHECKING:
    import pandas as pd

    from paperkit.events.log import EventLog

LabelSource: TypeAlias = "str | os.PathLike[str] | pl.DataFrame | pd.DataFrame | pd.Series"
_CUTOFFS = [f"{name} {unit}" for name in ("cutoff", "as of") for unit in ("", "date", "time", "timestamp", "at", "utc")]


def read_labels(source: LabelSource, log: "EventLog") -> tuple[pl.DataFrame, list[str]]:
    """One row a player, sorted: `player`, the label as `text` and as a `number` where it is one, and maybe `cutoff`.

    And notes on the rows that were left out. Times and numbers follow the settings that `log` was read with.
    """
    described = log.description
    spelling = Description(timezone=described.timezone, day_first=described.day_first, decimal=described.decimal)
    read_report = ReadReport(replace(spelling, local_epochs=log.report["local_epochs"]))
    with tempfile.TemporaryDirectory() as scratch:
        try:
            tables = _tables(source, TableReader(Path(scratch), read_report))
            rows = pl.concat(_cells(table, log, read_report) for table in tables)
        except pl.exceptions.PolarsError as error:
            raise PaperkitError(f"Cannot read the labels as one table: {str(error).splitlines()[0]}") from error
    return _one_a_player(rows, read_report), read_report.notes


def _tables(source: LabelSource, reader: TableReader) -> list[Table]:
    if isinstance(source, str | os.PathLike):
        if not (path := Path(source).expanduser()).is_file():
            raise PaperkitError(f"There is no file of labels at {path}.")
        name, tables = path.name, reader.from_files({path.name: path})
    else:
        if not isinstance(source, pl.DataFrame) and getattr(source, "ndim", 0) == 1:
            source = source.rename("label").rename_axis("player").reset_index()
        name, tables = "the frame", [*reader.from_frame("the labels", as_polars(source).lazy())]
    if not (tables := [table for table in tables if table.height]):
        raise PaperkitError(f"There are no labels in {name}. It needs the columns player and label, and some rows.")
    return [table for table in tables if matches(["label"], table.columns)] or tables[:1]  # a workbook's other sheets


def _cells(table: Table, log: "EventLog", read_report: ReadReport) -> pl.DataFrame:
    own = log.report["columns"]["player"]
    player = matches(["player", *([own] if isinstance(own, str) else own), *USUAL["player"]], table.columns)
    label, cutoff = matches(["label"], table.columns), matches(_CUTOFFS, table.columns)
    if not (player and label):
        raise PaperkitError(
            f"Found no column {'label' if player else 'player'!r} in {table.name}, which has {listing(table.columns)}. "
            "Labels need the columns player and label, and may have cutoff."
        )
    if unread := [name for name in table.columns if name not in (player[0], label[0], *cutoff[:1])]:
        read_report.note(
            f"The labels' other columns are not read: {listing(unread, 8)}. If they say who the players are, pass the "
            "file as --attributes (attributes=) too."
        )
    cell, dtype = pl.col(label[0]), table.rows.collect_schema()[label[0]]
    columns = {
        "player": player_ids(table, player[0], read_report),
        "text": normalised_text(cell, dtype),
        "number": as_number(cell, dtype, _decimal(table, label[0], read_report)),
        FILE: pl.lit(table.name),
    }
    rows = table.rows.select(LINE, *(pl.col(name).alias(WRITTEN) for name in cutoff[:1]), **columns).collect()
    is_plain = pl.col("number").is_not_null() | pl.col("text").str.to_lowercase().is_in(["true", "false", "yes", "no"])
    if rows.select((is_plain | filled(pl.col("text")).is_null()).all()).item():
        rows = rows.with_columns(text=filled(pl.col("text")))  # among numbers or truths, NA is no class
    return _with_cutoffs(rows, cutoff[0], read_report) if cutoff else rows


def _decimal(table: Table, column: str, read_report: ReadReport) -> str:
    """What the other cells, or else the separator, say about a value such as 1,250."""
    text = as_id(pl.col(column), table.rows.collect_schema()[column])
    only = {
        mark: text.str.contains(CONVENTION[mark]) & ~text.str.contains(CONVENTION[other])
        for mark, other in (".,", ",.")
    }
    shown = table.rows.select(point=only["."].any(), comma=only[","].any()).collect().row(0)
    if shown[0] != shown[1]:
        return "." if shown[0] else ","
    return read_report.description.decimal or ("," if read_report.saw_semicolons else ".")


def _with_cutoffs(rows: pl.DataFrame, column: str, read_report: ReadReport) -> pl.DataFrame:
    dtype = rows.schema[WRITTEN]
    if rows.select(as_id(pl.col(WRITTEN), dtype).is_null().all()).item():
        read_report.note(f"The column {column!r} of the labels is empty, so they are predicted from the whole log.")
        return rows.drop(WRITTEN)
    rows = rows.with_columns(cutoff=find_time_parser(rows.lazy(), column, read_report).read(pl.col(WRITTEN), dtype))
    is_unread = ~pl.col("cutoff").is_between(*PLAUSIBLE).fill_null(False) & pl.col("text").is_not_null()
    for name, line, cell in rows.filter(is_unread).drop_nulls("player").select(FILE, LINE, WRITTEN).head(1).rows():
        raise PaperkitError(
            f"Line {line} of {name} has {cell or ''!r:.80} in column {column!r}, which is no time. Give every label a "
            "cutoff such as 2024-03-31 18:00, or leave the column out."
        )
    return rows.drop(WRITTEN)


def _one_a_player(rows: pl.DataFrame, read_report: ReadReport) -> pl.DataFrame:
    for column, what in (("player", "player"), ("text", "label")):
        if empty := rows[column].null_count():
            read_report.note(f"Left out {empty:,} of {rows.height:,} rows of labels, which have no {what}.")
        if (rows := rows.drop_nulls(column)).is_empty():
            raise PaperkitError(f"No row of the labels has a {what}. Fill that column in.")
    rows = rows.unique(pl.exclude(FILE, LINE), keep="first", maintain_order=True)
    if (repeated := rows.filter(pl.col("player").is_duplicated())).height:
        lines = repeated.filter(player=repeated["player"][0])
        raise PaperkitError(
            f"The player {lines['player'][0]!r} has different labels or cutoffs on lines {lines[LINE][0]} and "
            f"{lines[LINE][1]} of {lines[FILE][0]}. Keep one row a player."
        )
    return rows.drop(FILE, LINE).sort("player")
