"""Files of one log that have come to name things differently: a renamed column, or ids in another case."""

from dataclasses import replace

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.readers.columns import Roles, first_values
from paperkit.readers.containers.tables import Table
from paperkit.readers.description import advice
from paperkit.readers.names import FILE, plain
from paperkit.readers.read_report import ReadReport
from paperkit.readers.time_checks import looks_like_times

_ROLES = ("player", "time", "event")
_HEX = r"(?i)^\{?[\da-f]{8}(-?[\da-f]{4}){2,}[\da-f]*\}?$"  # a UUID or a hash, in which case never matters
_UUID = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
_ENOUGH = 5  # names in two spellings, before that is more than chance


def shared_roles(own: Roles, main: Roles) -> list[str]:
    return [role for role in _ROLES if not set(map(plain, own[role])).isdisjoint(map(plain, main[role]))]


def follow_renames(table: Table, own: Roles, model: Table, main: Roles, read_report: ReadReport) -> Roles:
    """The roles of a table of the same events as `model`. A column with a new name is known by its values."""
    known, shared = set(map(plain, model.columns)), shared_roles(own, main)
    lost = [r for r in _ROLES if main[r] and r not in shared and not (own[r] and own.layout.name != "none")]
    if not lost or not table.height:
        return own
    kept = [name for role, names in own.columns.items() if role not in lost for name in names]
    free, found = [name for name in table.columns if plain(name) not in known and name not in kept][:50], {}
    for role in sorted(lost, key=lambda role: role != "time"):
        fitting = _fitting(role, {name: first_values(table, name) for name in free}, first_values(model, main[role][0]))
        # Failing that, a usual name will do, unless the other files have it too: then it is a field, as device_id is.
        if chosen := fitting if len(fitting) == 1 else [name for name in own[role][:1] if name in free]:
            found[role] = [free.pop(free.index(chosen[0]))]
    has = {role for role in _ROLES if role in found or (own[role] and role not in lost)}
    fields = known - {plain(name) for names in main.columns.values() for name in names}
    is_twin = fields and fields <= set(map(plain, table.columns)) and len(table.columns) == len(model.columns)
    is_whole = has >= {"player", "time"} and ("event" in has if main["event"] else shared)
    if len(shared) < 2 and not is_whole and not (is_twin and shared):
        return own  # another kind of table, such as a list of players
    # With no column that could be theirs, rows have no player and are counted as dropped. They must have a time.
    for role in (role for role in ("player", "time") if role not in has and (free or own[role] or role == "time")):
        raise PaperkitError(
            f"{table.name} has no column {main[role][0]!r}, which is the {role} in {model.name}. It has "
            f'{listing(table.columns)}. In a .toml description, name both columns, as in {role} = ["{main[role][0]}", '
            '"<its own>"], or leave the file out with skip_files.'
        )
    for role, (name,) in ((role, names) for role, names in found.items() if names != own[role][:1]):
        read_report.repair(
            f"Some files call the {role} column {name!r}, and others {main[role][0]!r}. They were joined."
        )
    return replace(own, columns=own.columns | {role: names for role, names in found.items() if names != own[role][:1]})


def _fitting(role: str, columns: dict[str, pl.Series], usual: pl.Series) -> list[str]:
    """Of the columns that could hold the role, by their first values, those that do so best."""

    def share(values: pl.Series, among: pl.Series) -> float:
        return int(values.is_in(among.implode()).sum()) / len(values)

    filled = {name: values for name, values in columns.items() if len(values)}
    if role == "time":  # an install time repeats
        scores = {name: float(values.n_unique()) for name, values in filled.items() if looks_like_times(values)}
    elif role == "player":  # two days can share no player, but their ids look alike
        alike = {name: values for name, values in filled.items() if share(_shapes(values), _shapes(usual)) >= 0.8}
        scores = {
            name: share(values.str.head(1), usual.str.head(1)) + share(values, usual) for name, values in alike.items()
        }
    else:
        scores = {name: found for name, values in filled.items() if (found := share(values, usual)) >= 0.8}
    return [name for name, score in scores.items() if score >= 0.7 * max(scores.values())]


def _shapes(ids: pl.Series) -> pl.Series:
    return ids.str.to_lowercase().str.replace(_HEX, "#").str.replace_all(r"\d+", "0").str.replace_all(r"\pL+", "a")


def merge_spellings(rows: pl.LazyFrame, distinct_names: pl.DataFrame, read_report: ReadReport) -> pl.LazyFrame:
    """`player` or `event`, with each name in its first spelling, if later files changed its case or lost its zeros."""
    (column,) = distinct_names.columns
    described, name = read_report.description.merge_ids if column == "player" else None, pl.col(column)
    if described is False:
        return rows
    lower = name.str.to_lowercase()
    key = pl.when(name.str.contains(_HEX)).then(lower.str.replace_all("[-{}]", ""))
    names = distinct_names.with_columns(key=key.otherwise(lower.str.replace(r"^0+(\d)", "$1")))
    twins = _twins(rows, names)
    if column == "player" and twins.is_empty():  # a prefix can also tell two kinds of player apart, so the user decides
        renamed = _twins(rows, names.with_columns(key=lower.str.replace(rf"^\D*?0*(\d+)$|^.*?({_UUID})$", "$1$2")))
        if renamed["key"].n_unique() >= max(_ENOUGH, names.height / 20) and _is_at_once(renamed):
            if not described:
                raise PaperkitError(
                    f"From one moment on, ids such as {listing(renamed.filter(key=renamed['key'][0])[column][:2])} "
                    f"have another prefix. If those are one player, {advice('merge_ids')}; if two, false "
                    "(--no-merge-ids)."
                )
            twins = renamed
    if twins.is_empty():
        return rows
    groups, distinct = twins["key"].n_unique(), names["key"].n_unique()
    if not (described or (groups >= max(2, min(_ENOUGH, distinct / 2)) and _is_a_switch(twins, column))):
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
    read_report.repair(
        f"{changed['key'].n_unique():,} {column}s are spelt in two ways, and each was read as one.{undo}"
    )
    return rows.with_columns(name.replace(changed[column], changed["earliest"]))


def _twins(rows: pl.LazyFrame, names: pl.DataFrame) -> pl.DataFrame:
    """The names that share a `key`, with when and where each is seen, the earliest first."""
    column, twins = names.columns[0], names.filter(pl.col("key").is_duplicated())
    if twins.is_empty():
        return twins
    seen = {"first": pl.col("time").min(), "last": pl.col("time").max(), "files": pl.col(FILE).unique()}
    return rows.join(twins.lazy(), on=column).group_by(column, "key").agg(**seen).collect().sort("first", column)


def _is_at_once(twins: pl.DataFrame) -> bool:
    ends = twins.group_by("key").agg(old=pl.col("last").first(), new=pl.col("first").last())
    return bool(ends.select(pl.col("old").quantile(0.9, "higher") < pl.col("new").quantile(0.1, "lower")).item())


def _is_a_switch(twins: pl.DataFrame, column: str) -> bool:
    """Whether the two spellings lie on either side of one moment, or in different files."""
    sides = twins.sort(column).group_by("key").agg(one=pl.col("files").first(), other=pl.col("files").last())
    return _is_at_once(twins) or set(sides["one"].explode()).isdisjoint(sides["other"].explode())
