"""JSON to records, a piece of the file at a time: one a line, in an array, indented, or under a key."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from json import JSONDecodeError
from typing import Any, TextIO

from paperkit.readers.containers import limits
from paperkit.readers.containers.nesting import JSON, python_literal
from paperkit.readers.names import LINE, RECORD_KEY, USUAL, plain
from paperkit.readers.read_report import ReadReport

Record = dict[str, Any]
_COMMENT = r"(?://|#|```)[^\n]*"
_BETWEEN = re.compile(rf"(?:[\s,\ufeff\x1e]++|{_COMMENT})*+")
_STARTS = re.compile(rf"{_BETWEEN.pattern}(?:\{{|\[\s*(?:[{{\]]|$))")
_BRACED_HEADER = re.compile(r"""\s*\{ *\w[^"':\n]*\n""")  # {user},{time}: a first line with no key in it
_ENVELOPES = ("events", "event", "data", "records", "record", "rows", "results", "items", "logs", "batch", "payload")
_WRAPPED = re.compile(rf'"(?:{"|".join(_ENVELOPES)})"\s*:\s*\[(?=\s*\{{)', re.IGNORECASE)
_AHEAD = 2**16


def is_json(start: str) -> bool:
    return bool(_STARTS.match(start)) and not _BRACED_HEADER.match(start)


def json_records(file: TextIO, name: str, read_report: ReadReport) -> Iterator[Record]:
    records = ((line, record) for line, value in _Scanner(file, name, read_report) for record in _records_in(value))
    first = list(islice(records, 200))
    keys = {key for _, record in first for key in record}
    # {"game end": {...}} names its event by its key, where {"data": {...}} only wraps it.
    keyed = all(_is_keyed(record) for _, record in first) and not (len(keys) == 1 and plain(*keys) in _ENVELOPES)
    for line, record in chain(first, records):
        if keyed and _is_keyed(record):
            ((key, fields),) = record.items()
            record = {RECORD_KEY: key, **(fields or {})}
        yield {**record, LINE: line}


def _is_keyed(record: Record) -> bool:
    return len(record) == 1 and isinstance(next(iter(record.values())), dict | None)


def _records_in(value: Record) -> list[Record]:
    """Mostly the object itself. It can also be a batch of events, or a whole table as pandas writes it."""
    for key, inner in value.items():
        if type(inner) is list and _is_batch(value, str(key), inner):
            shared = {name: other for name, other in value.items() if not isinstance(other, list | dict)}
            return [shared | event for event in inner] if _has("player", shared) or _has("time", shared) else inner
    if value.keys() - {"index"} == {"columns", "data"} and _all(value["data"], list) and _all(value["columns"], str):
        return [dict(zip(value["columns"], row, strict=False)) for row in value["data"]]
    parts = list(value.values())
    if len(parts) > 1 and _all(parts, list) and len(set(map(len, parts))) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    if len(parts) > 1 and _all(parts, dict):
        if all(str(key).isdigit() for key in parts[0]) and all(part.keys() == parts[0].keys() for part in parts):
            return [{column: cells[row] for column, cells in value.items()} for row in parts[0]]
        if all(_has("time", part) and _has("player", part) for part in parts):
            return parts
    return [value]


def _is_batch(parent: Record, key: str, items: list[Any]) -> bool:
    if not _all(items, dict) or _has("event", parent, most=3):
        return False
    are_events = bool(items) and _has("time", items[0]) and _has("event", items[0])
    if _has("player", parent) and _has("time", parent):  # it could be an event itself, with a list of things
        return are_events and (plain(key) == "events" or (not _has("event", parent) and _is_dated(items[0])))
    return are_events or plain(key) in _ENVELOPES


def _has(role: str, record: Record, most: int | None = None) -> bool:
    return any(plain(str(key)) in USUAL[role][:most] for key in record)


def _is_dated(record: Record) -> bool:
    """A duration has fewer digits than any date or epoch."""
    return any(
        len(str(value).partition(".")[0]) >= 8 for key, value in record.items() if plain(str(key)) in USUAL["time"]
    )


def _all(values: Any, kind: type) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)


class _Scanner:
    """The file's outermost objects, with their line numbers. Brackets and commas between them do not matter."""

    def __init__(self, file: TextIO, name: str, read_report: ReadReport) -> None:
        self._file, self._name, self._read_report = file, name, read_report
        self._text, self._at, self._line, self._ended = "", 0, 1, False
        self._open_arrays = 0
        self._wrapped = False

    def __iter__(self) -> Iterator[tuple[int, Record]]:
        while self._skip_to_value():
            start = self._text[self._at]
            if start == "]" and self._wrapped:
                return
            if start == "[" or (start == "]" and self._open_arrays):
                self._open_arrays += 1 if start == "[" else -1
                self._move(self._at + 1)
                if self._open_arrays > limits.DEPTH:
                    raise limits.too_deep(self._name, self._line)
                continue
            line = self._line
            if (value := self._object()) is not None:
                yield line, value
        if self._open_arrays:
            self._read_report.broken(self._name, self._line, "ends inside a JSON array, so the file looks truncated")

    def _skip_to_value(self) -> bool:
        while True:
            between = _BETWEEN.match(self._text, self._at)
            assert between
            if self._ended or len(self._text) - between.end() > _AHEAD:
                self._move(between.end())
                return self._at < len(self._text)
            self._move(max(self._at, self._text.rfind("\n", self._at, between.end())))
            self._read()

    def _object(self) -> Record | None:
        while True:
            try:
                value, end = JSON.raw_decode(self._text, self._at)
            except RecursionError:
                raise limits.too_deep(self._name, self._line) from None
            except JSONDecodeError as error:
                ran_out = error.pos > len(self._text) - 8 or error.msg.startswith("Unterminated")
                if not ran_out or self._ended:
                    is_cut = ran_out and not self._text.rstrip().endswith("}")
                    return self._mend("is cut short, so the file looks truncated" if is_cut else "is not valid JSON")
                if len(self._text) - self._at > limits.LINE and self._enter_wrapper():
                    return None
                self._read()
            else:
                if not isinstance(value, dict):
                    return self._mend("is not a JSON object")
                self._move(end)
                return value

    def _enter_wrapper(self) -> bool:
        """An object too large to be an event can hold the array of them."""
        if self._wrapped or not (found := _WRAPPED.search(self._text, self._at, self._at + _AHEAD)):
            return False
        self._move(found.end())
        self._open_arrays, self._wrapped = 1, True
        return True

    def _mend(self, cause: str) -> Record | None:
        """A line that Python printed is a record too. Otherwise go on at the next line that starts like this one."""
        line_start = self._text.rfind("\n", 0, self._at) + 1
        indent = self._text[line_start : self._at]
        while (end := self._text.find("\n", self._at)) < 0 and not self._ended:
            self._read()
        end = len(self._text) if end < 0 else end
        line = self._text[self._at : end].rstrip(", \t")
        value = python_literal(line)
        if not isinstance(value, dict):
            self._read_report.broken(self._name, self._line, cause)
            value = None
            if line == "{" and (again := self._text.find(f"\n{indent}{{", end)) >= 0:  # an indented record
                end = again
        self._move(end)
        return value

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read(self) -> None:
        held = len(self._text) - self._at
        if held > limits.LINE:
            raise limits.too_long(self._name, self._line)
        more = self._file.read(min(max(held, 2**20), limits.LINE + 1 - held))
        self._text, self._at, self._ended = self._text[self._at :] + more, 0, not more
