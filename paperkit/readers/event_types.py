"""The names of a log's events: whether those to keep are there, and which are not play."""

import unicodedata
from difflib import get_close_matches

from paperkit.errors import PaperkitError, listing
from paperkit.readers.description import Description
from paperkit.readers.joining import Joined
from paperkit.readers.keys import UNNAMED
from paperkit.readers.read_report import ReadReport


def check_events(present: list[str], label: str, read_report: ReadReport) -> None:
    wanted = read_report.description.events
    if wanted is not None:
        absent = [name for name in wanted if name not in present]
        others = [name for name in present if name not in wanted]
        # A rare event can be absent from a short log. It is a mistake if it looks misspelt, or if nothing is left.
        if unknown := [name for name in absent if others == present or get_close_matches(name, others, cutoff=0.8)]:
            raise PaperkitError(f"{label} has no event {listing(unknown)} to keep. Its events are {listing(present)}.")
        if absent:
            read_report.note(f"Of the events to keep, the log has no {listing(absent)}.")
    if UNNAMED in present:
        read_report.note(f"Rows with no event name are kept as {UNNAMED!r}.")
    spellings: dict[str, list[str]] = {}
    for name in present:
        spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().strip("."), []).append(name)
    if alike := [name for names in spellings.values() if len(names) > 1 for name in names]:
        read_report.note(
            f"The events {listing(alike, 6)} differ only in case or spelling, and are kept apart. To merge them, "
            "rename them under [dictionary.event] in a description."
        )


def passive_events(names: list[str], joined: Joined, read_report: ReadReport) -> list[str]:
    """Those that happen to a player, and do not show that they played."""
    described, layouts = read_report.description, {roles.layout.name: roles.layout for roles in joined.roles}.values()
    for setting in ("passive_events", "play_events"):
        if absent := [name for name in getattr(described, setting) if name not in names]:
            read_report.note(f"Of the {setting}, the log has no {listing(absent)}.")
    known = [name for name in names if any(layout.is_passive(name) for layout in layouts)]
    passive = [
        name for name in names if name in (*known, *described.passive_events) and name not in described.play_events
    ]
    if set(described.events or names) <= set(passive):  # a log of nothing else is about them
        return []
    if passive:
        read_report.note(
            f"The events {listing(passive, 8)} are not play: they start no session and end no absence. A description "
            "can list more under passive_events, and fewer under play_events."
        )
    return passive


def as_stored(passive: list[str], names: list[str], described: Description) -> list[str]:
    """Under their names from the dictionary. One that it merges with play is play."""
    word = described.dictionary.get("event", {})
    return sorted({word.get(name, name) for name in passive} - {word.get(n, n) for n in names if n not in passive})
