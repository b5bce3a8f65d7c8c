"""What a user can say about a log, in a `.toml` file or as arguments (docs/your-data.md)."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from paperkit import store
from paperkit.errors import PaperkitError, listing
from paperkit.readers.encodings import encoding_of
from paperkit.readers.layouts import LAYOUTS

KINDS = ("number", "category", "list", "clock", "ignore")
_GAP = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|m|min|h|d)")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Description:
    """Every setting is optional: what is not named is detected, and what is not filtered is kept."""

    layout: str | None = None
    player: str | list[str] | None = None
    time: str | list[str] | None = None
    date: str | None = None
    event: str | list[str] | None = None
    event_id: str | list[str] | None = None
    time_format: str | None = None
    timezone: str | None = None
    local_epochs: bool | None = None
    day_first: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_broken: bool = False
    skip_files: list[str] = field(default_factory=list)
    skip_fields: list[str] = field(default_factory=list)
    merge_ids: bool | None = None
    complete: bool = False
    session_gap: str = "15m"  # player2vec §3.1
    passive_events: list[str] = field(default_factory=list)
    play_events: list[str] = field(default_factory=list)
    events: list[str] | None = None
    fields: list[str] | None = None
    kinds: dict[str, str] = field(default_factory=dict)
    dictionary: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def gap(self) -> timedelta:
        return as_duration(self.session_gap, "session_gap")

    @property
    def asked_for(self) -> set[str]:
        """The fields that are named, and so are kept whatever they hold."""
        kept = (name for name, kind in self.kinds.items() if kind != "ignore")
        return {*(self.fields or ()), *kept, *self.dictionary}

    @property
    def mentioned(self) -> set[str]:
        """The fields that are named, to keep them or to leave them out."""
        return {*self.asked_for, *self.skip_fields, *self.kinds}

    def leaves_out(self, field: str) -> bool:
        is_unlisted = self.fields is not None and field not in self.fields
        return is_unlisted or field in self.skip_fields or self.kinds.get(field) == "ignore"

    def named(self, role: str) -> list[str] | None:
        """The role's columns, best first. None leaves them to detection, and an empty list says that there are none."""
        value = getattr(self, role)
        return [name for name in [value] if name] if isinstance(value, str) else value

    def updated(self, settings: dict[str, Any], where: str = "") -> "Description":
        for name, value in settings.items():
            if name not in _SETTINGS:
                raise PaperkitError(
                    f"Found the unknown setting {name!r}{where}. The settings are {listing(_SETTINGS)}."
                )
            is_valid, expected = _SETTINGS[name]
            if not is_valid(value):
                raise PaperkitError(f"The setting {name!r}{where} must be {expected}, and is {value!r:.200}.")
        return replace(self, **settings)


def as_duration(value: str | timedelta, name: str) -> timedelta:
    if isinstance(value, timedelta) and value > timedelta():
        return value
    if seconds := _seconds(value):
        return timedelta(seconds=seconds)
    raise PaperkitError(f'{name} must be a length of time such as "30m", "12h" or "7d", and is {value!r:.200}.')


def _seconds(value: object) -> float:
    """0 for anything that does not spell a length of time."""
    found = _GAP.fullmatch(value) if isinstance(value, str) else None
    return float(found[1]) * _SECONDS[found[2]] if found else 0.0


def advice(setting: str, value: str | bool = True) -> str:
    """How to give a setting, for the end of a message."""
    flag = setting.replace("_", "-")
    if isinstance(value, bool):
        return f"set {setting} = {str(value).lower()} in a .toml description (--{'' if value else 'no-'}{flag})"
    return f'set {setting} = "{value}" in a .toml description (--{flag} "{value}")'


def load_description(path: Path) -> tuple[str, dict[str, Any]]:
    """Where the file says that the log is, and its other settings, checked."""
    try:
        settings = tomllib.loads(path.read_text(encoding_of(path, "utf-8")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise PaperkitError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    store.check_format(settings.pop("format", store.FORMAT), path)
    source = settings.pop("path", None)
    Description().updated(settings, f" in {path}")
    if not isinstance(source, str):
        raise PaperkitError(f'{path} does not say where the log is. Add a first line such as: path = "events.csv"')
    return source, settings


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_kinds(value: Any) -> bool:
    return isinstance(value, dict) and all(kind in KINDS for kind in value.values())


def _is_dictionary(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(v, dict) and _is_names([*v, *v.values()]) for v in value.values())


def _accepted_by(attempt: Callable[[str], object]) -> Callable[[Any], bool]:
    def is_valid(value: Any) -> bool:
        try:
            attempt(value)
        except (LookupError, TypeError, ValueError, pl.exceptions.PolarsError):
            return False
        return bool(value)

    return is_valid


_SETTINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "layout": (lambda value: value in ("none", *LAYOUTS), f"one of {listing(('none', *LAYOUTS))}"),
    **dict.fromkeys(
        ("player", "time", "event", "event_id"), (lambda v: _is_text(v) or _is_names(v), "a column or a list")
    ),
    **dict.fromkeys(("date", "time_format"), (_is_text, "text in quotes")),
    "timezone": (
        _accepted_by(pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone),
        'a zone such as "Europe/Berlin"',
    ),
    **dict.fromkeys(
        ("local_epochs", "day_first", "skip_broken", "merge_ids", "complete"),
        (lambda value: isinstance(value, bool), "true or false"),
    ),
    "decimal": (lambda value: value in (".", ","), '"." or ","'),
    "encoding": (_accepted_by("a".encode), 'an encoding such as "cp1251"'),
    "session_gap": (lambda value: _seconds(value) > 0, 'a length of time such as "90s", "15m" or "2h"'),
    **dict.fromkeys(
        ("skip_files", "skip_fields", "passive_events", "play_events", "events", "fields"),
        (_is_names, "a list of names in quotes"),
    ),
    "kinds": (_is_kinds, f"a table that gives fields one of the kinds {listing(KINDS)}"),
    "dictionary": (_is_dictionary, 'one table a field, such as [dictionary.item] with lines like "101" = "hammer"'),
}
