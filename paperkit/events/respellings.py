"""Files of one log that have come to name things differently: a renamed column, or ids in another case."""

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.events.columns import Roles, first_values
from paperkit.events.description import advice
from paperkit.events.journal import Journal
from paperkit.events.names import FILE, plain
from paperkit.events.sources.tables import Table
from paperkit.events.time_checks import looks_like_times

_ROLES = ("player", "time", "event")
_HEX = r"(?i)^\{?[\da-f]{8}(-?[\da-f]{4}){2,}[\da-f]*\}?$"  # a UUID or a hash, in which case never matters
_ENOUGH = 5  # names in two spellings, before that is more than chance


def shared_roles(own: Roles, main: Roles) -> list[str]:
    return [role for role in _ROLES if not set(map(plain, own[role])).isdisjoint(map(plain, main[role]))]


def follow_renames(table: Table, own: Roles, model: Table, main: Roles, journal: Journal) -> Roles:
    """The roles of a table of the same events as `model`. A column with a new name is known by its values."""
    known, shared = set(map(plain, model.columns)), shared_roles(own, main)
    lost = [role for role in _ROLES if main[role] and role not in shared]
    # A usual name that the other files lack is a rename. One that they have is another field, such as device_id.
    lost = [role for role in lost if not own[role] or (plain(own[role][0]) in known and own.layout.name == "none")]
    if not lost or not table.height:
        return own
    free, found = [c for c in table.columns if plain(c) not in known and [c] not in own.columns.values()], {}
    for role in sorted(lost, key=lambda role: role != "time"):
        usual = first_values(model, main[role][0])
        fitting = [name for name in free[:50] if _holds(role, first_values(table, name), usual)]
        if len(fitting) == 1:
            found[role] = [free.pop(free.index(fitting[0]))]
    has = [role for role in _ROLES if role in found or (own[role] and role not in lost)]
    is_alike = len(table.columns) == len(model.columns) and len(known & set(map(plain, table.columns))) + 2 >= len(
        known
    )
    if len(shared) < 2 and not (len(has) > 1 and "event" in has if main["event"] else is_alike and len(shared) == 1):
        return own  # another kind of table, such as a list of players
    # With no column that could be theirs, rows have no player and are counted as dropped. They must have a time.
    for role in (role for role in ("player", "time") if role not in has and (free or own[role] or role == "time")):
        raise PaperkitError(
            f"{table.name} has no column {main[role][0]!r}, which is the {role} in {model.name}. It has "
            f'{listing(table.columns)}. In a .toml description, name both columns, as in {role} = ["{main[role][0]}", '
            '"<its own>"], or leave the file out with skip_files.'
        )
    for role, (name,) in found.items():
        journal.repair(f"Some files call the {role} column {name!r}, and others {main[role][0]!r}. They were joined.")
    return Roles(own.layout, own.columns | found)


def _holds(role: str, values: pl.Series, usual: pl.Series) -> bool:
    if values.is_empty() or role == "time":
        return not values.is_empty() and looks_like_times(values)
    if role == "player":  # two days can share no player, but their ids look alike
        values, usual = (_shapes(each) for each in (values, usual))
    return bool(values.is_in(usual.implode()).sum() >= 0.8 * len(values))


def _shapes(ids: pl.Series) -> pl.Series:
    return ids.str.to_lowercase().str.replace(_HEX, "#").str.replace_all(r"\d+", "0").str.replace_all(r"\pL+", "a")


def merge_spellings(rows: pl.LazyFrame, column: str, journal: Journal) -> pl.LazyFrame:
    """`player` or `event`, with each name in its first spelling, if later files changed its case or lost its zeros."""
    told, name = journal.description.merge_ids if column == "player" else None, pl.col(column)
    if told is False:
        return rows
    lower = name.str.to_lowercase()
    key = pl.when(name.str.contains(_HEX)).then(lower.str.replace_all("[-{}]", ""))
    names = rows.select(name.unique()).collect().with_columns(key=key.otherwise(lower.str.replace(r"^0+(\d)", "$1")))
    if (twins := names.filter(pl.col("key").is_duplicated())).is_empty():
        return rows
    seen = {"first": pl.col("time").min(), "last": pl.col("time").max(), "files": pl.col(FILE).unique()}
    twins = rows.join(twins.lazy(), on=column).group_by(column, "key").agg(**seen).collect().sort("first", column)
    groups, distinct = twins["key"].n_unique(), names["key"].n_unique()
    if not (told or (groups >= max(2, min(_ENOUGH, distinct / 2)) and _is_a_switch(twins, column))):
        is_mixed = names.select(((name != lower) & (name != name.str.to_uppercase())).any()).item()
        in_case = twins.filter(lower.is_duplicated() & ~name.str.contains(_HEX)).sort("key", column)[column]
        if column == "player" and len(in_case) >= 2 * max(_ENOUGH, distinct / 10) and not is_mixed:
            raise PaperkitError(
                f"{len(in_case):,} player ids differ from another only in case, such as {listing(in_case[:2])}. If "
                f"those are one player, {advice('merge_ids')}; if two, false (--no-merge-ids)."
            )
        twins = twins.filter(name.str.contains(_HEX))
    changed = twins.with_columns(earliest=name.first().over("key")).filter(name != pl.col("earliest"))
    if changed.is_empty():
        return rows
    undo = f" To keep them apart, {advice('merge_ids', False)}." * (column == "player")
    journal.repair(f"{changed['key'].n_unique():,} {column}s are spelt in two ways, and each was read as one.{undo}")
    return rows.with_columns(name.replace(changed[column], changed["earliest"]))


def _is_a_switch(twins: pl.DataFrame, column: str) -> bool:
    """Whether the two spellings lie on either side of one moment, or in different files."""
    ends = twins.group_by("key").agg(old=pl.col("last").first(), new=pl.col("first").last())
    at_once = ends.select(pl.col("old").quantile(0.9, "higher") < pl.col("new").quantile(0.1, "lower")).item()
    sides = twins.sort(column).group_by("key").agg(one=pl.col("files").first(), other=pl.col("files").last())
    return bool(at_once) or set(sides["one"].explode()).isdisjoint(sides["other"].explode())
