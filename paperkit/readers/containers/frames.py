"""A user's frame, Arrow table or DuckDB relation to a frame that can be stored."""

import json
from typing import Any

import polars as pl
import pyarrow as pa

from paperkit.errors import PaperkitError
from paperkit.readers.containers.nesting import spell
from paperkit.readers.names import numbered


def as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        columns = frame.lazy().collect().get_columns()
        return pl.DataFrame([_texts(c.name, c.to_list()) if c.dtype == pl.Object else c for c in columns])
    import pandas as pd

    if isinstance(frame, pd.DataFrame):
        if any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex):
            frame = frame.reset_index([name for name in frame.index.names if name not in frame.columns])
        columns = [column for _, column in frame.items()]
        return pl.DataFrame(list(map(_from_pandas, numbered(map(str, frame.columns)), columns)))
    if not hasattr(frame, "__arrow_c_stream__") or isinstance(frame, pd.Series | pl.Series | pa.ChunkedArray):
        raise PaperkitError(
            f"Pass a path, a pandas or polars frame, an Arrow table or a DuckDB relation, not a {type(frame).__name__}."
        )
    table = pa.table(frame)
    return pl.DataFrame(list(map(_from_arrow, numbered(table.column_names), table.columns)))


def _from_arrow(name: str, column: pa.ChunkedArray) -> pl.Series:
    if pa.types.is_interval(column.type):  # which polars does not import; a month counts as 30 days
        spans = column.to_pylist()
        return pl.Series(
            name, [span and (30 * span[0] + span[1]) * 86400 + span[2] / 1e9 for span in spans], pl.Float64
        )
    return pl.Series(name, column)


def _from_pandas(name: str, column: Any) -> pl.Series:
    if column.dtype.kind == "O" and column.dtype.name not in ("str", "string"):  # cells of any type, and of several
        return _texts(name, column.astype(object).where(column.notna(), None).tolist())
    return pl.Series(name, column)


def _texts(name: str, values: list[Any]) -> pl.Series:
    return pl.Series(name, [_text(_listed(value)) for value in values], pl.String)


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _text(value: Any) -> str | None:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=lambda v: v.tolist() if hasattr(v, "tolist") else spell(v))
    return spell(value)
