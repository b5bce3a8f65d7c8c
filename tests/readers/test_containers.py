"""Containers, encodings and untidy files."""

import bz2
import gzip
import json
import lzma
from datetime import UTC, datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from paperkit import PaperkitError, read_events
from paperkit.readers.containers import limits
from tests.readers.saving import json_lines, tarred, workbook, zipped

CSV = """user_id,timestamp,event_name,level,mode
007,2024-03-01T10:00:00Z,start,1,café
7,2024-03-01T10:00:30Z,start,2.5,hard
007,2024-03-01T10:01:00Z,end,,"a, b"
9007199254740993001,2024-03-01T11:00:00Z,end,3,hard
"""
HEADER, *LINES = CSV.splitlines(keepends=True)
TABLE = pl.read_csv(CSV.encode(), schema_overrides={"user_id": pl.String}, try_parse_dates=True)
RECORDS = json.loads(json.dumps(TABLE.to_dicts(), default=str))
JSON_LINES = json_lines(RECORDS)
ROW = "a,1709287200,go\n"
PLAIN = "player,time,event\n" + ROW


def test_a_clean_file(read, rows):
    found = rows(read(CSV))
    assert found["player"].to_list() == ["007", "7", "007", "9007199254740993001"]
    assert found["time"][1] == datetime(2024, 3, 1, 10, 0, 30, tzinfo=UTC)
    assert found["level"].to_list() == [1, 2.5, None, 3]
    assert found["mode"].to_list() == ["café", "hard", "a, b", "hard"]


