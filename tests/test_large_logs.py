"""The paths that a large log takes, on a small one with the limits turned down."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import paperkit as pk
from paperkit.analysis import baselines
from paperkit.events import partitions
from paperkit.papers.profiles import SMOKE
from paperkit.readers import profiling
from paperkit.readers.keys import first_values
from paperkit.tokenizers import aggregates, datasets


@pytest.fixture(scope="module")
def frame(log):
    return log.scan().select("player", "time", "event", "level", "score").collect()


@pytest.fixture
def scattered(frame, monkeypatch):
    monkeypatch.setattr(partitions, "ROWS", frame.height // 20)
    log = pk.read_events(frame.reverse())
    assert len(list(log.partitions())) > 16
    return log


def rows(log):
    return log.scan().collect().sort("player", maintain_order=True)


def test_a_small_sample_is_gathered_into_few_files_with_the_same_events(scattered):
    sample = scattered.sample(players=40)
    plain = scattered.select(sample.players["player"])
    assert len(list(sample.partitions())) < len(list(plain.partitions())) / 3
    assert (sample.fingerprint, sample.end()) == (plain.fingerprint, scattered.end())
    assert_frame_equal(rows(sample), rows(plain))
    cutoffs = plain.spans().select("player", cutoff="last")[::2]
    for cut in ("before", "since"):
        assert_frame_equal(rows(getattr(sample, cut)(cutoffs)), rows(getattr(plain, cut)(cutoffs)))


def test_dealing_in_two_passes_gives_the_same_partitions(frame, monkeypatch, tmp_path):
    monkeypatch.setattr(partitions, "ROWS", frame.height // 12)
    found = []
    for most in (100, 3):
        monkeypatch.setattr(partitions, "_MOST_OPEN", most)
        monkeypatch.setenv("PAPERKIT_HOME", str(tmp_path / str(most)))
        found.append(list(pk.read_events(frame).partitions()))
    assert len(found[0]) > 10
    for once, twice in zip(*found, strict=True):
        assert_frame_equal(once, twice)


def test_a_view_opens_only_its_players_files(scattered):
    assert len(scattered.select(scattered.players["player"][:1])._parts()) == 1
    assert scattered.select([]).scan().collect().columns == scattered.scan().collect_schema().names()


def test_an_id_on_every_row_is_judged_by_its_first_values(events, monkeypatch):
    monkeypatch.setattr(profiling, "_MOST_DISTINCT", 100)
    table = pl.LazyFrame({"id": [f"r{row}" for row in range(900)], "few": ["a"] * 899 + ["b"], profiling.OWNER: 0})
    assert [profiling.profile_column(table, column, 900).distinct for column in ("id", "few")] == [100, 2]
    log = pk.read_events(events("abc" * 300, event="x", **table.drop(profiling.OWNER).collect().to_dict()))
    assert log.names("category") == ["few"]


def test_a_tokenizer_is_fitted_on_a_sample_and_encodes_everyone(frame, monkeypatch):
    own_names = frame.with_columns(pl.col("event") + pl.col("player").str.slice(-2))
    monkeypatch.setattr(datasets, "_MOST_FITTED", 500)
    sessions = SMOKE.structformer.prepare(log := pk.read_events(own_names))
    assert len(sessions.tokenizer.categorical[0].values) < 150 < own_names["event"].n_unique()
    assert sessions.tokens.lengths.sum() == log.players["events"].sum()


@pytest.mark.parametrize("summarise", [aggregates.event_counts, aggregates.field_aggregates])
def test_aggregates_do_not_depend_on_their_pieces(sessions, summarise, monkeypatch):
    asked = (sessions.tokens, sessions.tokenizer, sessions.tokens.in_split("fit")[::-1])
    whole = summarise(*asked)
    monkeypatch.setattr(aggregates, "_EVENTS_TOGETHER", 700)
    pieced = summarise(*asked)
    assert not pieced.flags.owndata
    np.testing.assert_array_equal(pieced, whole, strict=True)


def test_token_baselines_do_not_depend_on_their_pieces(documents, monkeypatch):
    whole = baselines.token_baselines(documents, SMOKE.player2vec.objective)
    monkeypatch.setattr(baselines, "_TOKENS_TOGETHER", 900)
    assert baselines.token_baselines(documents, SMOKE.player2vec.objective).equals(whole)


@pytest.mark.parametrize("descending", [False, True])
def test_first_values_are_those_of_a_sort_of_every_row(descending):
    rng = np.random.default_rng(0)
    drawn = {name: rng.integers(most, size=900) for name, most in {"player": 300, "time": 4, "a": 3, "b": 9}.items()}
    rows = pl.DataFrame(drawn).with_columns(pl.col("time", "a", "b").replace(0, None), row=rng.permutation(900))
    ordered = pl.col("a", "b").sort_by("time", "row", descending=descending, nulls_last=True)
    expected = rows.group_by("player").agg(ordered.drop_nulls().first())
    assert expected["a"].has_nulls()
    assert_frame_equal(first_values(rows.lazy(), "player", ["a", "b"], descending), expected, check_row_order=False)
