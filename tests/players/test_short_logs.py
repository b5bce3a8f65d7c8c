"""A log that does not cover what it is asked about."""

from datetime import timedelta

import pandas as pd
import polars as pl
import pytest

import paperkit as pk
from paperkit.cli import main


@pytest.mark.parametrize("command", ["predict churn", "segment model"])
def test_one_day_is_refused_unless_it_holds_whole_histories(saved, days, capsys, command):
    days([34]).write_csv("today.csv")
    assert main(f"{command} today.csv --out out.csv".split()) == 2
    assert "--whole-histories" in capsys.readouterr().err and not (saved / "out.csv").exists()
    assert main(f"{command} today.csv --out out.csv --whole-histories".split()) == 0


def test_late_rows_and_views_do_not_pass_for_history(churn, monthly, days, whole):
    with_late_rows = pk.read_events(pl.concat([days([34]), days(range(25)).gather_every(200)]))
    last_week = whole.since(whole.players.with_columns(cutoff=whole.end() - timedelta(days=7)))
    for log in (
        with_late_rows,
        last_week,
        pk.read_events(days(range(28, 35))),
        pk.read_events(days([0, 1])),
        pk.read_events(days([*range(10), 34])),
    ):
        for method in (churn.predict, churn.explain, churn.predict_candidates, churn.attribute, monthly.segment):
            with pytest.raises(pk.PaperkitError, match="taken for new"):
                method(log)


def test_a_selection_an_earlier_moment_and_a_sliding_window_are_long_enough(churn, days, whole, caplog):
    everyone = churn.predict(whole)
    pd.testing.assert_frame_equal(churn.predict(whole.select(["p007"])), everyone.loc[["p007"]], atol=1e-5)
    assert len(churn.predict(whole, "2024-03-16")) == days(range(15))["player"].n_unique()
    assert len(churn.predict(pk.read_events(days(range(7, 35))))) > 280
    burst = pl.concat(days([34]).with_columns(pl.col("player") + str(copy)) for copy in range(60))
    assert len(churn.predict(pk.read_events(pl.concat([days(range(7, 35)), burst])).select(["p007", "p0071"]))) > 0
    assert caplog.text == ""


def test_an_outage_is_no_absence(churn, days, whole):
    risks = (churn.predict(log)["prediction"].mean() for log in (whole, pk.read_events(days(without=[31, 32, 33]))))
    assert next(risks) == pytest.approx(next(risks), abs=0.05)


def test_a_row_from_the_future_changes_no_score(churn, days, whole):
    stray = days().head(1).with_columns(pl.col("time") + timedelta(days=49))
    log = pk.read_events(pl.concat([days(), stray, stray.with_columns(player=pl.lit("new"))]))
    pd.testing.assert_frame_equal(churn.predict(log).drop("new"), churn.predict(whole), atol=1e-5)


def test_time_after_the_end_is_no_absence(churn, monthly, whole):
    with pytest.raises(pk.PaperkitError, match="The log ends at 2024-04-04"):
        churn.predict(whole, "2024-04-12")
    with pytest.raises(pk.PaperkitError, match="have a cutoff after the log's end"):
        monthly.fit_predictor(whole, pk.churn_labels(whole).assign(cutoff="2024-04-12"))


def test_a_week_of_churn_cannot_be_learnt_from_eight_days(saved, days, capsys):
    days(range(14, 22)).write_csv("eight.csv")
    assert main(["predict", "model", "eight.csv", "--churn", "7d", "--out", "out.csv"]) == 2
    assert "too short to learn" in capsys.readouterr().err


def test_own_labels_from_the_first_days_do_not_judge_a_month(monthly, whole):
    labels = pk.churn_labels(whole, horizon="3d", cutoff="2024-03-06")
    labels.attrs = {}
    predictor = monthly.fit_predictor(whole, labels)
    assert len(predictor.predict(whole, "2024-03-06")) == len(labels)
    with pytest.raises(pk.PaperkitError, match="later cutoff"):
        predictor.predict(whole)


def test_a_cutoff_is_checked_as_the_end_of_a_log_is(monthly, whole, caplog):
    with pytest.raises(pk.PaperkitError, match="taken for new"):
        monthly.segment(whole, cutoff="2024-03-04")
    with pytest.raises(pk.PaperkitError, match="before the cutoff"):
        monthly.embed(whole, "2030-01-01")
    for method in (monthly.embed, monthly.segment):
        caplog.clear()
        method(whole, cutoff="2024-03-30")
        assert "fitted on events from after the cutoff" in caplog.text
    caplog.clear()
    monthly.embed(whole, "2024-04-05")
    assert "after the cutoff" not in caplog.text
