import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from paperkit import PaperkitError, read_events

MOMENT = datetime(2024, 3, 13, 22, tzinfo=UTC)
EPOCH = 1710367200
SPELLINGS = [
    *(f"{EPOCH}{zeros}" for zeros in ("", ".0", ",0", "000", "000000", "000000000")),
    "1.7103672E+12",
    "638459640000000000",
    "20240313220000",
    "202403132200",
    "20240313T220000Z",
    "2024-03-13 22:00",
    "2024/3/13 22:00:00",
    "2024.03.13 22:00:00",
    "2024-03-13T22:00:00.0000000Z",
    "2024-03-13 22:00:00,000",
    "2024-03-13 22:00:00 UTC",
    "2024-03-13 22:00:00+00",
    "2024-03-14T03:30:00+05:30",
    "2024-03-13 17:00:00.000000 -0500",
    "2024-03-13T23:00+01:00[Europe/Berlin]",
    "2024-03-13 15:00:00 PDT",
    "13/03/2024 22:00",
    "13.03.24, 22:00:00",
    "13-03-2024 10:00 pm",
    "14/3/2024 12:00:00 AM +02:00",
    "13 March 2024 22:00",
    "13-Mar-24 10:00 PM",
    "Mar 13, 2024, 10:00:00\u202fPM",
    "Wed, 13 Mar 2024 22:00:00 GMT",
    "Wed Mar 13 22:00:00 2024",
    "Wed Mar 13 2024 23:00:00 GMT+0100 (Central European Standard Time)",
    "13/Mar/2024:22:00:00 +0000",
    "2024年3月13日 22:00",
]


@pytest.fixture
def times(read, rows):
    def run(*cells, **settings):
        return rows(read("player\ttime\n" + "".join(f"a\t{cell}\n" for cell in cells), **settings))["time"].to_list()

    return run


def test_every_spelling_can_share_a_column(times):
    assert dict(zip(SPELLINGS, times(*SPELLINGS), strict=True)) == dict.fromkeys(SPELLINGS, MOMENT)


@pytest.mark.parametrize(
    ("cells", "settings", "first"),
    [
        (["01/02/2024", "13/02/2024"], {}, "2024-02-01"),
        (["01/02/2024", "02/13/2024"], {}, "2024-01-02"),
        (["02/02/2024"], {}, "2024-02-02"),
        (["01/02/2024"], {"day_first": True}, "2024-02-01"),
        (["01/02/2024"], {"day_first": False}, "2024-01-02"),
        (["20240301"], {}, "2024-03-01"),
        (["45352.4166666667"], {}, "2024-03-01 10:00"),
        (["45352.5", "13/03/2024"], {}, "2024-03-01 12:00"),
        (["45352,5"], {"timezone": "Asia/Tokyo"}, "2024-03-01 03:00"),
        (["1709287200.123456"], {}, "2024-03-01 10:00:00.123456"),
        (["24|061 10:00:00.250"], {"time_format": "%y|%j %H:%M:%S.%f"}, "2024-03-01 10:00:00.250"),
        (["90", "95"], {"time_format": "s"}, "1970-01-01 00:01:30"),
        (["2024-07-01 12:00:00"], {"timezone": "Europe/Berlin"}, "2024-07-01 10:00"),
        (["2024-07-01 12:00:00Z"], {"timezone": "Europe/Berlin"}, "2024-07-01 12:00"),
        (["1709287200"], {"timezone": "Europe/Berlin", "local_epochs": False}, "2024-03-01 10:00"),
        (["1709287200"], {"timezone": "Europe/Berlin", "local_epochs": True}, "2024-03-01 09:00"),
        (["1709287200"], {"timezone": "UTC"}, "2024-03-01 10:00"),
        (["1709287200", "2024-07-01 12:00"], {"timezone": "Europe/Berlin"}, "2024-03-01 10:00"),
        (["20240301"], {"timezone": "Europe/Berlin"}, "2024-02-29 23:00"),
        (["2024-10-27 02:30"], {"timezone": "Europe/Berlin"}, "2024-10-27 00:30"),  # the hour that comes twice
        (["2024-03-31 02:30"], {"timezone": "Europe/Berlin"}, "2024-03-31 01:30"),  # and the one that is skipped
    ],
)
def test_what_a_column_and_the_settings_decide(times, cells, settings, first):
    assert times(*cells, **settings)[0] == datetime.fromisoformat(first).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (["01/02/2024 10:00", "03/02/2024 10:00"], {}, "'01/02/2024 10:00', are ambiguous.*day_first"),
        (["13/02/2024", "02/13/2024"], {}, "day first .* month first"),
        (["02/13/2024"], {"day_first": True}, "Line 2 "),
        (["2024-02-30 10:00:00"], {}, "Line 2 "),
        (["2024-03-01 10:00 CST"], {}, "Line 2 "),
        (["24-03-01"], {}, "time_format"),
        (["12", "90"], {}, "1970.*unit"),
        (["1970-01-20 18:48:07"], {}, "1970.*unit"),
        (["17092872000"], {}, "year 2511.*unit"),
        ([f"{EPOCH}000"], {"time_format": "s"}, 'milliseconds.*time_format = "ms"'),
        ([EPOCH], {"time_format": "ms"}, '1970.*seconds.*time_format = "s"'),
        ([EPOCH], {"timezone": "Mars/Olympus"}, "'timezone' must be a zone"),
        ([EPOCH], {"timezone": "Europe/Berlin"}, "epochs, which count in UTC.*local_epochs"),
        ([EPOCH], {"local_epochs": True}, "local_epochs needs the zone"),
        ([EPOCH, *[""] * 5], {}, "Only 1 of 6 events have a time"),
        ([EPOCH, EPOCH, *["2024-02-30"] * 3], {}, "Line 4 "),
        ([""], {}, "time column 'time'.*is empty"),
    ],
)
def test_a_doubtful_time_stops_the_reading(times, cells, settings, message):
    with pytest.raises(PaperkitError, match=message):
        times(*cells, **settings)


