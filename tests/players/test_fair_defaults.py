"""Defaults that would flatter a score, or mislead whoever reads it."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import paperkit as pk
from paperkit.cli import main
from paperkit.players import model as model_module
from paperkit.players.tasks import churn_task, retention_curve


def test_churn_is_about_recent_players_and_says_its_base_rate(whole, caplog):
    labels = pk.churn_labels(whole)
    assert f"{labels['label'].mean():.1%} with no event" in caplog.text
    recent = whole.before(labels).spans().filter(pl.col("last") >= labels["cutoff"][0] - timedelta(days=14))
    assert list(labels["player"]) == list(recent["player"]) == list(pk.future_labels(whole)["player"])
    assert len(pk.churn_labels(whole, active="all")) == 300 > len(labels) > len(pk.churn_labels(whole, active="3d"))


def test_those_who_have_left_are_marked_and_the_base_rate_is_printed(saved, whole, capsys):
    assert main(["predict", "churn", "log.csv", "--out", "risk.csv"]) == 0
    assert f"{pk.churn_labels(whole)['label'].mean():.1%} are 1" in capsys.readouterr().out
    risk = pd.read_csv("risk.csv", index_col="player")
    gone = whole.spans().filter(pl.col("last") < whole.end() - timedelta(days=14))["player"].to_list()
    assert len(gone) > 30 and list(risk.index[risk["status"] == "left"]) == gone
    assert risk.loc[gone, "prediction"].min() > 0.95 and risk.loc[gone, "reason_1"].str.startswith("already left").all()


def test_the_command_takes_active(saved, whole, monkeypatch):
    def fit_predictor(model, log, labels, **_):
        raise pk.PaperkitError(given.append(labels) or "stop")

    given = []
    monkeypatch.setattr(pk.PlayerModel, "fit_predictor", fit_predictor)
    for flag in ("", "--active 3d", "--active all"):
        main(f"predict model log.csv --churn 7d --out risk.csv {flag}".split())
    assert [*map(len, given)] == [len(pk.churn_labels(whole, active=active)) for active in ("14d", "3d", "all")]


def test_a_new_player_who_has_come_back_is_not_at_risk(whole):
    question = churn_task(whole, "10d", "3d")
    cutoffs = whole.spans().with_columns(cutoff=pl.col("first") + timedelta(days=3))
    unlabelled = cutoffs.filter(~pl.col("player").is_in(list(question.labels["player"])))
    back = unlabelled.filter(pl.col("last") >= pl.col("cutoff"))["player"].to_list()
    assert len(back) > 20 and set(question.current) == set(unlabelled["player"]) - set(back)
    risk = question.risk_now(whole, pd.DataFrame({"prediction": 0.3}, whole.players["player"].to_list()))["prediction"]
    assert (risk[back] == 0).all() and (risk[question.current] > 0.8).all()  # those who stay are back within days


def test_a_predictor_of_new_players_says_whose_answer_is_known(predictor, played, truth):
    status = predictor.predict(played)["status"]
    assert (status[truth.index] == np.where(truth["leaves"], "left", "returned")).all() and status["late"] == "active"


def test_rolling_retention_does_not_fall_because_the_log_ends(events):
    rng = np.random.default_rng(0)  # nobody ever leaves, and each plays every fifth day or so
    visits = [
        (f"p{n}", 1440 * day + n)
        for n in range(200)
        for day in range(n % 25, 40)
        if day == n % 25 or rng.random() < 0.2
    ]
    log = pk.read_events(events(*zip(*visits, strict=True)))
    assert retention_curve(log)["then_or_later"].min() > 0.85
    assert pk.retention_labels(log, 20, rolling=True)["label"].mean() > 0.93


def test_vectors_and_segments_at_a_cutoff_read_nothing_later(saved, monthly, whole, days):
    labels = pk.churn_labels(whole, cutoff="2024-03-28")
    then = pk.read_events(days(range(27)))
    for method in (monthly.embed, monthly.segment):
        pd.testing.assert_frame_equal(method(whole, cutoff="2024-03-28"), method(then), atol=1e-5)
        pd.testing.assert_frame_equal(method(whole, cutoff=labels), method(then).loc[labels["player"]], atol=1e-5)
    labels.to_csv("labels.csv", index=False)
    assert main(["embed", "model", "log.csv", "--cutoff", "labels.csv", "--out", "vectors.parquet"]) == 0
    np.testing.assert_allclose(
        pd.read_parquet("vectors.parquet").set_index("player"), monthly.embed(whole, labels), atol=1e-5
    )


@pytest.mark.parametrize("observe", [None, "3d"])
def test_labels_that_the_log_gives_away_need_a_cutoff(saved, whole, capsys, observe):
    pk.churn_labels(whole, observe).drop(columns="cutoff").to_csv("labels.csv", index=False)
    assert main(["predict", "model", "log.csv", "--labels", "labels.csv", "--out", "risk.csv"]) == 2
    message = capsys.readouterr().err
    assert "gives them away" in message and "--whole-log" in message


def test_a_status_that_was_joined_on_is_not_learnt_even_by_an_earlier_model(days, whole):
    labels = pk.churn_labels(whole)
    states = dict(zip(labels["player"], np.where(labels["label"], "lapsed", "live"), strict=True))
    rows = days().with_columns(crm=pl.col("player").replace_strict(states, default="lapsed"))
    model = pk.PlayerModel(minutes=0.01).fit(pk.read_events(rows.filter(pl.col("time").dt.ordinal_day() < 80)))
    predictor = model.fit_predictor(pk.read_events(rows), labels)
    assert "crm" in model._fitted.schema.kinds and "crm" not in predictor.model._fitted.schema.kinds
    assert "Not learnt from: 'crm'" in predictor.notes[0] and predictor.candidates["auroc"].max() < 0.99


def test_segment_sizes_count_every_player(whole, monkeypatch):
    monkeypatch.setattr(model_module, "_MOST_SEGMENTED", 120)
    model = pk.PlayerModel(minutes=0.01).fit(whole)
    assert (
        model.describe_segments(3)["players"].to_dict() == model.segment(whole, 3)["segment"].value_counts().to_dict()
    )


@pytest.mark.parametrize("container", ["frame", "csv"])
def test_integer_ids_join_to_the_users_rows(monthly, churn, days, tmp_path, container):
    rows = days().with_columns(pl.col("player").str.slice(1).cast(int)).to_pandas()
    rows.to_csv(tmp_path / "log.csv", index=False)
    log = pk.read_events(rows if container == "frame" else tmp_path / "log.csv")
    for table in (monthly.embed(log), monthly.segment(log), monthly.segment_space(log), churn.predict(log)):
        assert list(table.index) == list(range(300)) and len(rows.join(table, on="player", how="inner")) == len(rows)
    labels = pk.churn_labels(log)
    assert {*labels["player"], *monthly.similar(log, 7).index} < set(range(300))
    assert list(monthly.embed(log, labels).index) == sorted(labels["player"])
    assert monthly.embed(pk.read_events(rows.astype({"player": str}))).index[0] == "0"
