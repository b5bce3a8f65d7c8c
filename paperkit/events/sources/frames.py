"""A user's pandas or polars frame to one that can be stored."""

import json
from collections import Counter
from typing import Any

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.events.sources.nesting import spell


def as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        columns = frame.lazy().collect().get_columns()
        return pl.DataFrame([_texts(c.name, c.to_list()) if c.dtype == pl.Object else c for c in columns])
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise PaperkitError(f"Pass a path, or a pandas or polars frame, not a {type(frame).__name__}.")
    if any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex):
        frame = frame.reset_index([name for name in frame.index.names if name not in frame.columns])
    if repeated := [name for name, count in Counter(map(str, frame.columns)).items() if count > 1]:
        raise PaperkitError(f"The frame has more than one column named {listing(repeated)}. Rename one.")
    return pl.DataFrame([_from_pandas(str(name), column) for name, column in frame.items()])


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
