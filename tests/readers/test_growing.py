"""A folder that is read day by day gives the log that reading it afresh gives."""

from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from paperkit.events import growing, partitions
from paperkit.events.growing import GrowingFolder
from paperkit.events.reading import read_events, read_source

PLAYER, TIME = pl.col("player"), pl.col("time")
# What happens to the last file, and whether its events can then be added to the stored ones.
CHANGES = {
    "nothing": (lambda last, earlier: last, True),
    "late events": (
        lambda last, earlier: pl.concat([last, earlier[-9:].with_columns(TIME + timedelta(seconds=1))]),
        True,
    ),
    "an empty field": (lambda last, earlier: last.with_columns(level=None), True),
    "an outage before it": (lambda last, earlier: last.with_columns(TIME + timedelta(days=3)), True),
    "most players unseen": (lambda last, earlier: last.filter(PLAYER < "abp030x"), True),
    "no ids": (lambda last, earlier: last.with_columns(pl.when(PLAYER < "abp150x").then(PLAYER)), True),
    "an overlap": (lambda last, earlier: pl.concat([earlier, last]), False),
    "another spelling of ids": (lambda last, earlier: last.with_columns(PLAYER.str.to_uppercase()), False),
    "another spelling of events": (lambda last, earlier: last.with_columns(pl.col("event").str.to_uppercase()), False),
    "a renamed column": (lambda last, earlier: last.rename({"player": "user_id"}), False),
    "a new field": (lambda last, earlier: last.with_columns(pet=pl.int_range(pl.len()) % 3), False),
    "a missing time": (lambda last, earlier: last.with_columns(pl.when(pl.int_range(pl.len()) > 0).then(TIME)), False),
}


@pytest.fixture
def morning(tmp_path, monkeypatch):
    """Reads the folder. Returns the files that were parsed, and whether they were appended."""
    appended, real = [], growing.append
    monkeypatch.setattr(growing, "append", lambda *arguments: appended.append(real(*arguments)) or appended[-1])
    (tmp_path / "log").mkdir()

    def read():
        appended.clear()
        log = read_source(
            tmp_path / "log", {}, None, folder := GrowingFolder(tmp_path / "cache", frozenset({"level", "pet"}))
        )
        folder.prune()
        if folder.new != {path.name for path in (tmp_path / "log").iterdir()}:
            afresh = read_events(tmp_path / "log")
            events = (each.scan().drop("row").sort("player", maintain_order=True).collect() for each in (log, afresh))
            assert_frame_equal(*events)
            assert_frame_equal(log.players, afresh.players)
            assert log.coverage == afresh.coverage
            assert [log.report[key] for key in ("event_counts", "repairs")] == [
                afresh.report[key] for key in ("event_counts", "repairs")
            ]
        return folder.new, any(appended)

    return read


@pytest.fixture
def files(days, tmp_path, morning):
    def lettered(chosen):
        return days(chosen).with_columns(pl.format("ab{}x", "player").alias("player"))

    lettered(range(12)).write_csv(tmp_path / "log/1.csv")
    lettered([12]).write_csv(tmp_path / "log/2.csv")
    return lettered([13]), lettered([12])


@pytest.mark.parametrize("name", CHANGES)
def test_a_new_file_alone_is_parsed_and_the_log_is_the_same(morning, files, tmp_path, name):
    change, is_appended = CHANGES[name]
    assert morning() == ({"1.csv", "2.csv"}, False)
    change(*files).write_csv(tmp_path / "log/3.csv")
    assert morning() == ({"3.csv"}, is_appended)


def test_files_that_change_or_go_and_a_cache_that_does_not_pile_up(morning, files, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "ROWS", 1500)
    morning()
    assert morning() == (set(), False)
    files[0].write_csv(tmp_path / "log/3.csv")
    assert morning() == ({"3.csv"}, True)
    files[1][::2].write_csv(tmp_path / "log/2.csv")
    assert morning() == ({"2.csv"}, False)
    (tmp_path / "log/1.csv").unlink()
    assert morning() == (set(), False)
    assert len(list((tmp_path / "cache").iterdir())) == 3  # two files and a log


def test_a_later_sign_in_claims_earlier_anonymous_events(morning, files, tmp_path):
    for path in (tmp_path / "log").iterdir():
        rows = pl.read_csv(path).with_columns(device_id="phone " + PLAYER)
        rows.with_columns(pl.when(files[0]["player"][0] != PLAYER).then(PLAYER)).write_csv(path)
    morning()
    files[0].with_columns(device_id="phone " + PLAYER).write_csv(tmp_path / "log/3.csv")
    assert morning() == ({"3.csv"}, False)


def test_a_column_that_was_not_kept_is_parsed_again_once_it_matters(morning, files, tmp_path):
    for path in (tmp_path / "log").iterdir():
        pl.read_csv(path).with_columns(device_id="phone " + PLAYER).write_csv(path)
    morning()
    assert not [path for path in tmp_path.glob("cache/*/*.parquet") if "phone " in pl.read_parquet(path).write_csv()]
    files[0].with_columns(device_id="phone " + PLAYER, player=None).write_csv(tmp_path / "log/3.csv")
    assert morning() == ({"1.csv", "2.csv", "3.csv"}, False)
    assert morning() == (set(), False)  # which compares it with a fresh reading


def test_ids_that_were_respelt_earlier_stay_one_player(morning, files, tmp_path):
    files[1].with_columns(PLAYER.str.to_uppercase()).write_csv(tmp_path / "log/2.csv")
    morning()
    files[0].filter(files[0]["player"][0] == PLAYER).with_columns(PLAYER.str.to_uppercase()).write_csv(
        tmp_path / "log/3.csv"
    )
    assert morning() == ({"3.csv"}, False)
