"""One person is one player. Placeholders are nobody, and anonymous rows go to whom the file links them to."""

import polars as pl

from paperkit.errors import counted
from paperkit.readers.keys import first_values
from paperkit.readers.names import ALIASES, ANONYMOUS, LINKS, OTHER_IDS, PERSON
from paperkit.readers.read_report import ReadReport

_PLAYER, _OWNER = pl.col("player"), " owner of the id"


def without_zero(rows: pl.LazyFrame, read_report: ReadReport) -> pl.LazyFrame:
    """The id 0 is someone's where a column's ids count from there, and otherwise the column's default."""
    names = ["player", *_columns(rows, *OTHER_IDS)]
    has_zero = rows.select((pl.col(names) == "0").any()).collect().row(0, named=True)
    defaults = []
    for name in (name for name in names if has_zero[name]):
        others = rows.select(pl.col(name).filter(pl.col(name) != "0").unique()).collect().to_series()
        if len(others) > 1 and not others.str.contains(r"^\d{1,6}$").any():
            defaults.append(name)
    if not defaults:
        return rows
    read_report.note("The id '0' is unlike all the others, so it counts as no player.")
    return rows.with_columns(pl.col(defaults).replace("0", None))


def has_links(rows: pl.LazyFrame) -> bool:
    return bool(_columns(rows, *OTHER_IDS))


def link_players(rows: pl.LazyFrame, read_report: ReadReport) -> pl.LazyFrame:
    """The rows with their final `player`, and without the other ids."""
    moved = 0
    for name in _columns(rows, LINKS, ANONYMOUS):
        id_ = pl.col(name)
        rows, count = _hand_over(rows, gives=id_, takes=pl.when(_PLAYER.is_null()).then(id_))
        rows = rows.with_columns(_PLAYER.fill_null(id_)) if name.startswith(ANONYMOUS) else rows
        moved += count
    for name in _columns(rows, ALIASES):
        gives = pl.when(pl.col(name) != _PLAYER).then(name)
        # Someone who has an alias of their own has signed in, and is nobody's alias.
        users = rows.filter(gives.is_not_null()).select(_PLAYER.unique()).collect().to_series()
        rows, count = _hand_over(rows, gives, takes=pl.when(~_PLAYER.is_in(users.implode())).then(_PLAYER))
        moved += count
    for name in _columns(rows, PERSON):
        linked = rows.drop_nulls([name, "player"])
        latest = first_values(linked, name, ["player"], descending=True)
        # By id, since a person's earlier rows can be from before the tool merged them.
        pairs = first_values(linked, "player", [name], descending=True)
        renamed = pairs.join(latest.rename({"player": _OWNER}), on=name).filter(pl.col(_OWNER) != _PLAYER)
        moved += int(rows.select(_PLAYER.is_in(renamed["player"].implode()).sum()).collect().item())
        rows = rows.with_columns(_PLAYER.replace(renamed["player"], renamed[_OWNER]))
    if moved:
        read_report.note(f"{counted(moved, 'row')} with another id went to the player whom the file links that id to.")
    return rows.drop(_columns(rows, *OTHER_IDS))


def _columns(rows: pl.LazyFrame, *kinds: str) -> list[str]:
    names = rows.collect_schema().names()
    return [name for kind in kinds for name in sorted(names) if name.startswith(kind)]


def _hand_over(rows: pl.LazyFrame, gives: pl.Expr, takes: pl.Expr) -> tuple[pl.LazyFrame, int]:
    """Each row that `takes` an id goes to the player of a row that `gives` it. Also returns how many changed.

    Where players share the id, that is the next one to be seen with it, or else the last.
    """
    given = rows.select(id=gives, player=_PLAYER).drop_nulls().unique()
    owners = given.join(rows.select(id=takes).unique(), on="id", how="semi").collect()
    if owners.is_empty():
        return rows, 0
    sole, shared = (owners.filter(pl.col("id").is_duplicated() == many) for many in (False, True))
    owner = takes.replace_strict(sole["id"], sole["player"], default=None, return_dtype=pl.String)
    if shared.height:
        sides = (
            rows.select("row", "time", id=gives, player=_PLAYER).drop_nulls("player"),
            rows.select("row", "time", id=takes),
        )
        seen = pl.concat(sides, how="diagonal").filter(pl.col("id").is_in(shared["id"].implode())).collect()
        turns = seen.sort("time", "row").with_columns(owner=_PLAYER.backward_fill().forward_fill().over("id"))
        turns = turns.filter(_PLAYER.is_null())
        owner = owner.fill_null(pl.col("row").replace_strict(turns["row"], turns["owner"], default=None))
    changed = int(rows.select((owner != pl.coalesce(_PLAYER, takes)).sum()).collect().item())
    return rows.with_columns(player=pl.coalesce(owner, _PLAYER)), changed
