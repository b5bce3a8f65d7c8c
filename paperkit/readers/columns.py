"""Which columns of a table hold the player, the time and the event."""

import re
from dataclasses import dataclass, field, replace

import polars as pl

from paperkit.readers.cells import as_id, as_player
from paperkit.readers.containers.tables import Table
from paperkit.readers.description import Description
from paperkit.readers.layouts import LAYOUTS, Layout, recognise
from paperkit.readers.names import DEVICES, USUAL, candidates, matches, plain, words
from paperkit.readers.time_checks import looks_like_times

ROLES = ("player", "time", "date", "event", "event_id")
_TIME_OF_DAY = r"^\d\d?:\d\d"
NOT_THE_EVENTS_TIME = re.compile("birth|install|signup|sign_up|regist|first|last|expir|join|deadline|due")
_VALUE = re.compile(r"(eventparams|params?|parameter|property|attribute)?(value)?(string|int|float|double)?(value)")


@dataclass(frozen=True)
class Roles:
    """Each role's columns. Where there are several, a row takes the first that it has a value in."""

    layout: Layout = field(default_factory=Layout)
    columns: dict[str, list[str]] = field(default_factory=dict)
    # For `anonymous`, `links`, `aliases` and `order`: the columns of each rank, which is the same in every file.
    ranked: dict[str, list[list[str]]] = field(default_factory=dict)

    def __getitem__(self, role: str) -> list[str]:
        return self.columns.get(role, [])

    @property
    def taken(self) -> set[str]:
        """The columns that are no fields. A second time column is still a clock, and a sequence number a field."""
        own = (names[:1] if role == "time" else names for role, names in self.columns.items())
        ids = (names for role, ranks in self.ranked.items() if role != "order" for names in ranks)
        return {name for names in (*own, *ids) for name in names}


def find_roles(table: Table, description: Description, like: Roles | None = None) -> Roles:
    """The named columns, else the layout's, else those of the table `like`, else the usual names."""
    names = table.columns
    layout = LAYOUTS.get(description.layout, Layout()) if description.layout else recognise(names)
    if like and not description.layout and layout.name == "none" and matches(like.layout.time, names):
        layout = like.layout
    found: dict[str, list[str]] = {}
    for role in ROLES:
        if (named := description.named(role)) is not None:
            found[role] = list(dict.fromkeys(column for name in named for column in candidates([name], names)[:1]))
    if not layout.event and "event" not in found and matches(layout.detail, names):
        found |= {"event": [], "detail": matches(layout.detail, names)}
    for role in ROLES:
        if role not in found:
            free = [name for name in names if not any(name in taken for taken in found.values())]
            declared = matches(layout.declared(role), free)
            alike = matches(like[role], free) if like and role != "date" else []
            found[role] = declared or alike or _detect(role, table, free, found, layout)
    if matches(layout.event, found["event"]):
        found["detail"] = [name for name in matches(layout.detail, names) if name not in description.asked_for]
    if matches(layout.declared("player"), found["player"]):
        found["entity"] = matches(layout.entity, names)[:1]
    ranked = {"order": [matches([name], names)[:1] for name in layout.order] or [matches(USUAL["order"], names)[:1]]}
    if set(found["player"]) == set(matches(layout.declared("player"), names)) != set():
        ranked |= {
            role: [matches([n], names) for n in getattr(layout, role)] for role in ("anonymous", "links", "aliases")
        }
        found["person"] = matches(layout.person, names)[:1]
    else:
        ranked["anonymous"] = [candidates([name], names)[:1] for name in (description.named("player") or [])[1:]]
    found |= {role: matches(getattr(layout, role), names) for role in ("depth", "parent")}
    return Roles(layout, {role: columns for role, columns in found.items() if columns}, ranked)


def with_anonymous_ids(tables: list[Table], roles: list[Roles], description: Description) -> list[Roles]:
    """In a plain table where some rows have only a device's id, that id comes after the player's."""

    def spare(table: Table, own: Roles) -> list[str]:
        is_open = own.layout.name == "none" and own["player"] and description.player is None
        free = [name for name in table.columns if name not in own.taken and name not in description.asked_for]
        return candidates(USUAL["anonymous"], free) if is_open else []

    def is_needed(table: Table, own: Roles, names: list[str]) -> bool:
        schema = table.rows.collect_schema()
        player, device = (pl.coalesce(as_player(pl.col(n), schema[n]) for n in each) for each in (own["player"], names))
        nobody = player.is_null() | (player == "0")  # `without_zero` decides later, from all the files
        return bool(table.rows.select((nobody & device.is_not_null()).any()).collect().item())

    found = [(table, own, spare(table, own)) for table, own in zip(tables, roles, strict=True)]
    if not any(is_needed(*each) for each in found if each[2]):
        return roles
    order = list(dict.fromkeys(plain(name) for *_, names in found for name in names))
    return [
        replace(
            own,
            columns=own.columns | {"player": [*own["player"], *names]},
            ranked=own.ranked | {"anonymous": [matches([name], names) for name in order]},
        )
        if names
        else own
        for _, own, names in found
    ]


