"""Columns, rows and sessions."""

from dataclasses import asdict
from datetime import date, datetime
from inspect import signature

import numpy as np
import pandas as pd
import polars as pl
import pytest

from paperkit import PaperkitError, read_events
from paperkit.events import partitions
from paperkit.readers.description import Description
from tests.readers.saving import json_lines, workbook


def test_every_row_is_kept_or_counted(events, rows):
    log = read_events(events(["a", None, "a", "a", "b", "c"], [None, 1, 2, None, None, 3]))
    assert log.report["dropped"] == {"no player": 1, "no time in any of the player's rows": 1}
    assert log.report["events_without_time"] == 2
    assert log.report["rows"] == log.summary()["events"] + 2 == 6
    assert rows(log)["time"].dt.minute().to_list() == [2, 2, 2, 3]


def test_fifteen_minutes_start_a_session_and_ties_keep_file_order(events):
    log = read_events(events("aaaaa", [29.9, 0, 14.9, 0, 0], event=list("ezdyx")))
    assert log.scan().select("event", "session").collect().rows() == [*zip("zyxde", [0, 0, 0, 0, 1], strict=True)]


def test_partitions_hold_whole_players_in_order(monkeypatch, events):
    monkeypatch.setattr(partitions, "ROWS", 100)
    frame = events([f"p{i % 40}" for i in range(1000)], [(i * 7) % 90 for i in range(1000)])
    parts = list(read_events(frame).partitions())
    assert len(parts) > 5
    assert sum(part["player"].n_unique() for part in parts) == 40
    assert sorted(pl.concat(parts)["row"]) == list(range(1000))
    assert all(part.equals(part.sort("player", "time", "row")) for part in parts)


def test_a_sample_holds_whole_players(log):
    sample = log.sample(events=2000)
    assert 2000 <= sample.summary()["events"] < 2000 + log.players["events"].max()
    assert sample.scan().collect().height == sample.players["events"].sum()
    assert sample.fingerprint == log.sample(events=2000).fingerprint != log.fingerprint


def test_a_bot_does_not_crowd_a_sample(events):
    log = read_events(events([f"p{i}" for i in range(300)] + ["bot"] * 5000))
    assert log.outsized(1000) == ["bot"]
    assert log.sample(events=1000).players.height == 300
    assert log.sample(events=6000).players.height == 301


def test_the_session_gap_is_a_setting(events):
    frame = events("aaa", [0, 20, 140])
    assert [read_events(frame, session_gap=gap).summary()["sessions"] for gap in ("90s", "30m", "3h")] == [3, 2, 1]


def test_disorder_and_identical_rows_are_counted(events):
    report = read_events(events("aabaaa", [1, 0, 9, 5, 5, 5], level=[1, 1, 1, 1, 1, 2])).report
    assert (report["out_of_order"], report["identical_rows"], report["dropped"]) == (1 / 4, 1, {})


def test_only_true_redeliveries_are_merged(read, rows):
    def record(insert_id, event="go", time=1709287200, player="a"):
        return {"event": event, "properties": {"time": time, "distinct_id": player, "$insert_id": insert_id}}

    differing = [record("x", event="stop"), record("x", time=1709287201), record("x", player="b"), record("y")]
    log = read(json_lines([record("x"), *differing, record("x"), record(None), record(None)]), "log.jsonl")
    assert rows(log)["row"].to_list() == [0, 1, 2, 3, 4, 6, 7]
    assert (log.report["dropped"], log.report["identical_rows"]) == ({"delivered again": 1}, 1)


def test_an_event_id_that_names_the_kind_merges_nothing(events):
    frame = events("aaaaaa", [0, 0, 1, 2, 3, 4], event=list("xxxyyy"), event_id=list("111222"))
    log = read_events(frame)
    assert (log.summary()["events"], log.names("category")) == (6, ["event_id"])
    assert read_events(frame.drop("event")).report["event_counts"] == {"1": 3, "2": 3}
    assert read_events(frame.with_columns(event_id=pl.Series(list("uuvwxy")))).report["dropped"] == {
        "delivered again": 1
    }


def test_a_title_is_no_player(read):
    records = [
        {"EventName": "e", "EntityId": kind, "EntityType": kind, "Timestamp": "2024-03-01"}
        for kind in ("player", "title")
    ]
    log = read(json_lines(records), "log.jsonl")
    assert (log.players["player"].to_list(), log.report["dropped"]) == (["player"], {"no player": 1})


def test_gameanalytics_names_an_event_by_category_and_id(read):
    names = [("progression", "Start:1"), ("design", "jump"), ("session_end", None)]
    records = [{"data": {"category": c, "event_id": e, "user_id": "a", "client_ts": 1709287200}} for c, e in names]
    assert list(read(json_lines(records)).report["event_counts"]) == ["jump", "progression:Start:1", "session_end"]


def test_a_changed_file_is_read_again(save):
    path = save("player,time\na,1709287200\n")
    before = read_events(path)
    path.write_text("player,time\nb,1709287200\n")
    after = read_events(path)
    assert (before.fingerprint != after.fingerprint, after.players["player"][0]) == (True, "b")