SAVED = {
    "log.csv.gz": gzip.compress(CSV.encode()),
    "log.csv.bz2": bz2.compress(CSV.encode()),
    "log.csv.xz": lzma.compress(CSV.encode()),
    "log.csv.zst": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "from_a_mac.zip": zipped(
        {"log.csv": CSV, "__MACOSX/._log.csv": b"\0\5\26\7", "notes.txt": "Dear all,\nhi, a, b\n"}
    ),
    "bars.csv": TABLE.write_csv(separator="|"),
    "spaces.txt": TABLE.write_csv(separator=" "),
    "padded.txt": "".join(
        f'  {row["user_id"]:22}{row["timestamp"]:28}{row["event_name"]:12}{row["level"] or "NULL":<8}"{row["mode"]}"\n'
        for row in [dict(zip(TABLE.columns, TABLE.columns, strict=True)), *RECORDS]
    ),
    "ruled.txt": HEADER.replace(",", " | ") + "---+---+---\n" + TABLE.write_csv(separator="|", include_header=False),
    "braces.csv": "{" + HEADER.strip().replace(",", "},{") + "}\n" + "".join(LINES),
    "told.csv": "sep=;\n" + TABLE.write_csv(separator=";", decimal_comma=True),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old_mac.csv": CSV.replace("\n", "\r"),
    "unmarked16.csv": CSV.encode("utf-16-le"),
    "decomposed.csv": CSV.replace("é", "e\u0301"),
    "marked [1].csv": CSV.encode("utf-8-sig"),
    "titled.csv": "Export of March\nDate:,2024-04-01,,,\n\n" + CSV + "\n,,,,\n\nMade by our tool\n",
    "commented.csv": "# rows of March\n" + CSV + "(4 rows)\n",
    "joined.csv": HEADER + LINES[0] + "\ufeff" + HEADER.upper() + "".join(LINES[1:]),
    "reordered.csv": HEADER + LINES[0] + TABLE[1:].select(TABLE.columns[::-1]).write_csv(),
    "spaced.csv": CSV.replace("user_id,timestamp", " User ID , TIMESTAMP").replace(",,", ",NULL,").replace(',"', ', "'),
    "trailing.csv": CSV.replace("\n", ",\n"),
    "commas.json": JSON_LINES.replace("\n", ",\n"),
    "printed.log": "".join(f"{record}\n" for record in RECORDS),
    "indented.json": "// March\n" + "".join(json.dumps(record, indent=1) for record in RECORDS),
    "wrapped.jsonl": json_lines({"data": record} for record in RECORDS),
    **{f"{way}.json": pd.DataFrame(RECORDS).to_json(orient=way) for way in ("columns", "index", "split", "table")},
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_reads_the_same(read, rows, name):
    found = rows(read(SAVED[name], name)).rename(lambda column: column.removeprefix("data."))
    assert_frame_equal(found, rows(read(CSV)))


def test_folders_and_globs_read_the_same(read, save, rows):
    first, second = TABLE[:2].write_csv(), TABLE[2:].rename({"user_id": "Player", "mode": " MODE"}).write_csv()
    days = save({"[a]/day2.csv": first, "[a]/day10.csv": second, "[a]/day2.csv.bak": first, "[a]/day11.csv": ""})
    for source in (days, days / "[a]/*.csv"):
        assert_frame_equal(rows(read_events(source)), rows(read(CSV)))
    skipped = {"[a]/day2.csv.bak": "not named like a log", "[a]/day11.csv": "empty"}
    assert read_events(days).report["skipped_files"] == skipped


def test_a_column_in_folder_names_is_kept(tmp_path, rows):
    TABLE.write_parquet(tmp_path / "polars", partition_by="event_name")
    pq.write_to_dataset(TABLE.to_arrow(), tmp_path / "arrow", partition_cols=["event_name"])
    for folder in ("polars", "arrow"):
        assert rows(read_events(tmp_path / folder))["event"].to_list() == ["end", "end", "start", "start"]


def test_one_file_for_each_event_type(read, rows):
    log = read(
        {
            "level_up_2024-03-01.csv": "pid,time,level\na,1709287200,1\nb,1709287201,2\n",
            "purchase_2024-03-01.csv": "pid,time,name\na,1709287260,sword\n",
            "players.csv": "pid,age\na,30\nb,31\nc,32\n",
        }
    )
    assert rows(log).select("event", "name").rows() == [("level_up", None), ("level_up", None), ("purchase", "sword")]
    assert log.report["skipped_files"] == {"players.csv": "no table of events (3 rows)"}


def test_a_type_column_is_the_event_if_files_share_its_values(read):
    def events(kind):
        files = {"ios.csv": f"pid,time,type\na,1709287200,{kind}\n", "web.csv": "pid,time,type,n\na,1709287200,go,1\n"}
        return read(files).report["event_counts"]

    assert (events("go"), events("other")) == ({"go": 2}, {"ios": 1, "web": 1})


def test_dates_in_file_names_are_no_events(read):
    log = read({f"plays {day}.csv": "pid,time\na,1709287200\n" for day in ("2024-03-01", "March 2", "3 (copy)")})
    assert log.report["event_counts"] == {"event": 3}


def test_a_table_of_players_is_not_taken_for_events(read):
    log = read({"events.csv": PLAIN, "users.csv": "player,created_at\na,2020-01-01\nb,2020-01-02\n"})
    assert (log.summary()["events"], list(log.report["skipped_files"])) == (1, ["users.csv"])


def test_a_file_without_the_player_column_is_counted(read):
    assert read({"1.csv": PLAIN, "2.csv": "time,event\n1709287200,go\n"}).report["dropped"] == {"no player": 1}


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["начало уровня", "покупка предмета", "выход из игры"]),
        ("cp932", ["レベルを開始する", "アイテムの購入", "ゲームを終了します"]),
        ("cp1252", ["größe ändern", "étape réussie", "5 €"]),
    ],
)
def test_older_encodings_are_guessed_and_reported(read, rows, encoding, names):
    log = read(("player,time,event\n" + "".join(f"a,1709287200,{name}\n" for name in names)).encode(encoding))
    assert rows(log)["event"].to_list() == names
    assert "encoding" in log.report["notes"][0] and log.report["encodings"] == [encoding]


def test_a_named_encoding_is_obeyed(read, rows):
    assert rows(read((PLAIN + "a,1709287200,łódź\n").encode("cp1250"), encoding="cp1250"))["event"][1] == "łódź"


