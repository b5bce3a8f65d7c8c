"""The main job: `make reproduce` on a real log, through papermill."""

import subprocess
import sys

import polars as pl
import pytest

from paperkit.report.manifest import read_manifest
from paperkit.study import Study
from tests.test_notebooks import NUMBERED


@pytest.mark.parametrize("only", ["05", pytest.param("", marks=pytest.mark.slow)], ids=["Structformer", "both"])
def test_make_reproduce_writes_the_papers_tables_and_figures(reference_data, only):
    data = reference_data / "logs/herocoli.csv.gz"
    command = ["make", "reproduce", f"BIN={sys.prefix}/bin", "READY=", "PROFILE=smoke", f"DATA={data}", f"ONLY={only}"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    manifest = read_manifest(folder := Study(str(data), "smoke").folder)
    written = {name for name, entry in manifest.items() if entry["kind"] != "unsupported"}
    expected = (
        {name for name in NUMBERED - {"structformer_fig1"} if "struct" in name} if only else NUMBERED | {"claims"}
    )
    assert written >= expected
    assert all((folder / file).stat().st_size for name in written for file in manifest[name]["files"])
    assert all("Data: herocoli.csv.gz" in entry["caption"] for entry in manifest.values())
    for name, models in {"player2vec_table2": 6, "structformer_table2": 10}.items():
        assert name not in expected or pl.read_csv(folder / f"{name}.csv")["accuracy"].is_between(0, 1).sum() == models
