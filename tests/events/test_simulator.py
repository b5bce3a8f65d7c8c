import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from paperkit import PaperkitError, read_events
from paperkit.analysis.disorder import clock_disorder
from paperkit.events.simulator import Simulation, simulate, simulated_log, simulated_truth, writing
from paperkit.events.simulator.play import play
from paperkit.events.simulator.population import draw_players
from paperkit.papers.profiles import SMOKE

SIGNALS = ("count_signal", "value_signal", "order_signal")
EVENT = pl.col("event")
PLACE = pl.int_range(pl.len()) / pl.len()
PROBES = {
    "count_signal": [(name == EVENT).mean() for name in ("social_action", "ad_impression", "quest_progress")]
    + [pl.len()],
    "value_signal": [pl.col("level").min().log(), pl.col("coins").mean(), (pl.col("response") == "open").mean()],
    "order_signal": [PLACE.filter(EVENT == "game_start").mean() - PLACE.filter(EVENT == "popup").mean()],
}


def visibility(**strengths):
    """For each channel, the strongest rank correlation of a session's probe with its player's session count."""
    settings, rng = Simulation(players=5000, sessions=3, **strengths), np.random.default_rng(0)
    players = draw_players(settings, 0, settings.players, rng)
    events = play(players, settings, rng)
    found = {}
    for channel, probes in PROBES.items():
        named = [probe.alias(str(i)) for i, probe in enumerate(probes)]
        table = events.group_by("who", "visit").agg(named).to_pandas()
        table["count"] = players["sessions"].to_numpy()[table["who"]]
        found[channel] = table.drop(columns=["who", "visit"]).corr("spearman")["count"].drop("count").abs().max()
    return found


@pytest.mark.parametrize("on", [None, *SIGNALS])
def test_engagement_shows_only_through_the_signals_that_are_on(on):
    found = visibility(**{name: float(name == on) for name in SIGNALS})
    assert {name for name, strength in found.items() if strength > 0.06} == {on} - {None}


@pytest.mark.parametrize(("strength", "low", "high"), [(1.0, 0.4, 0.9), (0.0, 0.0, 0.01)])
def test_personas_overlap_and_can_be_turned_off(strength, low, high):
    players = draw_players(Simulation(personas=strength), 0, 5000, np.random.default_rng(0))
    explained = players.select(pl.col("skill").mean().over("persona").var() / pl.col("skill").var()).item()
    assert low <= explained < high
    assert players["persona"].n_unique() == (8 if strength else 7)


def test_activity_is_geometric_with_the_mean_asked_for():
    counts = draw_players(Simulation(sessions=3), 0, 50_000, np.random.default_rng(0))["sessions"]
    assert counts.mean() == pytest.approx(3, rel=0.03)
    assert [(counts == k).mean() for k in (1, 2, 3)] == pytest.approx([1 / 3, 2 / 9, 4 / 27], abs=0.02)


def test_order_noise_scrambles_and_loses_times_until_turned_off():
    noisy, clean = (Simulation(players=100, order_noise=noise) for noise in (1.0, 0.0))
    assert clock_disorder(simulated_log(noisy))["out_of_order"].item() > 0.02
    assert simulated_log(noisy).report["events_without_time"] > 0
    assert clock_disorder(simulated_log(clean))["out_of_order"].item() == 0
    assert simulated_log(clean).report["events_without_time"] == 0
    assert_frame_equal(
        simulated_log(clean).players.select("player", "sessions"), simulated_truth(clean).select("player", "sessions")
    )


def test_the_pipeline_has_things_to_remove_and_map(log):
    assert log.summary()["event_types"] == 12
    assert log.report["dropped"]["not among the events to keep"] > 0
    assert "device.model" in log.names("ignore")
    assert "social" in log.scan().collect()["popup_id"]


def test_chunks_repeat_for_a_seed_and_keep_the_truth_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_CHUNK_ACTIVITIES", 5000)
    logs = [
        read_events(simulate(Simulation(players=50, seed=seed), tmp_path / str(i))) for i, seed in enumerate((0, 0, 1))
    ]
    assert len(list((tmp_path / "0/events").iterdir())) == 3
    assert logs[0].players.height == 50
    assert logs[0].fingerprint == logs[1].fingerprint != logs[2].fingerprint
    assert not {"persona", "skill", "engagement", "true_time"} & {field.name for field in logs[0].fields}


def test_players_with_no_gameplay_play_no_round(log):
    idle = simulated_truth(SMOKE.structformer.population).filter(persona="no gameplay")["player"]
    seen = set(log.select(idle).scan().collect()["event"])
    assert "app_start" in seen
    assert "game_start" not in seen


def test_the_raw_events_read_the_same_as_json_lines(tmp_path):
    description = simulate(Simulation(players=20), tmp_path)
    from_parquet = read_events(description).scan().collect()
    (part,) = (tmp_path / "events").iterdir()
    pl.read_parquet(part).write_ndjson(part.with_suffix(".jsonl"))
    part.unlink()
    assert_frame_equal(read_events(description).scan().collect(), from_parquet, check_column_order=False)


def test_a_single_player_can_be_simulated(tmp_path):
    assert read_events(simulate(Simulation(players=1, sessions=1, activities=1), tmp_path)).players.height == 1


@pytest.mark.parametrize("settings", [{"players": 0}, {"order_noise": -1}, {"days": 1, "sessions": 50}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(PaperkitError):
        Simulation(**settings)