@pytest.mark.parametrize(
    "text",
    [
        "user id  event name   timestamp\n a       level up     2024-03-01 10:00:00\n",
        'user time event\na 2024-03-01 10:00:00 "level up"\n',
    ],
)
def test_a_space_inside_a_cell_is_no_separator(read, rows, text):
    assert rows(read(text)).select("player", "event", pl.col("time").dt.hour()).rows() == [("a", "level up", 10)]


def test_an_accent_far_into_a_file_is_found(read, rows):
    assert rows(read((PLAIN + ROW * 70_000 + "a,1709287201,é\n").encode()))["event"][-1] == "é"


def test_a_repeated_column_name_gets_a_suffix(read, rows):
    text = "player,time,hit,hit_2,hit\na,1709287200,x,1,7\nb,1709287200,y,2,8\n"
    frame = pd.DataFrame([line.split(",") for line in text.split()[1:]], columns=text.split()[0].split(","))
    table = pa.Table.from_arrays([frame.iloc[:, place] for place in range(5)], list(frame.columns))
    for log in (read(text), read_events(frame), read_events(table)):
        assert rows(log).select("hit", "hit_2", "hit_3").row(0) == ("x", 1, 7)


def test_arrow_and_duckdb_read_as_a_frame_does(rows):
    arrow = TABLE.to_arrow()
    relation = duckdb.connect().from_arrow(arrow)
    for source in (arrow, arrow.to_batches()[0], relation):
        assert_frame_equal(rows(read_events(source)), rows(read_events(TABLE)))
    typed = relation.select("*, {'hp': length(event_name)} AS hero, to_minutes(length(event_name)) AS took")
    assert rows(read_events(typed)).select("hero.hp", "took").row(0) == (5, 300)
    with pytest.raises(PaperkitError, match="not a Series"):
        read_events(TABLE["mode"])


def test_text_stored_as_bytes(rows):
    frame = TABLE.with_columns(pl.col("timestamp").cast(pl.String)).with_columns(pl.col(pl.String).cast(pl.Binary))
    assert_frame_equal(rows(read_events(frame)), rows(read_events(TABLE)))


def test_a_pandas_frame_with_an_index_and_mixed_cells(rows):
    frame = pd.DataFrame({"player": [7, "007"], "more": [{"n": 1}, {"n": 2.5, "tags": ["a"]}]})
    found = rows(read_events(frame.set_index(pd.date_range("2024-03-01", periods=2, name="time"))))
    assert found.select("player", "more.n", "more.tags").rows() == [("7", 1, None), ("007", 2.5, ["a"])]


def test_every_visible_sheet_is_read(read, rows):
    day = datetime(2024, 3, 1)
    sheets = {name: [["player", "time"], [7, day], ["007", day.replace(hour=9)]] for name in ("login", "logout")}
    found = rows(read(workbook(**sheets), "log.xlsx"))
    assert found.select("player", "event", found["time"].dt.hour()).rows()[1:3] == [
        ("007", "login", 9),
        ("7", "logout", 0),
    ]


def test_nested_values_become_fields(read, rows):
    records = [{"player": "a", "time": 1_700_000_000 + i} for i in range(300)]
    records[-1] |= {
        "item": {"name": "sword \ud83d", "tags": ["rare", 'a, "b"']},
        "cart": [{"sku": "x", "extras": ["e", "f"]}, {"sku": "y", "extras": ["g"]}],
        "state": json.dumps({"deep": json.dumps({"hp": "low"})}),
        "pairs": [{"name": "colour", "value": "red"}],
    }
    found = rows(read("\n".join(map(json.dumps, records)), "log.jsonl")).drop(
        "player", "session", "time", "event", "row"
    )
    assert found.row(-1, named=True) == {
        "item.name": "sword ?",
        "item.tags": ["rare", 'a, "b"'],
        "cart.sku": ["x", "y"],
        "cart.extras": ["e", "f", "g"],
        "state.deep.hp": "low",
        "pairs.colour": "red",
    }


