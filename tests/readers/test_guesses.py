"""A column's name is no fact: who sent an event, who is new, who the player is, and what a file or an object holds."""

import gzip
import io
import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import paperkit as pk
from paperkit.errors import ColumnError
from paperkit.players.tasks import retention_curve
from tests.readers.saving import delimited, json_lines

START, PLAYER, TIME = 1709287200, pl.col("player"), pl.col("time")
SENDERS = {
    "posthog": lambda who, time, name, sent: {
        **{"distinct_id": who, "timestamp": time, "event": name},
        "properties": {"$lib": "posthog-python" if sent else "posthog-unity"},
    },
    "segment": lambda who, time, name, sent: {
        **{"anonymousId": who, "timestamp": time, "event": name},
        "context_library_name": "analytics-node" if sent else "analytics-ios",
    },
    "mixpanel": lambda who, time, name, sent: {
        "event": name,
        "properties": {"distinct_id": who, "time": time, "mp_lib": "ruby" if sent else "unity"},
    },
    "adjust": lambda who, time, name, sent: {
        **{"adid": who, "created_at": time, "event_name": name},
        "activity_kind": "subscription" if sent else "event",
    },
}


@pytest.mark.parametrize("layout", SENDERS)
def test_what_a_server_sends_is_no_play_even_under_the_name_of_play(read, layout):
    events = [("win", False), ("buy", False), ("Comeback", True), ("buy", True)]
    text = json_lines(SENDERS[layout]("a", START + 86400 * n, *event) for n, event in enumerate(events))
    log = read(text)
    assert (log.report["layout"], log.passive, log.summary()["sessions"]) == (layout, ["Comeback", "buy (server)"], 2)
    assert read(text, play_events=["buy"]).passive == ["Comeback"]
    reported = [SENDERS[layout](f"p{n}", START + n, "win" if n else "page", bool(n)) for n in range(5)]
    assert read(json_lines(reported)).passive == []  # the server tells of nearly all play


def test_brazes_messages_are_no_play(read):
    names = ["go", "[Appboy] Push Notification Open", "[Braze] Campaign Conversion"]
    records = ({"user_id": "a", "event_time": START, "event_type": name, "amplitude_id": 1} for name in names)
    assert read(json_lines(records)).passive == names[1:]


@pytest.mark.parametrize("spelling", [pl.col("at"), pl.col("at").dt.date(), pl.col("at").dt.epoch("ms")])
def test_who_installed_before_the_log_is_not_new(days, spelling):
    rows = days().with_columns(at=TIME.min().over("player"))
    rows = rows.filter(datetime(2024, 3, 11) <= TIME).with_columns(installed_at=spelling)
    log = pk.read_events(rows.drop("at"))
    new = pk.read_events(rows.filter(pl.col("at") >= datetime(2024, 3, 11)).drop("at", "installed_at"))
    assert log.new_players().players.equals(new.players) and new.players.height < log.players.height
    assert retention_curve(log).equals(retention_curve(new))
    labels = pk.churn_labels(log, observe="3d")
    assert labels.equals(pk.churn_labels(new, observe="3d"))
    assert labels.attrs["left_out"]["installed before the log began"] == log.players.height - new.players.height


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Adelaide"])
def test_a_zone_moves_no_date_across_a_clock_change(days, zone):
    rows = days().with_columns((TIME + timedelta(days=12 * (zone != "America/New_York"))).dt.date())
    plain, zoned = pk.read_events(rows), pk.read_events(rows, timezone=zone)
    assert pk.retention_labels(plain)["label"].equals(pk.retention_labels(zoned)["label"])
    assert plain.before("2024-04-02").players.equals(zoned.before("2024-04-02").players)


def test_a_persons_name_is_neither_an_event_nor_a_field(read):
    people = [{"user_id": f"u{n}", "time": START + n, "data.name": f"Ann {chr(65 + n % 25)}son"} for n in range(30)]
    log = read({"joined.csv": delimited(people), "logins.csv": delimited([{"user_id": "u1", "time": START}])})
    assert (list(log.report["event_counts"]), log.names("category")) == (["joined", "logins"], [])
    alone = read(delimited(people).replace("data.name", "name"))
    assert list(alone.report["event_counts"]) == ["event"]


@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_seconds_typed_as_another_unit_get_advice_that_works(unit):
    rows = pl.DataFrame({"player": "a", "time": pl.Series([START, START + 60]).cast(pl.Datetime(unit))})
    with pytest.raises(pk.PaperkitError, match='--time-format "s"'):
        pk.read_events(rows)
    assert pk.read_events(rows, time_format="s").end() == datetime.fromtimestamp(START + 60, UTC)


def test_a_day_that_is_exported_again_with_a_new_column_counts_once(read, days):
    again = days([1]).with_columns(build=pl.int_range(pl.len()) % 2)
    log = read({"0.csv": days([0]).write_csv(), "1.csv": days([1]).write_csv(), "2.csv": again.write_csv()})
    assert log.summary()["events"] == days([0, 1]).height


