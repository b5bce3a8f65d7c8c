import bz2
import csv
import gzip
import json
import lzma
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from paperkit import PaperkitError, read_events
from paperkit.events import reading

CSV = """user_id,timestamp,event_name,level,mode
007,2024-03-01T10:00:00Z,start,1,café
7,2024-03-01T10:00:30Z,start,2.5,hard
007,2024-03-01T10:01:00Z,end,,"a, b"
9007199254740993001,2024-03-01T11:00:00Z,end,3,hard
"""
TABLE = pl.read_csv(CSV.encode(), schema_overrides={"user_id": pl.String}, try_parse_dates=True)
JSON_LINES = "".join(json.dumps(row, default=str) + "\n" for row in TABLE.to_dicts())


def read(tmp_path, content, name="log.csv", **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_events(path, **options)


def rows(log):
    return log.scan().collect().sort("row")


def test_a_clean_file(tmp_path):
    found = rows(read(tmp_path, CSV))
    assert found["player"].to_list() == ["007", "7", "007", "9007199254740993001"]
    assert found["time"][1] == datetime(2024, 3, 1, 10, 0, 30, tzinfo=UTC)
    assert found["level"].to_list() == [1, 2.5, None, 3]
    assert found["mode"].to_list() == ["café", "hard", "a, b", "hard"]


SAVED = {
    "log.csv.gz": gzip.compress(CSV.encode()),
    "log.csv.bz2": bz2.compress(CSV.encode()),
    "log.csv.xz": lzma.compress(CSV.encode()),
    "log.csv.zst": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "log.jsonl": JSON_LINES,
    "log.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "log.tsv": TABLE.write_csv(separator="\t"),
    "semicolons.csv": TABLE.write_csv(separator=";"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "utf16.csv": CSV.encode("utf-16"),
    "marked [1].csv": CSV.encode("utf-8-sig"),
    "titled.csv": "Export of March\n\n" + CSV + "\n,,,,\n",
    "joined.csv": CSV.replace("\n7,", "\n" + CSV.splitlines()[0] + "\n7,"),
    "spaced.csv": CSV.replace("user_id,timestamp", " User ID , TIMESTAMP").replace(",,", ",NULL,"),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_reads_the_same(tmp_path, name):
    assert_frame_equal(rows(read(tmp_path, SAVED[name], name)), rows(read(tmp_path, CSV)))


def test_parquet_frames_folders_and_globs_read_the_same(tmp_path):
    expected = rows(read(tmp_path, CSV))
    (days := tmp_path / "days").mkdir()
    TABLE.write_parquet(tmp_path / "log.parquet")
    TABLE[:2].write_csv(days / "1.csv")
    TABLE[2:].write_csv(days / "2.csv")
    TABLE[2:].write_csv(days / "2.csv.bak")
    for source in (tmp_path / "log.parquet", TABLE, TABLE.to_pandas(), days, days / "*.csv"):
        assert_frame_equal(rows(read_events(source)), expected)


def test_files_of_different_containers_share_a_folder(tmp_path):
    TABLE[:2].write_parquet(tmp_path / "1.parquet")
    TABLE[2:].write_csv(tmp_path / "2.csv")
    assert_frame_equal(rows(read_events(tmp_path)), rows(read_events(TABLE)))


def test_a_column_in_folder_names_is_kept(tmp_path):
    TABLE.write_parquet(tmp_path / "polars", partition_by="event_name")
    pq.write_to_dataset(TABLE.to_arrow(), tmp_path / "arrow", partition_cols=["event_name"])
    for folder in ("polars", "arrow"):
        assert rows(read_events(tmp_path / folder))["event"].to_list() == ["end", "end", "start", "start"]


def test_separators_inside_cells_do_not_mislead(tmp_path):
    log = read(tmp_path, "player\ttime\ttags\n" + "a\t1709287200\t[1, 2, 3, 4, 5, 6]\n" * 3, "log.tsv")
    assert log.summary()["events"] == 3


def test_a_bot_does_not_crowd_a_sample(events):
    log = read_events(events([f"p{i}" for i in range(300)] + ["bot"] * 5000))
    assert log.outsized(1000) == ["bot"]
    assert log.sample(events=1000).players.height == 300
    assert log.sample(events=6000).players.height == 301


def test_a_nested_key_on_the_last_line_is_kept(tmp_path):
    lines = [{"player": "a", "time": 1_700_000_000 + i} for i in range(300)]
    lines[-1]["item"] = {"name": "sword", "tags": ["rare", "a, b"]}
    found = rows(read(tmp_path, "\n".join(map(json.dumps, lines)), "log.jsonl")).row(-1, named=True)
    assert (found["item.name"], found["item.tags"]) == ("sword", ["rare", "a, b"])


@pytest.mark.parametrize(
    "spelling",
    [
        "1709287200",
        "1709287200.0",
        "1709287200000",
        "1709287200000000",
        "1709287200000000000",
        "2024-03-01 10:00",
        "2024/03/01 10:00:00",
        "2024-03-01T10:00:00.000Z",
        "2024-03-01 10:00:00 UTC",
        "2024-03-01T12:00:00+02:00",
        "2024-03-01 05:00:00.000000 -0500",
    ],
)
def test_spellings_of_a_time_can_share_a_column(tmp_path, spelling):
    log = read(tmp_path, f"player,time\na,2024-03-01T10:00:00Z\nb,{spelling}\n")
    assert set(rows(log)["time"]) == {datetime(2024, 3, 1, 10, tzinfo=UTC)}


def test_every_row_is_kept_or_counted(events):
    log = read_events(events(["a", None, "a", "a", "b", "c"], [None, 1, 2, None, None, 3]))
    assert log.report["dropped"] == {"no player": 1, "no time in any of the player's rows": 1}
    assert log.report["events_without_time"] == 2
    assert log.report["rows"] == log.summary()["events"] + 2 == 6
    assert rows(log)["time"].dt.minute().to_list() == [2, 2, 2, 3]


def test_fifteen_minutes_start_a_session_and_ties_keep_file_order(events):
    log = read_events(events("aaaaa", [29.9, 0, 14.9, 0, 0], event=list("ezdyx")))
    assert log.scan().select("event", "session").collect().rows() == [*zip("zyxde", [0, 0, 0, 0, 1], strict=True)]


def test_partitions_hold_whole_players_in_order(monkeypatch, events):
    monkeypatch.setattr(reading, "_PARTITION_ROWS", 100)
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


def test_a_changed_file_is_read_again(tmp_path):
    before, after = read(tmp_path, CSV), read(tmp_path, CSV.replace("2.5", "2.6"))
    assert before.fingerprint != after.fingerprint
    assert rows(after)["level"][1] == 2.6


def test_named_columns_beat_detected_ones(tmp_path):
    found = rows(
        read(
            tmp_path, "player,time,event,who,what\nx,1709287200,e,a,b\ny,1709287200,f,c,d\n", player="who", event="what"
        )
    )
    assert found.select("player", "event", "player_", "event_").row(0) == ("a", "b", "x", "e")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("player,time\n", "no events"),
        ("who,time\na,1709287200\n", "no player column.*'who'.*PLAYER="),
        ("player,when\na,1709287200\n", "no time column.*TIME="),
        ("player,time\na,\n", "time column 'time'.*is empty"),
        ("player,time\na,01/02/2024 10:00\n", "'01/02/2024 10:00'.*row 1.*time_format"),
        ("player,time\na,20240301\n", "'20240301'.*time_format"),
        ("player,date,seen\na,2024-03-01,2024-03-01 10:00\nb,2024-03-01,2024-03-01 11:00\n", "TIME=seen"),
        ("player,time,x,x\na,1709287200,1,2\n", "more than one column named 'x'"),
        ("player,time\na,1709287200\na,1709287200\na,1709287200,3\n", "Line 4"),
        ('{"player": "a", "time": 1709287200}\n{"player": "a", "ti', "Line 2"),
        ('player,time,x\na,1709287200,"1,234"\nb,1709287200,5\n', "'x' has numbers with commas"),
        ("player,time,x\na,1709287200,2 273.5\nb,1709287200,5\n", "commas or spaces"),
        (gzip.compress(CSV.encode())[:-20], "cut off"),
        (b"PAR1 and no more", "cut off"),
        (b"PK\x03\x04", "zip archive"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, content, message):
    with pytest.raises(PaperkitError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("name", ["dodge_the_mud.csv", "herocoli.csv.gz", "soccer.parquet"])
def test_the_reference_logs(reference_data, name):
    with (reference_data / "expected.csv").open() as file:
        expected = next(row for row in csv.DictReader(file) if row.pop("file") == f"logs/{name}")
    summary = read_events(reference_data / "logs" / name).summary()
    assert {key: str(value).removesuffix("Z") for key, value in summary.items()} == expected
