"""Tables of any layout to one, with the roles under their standard names and each field under one spelling."""

import re
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

import polars as pl

from paperkit.errors import ColumnError, listing
from paperkit.readers.cells import as_text
from paperkit.readers.columns import (
    ROLES,
    Roles,
    find_roles,
    first_values,
    says_event,
    second_player,
    with_anonymous_ids,
    with_parameters,
)
from paperkit.readers.containers import limits
from paperkit.readers.containers.tables import Table, merge_exclusive
from paperkit.readers.description import Description
from paperkit.readers.guessing import guess_columns, missing_columns
from paperkit.readers.keys import UNNAMED, id_columns, key_columns, unwrapped
from paperkit.readers.layouts import Layout
from paperkit.readers.names import KEYS, LINE, plain, spelling_key, tidy
from paperkit.readers.read_report import ReadReport
from paperkit.readers.respellings import follow_renames, shared_roles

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
    description: Description
    sources: dict[str, set[str]]  # the tables' columns that each field comes from

    @property
    def layouts(self) -> list[Layout]:
        """The tables' layouts, each once."""
        return list({roles.layout.name: roles.layout for roles in self.roles}.values())

    def needed_for(self, fields: Iterable[str]) -> list[str] | None:
        """The tables' columns that give these fields and the roles. None where one column holds many fields."""
        if any(roles["key"] for roles in self.roles):
            return None
        used = {
            name
            for own in self.roles
            for names in (*own.columns.values(), *own.ranked.get("order", ()))
            for name in names
        }
        used = used.union(*(own.taken for own in self.roles), *(self.sources.get(name, ()) for name in fields))
        layouts = self.layouts
        senders = [name for layout in layouts for name in (*layout.passive_sources, *layout.copies)]
        columns = sorted(set().union(*self.sources.values()))
        return sorted(used.union(*(layout.columns_like(name, columns) for layout in layouts for name in senders)))

    def parameter_field(self, key: str) -> str:
        """The field of a parameter that has a row of its own: the one that it would have as a column."""
        layout = next(roles.layout for roles in self.roles if roles["key"])
        column = "".join(layout.payload[-1:]) + (tidy(key) or UNNAMED)
        name = _field_name(column, layout, self.description)
        name += "_" * (name in _RESERVED)
        self.envelope.update({name: layout.title} if layout.is_envelope(column) else {})
        return name

    @property
    def columns(self) -> dict[str, list[str]]:
        found = {role: [name for roles in self.roles for name in roles[role]] for role in (*ROLES, "detail")}
        return {role: list(dict.fromkeys(names)) for role, names in found.items() if names}


def join_tables(tables: list[Table], read_report: ReadReport) -> Joined:
    main, roles = _assign(tables, read_report)
    tables = [table for table in tables if id(table) in roles]
    from_names = _events_from_names(tables, roles, read_report)
    described, found = read_report.description, [roles[id(table)] for table in tables]
    if from_names:
        found = [replace(own, columns=own.columns | {"event": []}) for own in found]
    found = [
        with_parameters(*each, described)
        for each in zip(tables, with_anonymous_ids(tables, found, described), strict=True)
    ]
    spellings: dict[str, str] = {}
    envelope: dict[str, str] = {}
    sources: dict[str, set[str]] = {}
    frames = []
    for table, own in zip(tables, found, strict=True):
        places = _places(table, own.layout)
        table = replace(table, rows=merge_exclusive(table.rows, places.values()))
        fields = _field_names(table, own, spellings, described)
        for name, column in fields.items():
            sources.setdefault(name, set()).update([column], places.get(own.layout.field_names(column)[0], ()))
        envelope |= {name: own.layout.title for name, column in fields.items() if own.layout.is_envelope(column)}
        default_event = from_names.get(table.name, UNNAMED if main["event"] else "event")
        keys = id_columns(table, own, read_report) | key_columns(table, own, default_event)
        values = {
            name: unwrapped(table, column) if own.layout.is_single(column) else pl.col(column)
            for name, column in fields.items()
        }
        frames.append(table.rows.select(LINE, *(cell.alias(name) for name, cell in (keys | values).items())))
    limits.check_fields(spellings.values(), "The log")
    by_size = [own for _, own in sorted(zip(tables, found, strict=True), key=lambda each: -each[0].height)]
    if not (from_names or main["event"] or main["detail"] or described.event is not None):
        _suggest_event(max(tables, key=lambda table: table.height), by_size[0], read_report)
    return Joined(_concat(frames), by_size, envelope, described, sources)


