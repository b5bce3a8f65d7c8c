"""Our best guess at the columns that no usual name gives away. It is only ever offered, in a message."""

import re
from dataclasses import replace
from difflib import get_close_matches

import polars as pl

from paperkit.errors import ColumnError, listing
from paperkit.readers.cells import as_id
from paperkit.readers.columns import NOT_THE_EVENTS_TIME, ROLES, Roles, find_roles
from paperkit.readers.containers.tables import Table
from paperkit.readers.description import Description
from paperkit.readers.names import words
from paperkit.readers.time_checks import looks_like_times

_SAMPLED, _MOST_COLUMNS, _MOST_EVENTS = 5000, 200, 500
# Words in a column's name, the more telling first.
_HINTS = {
    "player": (
        "user|usr|player|actor|member|account|acct|case|subject|person|customer|client|gamer|student|learner|"
        "participant|visitor|device|owner|who",
        "id|uuid|guid|no|nr|key|name",
    ),
    "event": ("event|evt|verb|action|activity|what|op|operation|command", "type|kind|name|concept|category|code"),
    "time": ("time|timestamp|ts|when|start|begin|logged|occurred|created", "date|at"),
}


def missing_columns(table: Table, roles: Roles, description: Description) -> ColumnError:
    """Names every role that has no column, with our best guess for each."""
    wrong = [role for role in ROLES if description.named(role) and not roles[role]]
    absent = [role for role in ("player", "time") if not roles[role] and role not in wrong]
    guessed = _best_guess(table, roles, description, wrong)
    if unfilled := [role for role in (*wrong, *absent) if role not in guessed]:
        guessed = {}  # a command that would fail again is no help
    columns = listing(table.columns)
    if wrong:
        named = " and ".join(f"{listing(description.named(role) or ())} for the {role}" for role in wrong)
        return ColumnError(f"{table.name} has no column {named}. Name one of {columns}.", guessed, wrong[0])
    for_make, keys = " ".join(f"{role.upper()}=<column>" for role in absent), " and ".join(f"{r}=" for r in absent)
    return ColumnError(
        f"Found no {' and no '.join(absent)} column in {table.name}, which has {columns}. Name a column with "
        f"{for_make} for make, or with {keys} in Python or in a .toml description."
        + (" No column holds times that paperkit reads without a time_format." if "time" in unfilled else ""),
        guessed,
    )


def _best_guess(table: Table, roles: Roles, description: Description, wrong: list[str]) -> dict[str, str]:
    """For a `wrong` name, a column spelt much like it, or else the one that detection takes. Then the other roles'."""
    detected = find_roles(table, replace(description, **dict.fromkeys(wrong)))  # type: ignore[arg-type]
    near = {}
    for role in wrong:
        if found := get_close_matches((description.named(role) or [""])[0], table.columns, 1) or detected[role]:
            near[role] = found[0]
    wanted = [r for r in ("player", "time", "event") if not roles[r] and description.named(r) != [] and r not in near]
    return near | guess_columns(table, wanted, [*roles.taken, *near.values()])


def guess_columns(table: Table, roles: list[str], taken: list[str]) -> dict[str, str]:
    """A column for each of the roles that any of the others could fill."""
    schema = table.rows.collect_schema()
    names = [name for name in table.columns if name not in taken and not schema[name].is_nested()][:_MOST_COLUMNS]
    sample = table.rows.head(_SAMPLED).collect().select(as_id(pl.col(name), schema[name]) for name in names)
    free = {name: sample[name].drop_nulls() for name in names if sample[name].count() > sample.height / 2}
    times = [name for name, values in free.items() if looks_like_times(values)]
    guessed = {}
    for role in sorted(roles, key=["time", "player", "event"].index):
        scores = {name: _score(role, name, values, name in times) for name, values in free.items()}
        if scores and max(scores.values()) > 0:
            guessed[role] = max(scores, key=lambda name: scores[name])
            del free[guessed[role]]
    return guessed


def _score(role: str, name: str, values: pl.Series, are_times: bool) -> float:
    """Above 0 if the column could be the role's. Its name counts for most, and its values settle the rest."""
    strong, weak = (bool(re.search(rf"(^|_)({hints})(_|$)", words(name))) for hints in _HINTS[role])
    numbers, distinct = values.cast(pl.Float64, strict=False).drop_nulls(), values.n_unique()
    hint, variety, is_number = 2 * strong + weak / 2, distinct / len(values), len(numbers) > len(values) / 2
    if role == "time":  # a long number can be an id too
        is_other = bool(NOT_THE_EVENTS_TIME.search(words(name)))
        return are_times * (1 + hint + variety + (not is_number)) / (1 + 9 * is_other)
    if (are_times and not (is_number and strong)) or (numbers != numbers.round()).any():
        return 0
    if role == "player":  # a different value in every row names the row
        return 1 + hint + (not is_number) / 2 + (variety if 1 < distinct < len(values) else -0.5)
    repeats = distinct <= _MOST_EVENTS and (variety <= 0.5 or strong)
    return (repeats and distinct > 1 and (strong or not is_number)) * (1 + hint)
