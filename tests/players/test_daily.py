from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import paperkit as pk
from paperkit.cli import main
from paperkit.commands.cleaning import clean
from paperkit.players import ageing

COMMAND = "daily churn exports --segments-from model --out today.parquet"


@pytest.fixture
def export(saved, monkeypatch):
    monkeypatch.setenv("PAPERKIT_HOME", str(saved / "home"))
    Path("exports").mkdir()
    return lambda rows: rows.write_csv(f"exports/{len(list(Path('exports').iterdir()))}.csv")


def assert_as_afresh(predictor, model):
    log, found = pk.read_events("exports"), pd.read_parquet("today.parquet").set_index("player")
    segments = model.segment(log)
    expected = predictor.explain(log).assign(segment=segments["segment"], segment_name=segments["name"])
    pd.testing.assert_frame_equal(found, expected, atol=1e-4, check_dtype=False, check_index_type=False)
    return found


def test_each_morning_gives_the_scores_of_starting_afresh(export, days, churn, monthly, capsys):
    export(days(range(30)))
    export(days(range(30, 34)))
    assert main(COMMAND.split()) == 0
    export(days([34]))
    capsys.readouterr()
    assert main(COMMAND.split()) == 0
    active = (assert_as_afresh(churn, monthly)["status"] == "active").sum()
    told = capsys.readouterr().out
    assert "Read 1 new file." in told and f"Scored {active} players" in told
    assert "Calibration: not checked: new labels come due once the log reaches" in told
    assert main(COMMAND.split()) == 0
    assert "Scored 0 players" in capsys.readouterr().out
    clean()
    assert not list(Path("home/cache/daily").iterdir())


def test_new_players_are_scored_until_their_first_days_are_over(export, frame, predictor, model, capsys):
    predictor.save("churn")
    model.save("model")
    is_late = pl.col("time") > frame["time"].quantile(0.9)
    export(frame.filter(~is_late))
    assert main(COMMAND.split()) == 0
    export(frame.filter(is_late))
    capsys.readouterr()
    assert main(COMMAND.split()) == 0
    assert_as_afresh(predictor, model)
    assert 0 < int(capsys.readouterr().out.split("Scored ")[1].split()[0]) < 30


def test_a_game_that_changes_ages_the_predictor(export, days, capsys, caplog):
    export(days())
    # Those who were seen lately stay away, and strangers with other levels take their place.
    later = days(range(14, 35)).with_columns(pl.col("time") + timedelta(days=21), pl.col("level") + 1000)
    export(later.with_columns(player=pl.format("{} {}", "player", pl.col("time").dt.date())))
    assert main([*COMMAND.split(), "--strict"]) == 3
    assert Path("today.parquet").exists()
    assert "the labels show 100.0%, which is too far off" in caplog.text
    assert "mean level (" in caplog.text and "The predictor has aged" in caplog.text

    labels = pk.churn_labels(pk.read_events("exports"))
    labels.to_csv("labels.csv", index=False)
    caplog.clear()
    assert main([*COMMAND.split(), "--labels", "labels.csv"]) == 0
    assert f"of {len(labels):,} players scored at" in caplog.text


@pytest.mark.parametrize(("change", "words"), [("none", ""), ("shift", "too far off"), ("shuffle", "a real drop")])
def test_calibration_raises_an_alarm_only_for_a_real_change(churn, change, words):
    rng = np.random.default_rng(0)
    risk = rng.beta(0.15, 0.15, 4000)
    chances = {"none": risk, "shift": 0.8 * risk, "shuffle": rng.permutation(risk)}[change]
    rows = pd.DataFrame({"prediction": risk, "label": rng.random(4000) < chances, "cutoff": pd.Timestamp("2024")})
    found = ageing.calibration(churn._state, rows)
    assert found.has_aged == bool(words) and words in found.text


def test_mistakes_are_named(export, days, capsys):
    export(days([34]))
    for line, message in {
        "daily model exports --out today.csv": "has not learnt what to predict",
        "daily churn exports --out exports/today.csv": "part of the input",
        "daily churn exports --out today.csv": "Pass the earlier days too",
    }.items():
        assert main(line.split()) == 2
        assert message in capsys.readouterr().err
