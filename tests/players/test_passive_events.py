"""An uninstall or a notification is no play, so it changes no label, status or measure of activity."""

from datetime import timedelta

import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import paperkit as pk
from paperkit.papers.profiles import SMOKE
from paperkit.players.labels.status import Status
from paperkit.players.prediction.features import Features
from paperkit.players.schema import Schema
from paperkit.players.tasks import retention_curve


@pytest.fixture(scope="module")
def logs(frame):
    """The game as it is, and with a daily notification for everyone, which goes on after the log's last play."""
    days = pl.DataFrame({"day": [timedelta(days=day, minutes=12) for day in range(12)]})
    firsts = frame.group_by("player").agg(pl.col("time").min()).join(days, how="cross").sort("player", "day")
    sent = firsts.select("player", pl.col("time") + pl.col("day"), event=pl.lit("Push Notification Received"))
    gone = sent.filter(player="000").with_columns(player=pl.lit("gone"), time=pl.col("time").max() + timedelta(days=1))
    return pk.read_events(frame), pk.read_events(pl.concat([frame, sent, gone], how="diagonal"))


def test_they_stay_in_the_log_and_start_no_session(logs):
    plain, notified = logs
    assert notified.summary()["events"] == plain.summary()["events"] + 12 * 152
    assert notified.sessions().drop("events").filter(pl.col("player") != "gone").equals(plain.sessions().drop("events"))
    assert notified.played().players.equals(plain.players)
    assert SMOKE.structformer.prepare(notified).tokens.samples.equals(SMOKE.structformer.prepare(plain).tokens.samples)


@pytest.mark.parametrize(
    "make",
    [
        lambda log: pk.churn_labels(log, horizon="5d"),
        lambda log: pk.churn_labels(log, observe="3d", horizon="5d"),
        lambda log: pk.retention_labels(log, day=4, rolling=True),
        lambda log: pk.future_labels(log, horizon="5d", active="all"),
        retention_curve,
        lambda log: Status(5 * 86400).at(log, log.end()).drop("gone", errors="ignore"),
        lambda log: Status(5 * 86400, 3 * 86400).at(log, log.end()).drop("gone", errors="ignore"),
    ],
)
def test_they_end_no_absence(logs, make):
    assert_frame_equal(*map(make, logs))


def test_someone_who_is_only_sent_things_has_left(logs):
    log = logs[1]
    moment = log.spans().filter(player="gone")["first"].item()
    assert Status(5 * 86400).at(log, moment).loc["gone", "status"] == "left"


def test_they_are_no_activity_to_a_predictor(logs, model):
    cutoffs = logs[0].players.select("player", cutoff=logs[0].end() + timedelta(hours=1))
    state, names = model._fitted, ["days since last event", "number of sessions", "active days"]
    found = (Features.joined([*Features.each(state.viewer, state.space, log, cutoffs)]).measures[names] for log in logs)
    assert_frame_equal(*found)


def test_a_description_names_more_and_fewer_and_a_model_remembers(events):
    table = events("aaa", [0, 60, 120], event=["go", "gift", "uninstall"])
    told = ({}, {"passive_events": ["gift"]}, {"play_events": ["uninstall"]})
    assert [pk.read_events(table, **each).summary()["sessions"] for each in told] == [2, 1, 3]
    schema = Schema.of(pk.read_events(table, passive_events=["gift"]))
    assert schema.as_described(pk.read_events(table)).passive == ["gift", "uninstall"]
    assert schema.for_reading({})["passive_events"] == ["gift"]
