"""Objects whose keys are data, such as an inventory by item. A column for each key would fill the memory."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from paperkit.readers.description import Description

MOST_KEYS = 1000
_PAYLOAD = re.compile(r"(?i)(^|properties|param(eter)?s|data|payload|json|fields|value|event)$")


class Maps:
    """Counts each object's keys. An event's own fields can be many, so among those only numbered keys count."""

    def __init__(self, described: Description) -> None:
        self._named = described.asked_for
        self._keys: dict[str, set[str]] = defaultdict(set)
        self.found: set[str] = set()

    def count(self, columns: Iterable[str]) -> None:
        for parent, key in (pair for column in columns for pair in _steps(column)):
            if parent not in self.found:
                self._keys[parent].add(key)
                self.found.update([parent] * (len(self._keys[parent]) > MOST_KEYS))

    def holds(self, column: str) -> bool:
        """Whether the column is a key of a map, and the description does not ask for it."""
        is_inside = bool(self.found) and any(parent in self.found for parent, _ in _steps(column))
        return is_inside and not any(column == name or column.endswith(f".{name}") for name in self._named)


@lru_cache(maxsize=2**16)
def _steps(column: str) -> list[tuple[str, str]]:
    """Each object on the way to a column, with the key in it, if that counts."""
    keys = column.split(".")
    steps = ((".".join(keys[:depth]), key) for depth, key in enumerate(keys))
    return [(parent, key) for parent, key in steps if re.search(r"\d", key) or not _PAYLOAD.search(parent)]