def with_parameters(table: Table, roles: Roles, description: Description) -> Roles:
    """Finds a `key` column and its `value` columns, if an event has a row for each of its parameters."""
    free = [name for name in table.columns if name not in roles.taken]
    keys, values = matches(USUAL["key"], free)[:1], [name for name in free if _VALUE.fullmatch(plain(name))]
    if not (keys and values and roles["time"] and roles["player"]) or {*keys, *values} & description.asked_for:
        return roles
    if len(values) == 1 and plain(keys[0]) != USUAL["key"][0]:  # the names alone could be a game's own
        event = pl.struct(*roles["player"], *roles["time"], *roles["event"])
        counts = {"rows": pl.len(), "events": event.n_unique(), "pairs": pl.struct(event, *keys).n_unique()}
        rows, events, pairs = table.rows.head(10_000).drop_nulls(keys).select(**counts).collect().row(0)
        if not events < 0.7 * pairs > 0.6 * rows:
            return roles
    return replace(roles, columns=roles.columns | {"key": keys, "value": values})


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
        usual = [name for name in usual if says_event(name) or not _names_the_player(table, name, found["player"])]
        usual.sort(key=lambda name: not says_event(name) and set(first_values(table, name)) <= {"event", "track"})
        usual += [name for name in matches(["event_id"], free) if not _names_single_events(table, name, found)]
    if role == "player":
        usual = _player_columns(free)
    filled = [name for name in dict.fromkeys(usual) if not first_values(table, name).is_empty()]
    # A device's id does not beat the id of those who have signed in, however few they are.
    rivals = [name for name in filled if name not in candidates(DEVICES, free)]
    return (_well_filled(table, rivals, 0.5) or filled or usual)[:1]


def says_event(column: str) -> bool:
    """`event_name` and `event.name` do. `event_data.name` can be the name of anything."""
    parent, _, own = column.lower().rpartition(".")
    return "event" in own or parent.rpartition(".")[2] in ("event", "events")


def _names_the_player(table: Table, column: str, players: list[str]) -> bool:
    """Whether players and values go nearly one to one, as with people's names."""
    if not players:
        return False
    pairs = table.rows.select(player=players[0], value=column).drop_nulls().head(5000).unique()
    count, *distinct = pairs.select(pl.len(), pl.all().n_unique()).collect().row(0)
    return bool(count >= 10 and min(distinct) >= 0.7 * count)


def second_player(table: Table, roles: Roles) -> str | None:
    """A column that has as good a claim as the detected one, as `black.user_id` has beside `white.user_id`."""
    own, schema = roles["player"][0], table.rows.collect_schema()
    if roles.layout.player or matches(USUAL["player"], [own]):
        return None
    for name in (name for name in _player_columns(table.columns) if name != own):
        ours, theirs = (words(each).split("_") for each in (own, name))
        is_twin = len(ours) == len(theirs) and sum(map(str.__ne__, ours, theirs)) == 1
        if is_twin and plain(own)[-6:] == plain(name)[-6:]:  # the same kind of id, so not a user's and a device's
            first, second = (as_id(pl.col(each), schema[each]) for each in (own, name))
            pairs = table.rows.head(5000).select(first=first, second=second).drop_nulls().unique().collect()
            # Two ids of one person go one to one, and players meet in either column.
            others = pairs.filter(pl.col("first") != pl.col("second"))
            if 2 * others.height > pairs.height and (
                others["first"].is_in(others["second"].implode()).any()
                or pairs.height > 1.5 * pairs["first"].n_unique()
            ):
                return name
    return None


def _player_columns(names: list[str]) -> list[str]:
    ending = (name for name in names if re.search("(user|player)(id|uuid|guid)$", plain(name)))
    return [*candidates(USUAL["player"], names), *ending]


def _well_filled(table: Table, names: list[str], share: float) -> list[str]:
    """Those with at least this share of the values that the fullest has."""
    if len(names) < 2:
        return names
    counts = _filled(table, names)
    return [name for name in names if counts[name] >= share * max(counts.values())]


def _filled(table: Table, names: list[str]) -> dict[str, int]:
    schema = table.rows.collect_schema()
    cells = (as_id(pl.col(name), schema[name]) if schema[name] == pl.String else pl.col(name) for name in names)
    return table.rows.select(cell.count() for cell in cells).collect().row(0, named=True)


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
    full = _well_filled(table, list(dict.fromkeys([*stamps, *hours])), 0.9)
    stamps, hours = ([name for name in names if name in full] for names in (stamps, hours))
    best = ([name for name in stamps if name not in dates] or hours or stamps or usual)[:1]
    if best and 2 * table.rows.select(pl.col(best).count()).collect().item() >= table.height:
        return best
    possible = [name for name in free[:200] if name not in best and not NOT_THE_EVENTS_TIME.search(words(name))]
    samples = {name: first_values(table, name) for name in possible}
    # A large number is a time only under a name that says so.
    timed = [name for name, sample in samples.items() if _is_spelt(name, sample) and looks_like_times(sample)]
    if not (timed := _well_filled(table, [*best, *timed], 0.5)) or timed[:1] == best:
        return best
    starts = [name for name in timed if re.search("(^|_)(start(ed)?|begin|began)(_|$)", words(name))]
    return timed if len(timed) == 1 else starts if len(starts) == 1 else []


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
