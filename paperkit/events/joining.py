"""Tables of any layout to one, with the roles under their standard names and each field under one spelling."""

import re
from collections import Counter
from dataclasses import dataclass

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.events.cells import as_id, as_text, spelt
from paperkit.events.columns import ROLES, Roles, find_roles, first_values, missing_role, unknown_column
from paperkit.events.journal import Journal
from paperkit.events.names import FILE, LINE, plain, spelling_key
from paperkit.events.respellings import follow_renames, shared_roles
from paperkit.events.sources import limits
from paperkit.events.sources.tables import Table
from paperkit.events.stages import EVENT_ID, KEYS
from paperkit.events.time_checks import WRITTEN

NOT_A_PLAYER = " not a player"
UNNAMED = "unnamed"
_RESERVED = (*KEYS, "session", "partition")
_MONTHS_AND_DAYS = "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|"
_MONTHS_AND_DAYS += "nov(ember)?|dec(ember)?|(mon|tues|wednes|thurs|fri|satur|sun)day"
_NUMBERING = re.compile(rf"\d+|[a-z]|(?=.*\d)[\da-f]{{4,}}|\d+t[\dz]*|copy|{_MONTHS_AND_DAYS}", re.IGNORECASE)
_PACKAGING = re.compile(r"(\.(csv|tsv|txt|log|(nd)?jsonl?|parquet|pq|snappy|xls[xm]|t?gz|bz2|xz|zst|zip|tar))+(?=/|$)")


@dataclass(frozen=True)
class Joined:
    """`rows` has `player`, `event`, the fields, and columns of our own whose names start with a space."""

    rows: pl.LazyFrame
    roles: list[Roles]  # of each table that was read, the largest first
    envelope: dict[str, str]  # the fields that are a tool's own, and its name

    @property
    def columns(self) -> dict[str, list[str]]:
        found = {role: [name for roles in self.roles for name in roles[role]] for role in (*ROLES, "detail")}
        return {role: list(dict.fromkeys(names)) for role, names in found.items() if names}


def join_tables(tables: list[Table], journal: Journal) -> Joined:
    main, roles = _assign(tables, journal)
    tables = [table for table in tables if id(table) in roles]
    from_names = _events_from_names(tables, roles, journal)
    spellings: dict[str, str] = {}
    envelope: dict[str, str] = {}
    frames = []
    for table in tables:
        own = roles[id(table)]
        if from_names:
            own = roles[id(table)] = Roles(own.layout, {r: c for r, c in own.columns.items() if r != "event"})
        fields = _field_names(table, own, spellings)
        envelope |= {name: own.layout.title for name, column in fields.items() if own.layout.is_envelope(column)}
        keys = _keys(table, own, from_names.get(table.name, UNNAMED if main["event"] else "event"))
        frames.append(table.rows.select(LINE, *keys, *(pl.col(column).alias(name) for name, column in fields.items())))
    limits.check_fields(spellings.values(), "The log")
    by_size = [roles[id(table)] for table in sorted(tables, key=lambda table: -table.height)]
    return Joined(_concat(frames), by_size, envelope)


def _assign(tables: list[Table], journal: Journal) -> tuple[Roles, dict[int, Roles]]:
    """The roles in the commonest table of events, and in each table that belongs with it."""
    told = journal.description
    rows_alike: Counter[tuple[str, ...]] = Counter()
    for table in tables:
        rows_alike[tuple(table.columns)] += table.height
    by_size = sorted(tables, key=lambda table: (-rows_alike[tuple(table.columns)], -table.height))
    complete = ((table, found) for table in by_size if (found := find_roles(table, told))["player"] and found["time"])
    if not (first := next(complete, None)):
        raise missing_role(by_size[0], find_roles(by_size[0], told), told)
    if not first[1]["event"]:  # a large table of players must not outvote a small one of events
        first = next(
            ((t, found) for t, found in complete if found["event"] and found["time"] != first[1]["time"]), first
        )
    (model, main), roles = first, {}
    alike: dict[tuple[str, ...], Roles] = {}
    for table in tables:
        if (own := alike.get(columns := tuple(table.columns))) is None:
            own = follow_renames(table, find_roles(table, told, main), model, main, journal)
        if table.height:
            alike[columns] = own
        if len(shared_roles(own, main)) > 1 or (own["player"] and own["time"] and (own["event"] or not main["event"])):
            roles[id(table)] = own
        else:
            journal.skipped_files[table.name] = f"no table of events ({table.height:,} rows)"
    for role in ROLES:
        if told.named(role) and not any(own[role] for own in roles.values()):
            raise unknown_column(by_size[0], role, told)
    return main, roles


