"""What a model knows of its game's log, so that any later file is read the way the first one was."""

import dataclasses
from dataclasses import asdict, dataclass
from typing import Any, Self

from paperkit.errors import PaperkitError, Unsupported, listing
from paperkit.events.log import EventLog
from paperkit.players.embedding.histories import HistoryTokenizer, labels_of
from paperkit.readers.description import Description
from paperkit.readers.fields import MODELLED, POINTS_ASSUMED, WITH_COMMAS
from paperkit.readers.layouts import LAYOUTS, Layout
from paperkit.readers.names import matches

_ROLES = ("player", "time", "event")
_OF_THE_FILE = (
    *_ROLES,
    "date",
    "event_id",
    "time_format",
    "timezone",
    "day_first",
    "decimal",
    "encoding",
    "skip_files",
)
_OF_THE_GAME = ("session_gap", "merge_ids", "passive_events", "play_events")
_OF_THE_FIELDS = ("skip_fields", "fields", "kinds")
_FOREIGN = 0.9  # the share of events of unknown types, above which a log may be another game's


@dataclass(frozen=True)
class Schema:
    kinds: dict[str, str]  # of the columns that the model reads
    columns: list[str]  # all that the log had
    dictionary: dict[str, dict[str, str]]
    events: list[str] | None  # those to keep
    reading: dict[str, Any]  # settings that a later export is likely to need too
    has_commas: bool  # as decimal marks
    described: dict[str, Any]  # the rest of the user's description
    detected: dict[str, Any]  # settings that the log itself showed
    attributes: list[str] = dataclasses.field(default_factory=list)  # the features that came from a table of those

    @classmethod
    def of(cls, log: EventLog) -> Self:
        given, report = asdict(log.description), log.report
        kinds = {field.column: field.kind for field in log.fields if field.kind in MODELLED}
        reading = {name: given[name] for name in _OF_THE_FILE if given[name] not in (None, [])}
        reading |= {"local_epochs": report["local_epochs"]} if given["timezone"] else {}
        has_commas = any(field.reason.endswith(WITH_COMMAS) for field in log.fields)
        roles = {} if report["columns_differ"] or report["layout"] != "none" else report["columns"]
        shown: dict[str, Any] = {role: next(iter(_listed(roles.get(role))), None) for role in _ROLES}
        shown |= {"day_first": report["day_first"], "decimal": "," if has_commas else None}
        detected = {name: value for name, value in shown.items() if value is not None}
        columns = [field.column for field in log.fields]
        described = {name: given[name] for name in (*_OF_THE_GAME, *_OF_THE_FIELDS)}
        attributes = [name for name in report["attributes"] if name in kinds]
        return cls(
            kinds, columns, given["dictionary"], given["events"], reading, has_commas, described, detected, attributes
        )

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], session_gap: float) -> Self:
        """It does not say why a field was not read, so all of those stay out."""
        unread = [name for name in stored["columns"] if name not in stored["kinds"]]
        gap = f"{session_gap / 60:.0f}m" if session_gap % 60 == 0 else f"{session_gap:g}s"
        described: dict[str, Any] = {
            "session_gap": gap,
            "merge_ids": None,
            "skip_fields": unread,
            "fields": None,
            "kinds": {},
        }
        return cls(**stored, described=described, detected={"decimal": ","} if stored["has_commas"] else {})

    def for_reading(self, given: dict[str, Any]) -> dict[str, Any]:
        """The remembered settings that can be given before a file's columns are known, less those that are `given`."""
        settings = self.reading | {name: self.described.get(name) for name in _OF_THE_GAME}
        if "timezone" in self.reading and "timezone" not in given:
            settings |= self._zone()
        else:
            settings.pop("local_epochs", None)
        first, now = Description(**self.described), Description().updated(given)
        skipped = self._left_out(self.columns, now)
        if (now.fields, now.kinds) == (first.fields, first.kinds):  # to restate those would read a stored log again
            skipped = [name for name in first.skip_fields if name in skipped]
        settings["skip_fields"] = skipped
        return {name: value for name, value in settings.items() if name not in given and value is not None}

    def as_described(self, log: EventLog) -> EventLog:
        """The log with what the user said of the first one, wherever they have said nothing of this one."""
        if settings := self._of_the_file(log) | self._old_names(log):
            log = log.with_settings(settings)
        given, found = log.description, {field.column: field.kind for field in log._stored}
        if absent := [name for name in self.attributes if name not in found]:
            raise PaperkitError(
                f"The model reads {listing(absent)} from a table of attributes. Pass --attributes (attributes=)."
            )
        settings = {}
        if left_out := [name for name in self._left_out(list(found), given) if found.get(name) in MODELLED]:
            settings["skip_fields"] = [*given.skip_fields, *left_out]
        named = {name: kind for name, kind in self.described["kinds"].items() if name in found and kind != "ignore"}
        if {name for name in named if found[name] != named[name]} - given.kinds.keys():
            settings["kinds"] = named | given.kinds
        if given.session_gap == Description.session_gap != self.described["session_gap"]:
            settings["session_gap"] = self.described["session_gap"]
        for name in ("passive_events", "play_events"):
            if set(self.described.get(name, ())) & set(log.report["event_counts"]) and not getattr(given, name):
                settings[name] = self.described[name]
        words = {name: words for name, words in self.dictionary.items() if name in (*found, "event")}
        if words.keys() - given.dictionary.keys():
            settings["dictionary"] = words | given.dictionary
        if self.events and not given.events and set(present := log.report["event_counts"]) - set(self.events):
            settings["events"] = [name for name in present if name in self.events] or list(present)
        is_unsure = any(field.reason.endswith(POINTS_ASSUMED) for field in log.fields)
        settings |= {"decimal": ","} if self.has_commas and is_unsure else {}
        return log.with_settings(settings) if settings else log

    def conform(self, log: EventLog) -> EventLog:
        """A field's kind is inferred from its file. In one with few players, a number can look like a constant."""
        log = self.as_described(log)
        given, found = log.description, {field.column: field.kind for field in log._stored}
        wanted = {name: kind for name, kind in self.kinds.items() if found.get(name, kind) != kind}
        if wanted := {name: kind for name, kind in wanted.items() if not given.leaves_out(name)}:
            log = log.with_settings({"kinds": given.kinds | wanted})
        is_unsure = any(field.reason.endswith(POINTS_ASSUMED) for field in log.fields)
        return log.with_settings({"decimal": ","}) if self.has_commas and is_unsure else log

    def _left_out(self, columns: list[str], given: Description) -> list[str]:
        first = Description(**self.described)
        names = dict.fromkeys([*columns, *first.skip_fields, *first.kinds])
        return [name for name in names if first.leaves_out(name) and name not in given.asked_for]

    def _of_the_file(self, log: EventLog) -> dict[str, Any]:
        """The first log's columns and zone. A column that has gone must not give way to one of its other fields."""
        given, fields, settings = log.description, [field.column for field in log.fields], {}
        for role in (role for role in _ROLES if given.named(role) is None):
            first, now = (_listed(each.get(role)) for each in (self.detected | self.reading, log.report["columns"]))
            if not first or matches(first, now):
                continue
            if present := matches(first, fields):
                settings[role] = present[0]
            elif matches(now, self.columns):
                raise PaperkitError(
                    f"The log has no column {first[0]!r}, which was the {role} when the model was fitted, and "
                    f"{now[0]!r} was another field then. Name the column with --{role} ({role}=)."
                )
        if "timezone" in self.reading and given.timezone is None:
            settings |= {name: value for name, value in self._zone().items() if getattr(given, name) is None}
        return settings

    def _zone(self) -> dict[str, Any]:
        """A model that does not say so read epochs in UTC."""
        return {"timezone": self.reading["timezone"], "local_epochs": self.reading.get("local_epochs", False)}

    def _old_names(self, log: EventLog) -> dict[str, Any]:
        """Settings that call fields as the model does, where their layout has another name for them."""
        given, found = log.description, {field.column for field in log._stored}
        layout, new = LAYOUTS.get(log.report["layout"], Layout()), found - {*self.columns}
        gone = (name for name in self.columns if name not in found)
        renamed = [name for name in gone if layout.field_names(name.removeprefix(f"{layout.name}."))[0] in new]
        kinds = dict.fromkeys((name for name in self._left_out(renamed, given) if name in renamed), "ignore")
        kinds |= {name: self.kinds[name] for name in renamed if name in self.kinds}
        return {"kinds": kinds | given.kinds} if kinds else {}

    def unseen(self, log: EventLog, tokenizer: HistoryTokenizer) -> dict[str, Any]:
        """The shares of events and of values that the model has no row for, and the fields that are new or gone."""
        unknown, total, present = [0, 0], [0, 0], set()
        for events in log.partitions():
            present |= {f.column for f in log.fields if f.kind in MODELLED and events[f.name].count()}
            for table in (table for table in tokenizer.tables if table.name in events.columns):
                values, is_field = labels_of(events[table.name])[1], table.name != "event"
                unknown[is_field] += int((table.places(values) < 0).sum())
                total[is_field] += len(values)
        fields = list(dict.fromkeys(field.column for field in log.fields if field.kind in MODELLED))
        new = [name for name in fields if name not in self.columns]
        return {
            "events": unknown[0] / total[0],
            "values": unknown[1] / max(total[1], 1),
            "fields": len(new) / max(len(fields), 1),
            "new_fields": new,
            "absent_fields": [name for name in self.kinds if name not in present],
        }

    def check_game(self, log: EventLog, tokenizer: HistoryTokenizer) -> None:
        """By the whole source, so that one odd player is not taken for another game."""
        types, counts = tokenizer.tables[0].values, log.report["event_counts"]
        names = set(types) | {code for code, word in self.dictionary.get("event", {}).items() if word in types}
        unknown = sum(count for name, count in counts.items() if name not in names) / sum(counts.values())
        known = len(self.kinds.keys() & {field.column for field in log.fields})
        has_others = any(field.kind in MODELLED and field.column not in self.columns for field in log.fields)
        other_events = unknown > _FOREIGN and (2 * known <= len(self.kinds) or (len(types) > 1 and unknown == 1))
        if other_events or (len(types) < 2 and self.kinds and not known and has_others):
            raise PaperkitError(
                f"This log seems to be from another game: {unknown:.0%} of its events are of unknown types, and it has "
                f"{known} of the model's {len(self.kinds)} fields. The model knows the events {listing(types, 5)}, and "
                f"the log has {listing(counts, 5)}. Fit a model on this log, or check which column is its event."
            )


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) and names else list(names or ())


def checked(log: EventLog) -> EventLog:
    if not isinstance(log, EventLog):
        raise PaperkitError(f"The log must come from read_events(...), and is a {type(log).__name__}.")
    if log.players.is_empty():
        raise Unsupported("This view of the log has no events. Check the players or the time that it was cut to.")
    return log


def describe_unseen(unseen: dict[str, Any]) -> str | None:
    parts = [
        f"{unseen[name]:.1%} of {what}"
        for name, what in (("events", "events by their type"), ("values", "field values"))
        if unseen[name] >= 0.0005
    ]
    sentences = [f"New to the model, or too rare in training: {' and '.join(parts)}."] if parts else []
    if unseen["new_fields"]:
        sentences.append(f"It ignores {unseen['fields']:.0%} of the fields as new: {listing(unseen['new_fields'], 8)}.")
    if unseen["absent_fields"]:
        sentences.append(f"Absent or unreadable, and so missing: the fields {listing(unseen['absent_fields'], 8)}.")
    return " ".join(sentences) or None
