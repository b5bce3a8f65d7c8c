from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import paperkit as pk
from paperkit.events.label_files import read_labels
from paperkit.players.labels.backtest import split_in_time
from paperkit.players.labels.cutoffs import Labelled, LeakageGuard
from paperkit.players.prediction.features import Features


@pytest.fixture(scope="module")
def altered(frame, labels):
    """Everything from each cutoff on is different: events, values, times, and how many there are."""
    rows = frame.join(pl.from_pandas(labels).select("player", "cutoff"), on="player", how="left", maintain_order="left")
    is_after = (pl.col("time") >= pl.col("cutoff")).fill_null(False)
    after = rows.filter(is_after).with_columns(event=pl.lit("quit"), score=pl.col("score") * -1000, map=pl.lit("moon"))
    extra = rows.unique("player", maintain_order=True).drop_nulls("cutoff").with_columns(time="cutoff")
    parts = [rows.filter(~is_after), after.with_columns(pl.col("time") + timedelta(hours=7))[::2], extra]
    return pk.read_events(pl.concat(parts).drop("cutoff"))


def test_changing_events_after_a_cutoff_changes_no_feature(model, played, altered, labels):
    def features(log, cutoffs):
        return Features.joined([*Features.each(model._fitted.viewer, model._fitted.space, log, cutoffs)])

    cutoffs = pl.from_pandas(labels)
    ours, theirs = features(played, cutoffs), features(altered, cutoffs)
    np.testing.assert_array_equal(ours.matrix("both"), theirs.matrix("both"))
    for name, array in ours.tokens.arrays.items():
        np.testing.assert_array_equal(array, theirs.tokens[name])
    later = cutoffs.with_columns(pl.col("cutoff") + timedelta(microseconds=1))
    assert not np.allclose(features(played, later).embedding, features(altered, later).embedding, atol=0.01)


def test_nor_anything_that_a_refitted_predictor_learns(predictor, played, altered, labels, caplog):
    other = pk.PlayerModel(minutes=0.02).fit(altered).fit_predictor(altered, labels)
    assert (predictor.refitted, other.refitted) == (True, True)
    assert "refitted on the history alone" in caplog.text
    pd.testing.assert_frame_equal(other.candidates, predictor.candidates)
    pd.testing.assert_frame_equal(other.explain(played), predictor.explain(played).drop(columns="status"))


@pytest.mark.parametrize("labelled", ["late", "000"])
def test_an_event_at_the_cutoff_counts_as_seen(played, labelled):
    seen, at = LeakageGuard.of(played), pl.DataFrame({"player": [labelled], "cutoff": played.spans()["last"].max()})
    assert seen.past(at) and not seen.past(at.with_columns(pl.col("cutoff") + timedelta(microseconds=1)))


def test_the_encoder_sees_no_later_event_of_a_player_with_no_label(played, labels):
    history = Labelled.of(read_labels(labels[:100], played)[0], played).history(played).spans()
    assert history.height > 130 and (history["last"] - history["first"]).max() < timedelta(days=4)


def test_it_learns_what_was_planted_and_says_why(predictor, played, truth):
    table = predictor.candidates
    assert list(table.index) == ["one rule", "counts", "aggregates", "embeddings", "both", "fine-tuned", "blend"]
    assert table.loc[predictor.kept, "auroc"] > 0.9 > 0.7 > table.loc["counts", "auroc"]
    assert table.loc["counts", "gain_high"] < 0
    assert "score" in predictor.rule
    assert "score" in predictor.drivers.index[0]
    assert predictor.drivers["direction"].iloc[0] < -0.5
    explained = predictor.explain(played)
    assert explained.loc[truth["skill"].idxmin(), "reason_1"].endswith("raises it")
    assert explained.loc[truth["skill"].idxmax(), "reason_1"].endswith("lowers it")
    assert explained["observed"][["000", "late"]].tolist() == [1, 0]
    assert predictor.lift["predicted"].mean() == pytest.approx(truth["leaves"].mean(), abs=0.03)
    assert roc_auc_score(truth["leaves"], explained["prediction"][truth.index]) > 0.9


def test_days_still_to_come_are_not_taken_for_absence(events):
    stays = {f"p{number}": number % 2 for number in range(200)}  # and play each day, where the others play once
    rows = [
        (p, 150 * n + 1440 * day + e) for n, p in enumerate(stays) for day in range(1 + 7 * stays[p]) for e in (0, 1)
    ]
    log = pk.read_events(events(*zip(*rows, strict=True)))
    predictor = pk.PlayerModel(minutes=0.005).fit(log).fit_predictor(log, pk.churn_labels(log, "4d", "3d"))
    found = predictor.predict(log, "2024-03-12")
    assert found["prediction"][found["observed"] < 0.1].mean() == pytest.approx(0.5, abs=0.2)
    assert (found["prediction"][found["observed"] == 1] - 0.5).abs().min() > 0.4


