import shlex
import shutil
from datetime import date, datetime, timedelta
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
TIME = pl.col("time")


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


def later(days):
    """Three more weeks, in which the last week's players play every day, and with other levels."""
    week = days(range(28, 35)).unique("player", keep="last", maintain_order=True)
    again = (
        week.with_columns(time=pl.lit(datetime(2024, 4, 5 + day)) + (TIME - TIME.dt.truncate("1d")))
        for day in range(21)
    )
    return pl.concat(again).with_columns(pl.col("level") + 1000)


def test_a_healthy_game_stays_quiet_while_its_levels_rise(export, days, monthly, caplog, capsys):
    rising = days().with_columns(pl.col("level") + TIME.dt.ordinal_day() - 60)
    early = pk.read_events(rising.filter(TIME.dt.date() < date(2024, 3, 29)))
    monthly.fit_predictor(early, pk.churn_labels(early)).save("churn")
    for rows in rising.with_columns(late=TIME.dt.date() >= date(2024, 3, 29)).partition_by("late", include_key=False):
        export(rows)
        caplog.clear()
        assert main([*COMMAND.split(), "--strict"]) == 0 and "aged" not in caplog.text
    assert "Drift: 0 of" in capsys.readouterr().out


def test_broken_tracking_is_scored_as_of_the_last_sound_day(export, days, churn, caplog):
    export(days(range(33)))
    assert main(COMMAND.split()) == 0
    sound = pd.read_parquet("today.parquet")
    export(days([33, 34]).with_columns(pl.col("player").hash().cast(pl.String) + "x"))
    assert main(COMMAND.split()) == main(["predict", "churn", "exports", "--out", "risk.parquet"]) == 3
    assert set(sound["as_of"]) == {"2024-04-02"} and "when ids change" in caplog.text and "earn" not in caplog.text
    for found in (pd.read_parquet("today.parquet"), pd.read_parquet("risk.parquet")):
        pd.testing.assert_frame_equal(found, sound[list(found)], atol=1e-4, check_dtype=False)
    assert main(["predict", "churn", "exports", "--as-of", "2024-04-02", "--out", "risk.parquet"]) == 0


def test_a_mended_fault_raises_no_risk_and_no_advice(export, days, churn, caplog):
    is_lost = TIME.dt.date().is_between(date(2024, 3, 30), date(2024, 4, 3)) & (pl.col("player").str.tail(1) < "6")
    export(days().filter(~is_lost))
    assert main([*COMMAND.split(), "--strict"]) == 0 and "Tracking was broken for 5 days" in caplog.text
    intact = churn.predict(pk.read_events(days()))["prediction"].mean()
    assert pd.read_parquet("today.parquet")["prediction"].mean() < intact + 0.05


def stored():
    """All that the store holds, as text."""
    files = [path for path in Path("home").rglob("*") if path.is_file()]
    return "".join(str(pl.read_parquet(p).rows()) if p.suffix == ".parquet" else p.read_text("latin-1") for p in files)


def test_the_store_keeps_only_what_is_read_of_those_who_are_in_the_export(export, days):
    extra = {"email": pl.col("player") + "@secret.example", "chat": "secret " + pl.col("event")}
    rows = days().with_columns(pl.col("player").replace({"p001": "forget me"})).with_columns(**extra)
    export(rows.filter(TIME.dt.month() == 3))
    export(rows.filter(TIME.dt.month() == 4))
    Path("home/cache/daily/0123456789abcdef/files").mkdir(parents=True)  # as an earlier release left it
    Path("home/cache/daily/0123456789abcdef/files/tables.json").write_text("secret")
    shutil.copytree("churn", "copy")
    assert main(COMMAND.split()) == main(COMMAND.replace("churn", "copy").split()) == 0
    assert "secret" not in stored() and "forget me" in stored()
    assert {job.stat().st_mode & 0o777 for job in Path("home/cache/daily").glob("*/")} == {0o700}

    assert main(["fit", "exports", "--out", "other", "--minutes", "0.001"]) == 0
    for path in Path("exports").iterdir():
        pl.read_csv(path).filter(pl.col("player") != "forget me").write_csv(path)
    assert main(COMMAND.replace("churn", "copy").split()) == 0
    assert "forget me" not in stored()

    Path("copy").rename("moved")
    Path("exports/0.csv").unlink()
    assert main(COMMAND.replace("churn", "moved").split()) == 2
    assert not list(Path("home/cache/daily").glob("*/"))


def test_a_game_that_changes_ages_the_predictor_until_the_advice_is_taken(export, days, caplog):
    export(days())
    export(later(days))
    assert main([*COMMAND.split(), "--strict"]) == 3
    assert Path("today.parquet").exists()
    assert "the labels show 0.0%, which is too far off" in caplog.text and "mean level (" in caplog.text
    advice = shlex.split(caplog.text.partition("The predictor has aged. Learn it again: paperkit ")[2].splitlines()[0])

    labels = pk.churn_labels(pk.read_events("exports"))
    labels.to_csv("labels.csv", index=False)
    caplog.clear()
    assert main([*COMMAND.split(), "--labels", "labels.csv"]) == 0
    assert f"of {len(labels):,} players scored at" in caplog.text

    export(days(range(14, 35)).with_columns(TIME + timedelta(days=21), player="new " + pl.col("player")))
    assert main([*COMMAND.split(), "--strict"]) == 3
    assert main(advice) == main([*COMMAND.split(), "--strict"]) == 0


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


def test_the_reference_mornings(reference_data, tmp_path):
    shutil.unpack_archive(reference_data / "cases/tracking/mornings.tar.xz", tmp_path, filter="data")
    sound = {"no_ids": 6, "partial_outage": 6, "rehashed": 5, "dead_export": 4, "no_times": 7, "intact": 8}
    for name, day in sound.items():
        log = pk.read_events(tmp_path / name)
        assert (log.end().day, log.coverage.fault is None) == (day, name == "intact")
