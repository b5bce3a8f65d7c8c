"""CSV and its relatives to rows of text, so that `007` is not `7`, each with its line number."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple, TextIO

from paperkit.readers.containers import limits
from paperkit.readers.containers.grid import Row, count_roles, find_header
from paperkit.readers.description import Description
from paperkit.readers.read_report import ReadReport

Line = tuple[int, str]
_SEPARATORS = ",;\t|"
# Between cells: one space; two or more; any run of them; and any run but that between a date and its time.
_GAPS = (" ", " {2,}", " +", r"(?<![-/.]\d\d)(?<![-/.]\d{4}) +| {2,}| (?!\d\d?:\d\d)")
_PAIRS = re.compile(r"[\w.]+=[^=]*\W[\w.]+=")  # as in name=a time=1
_REGULAR = 0.6  # the share of a table's first lines that have its width


class _Score(NamedTuple):
    """How well a separator splits the first lines, the weightiest sign first."""

    roles: int  # that the header names
    header_fits: bool  # it has the commonest width
    cells: int  # in the rows of that width
    regular: float  # the share of such rows


def delimited_rows(file: TextIO, name: str, read_report: ReadReport) -> tuple[Iterator[Row], bool, bool]:
    """The rows, whether their header names a player, a time or an event, and whether they are a table at all."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE))
    lines = _lines(file, name)
    first: list[Line] = []
    size = 0
    while len(first) < 100 and size < limits.LINE and (line := next(lines, None)):
        first.append(line)
        size += len(line[1])
    declared = re.fullmatch(r'"?sep=(.)"?\n', first[0][1], re.IGNORECASE) if first else None
    scores = {mark: _score(first, mark, read_report.description) for mark in (declared[1] if declared else _SEPARATORS)}
    separator, rest = max(scores, key=lambda mark: scores[mark]), chain(first, lines)
    score = scores[separator]
    if score.roles < 2:
        gap, spaced = _best_gap(first, read_report.description)
        if spaced.header_fits and (spaced.roles >= 2 or (not score.cells and spaced.regular > _REGULAR)):
            separator, rest, score = "\t", chain(_tabbed(rest, gap)), spaced
    read_report.saw_semicolons |= separator == ";"
    rows = _rows(rest, separator, lambda line, cause: read_report.broken(name, line, cause))
    are_pairs = sum(bool(_PAIRS.match(line[:1000])) for _, line in first) > len(first) / 2
    is_regular = score.regular > _REGULAR if score.cells else not any(" " in line.strip() for _, line in first[1:])
    return rows, score.roles > 0, not are_pairs and (score.roles > 0 or is_regular)


def _best_gap(lines: list[Line], description: Description) -> tuple[str, _Score]:
    """Of the ways in which spaces could part the cells."""
    # A run of spaces in the first line is no empty cell, since titles are not empty.
    is_padded = "  " in next((line.rstrip() for _, line in lines if line.strip()), "")
    scores = {gap: _score(list(_tabbed(lines, gap)), "\t", description) for gap in _GAPS}
    ranks = {gap: (s.roles, s.header_fits, s.regular, is_padded == (gap != " ")) for gap, s in scores.items()}
    best = max(ranks, key=ranks.__getitem__)
    return best, scores[best]


def _tabbed(lines: Iterable[Line], gap: str) -> Iterator[Line]:
    """With a tab for each `gap` outside quotes."""
    pattern = re.compile(f'("[^"]*")|{gap}')
    for number, line in lines:
        yield number, pattern.sub(lambda found: found[1] or "\t", line if gap == " " else line.strip(" \n") + "\n")


def _lines(file: TextIO, name: str) -> Iterator[Line]:
    for number, line in enumerate(iter(lambda: file.readline(limits.LINE + 1), ""), start=1):
        if len(line) > limits.LINE:
            raise limits.too_long(name, number)
        yield number, line.lstrip("\ufeff\x1a")  # joined files keep their byte-order marks


def _score(lines: list[Line], separator: str, description: Description) -> _Score:
    """The right separator shows a header that names the roles. A wrong one can split a list in a row wider."""
    shortened = ((number, line[:200_000]) for number, line in lines)
    rows = [cells for _, cells in _rows(shortened, separator, lambda *_: None)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    place = find_header(rows, description)
    header = [] if place is None else rows[place]
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    regular = count / max(1, sum(any(cells) for cells in rows))
    return _Score(count_roles(header, description), len(header) == width > 0, count * width, regular)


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
                from_here(line), delimiter=separator, escapechar=escape, skipinitialspace=True, strict=True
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
