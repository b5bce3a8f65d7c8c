"""Who the players are: their country, platform, install source and the like, from a table or the log's own columns."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from paperkit.errors import PaperkitError, counted, listing
from paperkit.readers.cells import normalised_text
from paperkit.readers.containers.tables import Table, TableReader
from paperkit.readers.description import Description
from paperkit.readers.fields import MODELLED, PERSONAL, Field
from paperkit.readers.keys import first_values, player_ids
from paperkit.readers.names import KEYS, USUAL, matches, words
from paperkit.readers.personal import personal_detail
from paperkit.readers.read_report import ReadReport

ATTRIBUTES = "attributes.parquet"
_PLATFORM = re.compile(r"(^|_)(platform|os(_name)?|operating_system|device_(type|category))$")
_OTHERS = re.compile(
    r"(^|_)(country(_code)?|(install|media|traffic|acquisition|utm)_source|traffic_source_source|"
    r"acqu\w*sition_channel|network_name|variant|cohort|experiment(_id|_name)?|treatment|holdout|ab)$"
)
_TEST_GROUP = re.compile(
    r"(^|_)((test|ab|a_b|exp|experiment|treatment)_(group|variant|variation|arm|bucket)|ab_?test)(_name|_id)?$"
)
_REASON = "an attribute of the player, which is a feature only if a description names it"


def is_platform(name: str) -> bool:
    return bool(_PLATFORM.search(words(name)))


def read_attributes(path: Path, player_columns: list[str], scratch: Path, read_report: ReadReport) -> pl.DataFrame:
    """`player`, and each attribute as text."""
    described = read_report.description
    own = ReadReport(replace(described, skip_files=[], skip_fields=[], kinds={}))
    tables = [table for table in TableReader(scratch, own).from_files({path.name: path}) if table.height]
    if not tables:
        raise PaperkitError(f"There are no attributes in {path.name}. It needs a column player, and some rows.")
    wanted = ["player", *player_columns, *USUAL["player"]]
    tables = [table for table in tables if matches(wanted, table.columns)] or tables[:1]  # a workbook's other sheets
    rows = pl.concat((_cells(table, wanted, own) for table in tables), how="diagonal")
    rows = rows.drop_nulls("player").unique(maintain_order=True)
    if (repeated := rows["player"].filter(rows["player"].is_duplicated())).len():
        raise PaperkitError(f"The player {repeated[0]!r} has rows that differ in {path.name}. Keep one row a player.")
    return rows.drop(column.name for column in rows if column.name != "player" and not column.count())


def _cells(table: Table, wanted: list[str], read_report: ReadReport) -> pl.DataFrame:
    player, schema = matches(wanted, table.columns)[:1], table.rows.collect_schema()
    names = [name for name in table.columns if name not in (*player, *matches(["label", "cutoff"], table.columns))]
    if not (player and names):
        raise PaperkitError(
            f"{table.name} has {listing(table.columns)}. A table of attributes needs a column player, and others such "
            "as country."
        )
    cells = (normalised_text(pl.col(name), schema[name]).alias(name) for name in names)
    return table.rows.select(player_ids(table, player[0], read_report).alias("player"), *cells).collect()


def without_personal(table: pl.DataFrame, settings: dict[str, Any]) -> pl.DataFrame:
    """For the store. The players' ids stay, and so does a column that the settings ask for."""
    kinds, named = settings.get("kinds") or {}, settings.get("player") or []
    wanted = ["player", *([named] if isinstance(named, str) else named), *USUAL["player"]]
    kept = {*matches(wanted, table.columns)[:1], *(settings.get("fields") or ())}
    kept |= {name for name in kinds if kinds[name] != "ignore"}
    texts = table.select(normalised_text(pl.col(name), kind).alias(name) for name, kind in table.schema.items())
    personal = {each.name for each in texts if each.count() and personal_detail(each.name, each.drop_nulls().unique())}
    unwanted = {*(settings.get("skip_fields") or ()), *(name for name in kinds if kinds[name] == "ignore")}
    return table.drop((personal - kept) | unwanted, strict=False)


def with_attributes(
    rows: pl.LazyFrame, table: pl.DataFrame, players: pl.Series, read_report: ReadReport
) -> pl.LazyFrame:
    """The events with the attributes as columns."""
    name = Path(read_report.description.attributes or "").name
    if both := [c for c in table.columns[1:] if c in (*rows.collect_schema(), *KEYS, "session", "partition")]:
        raise PaperkitError(f"The log and {name} both have {listing(both)}. Rename that in {name}, or leave it out.")
    missing = players.filter(~players.is_in(table["player"].implode()))
    if len(missing) == len(players):
        raise PaperkitError(
            f"No player of {name} is in the log. Its ids look like {listing(table['player'][:3])}, and the log's like "
            f"{listing(players.sort()[:3])}. Check that both name players in the same way, with any leading zeros."
        )
    if len(missing):
        read_report.repair(f"{name} has no row for {counted(len(missing), 'player')} of the log's {len(players):,}.")
    return rows.join(table.lazy(), on="player", how="left", maintain_order="left")


def set_aside(
    rows: pl.LazyFrame, fields: list[Field], given: list[str], described: Description
) -> tuple[list[Field], pl.DataFrame]:
    """The fields without the attributes that are not asked for, and each player's first value of each attribute.

    A game's own field that is named like one, such as the platform that someone jumps on, changes for most players. A
    test group is never a feature: it stands for what the studio did, and the next test reuses its values.
    """
    schema = rows.collect_schema()
    possible = [field for field in fields if field.item is None and not field.reason.startswith(PERSONAL)]
    names = [
        field.column
        for field in possible
        if field.column not in described.unwanted and (field.column in given or _is_attribute(rows, field))
    ]
    texts = rows.select("player", "time", "row", *(normalised_text(pl.col(n), schema[n]).alias(n) for n in names))
    first = first_values(texts, "player", names) if names else pl.DataFrame(schema={"player": pl.String})
    aside = {field.column for field in fields if field.kind in MODELLED} & {*names, *given} - described.asked_for
    return [replace(f, kind="ignore", reason=_REASON) if f.column in aside else f for f in fields], first


def _is_attribute(rows: pl.LazyFrame, field: Field) -> bool:
    name, cell = words(field.column), pl.col(field.column)
    if _TEST_GROUP.search(name):
        return True
    if not (is_platform(name) or _OTHERS.search(name)):
        return False
    if field.kind not in MODELLED:
        return True
    values = rows.drop_nulls(field.column).group_by("player").agg(cell.n_unique())
    return bool(values.select((cell > 1).sum() <= 0.4 * pl.len()).collect().item())


def in_one_case(values: pl.Series) -> pl.Series:
    """`US`, `us` and `Us` all become the commonest of them."""
    counts = values.drop_nulls().alias("value").value_counts().sort(["count", "value"], descending=[True, False])
    usual = counts.select(pl.col("value").first().over(pl.col("value").str.to_lowercase())).to_series()
    return values.replace(counts["value"], usual)
