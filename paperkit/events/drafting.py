"""A description file to edit, which reads a log just as it was read (`paperkit inspect --toml`)."""

import json
from typing import Any

from paperkit import store
from paperkit.errors import printable
from paperkit.events.log import EventLog
from paperkit.readers.columns import ROLES

_OPTIONAL = {
    "timezone": ("Europe/Berlin", "of times that have no zone; otherwise they are UTC"),
    "local_epochs": (True, "epochs count in that zone too"),
    "day_first": (True, "01/02/2024 is the first of February"),
    "time_format": ("%d/%m/%Y %H:%M", 'or the unit of a number: "s", "ms", "us" or "ns"'),
    "decimal": (",", "1.234 is over a thousand"),
    "encoding": ("cp1251", "of text files"),
    "skip_broken": (True, "count broken lines instead of stopping"),
    "skip_files": (["debug*.csv"], "in a folder or an archive"),
    "skip_fields": (["chat"], "left out, if the log has them"),
    "passive_events": (["gift_received"], "more events that are not play, beside uninstalls and the like"),
    "play_events": (["email_sent"], "events that are play, whatever their name suggests"),
    "revenue": (
        {"amount": "price", "events": ["purchase"], "currency": "USD"},
        "where real money is (docs/reading.md)",
    ),
    "complete": (True, "no day is missing, and the last rows have sound clocks"),
    "attributes": ("players.csv", "a row a player, with columns such as country"),
    "merge_ids": (True, "ids that differ only in case or leading zeros are one player"),
}


def draft_description(log: EventLog, path: str) -> str:
    sections = (
        ["# How paperkit reads this log. Pass this file in place of the log. Only `path` is required."],
        [f"format = {store.FORMAT}", f"path = {_value(path)}"],
        _columns(log),
        _settings(log),
        _events(log),
        _fields(log),
        *_tables(log),
    )
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _columns(log: EventLog) -> list[str]:
    report, described = log.report, log.description
    # Files that differ in their columns or layouts are each detected by themselves.
    pinned = "# " * report["columns_differ"]
    lines = [f"{'' if described.layout else pinned}layout = {_value(described.layout or report['layout'])}"]
    for role in ROLES:
        if (named := getattr(described, role)) is not None:
            lines.append(f"{role} = {_value(named)}")
        elif role in report["columns"]:
            lines.append(f"{pinned}{role} = {_value(report['columns'][role])}")
    return lines


def _settings(log: EventLog) -> list[str]:
    described = log.description
    lines = [f"session_gap = {_value(described.session_gap)}"]
    for name, (example, meaning) in _OPTIONAL.items():
        value = getattr(described, name)
        is_set = bool(value) or (value is False and name in ("local_epochs", "day_first", "merge_ids"))
        lines.append(f"{name} = {_value(value)}" if is_set else f"# {name} = {_value(example)}  # {meaning}")
    return lines


def _events(log: EventLog) -> list[str]:
    wanted = log.description.events
    counts = dict.fromkeys(wanted or (), 0) | log.report["event_counts"]
    items = (_item(name, wanted is None or name in wanted, f"{count:,}") for name, count in counts.items())
    return ["# The events to keep. Without this list, all are kept, new ones too.", "events = [", *items, "]"]


def _fields(log: EventLog) -> list[str]:
    fields = {field.column: field for field in log.fields}
    ordered = sorted(fields.values(), key=lambda field: field.kind == "ignore")
    items = (
        _item(f.column, f.kind != "ignore", f.reason if f.kind == "ignore" else f"{f.kind}: {f.reason}")
        for f in ordered
    )
    return ["# The fields to keep. Without this list, they are chosen afresh.", "fields = [", *items, "]"]


def _tables(log: EventLog) -> list[list[str]]:
    described = log.description
    kinds = ["[kinds]  # to overrule a field's kind: number, category, list, clock or ignore", *_pairs(described.kinds)]
    words = [[f"[dictionary.{_value(name)}]", *_pairs(pairs)] for name, pairs in described.dictionary.items()]
    example = ["# Identifiers to words, one table a field. [dictionary.event] renames events."]
    return [kinds, *(words or [[*example, "# [dictionary.item]", '# 101 = "hammer"']])]


def _item(name: str, is_kept: bool, comment: str) -> str:
    return f"    {'' if is_kept else '# '}{_value(name)},  # {printable(comment)}"


def _pairs(table: dict[str, str]) -> list[str]:
    return [f"{_value(key)} = {_value(value)}" for key, value in table.items()]


def _value(value: Any) -> str:
    """JSON spells these as TOML does, but for one control character."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_value(key)} = {_value(each)}' for key, each in value.items())} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
