"""A study's tables by player, as files."""

from pathlib import Path

import pandas as pd

from paperkit import store
from paperkit.table_files import as_csv


def save_by_player(table: pd.DataFrame, path: Path) -> None:
    """A frame indexed by player, to a .csv or .parquet file that appears whole."""
    if path.suffix == ".csv":
        store.write_text(path, as_csv(table.reset_index(), float_format=None))
        return
    with store.replacing(path) as scratch:
        table.to_parquet(scratch)
