"""Objects whose keys are data, such as an inventory by item. A column for each key would fill the memory."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from paperkit.readers.description import Description

MOST_KEYS, _KEPT = 1000, 128
# Objects that hold an event's own fields, perhaps beside a map's keys.
_PAYLOAD = re.compile(r"(?i)(^|properties|param(eter)?s|data|payload|json|fields|value|event)$")
_OF_MONEY = re.compile(r"(?i)\$|price|currency|revenue|sandbox|transaction")


class Maps:
    """Counts each object's keys. A payload keeps those that came first, as the common ones do, and those of money."""

    def __init__(self, described: Description) -> None:
        self._named = described.asked_for
        self._keys: dict[str, dict[str, None]] = defaultdict(dict)
        self.found: dict[str, set[str]] = {}  # each map, with the keys that stay

    def count(self, columns: Iterable[str]) -> None:
        for parent, key in (pair for column in columns for pair in _steps(column)):
            (keys := self._keys[parent])[key] = None
            if len(keys) > MOST_KEYS and parent not in self.found:
                plain = [key for key in keys if not re.search(r"\d", key)]
                self.found[parent] = set(plain[:_KEPT] if _PAYLOAD.search(parent) else ())

    def holds(self, column: str) -> bool:
        """Whether the column is a key of a map, and the description does not ask for it."""
        steps = ((parent, key) for parent, key in _steps(column) if parent in self.found)
        is_inside = any(key not in self.found[parent] and not _is_money(parent, key) for parent, key in steps)
        return is_inside and not any(column == name or column.endswith(f".{name}") for name in self._named)


def _is_money(parent: str, key: str) -> bool:
    return bool(_PAYLOAD.search(parent) and _OF_MONEY.search(key) and not re.search(r"\d", key))


@lru_cache(maxsize=2**16)
def _steps(column: str) -> list[tuple[str, str]]:
    """Each object on the way to a column, with the key in it."""
    keys = column.split(".")
    return [(".".join(keys[:depth]), key) for depth, key in enumerate(keys)]