@pytest.mark.parametrize("columns", [("white.user.id", "black.user.id"), ("winner_player_id", "loser_player_id")])
def test_two_players_a_row_are_asked_about(read, columns):
    text = delimited([dict(zip(columns, pair, strict=True)) | {"time": START} for pair in ("ab", "bc", "ac")])
    with pytest.raises(ColumnError, match="Which column is the player") as refusal:
        read(text)
    assert read(text, **refusal.value.columns).summary()["events"] == 3


def test_a_visit_with_a_list_of_actions_is_those_actions(read):
    actions = [{"type": "event", "eventAction": name, "timestamp": START + n} for n, name in enumerate(("go", "win"))]
    log = read(json.dumps([{"visitorId": "a", "serverTimestamp": START, "actionDetails": actions}]))
    assert log.report["event_counts"] == {"go": 1, "win": 1}


def test_a_files_content_decides_whether_it_is_a_log(read, days):
    days([0]).write_parquet(parquet := io.BytesIO())
    files = {"1.node-0": parquet.getvalue(), "2.out": days([1]).write_ndjson(), "3.data": days([2]).write_csv()}
    files |= {"4.z": gzip.compress(days([3]).write_csv().encode()), "3.bak": days([2]).write_csv(), "run.py": "x = 1"}
    log = read(files)
    assert (log.summary()["events"], set(log.report["skipped_files"])) == (days(range(4)).height, {"3.bak", "run.py"})


@pytest.mark.parametrize("files", [1, 4])
@pytest.mark.parametrize("place", [lambda n: {"bag": {f"item{n}": {"count": 1}}}, lambda n: {"params": {f"k{n}": 1}}])
def test_a_map_with_many_keys_is_left_out_and_the_rest_is_read(read, place, files):
    records = [
        {"player": f"p{n % 9}", "time": START + n, "event": "go", "level": n % 5} | place(n) for n in range(1200)
    ]
    log = read({f"{n}.json": json_lines(records[n::files]) for n in range(files)})
    assert ([field.name for field in log.fields], log.summary()["events"]) == (["level"], 1200)
    assert "has over 1,000 different keys" in log.report["notes"][0]


@pytest.mark.parametrize("name", ["ab_group", "experiment", "platform", "country"])
def test_an_attribute_stays_one_though_many_players_change_it(days, name):
    value = ((PLAYER.str.slice(1).cast(int) % 3 == 0) & (datetime(2024, 3, 15) < TIME)).cast(pl.String)
    log = pk.read_events(days().with_columns(value.alias(name)))
    assert (log.names("category"), list(log.attributes())) == ([], [name])


def test_a_group_is_one_in_any_case(events):
    table = pl.DataFrame({"player": list("abcd"), "country": ["us", "US", "US", "Us "]})
    assert set(pk.read_events(events("abcd"), attributes=table).attributes()["country"]) == {"US"}


def test_the_reference_cases(reference_data):
    def read(name, **settings):
        return pk.read_events(reference_data / "cases/reading" / name, **settings)

    counts = {
        "name_column_in_one_file": {"events": 90, "event_types": 2},
        "day_exported_again_with_new_column": {"events": 35},
        "matomo_visits.json": {"events": 15, "event_types": 3},
        "parquet_with_other_extension": {"events": 12, "players": 3, "event_types": 3},
        "amplitude_braze.jsonl": {"sessions": 120},
        "inventory_keys.jsonl.gz": {"events": 100_000},
    }
    for name, expected in counts.items():
        assert read(name).summary().items() >= expected.items(), name
    typed = read("seconds_typed_as_milliseconds.parquet", time_format="s").summary()
    assert (typed["start"], typed["end"]) == ("2026-03-02T09:00:00Z", "2026-03-04T11:02:00Z")
    with pytest.raises(ColumnError, match="Which column is the player"):
        read("two_players_a_row.jsonl")
    played = read("adjust_clicks_and_subscriptions.csv").played().scan().group_by("player").first().collect()
    assert played["event"].to_list() == ["install"] * 4
    labels = pk.churn_labels(read("posthog_server_events.jsonl.gz"))["label"]
    assert (len(labels), round(labels.mean(), 3)) == (214, 0.355)
    plain, zoned = (read("dates_across_clock_change.csv.gz", timezone=zone) for zone in (None, "Europe/Berlin"))
    assert pk.retention_labels(plain)["label"].equals(pk.retention_labels(zoned)["label"])
    assert read("veterans_with_install_time.csv.gz").new_players().players.height == 134
    assert "ab_group" in read("some_players_in_both_test_groups.csv.gz").attributes()
    assert read("hindsight.csv.gz").before("2026-04-01").names("category") == ["mode"]
    people = read(
        "phone_numbers_and_names.csv.gz", attributes=reference_data / "cases/reading/countries_in_mixed_case.csv"
    )
    assert people.names("number", "category") == ["level", "mode", "revenue", "ccy"]
    assert people.attributes()["country"].dropna().str.upper().nunique() == people.attributes()["country"].nunique()
