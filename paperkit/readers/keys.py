"""A table's roles as columns of our own: its ids, times and event names, and what orders or folds its rows."""

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.readers.cells import (
    PLACEHOLDER,
    as_id,
    as_list,
    as_number,
    as_player,
    as_text,
    is_sequence,
    normalised_text,
)
from paperkit.readers.columns import Roles
from paperkit.readers.containers.tables import Table
from paperkit.readers.layouts import any_of
from paperkit.readers.names import (
    DEPTH,
    EVENT_ID,
    FILE,
    KEY,
    ORDER,
    OVERLAPPING,
    PARENT,
    PASSIVE_SOURCE,
    PERSON,
    RESENT,
    VALUE,
    matches,
)
from paperkit.readers.read_report import ReadReport
from paperkit.readers.time_checks import WRITTEN

NOT_A_PLAYER = " not a player"
UNNAMED = "unnamed"


def id_columns(table: Table, roles: Roles, read_report: ReadReport) -> dict[str, pl.Expr]:
    """`player` where a row has signed in, and the other ids for `link_players`."""
    anonymous = [name for names in roles.ranked.get("anonymous", ()) for name in names]
    ids = {"player": [name for name in roles["player"] if name not in anonymous], PERSON: roles["person"]}
    for role in ("anonymous", "links", "aliases"):
        ids |= {f" {role} {rank:02}": names for rank, names in enumerate(roles.ranked.get(role, ()))}
    singles = [name for names in ids.values() for name in names if roles.layout.is_single(name)]
    cells = {
        name: as_player(unwrapped(table, name), pl.String())
        if name in singles
        else player_ids(table, name, read_report)
        for name in dict.fromkeys(name for names in ids.values() for name in names)
    }
    nobody = pl.lit(None, pl.String)
    return {
        key: pl.coalesce(*map(cells.__getitem__, names), nobody)
        for key, names in ids.items()
        if names or key == "player"
    }


def key_columns(table: Table, roles: Roles, default_event: str) -> dict[str, pl.Expr]:
    schema, layout = table.rows.collect_schema(), roles.layout

    def texts(role: str) -> list[pl.Expr]:
        return [normalised_text(pl.col(name), schema[name]) for name in roles[role]]

    def text(role: str) -> pl.Expr:
        return pl.coalesce(*texts(role), pl.lit(None, pl.String))

    event = text("event") if roles["event"] else pl.lit(default_event)
    if roles["detail"]:
        kind = pl.when(~event.is_in(layout.plain_events) | text("detail").is_null()).then(event)
        event = pl.concat_str(kind, *texts("detail"), separator=":", ignore_nulls=True).replace("", None)
    keys = {"event": event.fill_null(UNNAMED), WRITTEN: _written_time(table, roles), FILE: pl.lit(table.name)}
    if roles["date"] and roles["time"]:
        day = text("date").str.replace(r"[T ]00:00:00\S*$", "")
        keys[WRITTEN] = pl.when(text("time").is_not_null()).then(pl.concat_str(day, text("time"), separator=" "))
    carried = {EVENT_ID: "event_id", KEY: "key", VALUE: "value", PARENT: "parent"}
    keys |= {name: text(role) for name, role in carried.items() if roles[role]}
    if layout.resent and roles["event_id"]:
        keys[RESENT] = text("event_id")
    for name in matches(layout.copies, table.columns):
        keys[OVERLAPPING] = normalised_text(pl.col(name), schema[name]).hash()
    sent = [
        normalised_text(pl.col(name), schema[name]).str.contains(any_of(values))
        for source, values in layout.passive_sources.items()
        for name in layout.columns_like(source, table.columns)
    ]
    if sent:
        keys[PASSIVE_SOURCE] = pl.any_horizontal(sent)
    if roles["depth"]:
        keys[DEPTH] = as_number(text("depth"), pl.String())
    for rank, names in enumerate(roles.ranked.get("order", ())):
        keys |= {f"{ORDER} {rank}": as_number(pl.col(name), schema[name]) for name in names}
    if roles["entity"]:
        keys[NOT_A_PLAYER] = text("entity").str.to_lowercase().is_in(layout.not_players)
    return keys


