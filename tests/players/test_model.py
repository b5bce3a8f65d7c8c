import os
import subprocess
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

import paperkit as pk
from paperkit.players.probes import retrieval_ranks
from paperkit.players.tasks import earlier_and_later


def assert_close(ours, theirs):
    pd.testing.assert_frame_equal(ours, theirs, atol=2e-4, rtol=0)


def test_later_events_find_their_player(model, played):
    ranks = retrieval_ranks(*map(model.embed, earlier_and_later(played)))
    assert ranks.median() <= 5  # of 150, and of 50 with the same style


def test_a_vector_depends_on_that_players_events_alone(model, played, frame, tmp_path):
    everyone = model.embed(played)
    for player in ("007", "late"):  # alone in a file, one event's number looks like a constant
        frame.filter(player=player).write_csv(tmp_path / "one.csv")
        assert_close(model.embed(pk.read_events(tmp_path / "one.csv")), everyone.loc[[player]])


@pytest.mark.parametrize(("own", "other"), [("2.0", "1.5"), ("1.250", "12,5")])
def test_a_lone_player_is_read_with_the_spellings_of_the_training_log(events, tmp_path, own, other):
    frame = events([f"p{n // 10}" for n in range(400)], version=[own if n % 30 < 10 else other for n in range(400)])
    frame = frame.rename({"version": "gold"}) if "," in other else frame
    for name, rows in {"all": frame, "one": frame.head(10)}.items():
        rows.write_csv(tmp_path / f"{name}.csv")
    everyone, one = (pk.read_events(tmp_path / f"{name}.csv") for name in ("all", "one"))
    model = pk.PlayerModel(minutes=0.001).fit(everyone)
    assert_close(model.embed(one), model.embed(everyone).loc[["p0"]])


def test_a_seed_repeats_in_an_empty_store_and_another_differs(model, frame, played, tmp_path, monkeypatch):
    expected = model.embed(played), model.segment(played)
    monkeypatch.setenv("PAPERKIT_HOME", str(tmp_path))
    log = pk.read_events(frame)
    again = pk.PlayerModel(minutes=0.02).fit(log)
    pd.testing.assert_frame_equal(again.embed(log), expected[0], check_exact=True)
    pd.testing.assert_frame_equal(again.segment(log), expected[1], check_exact=True)
    assert not np.allclose(pk.PlayerModel(1, minutes=0.02).fit(log).embed(log), expected[0], atol=0.01)


def test_what_is_unseen_is_tolerated_and_reported(model, frame, caplog):
    row = pl.int_range(pl.len())
    changed = frame.head(1000).with_columns(
        player="new " + pl.col("player"),
        event=pl.when(row % 4 == 0).then(pl.lit("fly")).otherwise("event"),
        map=pl.when(row % 2 == 0).then(pl.lit("moon")).otherwise("map"),
        pet=row % 3,
    )
    vectors = model.embed(pk.read_events(changed.drop("score")))
    assert np.isfinite(vectors).all(axis=None)
    expected = {"events": 0.25, "values": 0.5, "fields": 0.5, "new_fields": ["pet"], "absent_fields": ["score"]}
    assert vectors.attrs["unseen"] == expected
    assert "25.0% of events" in caplog.text


def test_one_event_and_a_hundred_thousand(frame):
    row = pl.int_range(pl.len())
    bot = frame.sample(100_000, with_replacement=True, seed=0).with_columns(
        player=pl.lit("bot"), time=pl.col("time").min() + row * timedelta(seconds=20)
    )
    log = pk.read_events(pl.concat([frame, bot]))
    vectors = pk.PlayerModel(minutes=0.005).fit(log).embed(log)
    assert {"bot", "late"} < set(vectors.index)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=0.3)


def test_timing_alone_tells_players_apart(events):
    rng, players, minutes = np.random.default_rng(0), [], []
    for player in range(80):
        hour, pace = rng.uniform(0, 24), np.exp(rng.uniform(-3, 2))
        for day in range(8):
            minutes += list(1440 * day + 60 * (hour + rng.normal(0, 0.4)) + (pace * rng.gamma(6, 1 / 6, 6)).cumsum())
            players += [f"p{player}"] * 6
    earlier, later = earlier_and_later(pk.read_events(events(players, minutes)))
    model = pk.PlayerModel(minutes=0.01).fit(earlier)
    assert (retrieval_ranks(model.embed(earlier), model.embed(later)) == 1).mean() > 0.7


