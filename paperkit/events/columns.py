"""Which columns hold the player, the time and the event."""

import re

from paperkit.errors import PaperkitError, listing
from paperkit.events.description import Description

# Best first. A clock named for the server beats one named for the client, which players can set.
_USUAL = {
    "player": "player playerid user userid uid userpseudoid distinctid accountid pid customerid "
    "username playername deviceid",
    "time": "time timestamp eventtime eventtimestamp timeutc servertime servertimestamp serverts ts datetime "
    "eventts occurredat createdat clienttime clienttimestamp clientts usertime eventdate date",
    "event": "event eventname eventtype type action eventaction activity name",
}


def find_columns(names: list[str], description: Description, source: str) -> dict[str, str]:
    """The column of each role. A log with no event column has one event type."""
    named = {role: name for role in _USUAL if (name := getattr(description, role))}
    found = {}
    for role, name in named.items():
        match = name if name in names else _first_match([_plain(name)], names)
        if match is None:
            raise PaperkitError(f"{source} has no column {name!r} for the {role}. Name one of {listing(names)}.")
        found[role] = match
    for role, usual in _USUAL.items():
        if role not in found and (match := _first_match(usual.split(), [n for n in names if n not in found.values()])):
            found[role] = match
    for role in ("player", "time"):
        if role not in found:
            raise PaperkitError(
                f"Found no {role} column in {source}, which has {listing(names)}. Name it with {role.upper()}=<column> "
                f'for make, --{role} for a command, or {role}="<column>" in Python or in a .toml description.'
            )
    return {role: found[role] for role in _USUAL if role in found}


def has_usual_name(names: list[str]) -> bool:
    return any(_first_match(_USUAL[role].split(), names) for role in ("player", "time"))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _first_match(wanted: list[str], names: list[str]) -> str | None:
    return next((name for plain in wanted for name in names if _plain(name) == plain), None)