def test_another_file_can_settle_day_and_month(read):
    log = read({"1.csv": "player,time\na,01/02/2024\n", "2.csv": "player,time\na,13/02/2024\n"})
    assert log.summary()["start"] == "2024-02-01T00:00:00Z"


def test_a_few_wrong_clocks_count_as_missing(read):
    log = read("player,time\n" + f"a,{EPOCH}\n" * 5 + "a,0\n" * 4 + "a,86400\n")
    assert (log.summary()["start"], log.report["events_without_time"]) == ("2024-03-13T22:00:00Z", 5)
    assert "5 of 10 times" in log.report["notes"][0]


@pytest.mark.parametrize("cell", ["12024-03-13 22:00:00", "2024-02-30T10:00:00Z", "0000-00-00 00:00:00", "13/3/20244"])
def test_one_impossible_time_counts_as_missing(read, cell):
    log = read("player,time\n" + "a,2024-03-13 22:00\n" * 4 + f"a,{cell}\n")
    assert (log.summary()["end"], log.summary()["events"]) == ("2024-03-13T22:00:00Z", 5)
    assert log.report["events_without_time"] == 1 and cell in log.report["notes"][0]


def test_a_mixpanel_project_has_its_epochs_in_its_zone(read, rows):
    record = '{"event": "go", "properties": {"distinct_id": "a", "time": %d}}'
    assert rows(read(record % (EPOCH + 3600), timezone="Europe/Berlin"))["time"][0] == MOMENT


def test_a_stored_description_with_a_zone_for_utc_epochs_still_opens(save, rows, caplog):
    folder = save({"log.csv": f"player,time\na,{EPOCH}\n", "log.toml": 'path = "log.csv"\ntimezone = "Asia/Tokyo"'})
    assert rows(read_events(folder / "log.toml"))["time"][0] == MOMENT and "read as UTC" in caplog.text


def test_playfab_has_the_time_at_which_an_event_happened(read, rows):
    head = "EntityId,EventName,OriginalTimestamp,Timestamp\na,go,2024-03-13T22:00:00Z,2024-03-14T08:00:00Z\n"
    later = "".join(f"a,go,{none},2024-03-13T22:00:00Z\n" for none in ("", "0001-01-01T00:00:00"))
    assert rows(read(head + later))["time"].to_list() == [MOMENT] * 3


def test_typed_times_follow_the_same_rules(rows):
    naive = pl.DataFrame({"player": ["a"], "time": [MOMENT.replace(tzinfo=None)]})
    assert rows(read_events(naive, timezone="Asia/Tokyo"))["time"][0] == MOMENT - timedelta(hours=9)
    with pytest.raises(PaperkitError, match=r"1970.*unit"):
        read_events(naive.with_columns(time=pl.lit(EPOCH).cast(pl.Datetime("ns"))))


@pytest.mark.parametrize(
    "content",
    [
        "player,date,time\na,13.03.2024,22:00:00\n",
        f"player,time,timestamp\na,31.5,{EPOCH}\n",
        "pid,Time,Time_utc\na,2024-03-14 07:00:00,2024-03-13 22:00:00\n",
        "player,install_date,happened\na,2020-01-01,2024-03-13 22:00\n",
        "player,end_time,start_time\na,2024-03-13 23:00,2024-03-13 22:00\n",
        "player,time,ts\na,2020-01-01 10:00,2024-03-13 22:00\n" + "a,,2024-03-14 10:00\n" * 3,
        "player,mail.time,loggedTime\na,2020-01-01 10:00,2024-03-13 22:00\n" + "a,,2024-03-14 10:00\n" * 3,
        "player,Time (UTC)\na,2024-03-13 22:00\n",
    ],
)
def test_the_time_column_is_found(read, rows, content):
    assert rows(read(content))["time"][0] == MOMENT


def test_dates_alone_do_not_win_over_their_times(read):
    with pytest.raises(PaperkitError, match="TIME=seen"):
        read("player,date,seen\na,2024-03-01,2024-03-01 10:00\nb,2024-03-01,2024-03-01 11:00\n")


def test_the_machines_zone_does_not_matter(save, tmp_path):
    log = save("player,time\na,2024-03-13 22:00\nb,13 Mar 2024 10:00 pm\n")
    environment = os.environ | {"TZ": "Asia/Tokyo", "LC_ALL": "C", "PAPERKIT_HOME": str(tmp_path)}
    shown = subprocess.check_output([sys.executable, "-m", "paperkit", "inspect", log], env=environment, text=True)
    assert "2024-03-13T22:00:00Z to 2024-03-13T22:00:00Z" in shown


@pytest.mark.parametrize("numbers", [[EPOCH * 1000], [20240313220000], [EPOCH, 202403132200, EPOCH * 10**9]])
def test_integers_are_read_as_their_text_would_be(numbers):
    log = read_events(pl.DataFrame({"player": "a", "time": numbers, "event": "go"}))
    assert log.scan().collect()["time"].to_list() == [MOMENT] * len(numbers)