def test_thousands_of_item_ids_tell_players_apart(events, tmp_path):
    rng = np.random.default_rng(0)
    items = np.concatenate([rng.choice(rng.choice(4000, 25), 40) for _ in range(200)])
    frame = events([f"p{n // 40}" for n in range(8000)], [n % 40 for n in range(8000)], item_id=items)
    earlier, later = earlier_and_later(pk.read_events(frame))
    pk.PlayerModel(minutes=0.005).fit(earlier).save(tmp_path / "model")
    model = pk.load(tmp_path / "model")
    assert (retrieval_ranks(model.embed(earlier), model.embed(later)) == 1).mean() > 0.9


def test_similar_players_are_alike_and_match_the_vectors(model, played, truth):
    found, vectors = model.similar(played, "007", 5), model.embed(played)
    gaps = (truth["skill"] - truth["skill"]["007"]).abs()
    assert gaps[found.index].mean() < gaps.mean() / 2
    unit = vectors.div(np.linalg.norm(vectors, axis=1), axis=0)
    assert list(found.index) == list((unit @ unit.loc["007"]).nlargest(6).index[1:])
    with pytest.raises(pk.PaperkitError, match="no player '7'"):
        model.similar(played, 7)


def test_segments_recover_planted_styles_and_name_them(played, truth):
    early = played.before(played.spans().with_columns(cutoff=pl.col("first") + timedelta(days=3)))
    model = pk.PlayerModel(minutes=0.02).fit(early)
    members, about = model.segment(early, 3).loc[truth.index], model.describe_segments(3)
    assert adjusted_rand_score(truth["style"], members["segment"]) > 0.9
    assert members["name"][truth["style"] == "fighter"].mode()[0].startswith("high fight share")
    assert (about["stability"] > 0.85).all()
    assert not about.attrs["continuum"]
    assert about["players"].is_monotonic_decreasing
    with pytest.raises(pk.PaperkitError, match="no solution with 40 segments"):
        model.segment(early, 40)


@pytest.mark.parametrize("encoder", ["structured", "text"])
def test_a_saved_model_gives_the_same_outputs(played, encoder, tmp_path):
    model = pk.PlayerModel(minutes=0.005, encoder=encoder, segments=14).fit(played)
    model.save(tmp_path / "a model")
    loaded = pk.load(tmp_path / "a model")
    for method in ("embed", "segment", "segment_space"):
        pd.testing.assert_frame_equal(getattr(loaded, method)(played), getattr(model, method)(played), check_exact=True)
    pd.testing.assert_frame_equal(loaded.describe_segments(), model.describe_segments())
    assert len(loaded.describe_segments()) == 14
    assert {path.suffix for path in (tmp_path / "a model").iterdir()} == {".json", ".safetensors"}


def test_saving_replaces_only_a_model_and_damage_is_noticed(model, tmp_path):
    model.save(tmp_path)
    model.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(pk.PaperkitError, match=r"'notes\.txt', which saving would delete"):
        model.save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    (tmp_path / "space.json").write_text((tmp_path / "space.json").read_text().replace("0", "1"))
    with pytest.raises(pk.PaperkitError, match="damaged"):
        pk.load(tmp_path)


def test_mistakes_get_a_clear_message(model, played, frame, log):
    mistakes = {
        "another game": lambda: model.embed(log),
        "Too few players": lambda: pk.PlayerModel().fit(played.sample(players=8)),
        "has not been fitted": lambda: pk.PlayerModel().embed(played),
        "must come from read_events": lambda: model.embed(frame),
        "minutes must be": lambda: pk.PlayerModel(minutes=0),
        "no saved model": lambda: pk.load("nowhere"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(pk.PaperkitError, match=message):
            mistake()


def test_labels_need_no_torch():
    code = "import sys, paperkit as pk; pk.churn_labels; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_number_of_threads_changes_no_byte_of_a_model(days, tmp_path):
    days().write_csv(tmp_path / "log.csv")
    for count in "12":
        names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT")
        environment = os.environ | dict.fromkeys(names, count) | {"PAPERKIT_HOME": str(tmp_path / f"home{count}")}
        command = [sys.executable, "-m", "paperkit", "fit", "log.csv", "--minutes", "0.02", "--out", count]
        subprocess.run(command, env=environment, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "1/entry.json").read_text() == (tmp_path / "2/entry.json").read_text()
