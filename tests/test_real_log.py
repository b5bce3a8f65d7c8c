"""The main job: `make reproduce` on a real log, through papermill."""

import subprocess
import sys

import polars as pl
import pytest

from paperkit.report.manifest import read_manifest
from paperkit.study import Study
from tests.test_notebooks import NUMBERED


@pytest.mark.slow
def test_make_reproduce_writes_both_papers_tables_and_figures(reference_data):
    data = reference_data / "logs/herocoli.csv.gz"
    command = ["make", "reproduce", f"BIN={sys.prefix}/bin", "READY=", "PROFILE=smoke", f"DATA={data}", "ONLY="]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    manifest = read_manifest(folder := Study(str(data), "smoke").folder)
    written = {name for name, entry in manifest.items() if entry["kind"] != "unsupported"}
    assert written >= NUMBERED | {"claims"}
    assert all((folder / file).stat().st_size for name in written for file in manifest[name]["files"])
    assert all("Data: herocoli.csv.gz" in entry["caption"] for entry in manifest.values())
    for name, models in {"player2vec_table2": 6, "structformer_table2": 10}.items():
        assert pl.read_csv(folder / f"{name}.csv")["accuracy"].is_between(0, 1).sum() == models