def _suggest_event(table: Table, roles: Roles, read_report: ReadReport) -> None:
    if column := guess_columns(table, ["event"], list(roles.taken)).get("event"):
        read_report.note(
            f"No column is named like an event's, so all are of one type. If {column!r} is, name it with --event."
        )


def _assign(tables: list[Table], read_report: ReadReport) -> tuple[Roles, dict[int, Roles]]:
    """The roles in the commonest table of events, and in each table that belongs with it."""
    described = read_report.description
    rows_alike: Counter[tuple[str, ...]] = Counter()
    for table in tables:
        rows_alike[tuple(table.columns)] += table.height
    by_size = sorted(tables, key=lambda table: (-rows_alike[tuple(table.columns)], -table.height))
    complete = (
        (table, found) for table in by_size if (found := find_roles(table, described))["player"] and found["time"]
    )
    if not (first := next(complete, None)):
        raise missing_columns(by_size[0], find_roles(by_size[0], described), described)
    if not first[1]["event"]:  # a large table of players must not outvote a small one of events
        first = next(
            ((t, found) for t, found in complete if found["event"] and found["time"] != first[1]["time"]), first
        )
    (model, main), roles = first, {}
    if described.player is None and (other := second_player(model, main)):
        raise ColumnError(
            f"A row of {model.name} has two players, in {main['player'][0]!r} and {other!r}. Which column is the "
            "player? Name it with --player (player=). To read both, export a row for each.",
            {"player": main["player"][0]},
        )
    alike: dict[tuple[str, ...], Roles] = {}
    for table in tables:
        if (own := alike.get(columns := tuple(table.columns))) is None:
            own = follow_renames(table, find_roles(table, described, main), model, main, read_report)
        if table.height:
            alike[columns] = own
        if len(shared_roles(own, main)) > 1 or (own["player"] and own["time"] and (own["event"] or not main["event"])):
            roles[id(table)] = own
        else:
            read_report.skipped_files[table.name] = f"no table of events ({table.height:,} rows)"
    for role in ROLES:
        if described.named(role) and not any(own[role] for own in roles.values()):
            raise missing_columns(model, main, described)
    return main, roles


def _events_from_names(tables: list[Table], roles: dict[int, Roles], read_report: ReadReport) -> dict[str, str]:
    """With one file for each event type and no event column, the names are the events. Dates in them are not."""
    columns = [roles[id(table)]["event"] for table in tables]
    if read_report.description.event is not None or any(says_event(name) for names in columns for name in names):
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
    read_report.note(
        f'Events are named after their files: {named}. Set event = "" in a description for one event type.'
    )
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


def _field_names(table: Table, roles: Roles, spellings: dict[str, str], description: Description) -> dict[str, str]:
    """Each field's column. `spellings` remembers the first spelling of a name, for the tables that follow."""
    named = {*description.asked_for, *description.kinds}  # even an id that serves for linking can be kept as a field
    taken = {column for column in roles.taken if named.isdisjoint(roles.layout.field_names(column))}
    taken |= {column for role in ("player", "time", "event") for column in roles[role][:1]}
    columns = [column for column in table.columns if column not in taken]
    usual = {roles.layout.field_names(column)[0] for column in columns}
    short = {column: _field_name(column, roles.layout, description, usual) for column in columns}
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


def _places(table: Table, layout: Layout) -> dict[str, list[str]]:
    """Kinds of event can keep the same field in different places, as PlayFab's classic and entity events do."""
    places: dict[str, list[str]] = {}
    for column in table.columns:
        if (name := layout.field_names(column)[0]) != column and not layout.is_envelope(column):
            places.setdefault(name, []).append(column)
    return places


def _field_name(column: str, layout: Layout, description: Description, used: Container[str] = ()) -> str:
    """A description can call a field by its column, or with or without the tool's name, if no other is called so."""
    usual, *others = layout.field_names(column)
    named = description.mentioned
    return next((name for name in others if name in named and name not in used and usual not in named), usual)


def _concat(frames: list[pl.LazyFrame]) -> pl.LazyFrame:
    """A column whose type differs between tables becomes text, as it would be in a CSV file."""
    schemas = [frame.collect_schema() for frame in frames]
    dtypes: dict[str, set[pl.DataType]] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            dtypes.setdefault(name, set()).update([dtype] if dtype != pl.Null else [])
    as_one = (
        frame.with_columns(
            as_text(pl.col(name), dtype).alias(name) for name, dtype in schema.items() if len(dtypes[name]) != 1
        )
        for frame, schema in zip(frames, schemas, strict=True)
    )
    return pl.concat(as_one, how="diagonal_relaxed")
