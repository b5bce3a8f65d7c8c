"""The errors that are meant for users, and the wording that messages share."""

import logging
import re
from collections.abc import Iterable


class PaperkitError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"{type(self).__name__}: {printable(str(self))}"]


class Unsupported(PaperkitError):
    """The log is fine, but cannot support this one result. The message stands in the result's place."""


class SettingError(PaperkitError):
    """A log cannot be read with this setting as it stands, or without it."""

    def __init__(self, message: str, setting: str = "") -> None:
        super().__init__(message)
        self.setting = setting


class ColumnError(SettingError):
    """`columns` is our best guess at those to name, by role. The reader ends the message with a command for them."""

    def __init__(self, message: str, columns: dict[str, str] | None = None, setting: str = "") -> None:
        super().__init__(message, setting)
        self.columns = columns or {}


def notify(text: str) -> str:
    """What a user should know, though nothing failed. It reaches stderr, unless the logger is set otherwise."""
    logging.getLogger("paperkit").warning(printable(text))
    return text


def printable(text: str) -> str:
    """A log's control characters are shown, not obeyed."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e]", lambda found: ascii(found[0])[1:-1], text)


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
