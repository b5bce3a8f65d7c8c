"""Rows of cells, from a CSV file or a sheet, to frames: the header is found, and what is no row is skipped."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import polars as pl

from paperkit.errors import counted
from paperkit.readers.containers import limits
from paperkit.readers.description import Description
from paperkit.readers.layouts import LAYOUTS
from paperkit.readers.names import LINE, USUAL, numbered, plain, tidy
from paperkit.readers.read_report import ReadReport

Row = tuple[int, list[str]]  # a line number and its cells
_DATA = re.compile(r"\d{8}|\d[-/.:]\d\d?[-/.:]\d|\d:\d\d|^\d{5}[.,]\d+$")  # a time, which no header has
_COMMENT = re.compile(r"#|//|```|\(\d+ rows?( affected)?\)$")
_KNOWN = {
    role: {*USUAL[role], *(plain(name) for layout in LAYOUTS.values() for name in layout.declared(role))}
    for role in ("player", "time", "event")
}


def count_roles(cells: list[str], description: Description) -> int:
    """How many of player, time and event these titles name."""
    titles = {plain(cell[:100]) for cell in cells}
    return sum(
        not titles.isdisjoint([*known, *map(plain, description.named(role) or ())]) for role, known in _KNOWN.items()
    )


def find_header(rows: list[list[str]], description: Description) -> int | None:
    """The place of the header among the first rows. None if they start with data."""
    # pandas leaves the title of its index empty.
    filled = [len(cells) if all(cells[1:] or [""]) else sum(bool(cell.strip()) for cell in cells) for cells in rows]
    rows, most = rows[:100], max(filled, default=0)
    is_data = [any(_DATA.search(cell[:100]) for cell in cells) for cells in rows]
    roles = [count_roles(cells, description) for cells in rows]
    named = [place for place, count in enumerate(roles) if count > 1 and not is_data[place]]
    if named:
        return named[0]
    above_data = []
    for place in (place for place in range(len(rows)) if filled[place] > 0.7 * most):
        if is_data[place] and roles[place] < 2:
            break
        above_data.append(place)
    return max(above_data, key=lambda place: (roles[place], filled[place], -place), default=None)


def grid_frames(
    rows: Iterator[Row], name: str, read_report: ReadReport, is_sheet: bool = False
) -> Iterator[pl.DataFrame]:
    """A sheet has no broken lines: its rows end wherever their last value does."""
    first: list[Row] = []
    for row in islice(rows, 1000):
        limits.check_fields(row[1], name)
        first.append(row)
    if not any(cell.strip() for _, cells in first for cell in cells):
        return
    place = find_header([cells for _, cells in first], read_report.description)
    start = 0 if place is None else place + 1
    titles = [cells for _, cells in first[: place or 0] if "".join(cells).strip()]
    if titles:
        read_report.skipped_lines["above the header"] += len(titles)
    body = [cells for _, cells in first[start:] if len(cells) > 1]
    header = _default_header(body) if place is None else first[place][1]
    grid = _Grid(header, name, read_report, titles, is_sheet or _is_trimmed(header, body), is_sheet)
    yield from grid.frames(chain(first[start:], rows))


def _default_header(body: list[list[str]]) -> list[str]:
    width = Counter(map(len, body)).most_common(1)[0][0] if body else 1
    places = next((layout.places for layout in LAYOUTS.values() if layout.width == width), {})
    titles = {place: title for title, place in places.items()}
    return [titles.get(place, f"column {place}") for place in range(1, width + 1)]


def _is_trimmed(header: list[str], body: list[list[str]]) -> bool:
    """Some writers leave out the empty cells at the end of every row. A few short rows are damage instead."""
    short = sum(len(cells) < len(header) for cells in body)
    return short >= max(3, len(body) / 20) and all(cells[-1] for cells in body)


class _Grid:
    def __init__(
        self,
        header: list[str],
        name: str,
        read_report: ReadReport,
        titles: list[list[str]],
        trimmed: bool,
        is_sheet: bool,
    ) -> None:
        self._name, self._read_report, self._titles = name, read_report, titles
        self._trimmed, self._is_sheet = trimmed, is_sheet
        self._lines: list[int] = []
        self._rows: list[list[str]] = []
        self._after_blank = 0
        self._set_header(header)

    def frames(self, rows: Iterator[Row]) -> Iterator[pl.DataFrame]:
        footer: list[int] = []
        for line, cells in rows:
            width = len(self._columns)
            if not (cells and cells[0].strip()) and not "".join(cells).strip():
                self._read_report.skipped_lines["blank"] += 1
                self._after_blank = line + 1
            elif self._titles and cells in self._titles:
                self._read_report.skipped_lines["above the header"] += 1
            elif not self._spellings.isdisjoint(cells) and self._is_header(cells):  # where files were joined
                self._read_report.skipped_lines["a repeated header"] += 1
                if cells != self._header:
                    yield self._flush()
                    self._set_header(cells)
            elif cells[0].lstrip().startswith(("--", "==")) and not "".join(cells).strip("-=+ "):
                self._read_report.skipped_lines["a rule under the header"] += 1
            elif len(cells) < self._least and _COMMENT.match(cells[0].strip()):
                self._read_report.skipped_lines["a comment or footer"] += 1
            elif len(cells) == 1 < self._least and (footer or line == self._after_blank):
                footer.append(line)
            else:
                while footer:  # rows follow, so it was none
                    self._read_report.broken(self._name, footer.pop(0), f"has 1 cell under a header of {width}")
                if len(cells) > width and self._is_sheet:
                    yield self._flush()
                    self._set_header(self._header + [""] * (len(cells) - width))
                if len(cells) == len(self._columns) or self._fit(line, cells):
                    self._lines.append(line)
                    self._rows.append(cells)
                if len(self._rows) * width > limits.BATCH_CELLS:
                    yield self._flush()
        if footer:
            self._read_report.skipped_lines["a comment or footer"] += len(footer)
        yield self._flush()

    def _set_header(self, header: list[str]) -> None:
        limits.check_fields(header, self._name)
        titles = [tidy(cell).strip('"') for cell in header]
        if titles and titles[0].startswith("{") and titles[-1].endswith("}"):
            titles = [title.strip("{} ") for title in titles]
        self._header = header
        self._columns = numbered(title or f"column {place + 1}" for place, title in enumerate(titles))
        self._least = max((place + 1 for place, title in enumerate(titles) if title), default=0)
        self._plain = {plain(title) for title in titles if title}
        cases = (str, str.lower, str.upper, str.title)
        self._spellings = {case(cell) for cell in (*header, *titles) for case in cases if cell.strip()}

    def _is_header(self, cells: list[str]) -> bool:
        known = sum(plain(cell) in self._plain for cell in cells)
        return (
            known > 1
            and not any(_DATA.search(cell) for cell in cells)
            and count_roles(cells, self._read_report.description)
            >= min(2, count_roles(self._header, self._read_report.description))
        )

    def _fit(self, line: int, cells: list[str]) -> bool:
        """Give the row the header's width, if that loses and invents nothing."""
        width = len(self._columns)
        may_be_short = self._is_sheet or (self._trimmed and len(cells) > 1)
        if "".join(cells[width:]).strip() or (len(cells) < self._least and not may_be_short):
            cause = f"has {counted(len(cells), 'cell')} under a header of {width}"
            self._read_report.broken(self._name, line, cause + ", as in a truncated file" * (len(cells) < width))
            return False
        if len(cells) < self._least and not self._is_sheet:
            self._read_report.note("Many rows are shorter than the header. Their last cells count as missing.")
        cells[:] = cells[:width] + [""] * (width - len(cells))
        return True

    def _flush(self) -> pl.DataFrame:
        columns = zip(*self._rows, strict=True) if self._rows else [()] * len(self._columns)
        cells = {
            title: pl.Series(column, dtype=pl.String) for title, column in zip(self._columns, columns, strict=True)
        }
        frame = pl.DataFrame({LINE: pl.Series(self._lines, dtype=pl.Int64), **cells})
        self._lines, self._rows = [], []
        return frame.with_columns(pl.col(pl.String).replace("", None))
