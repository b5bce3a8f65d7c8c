"""The analytics tools' exports that `layouts.toml` declares."""

import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from paperkit.events.names import matches


@dataclass(frozen=True)
class Layout:
    """The default is a plain table. `layouts.toml` explains the rest."""

    name: str = "none"
    title: str = "a plain table"
    player: list[str] = field(default_factory=list)
    time: list[str] = field(default_factory=list)
    event: list[str] = field(default_factory=list)
    event_id: list[str] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    needs: str = ""
    detail: list[str] = field(default_factory=list)
    plain_event: str = ""
    entity: list[str] = field(default_factory=list)
    not_players: list[str] = field(default_factory=list)
    payload: list[str] = field(default_factory=list)
    envelope: list[str] = field(default_factory=list)
    width: int = 0
    places: dict[str, int] = field(default_factory=dict)

    def fits(self, columns: list[str]) -> bool:
        names = [*columns, *dict.fromkeys(column.partition(".")[0] for column in columns)]
        groups = (self.player, self.time, self.event, self.marks, self.needs.split())
        return all(matches(group, names) for group in groups if group)

    def is_envelope(self, column: str) -> bool:
        return any(fnmatchcase(column.lower(), pattern) for pattern in self.envelope)

    def field_name(self, column: str) -> str:
        """The game's own fields get the short names, so they read the same in every layout."""
        if self.is_envelope(column):
            return f"{self.name}.{column}"
        prefixes = (prefix for prefix in self.payload if column.lower().startswith(prefix.lower()))
        return column[len(next(prefixes, "")) :].strip() or column


_DECLARED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
LAYOUTS = {name: Layout(name, **layout) for name, layout in _DECLARED.items()}


def recognise(columns: list[str]) -> Layout:
    return next((layout for layout in LAYOUTS.values() if layout.fits(columns)), Layout())
