"""The benchmarks that need no reference data, at tiny sizes: they run seldom, and must not fall behind the package."""

import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

from paperkit.events.simulator import Simulation
from paperkit.report.manifest import read_manifest
from tests.benchmarks import daily, scale
from tests.benchmarks.__main__ import CASES, add, main

pytestmark = pytest.mark.slow


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("PAPERKIT_FIGURES", str(tmp_path))

    def run(only, table):
        assert main(only) == 0
        rows = pd.read_csv(tmp_path / f"bench/{table}.csv")
        assert len(read_manifest(tmp_path / "bench")[table]["cells"]["data"]) == rows.iloc[:, 0].nunique()
        return rows

    return run


def test_scale_takes_every_player_through_each_stage(bench, monkeypatch):
    monkeypatch.setitem(scale.SCALES, "scale", [200])
    rows = bench("scale", "scale")
    assert list(rows["stage"]) == ["read", "text", "structured", "fit", "embed"]
    assert set(rows["players"]) == {200}


def test_daily_agrees_with_a_plain_predict(bench, monkeypatch):
    monkeypatch.setattr(daily, "GAMES", {"small": (Simulation(players=900, days=20, sessions=6), daily.DAYS)})
    assert bench("daily", "daily")["difference"].item() < 1e-6


def test_the_gpu_check_can_be_rehearsed_on_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PAPERKIT_FIGURES", str(tmp_path))
    subprocess.run([sys.executable, "-m", "tests.benchmarks.gpu_check"], check=True)
    checks, steps = (pd.read_csv(tmp_path / f"bench/cpu_{name}.csv") for name in ("check", "steps"))
    assert (len(checks), len(steps)) == (6, 5)


def test_a_timed_case_has_its_row_and_the_figure(bench, monkeypatch, tmp_path):
    monkeypatch.setitem(CASES, "embed", replace(CASES["embed"], rounds=1, others=()))
    row = bench("embed", "results").iloc[0]
    assert row["speedup"] == pytest.approx(row["reference_s"] / row["ours_s"], rel=1e-3)
    assert (tmp_path / "bench/results.png").exists()


@pytest.mark.parametrize("case", ["no-dropout-player2vec", "sdpa", "tokens-1024", "scale-parquet"])
def test_a_case_without_a_target_or_a_bar_is_saved_alone(case, tmp_path):
    add({"case": case, "ours_s": 1, "reference_s": 2, "speedup": 2, "tokens": CASES[case].tokens}, tmp_path)
    assert list(pd.read_csv(tmp_path / "results.csv")["case"]) == [case]
    assert (tmp_path / "results.png").exists()
