"""What a user can say about a log, in a `.toml` file or as arguments (docs/your-data.md)."""

import re
import tomllib
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import polars as pl
from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from paperkit import store
from paperkit.errors import PaperkitError, listing
from paperkit.readers.encodings import encoding_of
from paperkit.readers.layouts import LAYOUTS, RevenueRule

Kind = Literal["number", "category", "list", "clock", "ignore"]
_GAP = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|m|min|h|d)")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_LAYOUTS = ("none", *LAYOUTS)
_IN_ZONE, _FILLED = pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone, Field(min_length=1)
_KINDS = f"a table that gives fields one of the kinds {listing(get_args(Kind))}"
_TRUTH, _NAMES = "true or false", "a list of names in quotes"
_Text = Annotated[str | None, "text in quotes"]
_Columns = Annotated[str | list[str] | None, "a column or a list"]
_Names = Annotated[list[str], _NAMES]
_Gap = Annotated[
    str, AfterValidator(lambda text: as_duration(text, "")), 'a length of time such as "90s", "15m" or "2h"'
]
_Kinds = Annotated[dict[str, str], AfterValidator(TypeAdapter(dict[str, Kind]).validate_python), _KINDS]
_Dictionary = Annotated[dict[str, dict[str, str]], 'one table a field, such as [dictionary.item] with "101" = "hammer"']


def _check_revenue(value: str | dict[str, Any] | None) -> None:
    if isinstance(value, dict):
        rule = TypeAdapter(RevenueRule).validate_python(asdict(RevenueRule(**value)))  # an unknown key is a TypeError
        if asdict(rule) != asdict(RevenueRule(**value)) or not rule.per_unit > 0:
            raise TypeError


_Revenue = Annotated[
    str | dict[str, Any] | None,
    AfterValidator(_check_revenue),
    'a field, "none", or a table such as { amount = "price", events = ["buy"], refunds = ["refund"], currency = "USD", '
    'per_unit = 100, quantity = "count", transaction = "order_id", exclude = { is_sandbox = ["true"] } }',
]


@dataclass(frozen=True)
class Description:
    """Every setting is optional: what is not named is detected, and what is not filtered is kept."""

    layout: Annotated[str | None, AfterValidator(_LAYOUTS.index), f"one of {listing(_LAYOUTS)}"] = None
    player: _Columns = None
    time: _Columns = None
    date: _Text = None
    event: _Columns = None
    event_id: _Columns = None
    time_format: _Text = None
    timezone: Annotated[str | None, _FILLED, AfterValidator(_IN_ZONE), 'a zone such as "Europe/Berlin"'] = None
    local_epochs: Annotated[bool | None, _TRUTH] = None
    day_first: Annotated[bool | None, _TRUTH] = None
    decimal: Annotated[Literal[".", ","] | None, '"." or ","'] = None
    encoding: Annotated[str | None, AfterValidator("a".encode), 'an encoding such as "cp1251"'] = None
    skip_broken: Annotated[bool, _TRUTH] = False
    skip_files: _Names = field(default_factory=list)
    skip_fields: _Names = field(default_factory=list)
    attributes: _Text = None  # the path of a table with a row a player
    merge_ids: Annotated[bool | None, _TRUTH] = None
    complete: Annotated[bool, _TRUTH] = False
    session_gap: _Gap = "15m"  # player2vec §3.1
    passive_events: _Names = field(default_factory=list)
    play_events: _Names = field(default_factory=list)
    revenue: _Revenue = None
    events: Annotated[list[str] | None, _NAMES] = None
    fields: Annotated[list[str] | None, _NAMES] = None
    kinds: _Kinds = field(default_factory=dict)
    dictionary: _Dictionary = field(default_factory=dict)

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

    @property
    def unwanted(self) -> set[str]:
        """The fields that are named to leave them out. Nothing reads their values."""
        return {*self.skip_fields, *(name for name, kind in self.kinds.items() if kind == "ignore")}

    def leaves_out(self, field: str) -> bool:
        return field in self.unwanted or (self.fields is not None and field not in self.fields)

    def named(self, role: str) -> list[str] | None:
        """The role's columns, best first. None leaves them to detection, and an empty list says that there are none."""
        value = getattr(self, role)
        return [name for name in [value] if name] if isinstance(value, str) else value

    def updated(self, settings: dict[str, Any], where: str = "") -> "Description":
        for name, value in settings.items():
            _check(name, value, where)
        return replace(self, **settings)


def as_duration(value: str | timedelta, name: str) -> timedelta:
    if isinstance(value, timedelta) and value > timedelta():
        return value
    if isinstance(value, str) and (found := _GAP.fullmatch(value)) and float(found[1]):
        return timedelta(seconds=float(found[1]) * _SECONDS[found[2]])
    raise PaperkitError(f'{name} must be a length of time such as "30m", "12h" or "7d", and is {value!r:.200}.')


def advice(setting: str, value: str | bool = True) -> str:
    """How to give a setting, for the end of a message."""
    flag = setting.replace("_", "-")
    if isinstance(value, bool):
        return f"set {setting} = {str(value).lower()} in a .toml description (--{'' if value else 'no-'}{flag})"
    return f'set {setting} = "{value}" in a .toml description (--{flag} "{value}")'


def read_toml(path: Path) -> dict[str, Any]:
    """The settings in a user's file, without its `format`."""
    try:
        settings = tomllib.loads(path.read_text(encoding_of(path, "utf-8")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise PaperkitError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    store.check_format(settings.pop("format", store.FORMAT), path)
    return settings


def load_description(path: Path) -> tuple[str, dict[str, Any]]:
    """Where the file says that the log is, and its other settings, checked."""
    settings = read_toml(path)
    source = settings.pop("path", None)
    Description().updated(settings, f" in {path}")
    if not isinstance(source, str):
        raise PaperkitError(f'{path} does not say where the log is. Add a first line such as: path = "events.csv"')
    return source, settings


def _check(name: str, value: Any, where: str) -> None:
    """Against the field's annotation, whose last part says in words what is expected."""
    hints = Description.__annotations__
    if (hint := hints.get(name)) is None:
        raise PaperkitError(f"Found the unknown setting {name!r}{where}. The settings are {listing(hints)}.")
    try:
        TypeAdapter(hint).validate_python(value, strict=True)
    except (ValidationError, PaperkitError, LookupError, TypeError, pl.exceptions.PolarsError):
        expected = hint.__metadata__[-1]
        raise PaperkitError(f"The setting {name!r}{where} must be {expected}, and is {value!r:.200}.") from None