def test_cutoffs_that_lost_their_seconds_still_mean_the_first_days(played, labels):
    saved = labels.assign(cutoff=labels["cutoff"].dt.strftime("%Y-%m-%d %H:%M")).rename(
        columns={"cutoff": "Cutoff date"}
    )
    window = Labelled.of(read_labels(saved, played)[0], played).window
    assert timedelta(days=4, seconds=-10) < window <= timedelta(days=4)


def test_labels_from_after_the_moment_are_left_out(played, labels):
    moment = labels["cutoff"].median().to_pydatetime()
    labelled = Labelled.of(read_labels(labels, played)[0], played.before(moment))
    assert labelled.rows.height == (labels["cutoff"] <= moment).sum()


def test_edited_labels_are_not_made_again_from_their_definition(played, labels):
    flipped = labels.assign(label=1 - labels["label"])
    earlier = split_in_time(played, flipped).earlier
    assert earlier["number"].to_list() == flipped.set_index("player")["label"][earlier["player"].to_list()].tolist()


def test_random_labels_are_not_learnt(model, played, truth):
    noise = pd.Series(np.random.default_rng(0).integers(2, size=len(truth)), truth.index)
    predictor = model.fit_predictor(played, noise)
    assert not predictor.refitted
    assert predictor.candidates["auroc"].max() < 0.65
    assert predictor.predict(played)["prediction"].between(0.2, 0.8).all()


def test_classes_are_predicted_for_players_with_no_label(taught, played, truth, tmp_path):
    taught("style").save(tmp_path)
    found = pk.load(tmp_path).explain(played)
    assert len(found) == played.players.height
    assert (found["prediction"][truth.index[100:]] == truth["style"][100:]).mean() > 0.95
    assert found.filter(like="probability_").sum(axis=1).to_numpy() == pytest.approx(1)


@pytest.mark.parametrize("shape", ["even", "skewed"])
def test_numbers_are_predicted_in_their_own_units(taught, played, truth, shape):
    values = truth[shape]
    found = taught(shape).predict(played)["prediction"][values.index[100:]]
    assert (found - values[100:]).abs().mean() < 0.25 * values.std()


def test_future_sessions_are_a_number_though_they_look_like_codes(model, played):
    sessions = pk.future_labels(played, "sessions", "4d", "5d")
    assert set(sessions["label"]) == {0, 2}
    assert "spearman" in model.fit_predictor(played, sessions).candidates


def test_a_saved_predictor_scores_as_of_a_moment_with_no_training(predictor, played, frame, tmp_path, monkeypatch):
    predictor.save(tmp_path)
    monkeypatch.setattr("paperkit.training.loop.Loop.run", lambda *_: pytest.fail("it trained"))
    loaded = pk.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.explain(played), predictor.explain(played), check_exact=True)
    for name in ("candidates", "lift", "drivers"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(predictor, name))
    then = pk.read_events(frame.filter(pl.col("time") < pl.datetime(2024, 3, 15, time_zone="UTC")))
    pd.testing.assert_frame_equal(loaded.predict(played, "2024-03-15"), loaded.predict(then, "2024-03-15"))
    assert len(loaded.predict(played, "2024-03-15")) == then.players.height < 100


def test_a_backtest_learns_only_from_answers_known_at_its_moment(predictor, played, labels):
    split = split_in_time(played, labels)
    assert split.earlier["cutoff"].max() + timedelta(days=5) <= split.moment <= split.later["cutoff"].min()
    table = predictor.backtest(played, labels)
    assert table.loc[table["kept"], "auroc"].item() > 0.85
    assert table.attrs["trained"] + table.attrs["tested"] < len(labels)
    calendar = split_in_time(played, pk.churn_labels(played, horizon="5d", cutoff="2024-03-25"))
    assert set(calendar.earlier["cutoff"]) == {calendar.moment - timedelta(days=5)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda labels: labels.assign(label=1), "single class"),
        (lambda labels: labels[:12], "Too few players"),
        (lambda labels: labels.assign(label=labels.index < 2), "two classes need 5 each"),
        (lambda labels: labels.assign(player="x" + labels["player"]), "150 of the 150 labelled ids are not in the log"),
        (lambda labels: labels.rename(columns={"label": "y"}), "no column 'label'"),
        (lambda labels: labels.assign(cutoff="2020-01-01"), "have no event before their cutoff"),
        (lambda labels: labels.assign(label=["tbd", *labels["label"][1:]]), "'tbd' cannot be read as a number"),
        (lambda labels: pd.concat([labels, labels[:1].assign(label=5)]), "'000' has different labels"),
    ],
)
def test_a_mistake_in_the_labels_stops_before_any_training(model, played, labels, change, message, monkeypatch):
    monkeypatch.setattr(pk.PlayerModel, "fit", lambda *_: pytest.fail("it trained"))
    with pytest.raises(pk.PaperkitError, match=message):
        model.fit_predictor(played, change(labels))