def _events_from_names(tables: list[Table], roles: dict[int, Roles], journal: Journal) -> dict[str, str]:
    """With one file for each event type and no event column, the names are the events. Dates in them are not."""
    columns = [roles[id(table)]["event"] for table in tables]
    if journal.description.event is not None or any("event" in name.lower() for names in columns for name in names):
        return {}
    paths = {
        table.name: list(filter(None, map(_unnumbered, _PACKAGING.sub("", table.name).split("/")))) for table in tables
    }
    if len({re.sub(r"[\W\d_]", "", "".join(parts)).lower() for parts in paths.values()}) < 2:
        return {}
    if all(columns) and _is_one_column(tables, [names[0] for names in columns]):
        return {}
    shared = set.intersection(*map(set, paths.values()))
    events = {name: "/".join(part for part in parts if part not in shared) or UNNAMED for name, parts in paths.items()}
    named = listing(dict.fromkeys(events.values()), 5)
    journal.note(f'Events are named after their files: {named}. Set event = "" in a description for one event type.')
    return events


def _is_one_column(tables: list[Table], columns: list[str]) -> bool:
    """A column such as `type` is a field, not the event, in files that each have columns and types of their own."""
    values = [set(first_values(table, column)) for table, column in zip(tables, columns, strict=True)]
    are_alike = len({frozenset(map(plain, table.columns)) for table in tables}) == 1
    return are_alike or len(set().union(*values)) < sum(map(len, values))


def _unnumbered(name: str) -> str:
    """`level_up_2024-03-01 (copy)` becomes `level_up`."""
    kept = (word + gap for word, gap in re.findall(r"([^\W_]+)([\W_]*)", name) if not _NUMBERING.fullmatch(word))
    return re.sub(r"[\W_]+$", "", "".join(kept))


def _field_names(table: Table, roles: Roles, spellings: dict[str, str]) -> dict[str, str]:
    """Each field's column. `spellings` remembers the first spelling of a name, for the tables that follow."""
    taken = {column for columns in roles.columns.values() for column in columns}
    columns = [column for column in table.columns if column not in taken]
    short = {column: roles.layout.field_name(column) for column in columns}
    uses = Counter(short.values())
    fields: dict[str, str] = {}
    for column in columns:
        name = short[column] if uses[short[column]] == 1 else column
        first = spellings.setdefault(spelling_key(name), name)
        name = name if first in uses or first in fields else first
        while name in _RESERVED or name in fields or (name != short[column] and name in uses and name != column):
            name += "_"
        fields[name] = column
    return fields


def _keys(table: Table, roles: Roles, default_event: str) -> list[pl.Expr]:
    schema, layout = table.rows.collect_schema(), roles.layout

    def text(role: str) -> pl.Expr:
        return pl.coalesce(*(as_text(pl.col(name), schema[name]) for name in roles[role]), pl.lit(None, pl.String))

    event = text("event")
    if roles["detail"]:
        kind = pl.when((event != layout.plain_event) | text("detail").is_null()).then(event)
        event = pl.concat_str(kind, text("detail"), separator=":", ignore_nulls=True).replace("", None)
    written = pl.col(roles["time"]) if roles["time"] else pl.lit(None)
    if roles["date"] and roles["time"]:
        day = text("date").str.replace(r"[T ]00:00:00\S*$", "")
        written = pl.when(text("time").is_not_null()).then(pl.concat_str(day, text("time"), separator=" "))
    keys = {
        "player": pl.coalesce(*(player_ids(table, name) for name in roles["player"]), pl.lit(None, pl.String)),
        "event": event.fill_null(UNNAMED if roles["event"] else default_event),
        WRITTEN: written,
        FILE: pl.lit(table.name),
    }
    if roles["event_id"]:
        keys[EVENT_ID] = text("event_id")
    if roles["entity"]:
        keys[NOT_A_PLAYER] = text("entity").str.to_lowercase().is_in(layout.not_players)
    return [key.alias(name) for name, key in keys.items()]


def player_ids(table: Table, column: str) -> pl.Expr:
    """Stops at ids that a spreadsheet or a float has rounded: different players would become one."""
    dtype = table.rows.collect_schema()[column]
    player = as_id(pl.col(column), dtype)
    if dtype.is_integer():
        return player
    cells = table.rows.select(column).unique().drop_nulls().collect()
    ids = cells.select(player).to_series().drop_nulls()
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


def _concat(frames: list[pl.LazyFrame]) -> pl.LazyFrame:
    """A column whose type differs between tables becomes text, as it would be in a CSV file."""
    schemas = [frame.collect_schema() for frame in frames]
    dtypes: dict[str, set[pl.DataType]] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            dtypes.setdefault(name, set()).update([dtype] if dtype != pl.Null else [])
    as_one = (
        frame.with_columns(
            spelt(pl.col(name), dtype).alias(name) for name, dtype in schema.items() if len(dtypes[name]) != 1
        )
        for frame, schema in zip(frames, schemas, strict=True)
    )
    return pl.concat(as_one, how="diagonal_relaxed")
