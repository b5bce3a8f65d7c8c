"""A benchmark's results: its rows as CSV, and the table that `make publish` puts in the docs."""

from paperkit.report.manifest import add_to_manifest
from paperkit.report.tables import as_markdown, cells_of, columns_of


def save(name, rows, table, folder, *files):
    rows.to_csv(folder / f"{name}.csv", index=False, float_format="%.5g")
    add_to_manifest(folder, name, {"files": [f"{name}.csv", *files], "cells": (cells := cells_of(table))})
    return as_markdown(columns_of(cells))
