"""One table from several studies, side by side."""

from pathlib import Path

import pandas as pd

from paperkit.errors import PaperkitError, listing
from paperkit.report.manifest import read_manifest
from paperkit.report.tables import PAPER, readable


def side_by_side(name: str, folders: list[Path]) -> pd.DataFrame:
    """Text cells, with a column for each study under each of the table's own. Rows match by their first column."""
    if len(set(folders)) < 2:
        raise PaperkitError(
            f"There is nothing to put beside {folders[0].name}. Name a study with other settings or data."
        )
    tables = {}
    for folder in folders:
        present = [each for each, entry in read_manifest(folder).items() if entry["kind"] == "table"]
        if name not in present:
            has = f"Its tables are {listing(present)}." if present else "It has no tables yet."
            raise PaperkitError(f"{folder.name} has no table {name!r}. {has} Run the notebook in that study first.")
        table = pd.read_csv(folder / f"{name}.csv", dtype_backend="numpy_nullable")
        cells = readable(table.drop(columns=[column for column in table if column.startswith(PAPER)]))
        key = cells.iloc[:, 0]
        repeats = key.groupby(key).cumcount()  # a table can have several rows a model
        tables[folder.name] = cells.iloc[:, 1:].set_index(key.where(repeats == 0, key + " #" + (repeats + 1).map(str)))
    joined = pd.concat(tables, axis=1).swaplevel(axis=1).fillna("–")
    return joined[list(dict.fromkeys(joined.columns.get_level_values(0)))]
