"""Which columns of a table hold the player, the time and the event."""

import re
from dataclasses import dataclass, field

import polars as pl

from paperkit.errors import PaperkitError, SettingError, listing
from paperkit.events.cells import as_id
from paperkit.events.description import Description
from paperkit.events.layouts import LAYOUTS, Layout, recognise
from paperkit.events.names import USUAL, candidates, matches, plain, words
from paperkit.events.sources.tables import Table
from paperkit.events.time_checks import looks_like_times

ROLES = ("player", "time", "date", "event", "event_id")
_TIME_OF_DAY = r"^\d\d?:\d\d"
_NOT_THE_EVENTS_TIME = re.compile("birth|install|signup|sign_up|regist|first|last|expir|join")


@dataclass(frozen=True)
class Roles:
    """Each role's columns. Where there are several, a row takes the first that it has a value in."""

    layout: Layout = field(default_factory=Layout)
    columns: dict[str, list[str]] = field(default_factory=dict)

    def __getitem__(self, role: str) -> list[str]:
        return self.columns.get(role, [])


def find_roles(table: Table, description: Description, like: Roles | None = None) -> Roles:
    """The named columns, else the layout's, else those of the table `like`, else the usual names."""
    names = table.columns
    layout = LAYOUTS.get(description.layout, Layout()) if description.layout else recognise(names)
    if like and not description.layout and layout.name == "none" and matches(like.layout.time, names):
        layout = like.layout
    found: dict[str, list[str]] = {}
    for role in ROLES:
        if (named := description.named(role)) is not None:
            found[role] = [column for name in named for column in candidates([name], names)[:1]]
    for role in ROLES:
        if role not in found:
            free = [name for name in names if not any(name in taken for taken in found.values())]
            declared = matches(getattr(layout, role, ()), free)
            alike = matches(like[role], free) if like and role != "date" else []
            found[role] = declared or alike or _detect(role, table, free, found, layout)
    found["time"] = found["time"][:1]
    if matches(layout.event, found["event"]):
        found["detail"] = matches(layout.detail, names)[:1]
    if matches(layout.player, found["player"]):
        found["entity"] = matches(layout.entity, names)[:1]
    return Roles(layout, {role: columns for role, columns in found.items() if columns})


def missing_role(table: Table, roles: Roles, description: Description) -> PaperkitError:
    role = "time" if roles["player"] else "player"
    if description.named(role):
        return unknown_column(table, role, description)
    return PaperkitError(
        f"Found no {role} column in {table.name}, which has {listing(table.columns)}. Name it with "
        f'{role.upper()}=<column> for make, --{role} for a command, or {role}="<column>" in Python or in a .toml '
        "description."
    )


def unknown_column(table: Table, role: str, description: Description) -> PaperkitError:
    named = listing(description.named(role) or ())
    return SettingError(
        f"{table.name} has no column {named} for the {role}. Name one of {listing(table.columns)}.", role
    )


def _detect(role: str, table: Table, free: list[str], found: dict[str, list[str]], layout: Layout) -> list[str]:
    usual = candidates(USUAL[role], free)
    if role == "time":
        return _detect_time(table, usual, free)
    if role == "date":
        return usual[:1] if found["time"] and _has_times_of_day(first_values(table, found["time"][0])) else []
    if role == "event_id":
        ids = [] if layout.time else matches(USUAL[role], free)[:1]
        return [name for name in ids if _names_single_events(table, name, found)]
    if role == "event":  # "item.type" and "user.name" are no event's
        usual = [name for name in usual if "event" in name.lower() or name in matches(USUAL[role], free)] or [
            name for name in usual if any(name.rpartition(".")[0] == c.rpartition(".")[0] for c in found["time"])
        ]
        usual += [name for name in matches(["event_id"], free) if not _names_single_events(table, name, found)]
    if role == "player":
        usual += [name for name in free if re.search("(user|player)(id|uuid|guid)$", plain(name))]
    return next(([name] for name in usual if not first_values(table, name).is_empty()), usual[:1])


def _names_single_events(table: Table, column: str, found: dict[str, list[str]]) -> bool:
    """Outside a known layout, `event_id` can also be a code for the kind of event, which many events share."""
    events = pl.struct(column, *found["player"], *found["time"]).hash()
    counts = table.rows.drop_nulls(column).select(ids=pl.col(column).n_unique(), events=events.n_unique())
    return bool(counts.select(pl.col("ids") >= 0.9 * pl.col("events")).collect().item())


def _detect_time(table: Table, usual: list[str], free: list[str]) -> list[str]:
    """By name, unless the values disagree: beside `timestamp`, a column `time` can be how long a level took."""
    samples = {name: first_values(table, name) for name in usual}
    dates = candidates(USUAL["date"], free)
    stamps = [name for name, sample in samples.items() if looks_like_times(sample)]
    hours = [name for name, sample in samples.items() if dates and _has_times_of_day(sample)]
    if best := [name for name in stamps if name not in dates] or hours or stamps:
        return best[:1]
    if usual:
        return usual[:1]
    possible = [name for name in free[:200] if not _NOT_THE_EVENTS_TIME.search(words(name))]
    samples = {name: first_values(table, name) for name in possible}
    # A large number is a time only under a name that says so.
    timed = [name for name, sample in samples.items() if _is_spelt(name, sample) and looks_like_times(sample)]
    return timed if len(timed) == 1 else []


def _is_spelt(name: str, sample: pl.Series) -> bool:
    is_named = re.search("time|date|stamp|epoch|when|(^|_)(t|ts|at)($|_)", words(name))
    return bool(is_named) or sample.cast(pl.Float64, strict=False).null_count() > len(sample) / 2


def _has_times_of_day(sample: pl.Series) -> bool:
    return not sample.is_empty() and sample.str.contains(_TIME_OF_DAY).all()


def first_values(table: Table, name: str) -> pl.Series:
    """As text."""
    cells = table.rows.select(name).drop_nulls()
    text = as_id(pl.col(name), cells.collect_schema()[name])
    first = cells.head(200).collect().select(text).to_series().drop_nulls()
    if first.is_empty():  # they may all spell out NULL
        return cells.unique(maintain_order=True).head(200).collect().select(text).to_series().drop_nulls()
    return first
