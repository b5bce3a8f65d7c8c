"""An xlsx workbook to rows of text, a sheet at a time."""

import datetime
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from paperkit.readers.containers.archives import naming_damage
from paperkit.readers.containers.grid import Row
from paperkit.readers.containers.nesting import spell
from paperkit.readers.read_report import ReadReport

_DAMAGE = (KeyError, IndexError, TypeError, ValueError, SyntaxError)  # what openpyxl and its XML parsers raise


def sheets(path: Path, name: str, read_report: ReadReport) -> Iterator[tuple[str, Iterator[Row]]]:
    import openpyxl  # slow to import, and seldom needed

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that we do not read
        with naming_damage(name, *_DAMAGE):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for sheet in book.worksheets:
            title = f"{name}/{sheet.title}"
            if sheet.sheet_state == "visible":
                yield title, _rows(sheet, title)
            else:
                read_report.skipped_files[title] = "a hidden sheet"


def _rows(sheet: Any, name: str) -> Iterator[Row]:
    sheet.reset_dimensions()  # writers misstate them
    with naming_damage(name, *_DAMAGE):
        for number, row in enumerate(sheet.iter_rows(), start=1):
            cells = [_text(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):  # 7, shown as 007
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, float) and abs(value) >= 1e15:  # a spreadsheet keeps 15 digits: let the rounding show
        return f"{value:.15e}"
    text = spell(value) or ""
    # A stored number has no thousands separator, whatever the text beside it has.
    return f"{text}0" if isinstance(value, float) and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
