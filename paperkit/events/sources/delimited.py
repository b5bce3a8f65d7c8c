"""CSV and its relatives to rows of text, so that `007` is not `7`, each with its line number."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TextIO

from paperkit.events.description import Description
from paperkit.events.journal import Journal
from paperkit.events.sources import limits
from paperkit.events.sources.grid import Row, count_roles, find_header

Line = tuple[int, str]
_SEPARATORS = ",;\t|"


def delimited_rows(file: TextIO, name: str, journal: Journal) -> tuple[Iterator[Row], bool]:
    """The rows, and whether their header names a player, a time or an event."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE))
    lines = _lines(file, name)
    first: list[Line] = []
    size = 0
    while len(first) < 100 and size < limits.LINE and (line := next(lines, None)):
        first.append(line)
        size += len(line[1])
    told = re.fullmatch(r'"?sep=(.)"?\n', first[0][1], re.IGNORECASE) if first else None
    scores = {mark: _score(first, mark, journal.description) for mark in (told[1] if told else _SEPARATORS)}
    if max(scores.values())[0] < 2 <= (spaced := _score(first, " ", journal.description))[0] and spaced[1]:
        scores[" "] = spaced
    separator = max(scores, key=lambda mark: scores[mark])
    journal.saw_semicolons |= separator == ";"
    rows = _rows(chain(first, lines), separator, lambda line, cause: journal.broken(name, line, cause))
    return rows, scores[separator][0] > 0


def _lines(file: TextIO, name: str) -> Iterator[Line]:
    for number, line in enumerate(iter(lambda: file.readline(limits.LINE + 1), ""), start=1):
        if len(line) > limits.LINE:
            raise limits.too_long(name, number)
        yield number, line.lstrip("\ufeff\x1a")  # joined files keep their byte-order marks


def _score(lines: list[Line], separator: str, description: Description) -> tuple[int, bool, int]:
    """The right separator shows a header that names the roles. A wrong one can split a list in a row wider."""
    shortened = ((number, line[:200_000]) for number, line in lines)
    rows = [cells for _, cells in _rows(shortened, separator, lambda *_: None)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    place = find_header(rows, description)
    header = [] if place is None else rows[place]
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return count_roles(header, description), len(header) == width > 0, count * width


def _rows(lines: Iterator[Line], separator: str, broken: Callable[[int, str], None]) -> Iterator[Row]:
    ahead: deque[Line] = deque()  # lines that a quote ran into

    def from_here(line: str) -> Iterator[str]:
        yield line
        yield from (text for _, text in list(ahead))
        for later in lines:
            ahead.append(later)
            yield later[1]

    while following := ahead.popleft() if ahead else next(lines, None):
        number, line = following
        if '"' not in line:
            yield number, line.rstrip("\n").split(separator)
            continue
        for escape in (None, "\\") if '\\"' in line else (None,):
            reader = csv.reader(
                from_here(line), delimiter=separator, escapechar=escape, skipinitialspace=separator != " ", strict=True
            )
            try:
                cells = next(reader)
            except csv.Error:
                continue
            if reader.line_num == 1 or not _are_rows(islice(from_here(line), reader.line_num), separator, len(cells)):
                for _ in range(reader.line_num - 1):
                    ahead.popleft()
                yield number, cells
                break
        else:
            if line.count('"') % 2:
                broken(number, "opens a quote that it does not close, as in a truncated file")
            else:  # a writer that never quotes, and a cell that starts with a quotation
                yield number, line.rstrip("\n").split(separator)


def _are_rows(lines: Iterator[str], separator: str, width: int) -> bool:
    """Whether two stray quotes have swallowed whole rows, rather than one cell's line breaks."""
    return width > 1 and all(line.count(separator) == width - 1 and re.search(r"\d\d", line) for line in lines)
