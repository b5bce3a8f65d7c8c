"""Outages, quiet spells and wrong clocks. tests/players/test_short_logs.py has their effect on predictions."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import paperkit as pk

START = datetime(2024, 3, 1, tzinfo=UTC)  # a Friday


def outages(log):
    return [((start - START) / timedelta(days=1), (end - start).days) for start, end in log.coverage.outages]


@pytest.mark.parametrize(
    ("missing", "expected"),
    [([31, 32, 33], [(31, 3)]), ([12, 20, 21], [(12, 1), (20, 2)]), (range(14, 26), [(14, 12)])],
)
def test_missing_days_are_found_and_named(days, caplog, missing, expected):
    assert outages(pk.read_events(days(without=missing))) == expected
    assert "counts as nobody's absence" in caplog.text


def test_an_outage_may_start_at_any_hour_and_hold_a_stray_row(days):
    rows = pl.concat([days(without=[20, 21]), days([21]).head(1)]).with_columns(pl.col("time") + timedelta(hours=9))
    ((start, length),) = outages(pk.read_events(rows))
    assert (start, length) == (pytest.approx(20 + 9 / 24, abs=0.05), 2)


@pytest.mark.parametrize("length", [9, 16, 35])
def test_clean_logs_and_weekends_get_no_message(days, caplog, length):
    weekends = [day for day in range(35) if (START + timedelta(day)).weekday() > 4]
    for rows in (days(range(35 - length, 35)), days(range(35 - length, 35), without=weekends), days(range(length))):
        log = pk.read_events(rows)
        assert (outages(log), log.end()) == ([], rows["time"].max().replace(tzinfo=UTC))
    assert caplog.text == ""


def test_the_reference_logs_get_no_message(reference_data, caplog):
    for name in (
        "logs/dodge_the_mud.csv",
        "logs/herocoli.csv.gz",
        "tasks/mud-churn/events.parquet",
        "tasks/herocoli-stay/events.parquet",
        "tasks/soccer-role/events.parquet",
        "cases/month.csv.gz",
    ):
        log = pk.read_events(reference_data / name)
        assert [f.name for f in log.fields if "players' ids" in f.reason or "whole history" in f.reason] == []
    assert caplog.text == ""


@pytest.mark.parametrize("ahead", [[14], [1.5], [400], [0.9, 1.6, 2.2, 3, 3.7, 4.5, 6, 30]], ids=str)
def test_rows_from_the_future_move_neither_the_end_nor_the_labels(days, ahead):
    rows = days()
    stray = rows.head(len(ahead)).with_columns(time=pl.Series([rows["time"].max() + timedelta(d) for d in ahead]))
    clean, log = pk.read_events(rows), pk.read_events(pl.concat([rows, stray]))
    assert abs(log.end() - clean.end()) < timedelta(hours=2)
    assert pk.churn_labels(log)["label"].mean() == pytest.approx(pk.churn_labels(clean)["label"].mean(), abs=0.01)
    assert log.summary()["end"][:10] == "2024-04-04" and "The log ends at 2024-04-04" in log.report["notes"][0]


def test_one_wrong_clock_in_a_small_log(reference_data):
    log = pk.read_events(reference_data / "cases/one_event_from_the_future.csv")
    assert (log.summary()["events"], log.summary()["end"][:10]) == (91, "2024-03-24")
    assert pk.churn_labels(log)["label"].value_counts().to_dict() == {0: 10, 1: 10}


def test_labels_come_from_windows_with_no_outage(days):
    clean, log = pk.read_events(days()), pk.read_events(days(without=range(28, 33)))
    labels = pk.churn_labels(log)
    assert labels.equals(pk.churn_labels(clean, cutoff=START + timedelta(days=21)))
    ours, theirs = (pk.churn_labels(each, "3d", "7d").set_index("player") for each in (log, clean))
    assert len(ours) > 150 and ours.equals(theirs.loc[ours.index])


def test_a_named_cutoff_counts_the_days_that_the_log_covers(days):
    clean, log = pk.read_events(days()), pk.read_events(days(without=[16, 17, 18]))
    labels = pk.churn_labels(log, horizon="2d", cutoff="2024-03-16", active="all")
    assert set(labels["player"][labels["label"] == 0]) == set(days([15, 19])["player"]) & set(labels["player"])
    assert set(labels["player"]) == set(
        pk.churn_labels(clean, horizon="2d", cutoff="2024-03-16", active="all")["player"]
    )


def test_an_outage_that_spares_a_few_players_is_found(days):
    spared = days([24, 25, 26]).filter(pl.col("player").str.contains("[02468]0$"))
    assert outages(pk.read_events(pl.concat([days(without=[24, 25, 26]), spared]))) == [(24, 3)]


def test_a_small_log_has_outages_and_wrong_clocks_too(days):
    rows = days(without=range(20, 25)).filter(pl.col("player") < "p036")
    log = pk.read_events(pl.concat([rows, rows.tail(1).with_columns(pl.col("time") + timedelta(days=14))]))
    ((start, length),) = outages(log)
    assert (round(start), length, log.end()) == (20, 5, rows["time"].max().replace(tzinfo=UTC))


def test_the_tail_of_a_launch_is_part_of_the_log(events, caplog):
    visits = [
        (f"p{n}", 1440 * day + n)
        for day, count in enumerate([1000, 600, 20, 10, 5, 3, 3, 2, 1, 1])
        for n in range(count)
    ]
    assert pk.read_events(events(*zip(*visits, strict=True))).end() == START + timedelta(days=9) and caplog.text == ""


def test_a_description_can_say_that_the_log_is_complete(days, tmp_path):
    days(without=[20, 21]).write_csv(tmp_path / "log.csv")
    (tmp_path / "game.toml").write_text('path = "log.csv"\ncomplete = true')
    assert outages(pk.read_events(tmp_path / "game.toml")) == []
