"""A user's own profile: changes to a built-in one, by their paths, from a `.toml` file or a dict."""

import json
import math
from dataclasses import fields, is_dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_type_hints

from pydantic import TypeAdapter, ValidationError

from paperkit import store
from paperkit.errors import PaperkitError, counted, listing
from paperkit.papers.profiles import PROFILES, Profile, get_profile
from paperkit.papers.structformer import TREES
from paperkit.readers.description import read_toml
from paperkit.training.spec import Preset

_MOST_CHANGES = 6  # in a caption; the manifest has them all
_NO_SETTINGS = ("name", "base")  # of a profile
_RATES = " The learning rate of all a paper's models is its optimisation.rate, and that of one model is rates.<model>."
_MODELS, _BY_MODEL = ("sizes", "networks"), ("rates", "batches", "regressors")
_BELOW_ONE = ("validation", "tune", "dropout", "beta2")
_UP_TO_ONE = ("warmup", "cooldown", "noise")
_FROM_ZERO = ("seed", "seeds", "patience")  # other whole numbers count from 1


def load_profile(path: Path) -> Profile:
    """Named after its file."""
    if not path.is_file():
        raise PaperkitError(f"There is no file {path} to read a profile from.")
    settings = read_toml(path)
    if (base := settings.pop("base", "laptop")) not in list(PROFILES):
        raise PaperkitError(f"The base of {path.name} must be one of {listing(PROFILES)}, and is {base!r:.200}.")
    try:
        return replace(with_settings(PROFILES[base], settings), name=path.stem)
    except PaperkitError as error:
        raise PaperkitError(f"{path.name}: {error}") from None


def with_settings(profile: Profile, settings: dict[str, Any]) -> Profile:
    """`settings` are nested dicts, or have keys such as `player2vec.optimisation.rate`."""
    return _changed(profile, settings, "")


def renamed(profile: Profile, named: Profile) -> Profile:
    """A changed profile never keeps the name, and so the folder, of the one that it came from."""
    changes = differences(named, profile)
    return replace(profile, name=f"{named.name}-{store.digest(repr(changes))[:6]}") if changes else named


def changes_of(profile: Profile) -> dict[str, str]:
    """From its base, as text."""
    return {path: repr(value) for path, value in differences(get_profile(profile.base), profile).items()}


def in_words(profile: Profile) -> str:
    """For captions."""
    changes = [f"{path} = {value}" for path, value in changes_of(profile).items()]
    if len(changes) > _MOST_CHANGES:
        changes[_MOST_CHANGES:] = [f"and {counted(len(changes) - _MOST_CHANGES, 'other change')}"]
    return profile.name + f" ({profile.base} with {', '.join(changes)})" * bool(changes)


def differences(before: Any, after: Any, path: str = "") -> dict[str, Any]:
    """The settings of `after` that are not those of `before`, by their paths. A model that is gone is False."""
    if is_dataclass(before) and type(before) is type(after):
        before, after = ({name: getattr(part, name) for name in _names(part)} for part in (before, after))
    if not (isinstance(before, dict) and isinstance(after, dict)):
        # A profile's own number gives way to other settings, so the same number from a user is a change.
        is_same = before == after and isinstance(before, Preset) == isinstance(after, Preset)
        return {} if is_same else {path[:-1]: after}
    found: dict[str, Any] = {}
    for name in before | after:
        is_in_both = name in before and name in after
        own = f"{path}{name}"
        found |= differences(before[name], after[name], f"{own}.") if is_in_both else {own: after.get(name, False)}
    is_reordered = [name for name in before if name in after] != [name for name in after if name in before]
    return found | ({path[:-1]: tuple(after)} if is_reordered else {})