def _written_time(table: Table, roles: Roles) -> pl.Expr:
    """The first of the time columns that a row has. .NET writes the year 1 for none."""
    schema, names = table.rows.collect_schema(), roles["time"]
    if len(names) < 2:
        return pl.col(names) if names else pl.lit(None)
    texts = [as_id(pl.col(name), schema[name]) for name in names]
    if len({schema[name] for name in names}) == 1 and schema[names[0]].is_temporal():
        return pl.coalesce(pl.when(pl.col(name).dt.year() > 1).then(name) for name in names)
    return pl.coalesce(pl.when(~text.str.starts_with("0001-")).then(text) for text in texts)


def player_ids(table: Table, column: str, read_report: ReadReport) -> pl.Expr:
    """Stops at ids that a spreadsheet or a float has rounded: different players would become one."""
    dtype = table.rows.collect_schema()[column]
    player = as_player(pl.col(column), dtype)
    if dtype.is_integer():
        lowest = table.rows.select(pl.col(column).min()).collect().item()
        return player if lowest and lowest < 0 else pl.col(column).cast(pl.String)
    cells = table.rows.select(column).unique().drop_nulls().collect()
    ids = cells.select(as_id(pl.col(column), dtype)).to_series().drop_nulls()
    if (is_placeholder := ids.str.contains(PLACEHOLDER)).any():
        read_report.note(f"In {column!r}, {listing(ids.filter(is_placeholder).unique().sort(), 5)} stands for no id.")
        ids = ids.filter(~is_placeholder)
    if ids.equals(cells[column], check_dtypes=True):  # nothing to tidy, in any of the many passes to come
        player = pl.col(column)
    rounded = ids.str.contains(r"^\d(\.\d+)?[eE]\+\d+$")
    if dtype.is_float():
        rounded |= ids.cast(pl.Float64).abs() > (2**24 if dtype == pl.Float32 else 2**53)
    if rounded.any():
        raise PaperkitError(
            f"The ids in column {column!r} of {table.name}, such as {ids.filter(rounded).min()!r}, were stored as "
            "numbers and have lost their last digits. Export them again as text."
        )
    # pandas writes every whole number so, once one in the column is missing.
    return player.str.strip_suffix(".0") if ids.str.contains(r"^\d+\.0$").all() else player


def unwrapped(table: Table, column: str) -> pl.Expr:
    """The value itself, if no row has more than one in its list."""
    cell, dtype = pl.col(column), table.rows.collect_schema()[column]
    is_list = pl.lit(True) if is_sequence(dtype) else as_text(cell, dtype).str.starts_with("[")
    items = as_list(cell, dtype)
    if table.rows.select((is_list & (items.list.len() > 1)).any()).collect().item():
        return cell
    return pl.when(is_list).then(items.list.first()).otherwise(as_text(cell, dtype))


def first_values(rows: pl.LazyFrame, key: str, names: list[str], descending: bool = False) -> pl.DataFrame:
    """For each `key`, each column's first filled value by `time` and `row`. Rows with no time count last.

    A sort within groups would hold the whole log, so one pass finds the times, and only their rows are sorted.
    """
    when = (pl.when(pl.col(name).is_not_null()).then("time").alias(name) for name in names)
    ends = rows.select(key, *when).group_by(key).agg(pl.all().max() if descending else pl.all().min()).collect()
    wanted = pl.concat(ends.select(key, time=name) for name in names).lazy()
    found = rows.select(key, "time", "row", *names).join(wanted, on=[key, "time"], how="semi", nulls_equal=True)
    ordered = found.collect().sort("time", "row", descending=descending, nulls_last=True)
    return ends.select(key).join(ordered.group_by(key).agg(pl.col(names).drop_nulls().first()), on=key, how="left")