def test_a_batch_of_events_shares_its_player(read, rows):
    batch = {"user_id": "a", "events": [{"ts": 1709287200, "name": "go"}, {"ts": 1709287201, "name": "stop"}]}
    assert rows(read(json_lines([batch]), "log.jsonl")).select("player", "event").rows() == [("a", "go"), ("a", "stop")]


def test_an_events_own_list_is_no_batch(read):
    record = {"player": "a", "time": 1709287200, "items": [{"name": "x", "time": 3}, {"name": "y", "time": 4}]}
    assert read(json.dumps(record)).summary()["events"] == 1


def test_json_is_read_across_the_pieces_of_a_large_file(read, monkeypatch):
    monkeypatch.setattr(limits, "LINE", 2**18)
    monkeypatch.setattr(limits, "BATCH_CELLS", 5000)
    records = [{"player": f"p{n % 7}", "time": 1709287200 + n, "note": "é" * (n % 90)} for n in range(9000)]
    for text in (json_lines(records), json.dumps(records), json.dumps({"events": records, "next": {"page": 2}})):
        assert read(text, "log.json").summary()["events"] == 9000


@pytest.mark.parametrize(
    ("lines", "values"),
    [
        ('a,1709287200,"{\\"x\\": \\"1, 2\\"}"\nb,1709287200,\n', ["1, 2", None]),
        ('a,1709287200,"Hi" said he\nb,1709287200,6" nail\n', ['"Hi" said he', '6" nail']),
        ("a,1709287200,x\n" + "b,1709287200\n" * 3, ["x", None, None, None]),
    ],
)
def test_loose_csv(read, rows, lines, values):
    assert rows(read("player,time,note\n" + lines))[:, -1].to_list() == values


def test_separators_inside_cells_do_not_mislead(read):
    assert read("player\ttime\ttags\n" + "a\t1709287200\t[1, 2, 3, 4, 5, 6]\n" * 3).summary()["events"] == 3


def test_snowplows_file_has_no_header(read, rows):
    cells = dict.fromkeys(range(1, 132), "") | {16: "007", 55: "jump", 125: "2024-03-01 10:00:00.000", 127: "event"}
    log = read("".join("\t".join((cells | {55: act}).values()) + "\n" for act in ("jump", "run")), "part-0")
    assert rows(log).select("player", "event").rows() == [("007", "jump"), ("007", "run")]


