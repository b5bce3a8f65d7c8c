"""One raw cell as text, as a number or as a list, the same whichever container it came from."""

import polars as pl

_MISSING = ["", "NULL", "null", "N/A", "n/a", "#N/A", "NaN", "nan", "\\N"]
NO_NUMBER = ["NA", "None", "-", "?"]  # missing among numbers, but real among categories
_LIST_ITEM = r'"(?:[^"\\]|\\.)*"|[^\s,\[\]][^,\[\]]*'


def is_sequence(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array)


def as_text(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Trimmed, without the quotes that JSON left on it, and null where the file spells out a missing value."""
    if dtype == pl.Binary:  # text stored as bytes, or else an id such as a UUID
        return cell.map_elements(_decode, pl.String)
    text = cell.cast(pl.String)
    if dtype.is_integer():
        return text
    if dtype.is_float():  # whole numbers turn into floats beside a missing value
        text = text.str.strip_suffix(".0")
    else:
        text = text.str.strip_chars().str.replace(r'(?s)^"(.*)"$', "$1")
    return text.replace(_MISSING, [None] * len(_MISSING))


def _decode(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.hex()


def as_number(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Null where the cell is no finite number."""
    number = (cell if dtype.is_numeric() else as_text(cell, dtype)).cast(pl.Float64, strict=False)
    return pl.when(number.is_finite()).then(number)


def as_list(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A list of text, from a real list or from text such as `[703, 1801]`."""
    if isinstance(dtype, pl.List) and dtype.inner.is_integer():
        return cell.cast(pl.List(pl.String)).list.drop_nulls()
    items = cell.cast(pl.List(pl.String)) if is_sequence(dtype) else as_text(cell, dtype).str.extract_all(_LIST_ITEM)
    return items.list.eval(as_text(pl.element(), pl.String())).list.drop_nulls()
