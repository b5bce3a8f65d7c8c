"""The errors that are meant for users, and the wording that messages share."""

from collections.abc import Iterable


class PaperkitError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix."""


class Unsupported(PaperkitError):
    """The log is fine, but cannot support this one result. The message stands in the result's place."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def listing(names: Iterable[object], most: int = 30) -> str:
    """Names for a message, quoted so that stray spaces show."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def counted(count: int, noun: str) -> str:
    """Such as `1 seed` and `1,200 players`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
