"""What a user can say about a log in a `.toml` file (docs/your-data.md)."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paperkit import store
from paperkit.errors import PaperkitError, listing

KINDS = ("number", "category", "list", "clock", "ignore")


@dataclass(frozen=True)
class Description:
    """Every setting is optional: what is not named is detected, and what is not filtered is kept."""

    player: str | None = None
    time: str | None = None
    event: str | None = None
    time_format: str | None = None
    events: list[str] | None = None
    fields: list[str] | None = None
    kinds: dict[str, str] = field(default_factory=dict)
    dictionary: dict[str, dict[str, str]] = field(default_factory=dict)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_kinds(value: Any) -> bool:
    return isinstance(value, dict) and all(kind in KINDS for kind in value.values())


def _is_dictionary(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(v, dict) and _is_names([*v.values()]) for v in value.values())


_SETTINGS = {
    **dict.fromkeys(("path", "player", "time", "event", "time_format"), (_is_text, "text in quotes")),
    **dict.fromkeys(("events", "fields"), (_is_names, "a list of names in quotes")),
    "kinds": (_is_kinds, f"a table that gives fields one of the kinds {listing(KINDS)}"),
    "dictionary": (_is_dictionary, 'one table a field, such as [dictionary.item] with lines like 101 = "hammer"'),
}


def load_description(path: Path) -> tuple[Path, Description]:
    """The log that the file points to, and what it says about it."""
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise PaperkitError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    store.check_format(settings.pop("format", store.FORMAT), path)
    for name, value in settings.items():
        if name not in _SETTINGS:
            raise PaperkitError(f"{path} has the unknown setting {name!r}. The settings are {listing(_SETTINGS)}.")
        is_valid, expected = _SETTINGS[name]
        if not is_valid(value):
            raise PaperkitError(f"In {path}, {name!r} must be {expected}.")
    if "path" not in settings:
        raise PaperkitError(f'{path} does not say where the log is. Add a first line such as: path = "events.csv"')
    return path.parent / Path(settings.pop("path")).expanduser(), Description(**settings)
