"""CSV and its relatives, with every cell read as text so that `007` is not `7`."""

import csv
from collections import Counter
from itertools import islice
from pathlib import Path

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.events.columns import has_usual_name


def scan_delimited(path: Path, scratch: Path, name: str) -> pl.LazyFrame:
    with path.open(encoding="utf-8") as file:
        lines = list(islice(file, 200))
    try:
        separator, header_line, header = max((_header(lines, s) for s in ",;\t|"), key=_plausibility)
    except csv.Error as error:
        raise PaperkitError(f"Cannot read {name} as CSV: {error}. Check its first lines for an open quote.") from None
    if repeated := [title for title, count in Counter(header).items() if title and count > 1]:
        raise PaperkitError(f"{name} has more than one column named {listing(repeated)}. Rename one.")
    columns = [title or f"column {number + 1}" for number, title in enumerate(header)]
    rows = pl.scan_csv(
        path,
        separator=separator,
        skip_lines=header_line,
        infer_schema=False,
        new_columns=columns,
        glob=False,
    )
    cells = [pl.nth(number).str.strip_chars().fill_null("") for number in range(len(columns))]
    is_blank = pl.all_horizontal(cell == "" for cell in cells)
    is_header = pl.all_horizontal(cell == title for cell, title in zip(cells, header, strict=True))
    try:
        rows.filter(~is_blank & ~is_header).sink_parquet(scratch / "rows.parquet")
    except pl.exceptions.PolarsError:
        _name_broken_line(path, separator, header_line, name)
        raise
    return pl.scan_parquet(scratch / "rows.parquet", glob=False)


def _plausibility(found: tuple[str, int, list[str]]) -> tuple[bool, int]:
    """The right separator shows a header with a player or time column. A wrong one can split a list in a row wider."""
    return has_usual_name(found[2]), len(found[2])


def _header(lines: list[str], separator: str) -> tuple[str, int, list[str]]:
    """The first line that is as wide as most rows and mostly filled; any lines above it are a title."""
    reader = csv.reader(lines, delimiter=separator)
    rows = [(reader.line_num - 1, [cell.strip() for cell in row]) for row in reader if any(row)]
    if not rows:
        return separator, 0, []
    width = Counter(len(row) for _, row in rows).most_common(1)[0][0]
    headers = (found for found in rows if len(found[1]) >= width and sum(map(bool, found[1])) > width / 2)
    return separator, *next(headers, rows[0])


def _name_broken_line(path: Path, separator: str, header_line: int, name: str) -> None:
    with path.open(encoding="utf-8") as file:
        reader = csv.reader(islice(file, header_line, None), delimiter=separator, strict=True)
        try:
            width = len(next(reader))
            cause = next((f"{len(row)} cells under a header of {width}" for row in reader if len(row) > width), None)
        except csv.Error as error:
            cause = f"broken quoting ({error})"
        if cause:
            raise PaperkitError(f"Line {header_line + reader.line_num} of {name} has {cause}. Mend or remove it.")
