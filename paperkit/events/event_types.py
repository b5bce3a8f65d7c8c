"""The names of a log's events: whether those to keep are there, and which are not play."""

import unicodedata
from difflib import get_close_matches

from paperkit.errors import PaperkitError, listing
from paperkit.events.description import Description
from paperkit.events.joining import Joined
from paperkit.events.journal import Journal
from paperkit.events.keys import UNNAMED


def check_events(present: list[str], label: str, journal: Journal) -> None:
    wanted = journal.description.events
    if wanted is not None:
        absent = [name for name in wanted if name not in present]
        others = [name for name in present if name not in wanted]
        # A rare event can be absent from a short log. It is a mistake if it looks misspelt, or if nothing is left.
        if unknown := [name for name in absent if others == present or get_close_matches(name, others, cutoff=0.8)]:
            raise PaperkitError(f"{label} has no event {listing(unknown)} to keep. Its events are {listing(present)}.")
        if absent:
            journal.note(f"Of the events to keep, the log has no {listing(absent)}.")
    if UNNAMED in present:
        journal.note(f"Rows with no event name are kept as {UNNAMED!r}.")
    spellings: dict[str, list[str]] = {}
    for name in present:
        spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().strip("."), []).append(name)
    if alike := [name for names in spellings.values() if len(names) > 1 for name in names]:
        journal.note(
            f"The events {listing(alike, 6)} differ only in case or spelling, and are kept apart. To merge them, "
            "rename them under [dictionary.event] in a description."
        )


def passive_events(names: list[str], joined: Joined, journal: Journal) -> list[str]:
    """Those that happen to a player, and do not show that they played."""
    told, layouts = journal.description, {roles.layout.name: roles.layout for roles in joined.roles}.values()
    for setting in ("passive_events", "play_events"):
        if absent := [name for name in getattr(told, setting) if name not in names]:
            journal.note(f"Of the {setting}, the log has no {listing(absent)}.")
    known = [name for name in names if any(layout.is_passive(name) for layout in layouts)]
    passive = [name for name in names if name in (*known, *told.passive_events) and name not in told.play_events]
    if set(told.events or names) <= set(passive):  # a log of nothing else is about them
        return []
    if passive:
        journal.note(
            f"The events {listing(passive, 8)} are not play: they start no session and end no absence. A description "
            "can list more under passive_events, and fewer under play_events."
        )
    return passive


def as_stored(passive: list[str], names: list[str], told: Description) -> list[str]:
    """Under their names from the dictionary. One that it merges with play is play."""
    word = told.dictionary.get("event", {})
    return sorted({word.get(name, name) for name in passive} - {word.get(n, n) for n in names if n not in passive})
