"""The notebooks on logs that lack things, or hold odd text."""

import json

import numpy as np
import polars as pl
import pytest

from paperkit.analysis.verdicts import UNTESTED
from paperkit.cli import main
from paperkit.report.manifest import read_manifest
from paperkit.study import Study
from tests.test_notebooks import NUMBERED


def test_a_tiny_log_with_odd_names_gets_reasons_and_stays_text(run_notebook, tmp_path, events):
    names = ["<script>x</script>", "$x_^$", "_a b|c"] * 100
    events("abcde" * 60, event=names, **{"<b>cost": [1, 2] * 150}).write_csv(path := tmp_path / "tiny log.csv")
    run_notebook("01_events", path)
    folder = run_notebook("21_your_players", path)["study"].folder
    supported = {name for name, entry in read_manifest(folder).items() if entry["kind"] != "unsupported"}
    assert supported == {"player2vec_fig1", "players_data"}
    page = (folder / "players/report.html").read_text()
    assert ("Too few players" in page, "&lt;b&gt;cost" in page, "<b>cost" in page) == (True, True, False)


def reproduce(frame, path):
    frame.write_csv(path)
    assert main(["reproduce", "--data", str(path), "--profile", "smoke"]) == 0
    folder = Study(str(path), "smoke").folder
    manifest = read_manifest(folder)
    assert set(manifest) >= NUMBERED
    return folder, {name for name, entry in manifest.items() if entry["kind"] == "unsupported"}


@pytest.mark.slow
def test_a_bare_log_of_a_few_players_says_what_it_cannot_support(tmp_path, events):
    folder, unsupported = reproduce(events("abcde" * 600), tmp_path / "bare.csv")
    assert {"player2vec_fig4", "player2vec_table2", "structformer_table2", "structformer_fig4"} <= unsupported
    assert not {"player2vec_fig1", "player2vec_fig3", "structformer_fig1"} & unsupported
    assert "same number of sessions" in (folder / "structformer_table2.md").read_text()
    assert set(pl.read_csv(folder / "claims.csv")["verdict"]) == {UNTESTED}


@pytest.mark.slow
def test_a_log_with_tied_quartiles_and_odd_names_keeps_what_it_can(tmp_path, events):
    rng = np.random.default_rng(0)
    players, minutes = zip(
        *((f"p{p}", 60 * s + e) for p in range(300) for s in range(1 + p % 2) for e in range(6)), strict=True
    )
    names = rng.choice(["[MASK]", "<script>x</script>", "$x_^$", "_a b|c"], len(players))
    frame = events(players, minutes, event=names, place=rng.integers(1, 9, len(players))).with_columns(
        pl.Series("cost $ & more", rng.random(len(players)))
    )
    folder, unsupported = reproduce(frame, tmp_path / "odd log.csv")
    assert unsupported == {"structformer_table3", *(f"structformer_fig{number}" for number in (6, 7, 10, 11))}
    assert "<script>" not in (folder / "index.html").read_text()
    segments = pl.read_csv(folder / "players/player2vec_segments.csv")
    assert set(segments["player"]) == set(players) and segments["on_map"].sum() == 200
    assert set(segments["cluster"]) == set(pl.read_csv(folder / "player2vec_segments.csv")["cluster"])
    assert str(tmp_path) not in json.dumps(read_manifest(folder))


@pytest.mark.slow
def test_a_report_on_a_few_players_says_what_it_cannot_support(tmp_path, events):
    events("abcde" * 60).write_csv(path := tmp_path / "few.csv")
    for series in ("players", "beyond"):
        assert main([series, "--data", str(path), "--profile", "smoke"]) == 0
    folder = Study(str(path), "smoke").folder
    supported = {name for name, entry in read_manifest(folder).items() if entry["kind"] != "unsupported"}
    assert supported == {"players_data", "order_disorder"}
    assert "Too few players" in (folder / "players/report.html").read_text()


@pytest.mark.slow
def test_a_report_keeps_a_logs_text_as_text_and_its_tables_by_player(tmp_path, events):
    rng = np.random.default_rng(0)
    days = {f"{p:03}": rng.uniform(0, 20) + np.arange(1 + 3 * (p % 2)) for p in range(160)}
    players, minutes = zip(*((p, 1440 * day + e) for p in days for day in days[p] for e in range(5)), strict=True)
    names = [rng.choice(["<script>x</script>", "$x_^$"] if int(p) % 2 else ["_a b|c", "$x_^$"]) for p in players]
    events(players, minutes, event=names).write_csv(path := tmp_path / "odd log.csv")
    assert main(["players", "--data", str(path), "--profile", "smoke", "--churn", "3d", "--observe", "12h"]) == 0
    folder = Study(str(path), "smoke").folder / "players"
    page = (folder / "report.html").read_text()
    assert ("<script>" in page, "&lt;script&gt;" in page, "12 hours after each" in page) == (False, True, True)
    for name in ("segments.csv", "churn.csv"):
        assert set(pl.read_csv(folder / name, infer_schema=False)["player"]) == set(days)
