"""Nested values to flat columns of text: objects, JSON in a cell, key-value lists and lists of objects."""

import ast
import json
import re
import warnings
from collections.abc import Container, Iterable, Iterator
from typing import Any

import polars as pl

from paperkit.readers.cells import decode
from paperkit.readers.containers import limits
from paperkit.readers.containers.maps import Maps
from paperkit.readers.description import Description
from paperkit.readers.names import LINE, words

# Numbers stay text, so that long ids survive.
JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_OPENS = r"""^\s*(?:\[\s*)?\{\s*(?:["'}]|$)|^\s*"\{"""
_TYPED = ("string_value", "int_value", "double_value", "float_value")  # how GA4 wraps a value
_WRAPPING = {*_TYPED, "set_timestamp_micros"}
_SELF_DESCRIBING = {"schema", "data"}  # how Snowplow does
_PAIRS = [{"key": "value"}, {"Key": "Value"}, {"name": "value"}, {"Name": "Value"}, {"k": "v"}]

Flat = dict[str, str | None]


def spell(value: Any) -> str | None:
    """A Python value as a CSV file would have it."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return decode(value) if isinstance(value, bytes) else str(value)


def python_literal(text: str) -> Any:
    """What `str(a_dict)` wrote, or None."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text) if len(text) < 100_000 else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def flat_frames(records: Iterable[dict[str, Any]], name: str, described: Description) -> Iterator[pl.DataFrame]:
    """Batches of records, each with its `LINE`. Unwanted fields are not opened, and a map stops adding columns."""
    batch: list[Flat] = []
    keys: Flat = {}
    closed, maps = described.unwanted, Maps(described)
    for record in records:
        flat: Flat = {}
        try:
            _add_object(record, "", flat, closed, 0)
        except RecursionError:
            raise limits.too_deep(name, record[LINE]) from None
        batch.append(flat)
        known = len(maps.found)
        if not flat.keys() <= keys.keys():
            for key in (key for key in flat if key not in keys and not maps.holds(key)):
                keys[key] = None
                maps.count([key])
            limits.check_fields(keys, name)
        if len(batch) * len(keys) > limits.BATCH_CELLS or len(maps.found) > known:
            yield _frame(batch, keys)  # with enough of a new map's keys for `without_maps` to find it again
            batch, keys = [], {key: None for key in keys if not maps.holds(key)}
    if batch:
        yield _frame(batch, keys)


def nested_columns(rows: pl.LazyFrame) -> list[str]:
    """Those with objects in them, as a type or as text."""
    schema = rows.collect_schema()
    texts = [name for name, dtype in schema.items() if dtype in (pl.String, pl.Binary)]
    checks = [
        pl.col(name).str.contains(_OPENS) if schema[name] == pl.String else pl.col(name).bin.starts_with(b"{")
        for name in texts
    ]
    found = rows.select(check.any() for check in checks).collect().row(0, named=True) if texts else {}
    return [name for name, dtype in schema.items() if found.get(name) or _holds_objects(dtype)]


def is_plain_object(dtype: pl.DataType) -> bool:
    """A struct whose fields are columns as they stand, rather than the wrapping of one value."""
    names = {field.name for field in dtype.fields} if isinstance(dtype, pl.Struct) else set()
    return not names <= _WRAPPING and names != _SELF_DESCRIBING


def _holds_objects(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.List | pl.Array):
        return dtype.inner.is_nested() or dtype.inner == pl.Binary
    return dtype.is_nested()


def _frame(batch: list[Flat], keys: Flat) -> pl.DataFrame:
    columns = (_series(key, [flat.get(key) for flat in batch]) for key in keys)
    return pl.DataFrame({column.name: column for column in columns}).cast({LINE: pl.Int64})


def _series(name: str, values: list[str | None]) -> pl.Series:
    try:
        return pl.Series(name, values, pl.String)
    except (UnicodeError, TypeError):  # half an emoji, where a tracker cut a string short
        texts = [text and text.encode(errors="replace").decode() for text in (name, *values)]
        return pl.Series(texts[0], texts[1:], pl.String)


def _add_object(record: dict[Any, Any], prefix: str, flat: Flat, closed: Container[str], depth: int) -> None:
    for key, value in record.items():
        path = f"{prefix}{key}"
        if type(value) is str and "{" not in value[:4]:  # most values
            flat[path] = value
        elif key in closed and isinstance(value, dict | list | str):
            flat[path] = None
        else:
            _add(value, path, flat, closed, depth + 1)


def _add(value: Any, path: str, flat: Flat, closed: Container[str], depth: int) -> None:
    if depth > limits.DEPTH:
        raise RecursionError
    if isinstance(value, str | bytes):
        value = _parsed(spell(value) or "")
    if isinstance(value, dict):
        if value.keys() <= _WRAPPING:
            _add(next((value[k] for k in _TYPED if value.get(k) is not None), None), path, flat, closed, depth + 1)
        elif value.keys() == _SELF_DESCRIBING:
            _add(value["data"], path, flat, closed, depth + 1)
        else:
            _add_object(value, f"{path}.", flat, closed, depth)
    elif isinstance(value, list | tuple):
        _add_list(value, path, flat, closed, depth)
    elif value is not None or path not in flat:
        flat[path] = spell(value)


def _add_list(items: Any, path: str, flat: Flat, closed: Container[str], depth: int) -> None:
    for pair in _PAIRS if items and isinstance(items[0], dict) else ():
        ((key, value),) = pair.items()
        if all(isinstance(item, dict) and key in item and item.keys() <= {key, value} for item in items):
            for item in items:
                _add_object({spell(item[key]): item.get(value)}, f"{path}.", flat, closed, depth)
            return
    if items and all(isinstance(item, dict) and item.keys() == _SELF_DESCRIBING for item in items):
        by_schema: dict[str, list[Any]] = {}
        for item in items:  # named as Snowplow's warehouse loaders name them
            schema = re.sub(r"^iglu:|/jsonschema(?=/)|-\d+-\d+$", "", str(item["schema"]))
            by_schema.setdefault(f"{path}_{words(schema)}", []).append(item["data"])
        for name, own in by_schema.items():
            _add(own, name, flat, closed, depth + 1)
        return
    lists: dict[str, list[str]] = {} if items else {path: []}  # objects give a list for each of their keys
    for item in items:
        inner: Flat = {}
        _add(item, path, inner, closed, depth + 1)
        for name, text in inner.items():
            if text is not None:
                lists.setdefault(name, []).extend(text.items if isinstance(text, _ListText) else [text])
    flat.update({name: _ListText(texts) for name, texts in lists.items()})


class _ListText(str):
    """A list as JSON text that still knows its items, so that a list of lists becomes one list."""

    items: list[str]

    def __new__(cls, items: list[str]) -> "_ListText":
        text = super().__new__(cls, json.dumps(items, ensure_ascii=False))
        text.items = items
        return text


def _parsed(text: str) -> Any:
    """The object that the text spells, or else the text."""
    start = text.strip()
    if not start.startswith(("{", "[", '"{')):
        return text
    try:
        value = JSON.decode(start)
    except ValueError:
        value = python_literal(start)
    if isinstance(value, str):  # encoded twice
        return _parsed(value)
    return value if isinstance(value, dict | list) else text
