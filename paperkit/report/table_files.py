"""Tables as files, in which text stays text: a spreadsheet runs what starts like a formula, unless it is quoted."""

import re
from pathlib import Path

import pandas as pd

from paperkit import store

_NUMBER = r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?%?"
_FORMULA = re.compile(rf"\s*([=@]|[-+](?!{_NUMBER}$).)", re.DOTALL)
_PLAIN_ID = re.compile(r"[-+][\w-]+")  # many ids start so. They can do no harm, and must still match the user's own


def as_csv(table: pd.DataFrame, float_format: str | None = "%.6g", header: bool = True) -> str:
    safe = table.reset_index(drop=True)
    for name in safe.select_dtypes(["object", "string", "category"]):
        safe[name] = pd.Series([_as_text(cell, name == "player") for cell in safe[name]], dtype=object)
    names = [str(_as_text(name)) for name in safe]
    return str(safe.to_csv(index=False, header=header and names, float_format=float_format, lineterminator="\n"))


def _as_text(cell: object, is_id: bool = False) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not (is_id and _PLAIN_ID.fullmatch(cell)):
        return f"'{cell}"
    return cell


def save_by_player(table: pd.DataFrame, path: Path) -> None:
    """A frame indexed by player, to a .csv or .parquet file that appears whole."""
    if path.suffix == ".csv":
        store.write_text(path, as_csv(table.reset_index(), float_format=None))
        return
    with store.replacing(path) as scratch:
        table.to_parquet(scratch)
