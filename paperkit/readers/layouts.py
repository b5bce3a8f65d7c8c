"""The analytics tools' exports that `layouts.toml` declares."""

import re
import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from paperkit.readers.names import PASSIVE, SIGNED_IN, matches, words


@dataclass(frozen=True)
class RevenueRule:
    """Where a log has its payments: an entry of `layouts.toml`, or a description's [revenue] (docs/reading.md)."""

    amount: str
    events: list[str] = field(default_factory=list)  # with none, all that have an amount
    refunds: list[str] = field(default_factory=list)
    currency: str = ""  # a code, or the field that has it
    per_unit: float = 1  # 100 for cents
    quantity: str = ""
    transaction: str = ""
    exclude: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Layout:
    """The default is a plain table. `layouts.toml` explains the rest."""

    name: str = "none"
    title: str = "a plain table"
    marks: list[str] = field(default_factory=list)
    needs: str = ""
    proof: list[str] = field(default_factory=list)
    width: int = 0
    places: dict[str, int] = field(default_factory=dict)
    player: list[str] = field(default_factory=list)
    anonymous: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    person: list[str] = field(default_factory=list)
    installed: list[str] = field(default_factory=list)
    entity: list[str] = field(default_factory=list)
    not_players: list[str] = field(default_factory=list)
    time: list[str] = field(default_factory=list)
    local_epochs: bool = False
    event: list[str] = field(default_factory=list)
    event_id: list[str] = field(default_factory=list)
    detail: list[str] = field(default_factory=list)
    plain_events: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)
    depth: list[str] = field(default_factory=list)
    parent: list[str] = field(default_factory=list)
    resent: bool = False
    copies: list[str] = field(default_factory=list)
    passive: list[str] = field(default_factory=list)
    passive_sources: dict[str, list[str]] = field(default_factory=dict)
    revenue: list[dict[str, Any]] = field(default_factory=list)
    payload: list[str] = field(default_factory=list)
    singles: list[str] = field(default_factory=list)
    envelope: list[str] = field(default_factory=list)

    def declared(self, role: str) -> list[str]:
        return [*self.player, *self.anonymous] if role == "player" else list(getattr(self, role, ()))

    def fits(self, columns: list[str]) -> bool:
        names = [*columns, *dict.fromkeys(column.partition(".")[0] for column in columns)]
        own = matches(self.declared("player"), columns)
        has_rival = any(name not in own for name in matches(SIGNED_IN, columns))
        groups = (self.declared("player"), self.time, self.event, self.marks, self.needs.split())
        return all(matches(group, names) for group in (*groups, self.proof if has_rival else []) if group)

    def is_envelope(self, column: str) -> bool:
        return _fits_any(column, self.envelope)

    def is_single(self, column: str) -> bool:
        return _fits_any(column, self.singles)

    def is_passive(self, event: str) -> bool:
        return bool(PASSIVE.fullmatch(words(event))) or bool(re.search(any_of(self.passive), event))

    def field_names(self, column: str) -> list[str]:
        """The usual name first. The game's own fields get short names, so they read the same in every layout."""
        prefixes = (prefix for prefix in self.payload if column.lower().startswith(prefix.lower()))
        short, long = column[len(next(prefixes, "")) :].strip() or column, f"{self.name}.{column}"
        return [long, short, column] if self.is_envelope(column) else [short, long, column]

    def columns_like(self, column: str, names: list[str]) -> list[str]:
        """Those that stand for a column of the tool's, with its prefix or without."""
        spellings = self.field_names(column)
        return matches([*spellings, *(f"{self.name}.{name}" for name in spellings)], names)


def any_of(patterns: list[str]) -> str:
    """A regular expression for these values, in any case. `*` stands for anything, and a space also for `_`."""
    spelt = (re.escape(pattern).replace(r"\*", ".*").replace(r"\ ", "[ _]") for pattern in patterns)
    return f"(?i)^({'|'.join(spelt)})$"


def _fits_any(column: str, patterns: list[str]) -> bool:
    name = column.lower().replace(" ", "_")
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*") for pattern in patterns)


_DECLARED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
LAYOUTS = {name: Layout(name, **layout) for name, layout in _DECLARED.items()}


def recognise(columns: list[str]) -> Layout:
    return next((layout for layout in LAYOUTS.values() if layout.fits(columns)), Layout())