def _changed(part: Any, settings: Any, path: str) -> Any:
    """A dataclass with these settings."""
    hints, changes = get_type_hints(type(part)), {}
    for name, value in _table(settings, path).items():
        _check_name(name, _names(part), "setting", path, _RATES if "rate" in name or name == "lr" else "")
        old, own = getattr(part, name), f"{path}{name}"
        if is_dataclass(old):
            changes[name] = _changed(old, value, f"{own}.")
        elif name in _MODELS:
            changes[name] = _changed_models(old, value, f"{own}.")
        elif isinstance(old, dict):
            kind = get_args(hints[name])[1]
            changes[name] = old | {key: _value(v, kind, f"{own}.{key}") for key, v in _table(value, f"{own}.").items()}
        else:
            changes[name] = _value(value, hints[name], own)
    if "sizes" in changes:  # the notebooks take the first for the smallest, and the last for the largest
        changes["sizes"] = dict(sorted(changes["sizes"].items(), key=lambda size: size[1].layers * size[1].width ** 2))
    try:
        changed = replace(part, **changes)
    except PaperkitError as error:
        raise PaperkitError(f"In {path[:-1]}: {error}") from None
    for name in set(_BY_MODEL) & changes.keys():
        models = [model for group in _MODELS for model in getattr(changed, group, ())]
        for model in _table(settings, path)[name] if changes[name] else ():
            _check_name(model, [TREES] * (name == "regressors") + models, "model", f"{path}{name}.")
    return changed


def _changed_models(models: dict[str, Any], settings: Any, path: str) -> dict[str, Any]:
    """False removes a model. A new one names the model that it starts from as its `base`."""
    changed = dict(models)
    for name, own in _table(settings, path).items():
        own = own if own is False or is_dataclass(own) else _table(own, f"{path}{name}.")
        if is_dataclass(own):
            changed[name] = own
            continue
        start = own.pop("base", name) if own else name
        _check_name(start, list(models), "model", path, ' To add one, give it a start, as in base = "<a model>".')
        if own is False:
            del changed[name]
        else:
            changed[name] = _changed(models[start], own, f"{path}{name}.")
    if not changed:
        raise PaperkitError(f"No model is left in {path[:-1]}. Keep at least one.")
    return changed


def _table(settings: Any, path: str) -> dict[str, Any]:
    """By the first part of each key."""
    if not isinstance(settings, dict):
        raise PaperkitError(f"{path[:-1] or 'A profile'} takes a table of settings, and got {settings!r:.200}.")
    table: dict[str, Any] = {}
    for key, value in settings.items():
        first, dot, rest = str(key).partition(".")
        value = {rest: value} if dot else value
        is_joined = isinstance(value, dict) and isinstance(table.get(first), dict)
        table[first] = table[first] | value if is_joined else value
    return table


def _names(part: Any) -> list[str]:
    return [field.name for field in fields(part) if not (isinstance(part, Profile) and field.name in _NO_SETTINGS)]


def _check_name(name: Any, known: list[str], kind: str, path: str, advice: str = "") -> None:
    if name not in known:
        close = "".join(f" Did you mean {match!r}?" for match in get_close_matches(str(name), known, 1))
        where = f" in {path[:-1]}" if path else ""
        raise PaperkitError(f"There is no {kind} {name!r}{where}.{close} The {kind}s are {listing(known)}.{advice}")


def _value(value: Any, hint: Any, path: str) -> Any:
    """TOML has no None, so the text "none" stands for it."""
    try:
        text = json.dumps(None if value == "none" else value, default=lambda number: number.item())  # NumPy's
        checked = TypeAdapter(hint).validate_json(text, strict=True)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Input ").replace("array", "list")
        raise PaperkitError(f"The setting {path} {reason}, and is {value!r:.200}.") from None
    except AttributeError:
        raise PaperkitError(f"The setting {path} cannot be {value!r:.200}.") from None
    name, items = path.rpartition(".")[2], checked if isinstance(checked, tuple) else (checked,)
    if not items or (name == "seeds" and len(set(items)) < len(items)):
        raise PaperkitError(f"The setting {path} needs at least one item and no seed twice, and is {value!r:.200}.")
    for number in (item for item in items if type(item) in (int, float)):
        lowest = int(isinstance(number, int) and name not in _FROM_ZERO)
        highest = 1 if name in (*_BELOW_ONE, *_UP_TO_ONE) else math.inf
        if not (lowest <= number < highest or (number == 1 and name in _UP_TO_ONE)):
            limit = " and below 1" if name in _BELOW_ONE else " and at most 1" * (name in _UP_TO_ONE)
            raise PaperkitError(f"The setting {path} must be at least {lowest}{limit}, and is {value!r:.200}.")
    return checked