BROKEN = {
    "wide.csv": (PLAIN + "a,1709287200,go,3\n" + ROW, "Line 3 of wide.csv has 4 cells under a header of 3"),
    "short.csv": (PLAIN + ROW + "a,17092", "Line 4 of short.csv has 2 cells.*truncated"),
    "junk.csv": (PLAIN + "\njunk\n" + ROW, "Line 4 of junk.csv has 1 cell"),
    "quote.csv": (PLAIN + 'a,1709287200,"go\n' + ROW, "Line 3 of quote.csv opens a quote"),
    "time.csv": ("Title\n" + PLAIN + "a,yesterday,go\n" + ROW, "Line 4 of time.csv has 'yesterday' in column 'time'"),
    "cut.jsonl": (json_lines(RECORDS[:2]) + '{"user_id": "a", "ti', "Line 3 of cut.jsonl.*truncated"),
    "open.jsonl": (json_lines(RECORDS[:1]) + '{"a":\n' + json_lines(RECORDS[1:2]), "Line 2 of open.jsonl"),
    "word.jsonl": (json_lines(RECORDS[:1]) + "12\n" + json_lines(RECORDS[1:2]), "Line 2 .* not a JSON object"),
    "first.jsonl": ('{"a" 1}\n' + json_lines(RECORDS[:2]), "Line 1 of first.jsonl is not valid JSON"),
    "array.json": (json.dumps(RECORDS[:2])[:-1], "Line 1 of array.json.*truncated"),
    "in.zip": (zipped({"a/b.csv": PLAIN + "a\n" + ROW}), "Line 3 of in.zip/a/b.csv"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_line_is_named_or_skipped(read, name):
    content, message = BROKEN[name]
    with pytest.raises(PaperkitError, match=f"{message}.*skip_broken"):
        read(content, name)
    log = read(content, name, skip_broken=True)
    assert (log.summary()["events"], log.report["dropped"]) == (2, {"a broken line": 1})


def test_two_stray_quotes_do_not_swallow_rows(read):
    with pytest.raises(PaperkitError, match="Line 3 "):
        read(PLAIN + 'a,1709287200,"go\n' + ROW + 'a,1709287200,go"\n')


def _packed(times):
    return gzip.compress(_packed(times - 1)) if times else PLAIN.encode()


BAD = [
    ("", "is empty"),
    (" \n\n", "is empty"),
    ("[]", "is empty"),
    (gzip.compress(b""), "is empty"),
    ("player,time\n", "no events"),
    ("Mar 4 09:00:00 host a came\nMar 4 09:00:01 host a went away\n", "does not know"),
    ("who=a at=2024-03-01 did=go, far\nwho=b at=2024-03-01 did=stop\n", "format that paperkit does not know"),
    (b"player,time,event\n" + "a,1709287200,é\n".encode() * 80_000 + b"a,1709287200,\xe9\n", "not all in utf-8"),
    (gzip.compress(CSV.encode())[:-20], "truncated"),
    (zipped({"log.csv": CSV})[:-30], "truncated"),
    (workbook(a=[["player"]])[:-300], "truncated"),
    (b"PAR1 and no more", "truncated"),
    (bytes(range(256)) * 9, "not a kind of file"),
    (zipped({"photo.png": "x"}), "no log files.*photo.png"),
    (PLAIN + "x" * (limits.LINE + 1), "Line 3 .* longer than the limit"),
    ('{"a": "' + "x" * (limits.LINE + 9), "Line 1 .* longer than the limit"),
    ('{"a":' * 70 + "1" + "}" * 70, "deeper than the limit of 64"),
    ('{"a":' + "[" * 10**5, "deeper than the limit"),
    (PLAIN + "a,1709287200,{'a':" + "{'a':" * 70 + "1" + "}" * 71, "Line 3 .* deeper"),
    (",".join(f"c{n}" for n in range(limits.FIELDS + 1)), "limit of 10,000 fields"),
    (_packed(limits.ARCHIVE_DEPTH + 1), "packed more than"),
]


@pytest.mark.parametrize(("content", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_input_names_its_cause(read, content, message):
    with pytest.raises(PaperkitError, match=message):
        read(content)


def test_an_object_with_too_many_keys_can_be_left_closed(save):
    record = {"player": "a", "time": 1709287200, "bag": dict.fromkeys(range(limits.FIELDS + 1), 1)}
    folder = save({"log.json": json.dumps(record), "log.toml": 'path = "log.json"\nkinds.bag = "ignore"'})
    assert [(field.name, field.kind) for field in read_events(folder / "log.toml").fields] == [("bag", "ignore")]


def test_expansion_is_limited_over_all_members(read, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION", 10**6)
    monkeypatch.setattr(limits, "EXPANSION", 10)
    part = PLAIN + " " * 400_000
    for content in (
        gzip.compress(part.encode() * 3),
        zipped({f"{n}.csv": part for n in range(3)}),
        workbook(a=[["x" * n] for n in range(2000)]),
    ):
        with pytest.raises(PaperkitError, match="unpacks to more than the limit"):
            read(content)


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_a_members_name_is_never_a_path(read, tmp_path, monkeypatch, pack):
    monkeypatch.setenv("PAPERKIT_HOME", str(tmp_path / "a/b/home"))
    names = [f"{tmp_path}/absolute.csv", *("../" * up + "relative.csv" for up in range(1, 8))]
    assert read(pack(dict.fromkeys(names, PLAIN))).summary()["events"] == len(names)
    assert not list(tmp_path.rglob("*.csv"))


def test_input_files_are_left_as_they_were(save):
    folder = save({"a.csv": SAVED["windows.csv"], "b.zip": SAVED["from_a_mac.zip"]})
    TABLE.write_parquet(folder / "c.parquet")

    def state():
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}

    before = state()
    assert read_events(folder).report["rows"] == 12
    assert state() == before
