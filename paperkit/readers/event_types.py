"""The names of a log's events: whether those to keep are there, and which are not play."""

import unicodedata
from difflib import get_close_matches

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.readers.description import Description
from paperkit.readers.joining import Joined
from paperkit.readers.keys import UNNAMED
from paperkit.readers.names import PASSIVE_SOURCE
from paperkit.readers.read_report import ReadReport

SERVER = " (server)"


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


def by_source(rows: pl.LazyFrame, described: Description) -> tuple[pl.LazyFrame, list[str]]:
    """The rows, and the events that the player's game did not send. One that both send becomes two types."""
    if PASSIVE_SOURCE not in rows.collect_schema():
        return rows, []
    event = pl.col("event")
    is_sent = pl.col(PASSIVE_SOURCE).fill_null(False) & ~event.is_in(described.play_events)
    counts = rows.group_by("player", "event", sent=is_sent).len().collect()
    played, sent = (counts.filter(sent=side) for side in (False, True))
    # Where a server reports the play of most players, the source tells nothing.
    if 2 * played["player"].n_unique() < counts["player"].n_unique() and 2 * played["len"].sum() < sent["len"].sum():
        return rows, []
    both = set(sent["event"]) & set(played["event"])
    if both:
        rows = rows.with_columns(pl.when(is_sent & event.is_in(both)).then(event + SERVER).otherwise(event))
    return rows, [name + SERVER * (name in both) for name in sent["event"].unique()]


def passive_events(names: list[str], sent: list[str], joined: Joined, read_report: ReadReport) -> list[str]:
    """Those that happen to a player, and do not show that they played. `sent` are known by their source."""
    described, layouts = read_report.description, joined.layouts
    for setting in ("passive_events", "play_events"):
        if absent := [name for name in getattr(described, setting) if name not in names]:
            read_report.note(f"Of the {setting}, the log has no {listing(absent)}.")
    known = [name for name in names if name in sent or any(layout.is_passive(name) for layout in layouts)]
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
