"""Limits far above real exports, so that a wrong or hostile file is refused before it fills memory or disk."""

from collections.abc import Collection

from paperkit.errors import PaperkitError

LINE = 16 * 2**20  # characters in a line, a cell or a JSON record
DEPTH = 64
FIELDS = 10_000
EXPANSION, FREE_EXPANSION = 500, 256 * 2**20  # times a file's size, and the bytes that any file may unpack to
ARCHIVE_DEPTH = 4
MEMBERS = 100_000
BATCH_CELLS = 1_000_000


def too_long(name: str, line: int) -> PaperkitError:
    return PaperkitError(
        f"Line {line} of {name} starts a record longer than the limit of {LINE:,} characters. Save one event a line."
    )


def too_deep(name: str, line: object) -> PaperkitError:
    return PaperkitError(f"Line {line} of {name} is nested deeper than the limit of {DEPTH} levels. Flatten it.")


def check_fields(names: Collection[str], source: str) -> None:
    if len(names) > FIELDS:
        raise PaperkitError(f"{source} has more than the limit of {FIELDS:,} fields. Export fewer columns.")
