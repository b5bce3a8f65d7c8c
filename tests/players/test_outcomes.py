import pandas as pd
import polars as pl
import pytest

import paperkit as pk
from paperkit.errors import Unsupported
from paperkit.events.label_files import read_labels
from paperkit.players.tasks import churn_task, retention_curve

DAY = 1440
PLAYS = {  # the minutes of each player's events
    "once": [0],
    "at the cutoff": [0, 2 * DAY],
    "just before it": [0, 2 * DAY - 1],
    "just inside": [0, 5 * DAY - 2, 5 * DAY - 1],
    "just outside": [0, 5 * DAY],
    "steady": [0, 3 * DAY, 4 * DAY, 8 * DAY],
    "new": [9 * DAY, 10 * DAY],
}


@pytest.fixture(scope="module")
def small(events):
    rows = [(player, minute) for player, minutes in PLAYS.items() for minute in minutes]
    return pk.read_events(events(*zip(*rows, strict=True), spend=[1.5 + n % 2 for n in range(len(rows))]))


def ones(labels):
    return set(labels["player"][labels["label"] == 1])


def test_a_window_includes_its_start_and_not_its_end(small):
    labels = pk.churn_labels(small, observe="2d", horizon="3d")
    assert list(labels) == ["player", "cutoff", "label"]
    assert ones(labels) == {"once", "just before it", "just outside"}
    assert labels.attrs["left_out"] == {"their window passes the end of the log": 1}


def test_a_calendar_cutoff(small):
    labels = pk.churn_labels(small, horizon="3d", cutoff="2024-03-05 12:00", active="2d")
    assert dict(labels[["player", "label"]].values) == {"steady": 1}
    assert labels.attrs["left_out"] == {"first seen after the cutoff": 1, "not seen in the 2 days before the cutoff": 5}
    latest = pk.churn_labels(small, horizon="12h")
    assert set(latest["player"]) - ones(latest) == {"new"}  # the log's last event counts


def test_cutoffs_with_no_zone_are_in_the_logs_zone(events):
    log = pk.read_events(events("aabb", [0, 9 * DAY, 5, 9 * DAY]), timezone="Asia/Tokyo")
    own = pd.DataFrame({"player": ["a"], "label": [1], "cutoff": ["2024-03-03 09:00"]})
    for labels in (pk.churn_labels(log, horizon="2d", cutoff="2024-03-03 09:00"), read_labels(own, log)[0]):
        assert set(labels["cutoff"]) == {pd.Timestamp("2024-03-03", tz="UTC")}


def test_retention(small):
    assert ones(pk.retention_labels(small, 4)) == {"just inside", "steady"}
    assert ones(pk.retention_labels(small, 4, rolling=True)) == {"just inside", "just outside", "steady"}
    day = retention_curve(small).set_index("day").loc[4]
    assert list(day) == pytest.approx([6, 2 / 6, 3 / 6, 6])


def test_future_sessions_and_sums(small):
    sessions, spend = (
        pk.future_labels(small, of, "2d", "3d").set_index("player")["label"] for of in ("sessions", "spend")
    )
    assert sessions[["once", "just inside", "steady"]].tolist() == [0, 1, 2]
    assert spend[["once", "at the cutoff", "just inside"]].tolist() == [0, 1.5, 4]


def test_labels_survive_parquet(small, tmp_path):
    (labels := pk.churn_labels(small, "2d", "3d")).to_parquet(tmp_path / "labels.parquet")
    assert pd.read_parquet(tmp_path / "labels.parquet").attrs == labels.attrs


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: pk.churn_labels(log, "5d", "30d"), "No player can be labelled"),
        (lambda log: pk.churn_labels(log, 5), "observe must be a length of time"),
        (lambda log: pk.churn_labels(log, "1d", cutoff="2024-03-03"), "not both"),
        (lambda log: pk.churn_labels(log, cutoff="03/04/2024"), "cutoff must be a time"),
        (lambda log: pk.retention_labels(log, 1, observe="2d"), "no less than observe"),
        (lambda log: pk.future_labels(log, "gold"), "no numeric field 'gold'"),
    ],
)
def test_mistakes(small, call, message):
    with pytest.raises(pk.PaperkitError, match=message):
        call(small)


def test_a_question_is_chosen_from_the_log_unless_named(played, small):
    assert churn_task(played).rarer >= 50
    named = churn_task(played, "5d", "4d")
    assert named.labels.equals(pk.churn_labels(played, "4d", "5d"))
    assert named.current == ["late"]
    with pytest.raises(Unsupported, match="Churn needs 15"):
        churn_task(small)


def test_churn_on_dodge_the_mud_is_the_reference_task(reference_data):
    labels = pk.churn_labels(pk.read_events(reference_data / "logs/dodge_the_mud.csv"), observe="5d", horizon="10d")
    expected = pl.read_csv(reference_data / "tasks/mud-churn/labels.csv")
    assert dict(labels[["player", "label"]].values) == dict(expected.select("player", "label").rows())