def test_named_columns_beat_detected_ones(read, rows):
    log = read("player,time,event,who,what\nx,1709287200,e,a,b\ny,1709287200,f,c,d\n", player="who", event="what")
    assert rows(log).select("player", "event", "player_", "event_").row(0) == ("a", "b", "x", "e")


@pytest.mark.parametrize(
    ("content", "players"),
    [
        ("user_id,device_id,time\n,d,1709287200\n", ["d"]),
        ("game_user_id,time\nNone,1709287200\n12.0,1709287200\n", ["12"]),
        ("player,time\n7,1709287200\n7.0,1709287200\n1e3,1709287200\n", ["7", "7.0", "1e3"]),
        ('{"context": {"user": {"x": 1}, "userId": 9007199254740993001}, "ts": 1709287200}', ["9007199254740993001"]),
        ("a,1709287200\nb,1709287200\n", None),
    ],
)
def test_ids(read, rows, content, players):
    named = {} if players else {"player": "column 1", "time": "column 2"}
    assert rows(read(content, **named))["player"].to_list() == (players or ["a", "b"])


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("who,time\na,1709287200\n", {}, "no player column.*'who'.*PLAYER="),
        ("player,level\na,1\n", {}, "no time column.*TIME="),
        ("player,time\na,1709287200\n", {"event": "what"}, "no column 'what' for the event"),
        ("player,time\n,1709287200\n", {}, "no events with a player"),
        ("player,time\n9.0072E+18,1709287200\n", {}, "lost their last digits"),
        (workbook(a=[["player", "time"], [9.007199254740993e18, 1709287200]]), {}, "lost their last digits"),
        ("player,time\na,1709287200\n", {"session_gap": "soon"}, "'session_gap' must be a length of time"),
    ],
    ids=range(7),
)
def test_a_mistake_is_named(read, content, settings, message):
    with pytest.raises(PaperkitError, match=message):
        read(content, **settings)


def test_ids_in_floats_are_refused_once_they_are_rounded():
    with pytest.raises(PaperkitError, match="lost their last digits"):
        read_events(pl.DataFrame({"player": [2.0**53 + 2], "time": [1709287200]}))


def test_before_and_since_part_a_log_at_each_players_cutoff(events):
    log = read_events(events("aaabbc"))
    cutoffs = log.spans().with_columns(cutoff="last")
    earlier, later = log.before(cutoffs), log.since(cutoffs.to_pandas())
    assert earlier.players.select("player", "events").rows() == [("a", 2), ("b", 1)]
    assert later.players.select("player", "events").rows() == [("a", 1), ("b", 1), ("c", 1)]
    assert earlier.with_settings({"session_gap": "30s"}).players["sessions"].to_list() == [2, 1]


@pytest.mark.parametrize(
    "cutoff",
    ["2024-03-01 10:30", "1 Mar 2024 09:30 UTC", datetime(2024, 3, 1, 10, 30), np.datetime64("2024-03-01T10:30")],
)
def test_before_takes_any_spelling_in_the_logs_zone(read, cutoff):
    log = read("player,time\n7,2024-03-01 10:00\n7,2024-03-01 11:00\n", timezone="Europe/Berlin")
    for given in (cutoff, pd.DataFrame({"player": [7], "cutoff": [cutoff]})):
        assert log.before(given).summary()["end"] == "2024-03-01T09:00:00Z"
        assert log.since(given).summary()["start"] == "2024-03-01T10:00:00Z"
    assert log.before(date(2024, 3, 2)).summary()["events"] == 2
    with pytest.raises(PaperkitError, match="cutoff must be a time"):
        log.before("soon")


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize(
    ("players", "days", "cause"),
    [("aab", [2, 3, 2], "'a' has different labels or cutoffs"), ("ab", [2, None], "no time"), ("a", [None], "empty")],
)
def test_a_player_needs_exactly_one_cutoff(events, zone, players, days, cause):
    times = pl.Series([day and datetime(2024, 3, day) for day in days], dtype=pl.Datetime)
    cutoffs = pl.DataFrame({"player": list(players), "cutoff": times.dt.replace_time_zone(zone)})
    with pytest.raises(PaperkitError, match=cause):
        read_events(events("aabb")).before(cutoffs)


def test_every_setting_of_a_description_is_a_keyword(events, rows):
    assert set(signature(read_events).parameters) == {"source", *asdict(Description())}
    frame = events("aab", event=list("xyx"), item=[1, 2, 2])
    log = read_events(frame, events=["x"], dictionary={"item": {1: "hammer"}})
    assert rows(log)["item"].to_list() == ["hammer", "2"]


def test_a_date_and_a_time_of_day_are_joined_beside_other_columns_named_like_times(tmp_path):
    (tmp_path / "log.csv").write_text("player,date,time,ts\na,2024-03-01,10:00:00,3\na,2024-03-01,10:05:00,4\n")
    assert read_events(tmp_path / "log.csv").summary()["end"] == "2024-03-01T10:05:00Z"
