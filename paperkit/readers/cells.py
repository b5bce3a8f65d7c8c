"""One raw cell as text, an id, a list or a number, the same whichever container it came from."""

from collections.abc import Callable

import polars as pl

_SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
_MISSING = ["", "NULL", "null", "Null", "(null)", "N/A", "n/a", "NaN", "nan", "NaT", "<NA>", "\\N"]
_MISSING += _SPREADSHEET_ERRORS
NOTHING = ["NA", "None", "undefined", "-", "?"]  # missing among ids, times and numbers, but real among categories
# What trackers and programs write where they have no id.
PLACEHOLDER = (
    r"(?i)^(\[object \w+\]|\{?0{8}[-0]*\}?|-1(\.0)?|\[\]|\{\}|\$?\{+ ?(user|player)\w* ?\}+|"
    r"[(<\[]?(anon|anonymous|guest|unknown|undefined|none|null|nil|nan|n/a|not[ _]?set|not_authenticated)[)>\]]?)$"
)
_TRUTHS = {spelling: word for word in ("true", "false") for spelling in (word.upper(), word.title())}
_LIST_ITEM = r"""\"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s,\[\]][^,\[\]]*"""


def is_sequence(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array)


def by_distinct(cell: pl.Expr, convert: Callable[[pl.Expr], pl.Expr], dtype: pl.DataType) -> pl.Expr:
    """`convert(cell)`, worked out once for each distinct value of a batch."""

    def run(cells: pl.Series) -> pl.Series:
        distinct = cells.unique().alias("cell")
        converted = distinct.to_frame().select(convert(pl.col("cell")).cast(dtype)).to_series()
        if cells.dtype == dtype and converted.equals(distinct):
            return cells
        lookup = pl.DataFrame({"cell": distinct, "converted": converted})
        return cells.to_frame("cell").join(lookup, on="cell", how="left", maintain_order="left")["converted"]

    return cell.map_batches(run, dtype, is_elementwise=True)


def decode(raw: bytes) -> str:
    """Text stored as bytes, or else an id such as a UUID."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.hex()


def as_text(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A typed cell as a CSV file would have it."""
    if dtype == pl.Binary:
        return by_distinct(cell, lambda raw: raw.map_elements(decode, pl.String), pl.String())
    if is_sequence(dtype):
        return pl.struct(list=cell).struct.json_encode().str.slice(len('{"list":')).str.head(-1)
    if dtype == pl.Duration:
        return (cell.dt.total_microseconds() / 1e6).cast(pl.String)
    text = cell.cast(pl.String)
    return text.str.strip_suffix(".0") if dtype.is_float() else text  # whole numbers turn to floats beside a null


def normalised(text: pl.Expr) -> pl.Expr:
    """Trimmed, without the quotes that JSON left on it, and null where the file spells out a missing value."""
    text = text.str.normalize("NFC").str.replace_many({"\xa0": " ", "\0": "", "\u200b": ""}).str.strip_chars()
    return text.str.replace(r'(?s)^"([^"]*)"$', "$1").replace(_MISSING, [None] * len(_MISSING))


def filled(text: pl.Expr) -> pl.Expr:
    """As `normalised`, for a cell where no word is a value."""
    return normalised(text).replace(NOTHING, [None] * len(NOTHING))


def normalised_text(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_integer():
        return cell.cast(pl.String)
    return by_distinct(as_text(cell, dtype), lambda text: normalised(text).replace(_TRUTHS), pl.String())


def as_id(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return cell.cast(pl.String) if dtype.is_integer() else by_distinct(as_text(cell, dtype), filled, pl.String())


def as_player(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """As `as_id`, and null for a placeholder."""
    if dtype.is_integer():
        return pl.when(cell.cast(pl.Int128) != -1).then(cell).cast(pl.String)
    return by_distinct(
        as_text(cell, dtype),
        lambda text: pl.when(~filled(text).str.contains(PLACEHOLDER)).then(filled(text)),
        pl.String(),
    )


def as_list(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A list of text, from a real list or from text such as `[703, 1801]` or `sword|shield`."""
    if isinstance(dtype, pl.List) and dtype.inner.is_integer():
        return cell.cast(pl.List(pl.String)).map_batches(_without_nulls, pl.List(pl.String), is_elementwise=True)
    if isinstance(dtype, pl.List | pl.Array):
        inner = dtype.inner() if isinstance(dtype.inner, type) else dtype.inner
        return cell.cast(pl.List(inner)).list.eval(normalised(as_text(pl.element(), inner))).list.drop_nulls()
    return by_distinct(as_text(cell, dtype), _split, pl.List(pl.String))


def _without_nulls(lists: pl.Series) -> pl.Series:
    """Looking for one takes a tenth of the time of dropping them."""
    return lists.list.drop_nulls() if lists.to_arrow().flatten().null_count else lists


def _split(text: pl.Expr) -> pl.Expr:
    text, item = normalised(text), pl.element()
    items = pl.when(text.str.starts_with("[")).then(text.str.extract_all(_LIST_ITEM))
    from_json = pl.when(item.str.starts_with('"')).then(item.str.json_path_match("$"))
    unquoted = pl.coalesce(from_json, item.str.replace("^'(.*)'$", "$1"))
    return items.otherwise(text.str.extract_all("[^,;|]+")).list.eval(normalised(unquoted)).list.drop_nulls()


# Numbers come as 1,234.5 or as 1.234,5.
# A value that only one convention can have written is read by that one. These few fit both.
EITHER = {mark: rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$" for mark in ".,"}
CONVENTION = {
    ".": r"^[-+]?(?:\d*\.\d+(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(?:\.\d+)?)$",
    ",": r"^[-+]?(?:\d+,\d+(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?)$",
}


def bare(text: pl.Expr) -> pl.Expr:
    """Plain digits, with no currency or per cent sign, and no spaces or apostrophes between thousands."""
    text = normalised(text).str.normalize("NFKC").str.replace("−", "-", literal=True)
    text = text.str.replace(r"^(-?)[$€£¥] ?", "$1").str.replace(r" ?[%€£$]$", "")
    is_grouped = text.str.contains(r"^[-+]?[1-9]\d{0,2}(?:[ '\x{2019}]\d{3})+(?:[.,]\d+)?$")
    return pl.when(is_grouped).then(text.str.replace_all(r"[ '\x{2019}]", "")).otherwise(text)


def from_bare(text: pl.Expr, decimal: str = ".") -> pl.Expr:
    has = {mark: text.str.contains(pattern) for mark, pattern in CONVENTION.items()}
    with_comma = has[","] & (~has["."] | (decimal == ","))
    with_point = pl.when(has["."]).then(text.str.replace_all(",", "", literal=True)).otherwise(text)
    plain = pl.when(with_comma).then(text.str.replace_many({".": "", ",": "."})).otherwise(with_point)
    return _finite(plain.cast(pl.Float64, strict=False))


def as_number(cell: pl.Expr, dtype: pl.DataType, decimal: str = ".") -> pl.Expr:
    """Null where the cell is no finite number. `decimal` settles the values that fit both conventions."""
    if dtype.is_numeric():
        return _finite(cell.cast(pl.Float64))
    return by_distinct(as_text(cell, dtype), lambda text: from_bare(bare(text), decimal), pl.Float64())


def _finite(number: pl.Expr) -> pl.Expr:
    return pl.when(number.is_finite()).then(number)
