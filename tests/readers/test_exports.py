"""One event is one row, in its right place and with the game's own fields."""

import polars as pl
import pytest

from paperkit import read_events
from paperkit.events import partitions
from tests.readers.saving import delimited, json_lines

GA4 = "user_pseudo_id,event_timestamp,event_name,"
# Two events of one batch share a time and a name.
PLAYS = [("a", "win", 1, "easy"), ("a", "win", 2, "hard"), ("b", "win", 3, None), ("c", "quit", 4, "easy")]


def parameters(level, mode):
    return [f"level,,{level}", "ga_session_id,,5", *[f"time,{mode},"] * bool(mode)]


@pytest.mark.parametrize("shape", ["unnested", "in two files", "console"])
def test_a_row_for_each_parameter_is_one_event(read, rows, monkeypatch, shape):
    monkeypatch.setattr(partitions, "ROWS", 4)
    names = "event_params.key,event_params.value.string_value,event_params.value.int_value"
    header = GA4 + (names if shape == "console" else "key,string_value,int_value") + "\n"
    lines = [
        (",,," if place and shape == "console" else f"{player},1709287200000000,{event},") + parameter + "\n"
        for player, event, *fields in PLAYS
        for place, parameter in enumerate(parameters(*fields))
    ]
    parts = [lines[:4], lines[4:]] if shape == "in two files" else [lines]
    log = read({f"{n}.csv": header + "".join(part) for n, part in enumerate(parts)})
    assert rows(log).select("player", "event", *log.names("number", "category")).rows() == PLAYS
    assert log.report["dropped"] == {"part of an event on another row": len(lines) - 4}


def test_any_table_can_have_a_row_for_each_property_but_a_key_can_be_a_field(read, rows):
    def table(step):
        lines = (f"a,{1709287200 + n // step},go,{'xy'[n % 2]},{n}\n" for n in range(8))
        return "player,time,event,key,value\n" + "".join(lines)

    assert rows(read(table(2))).select("x", "y").rows() == [(0, 1), (2, 3), (4, 5), (6, 7)]
    assert read(table(1)).summary()["events"] == read(table(2), fields=["key", "value"]).summary()["events"] == 8


def test_unitys_child_rows_are_parts_of_their_event(read, rows):
    def record(number, main, place="live", **more):
        level = {"EVENT_ID": number, "MAIN_EVENT_ID": main, "EVENT_LEVEL": int(number != main)}
        keys = {"USER_ID": "a", "EVENT_NAME": "buy", "EVENT_TIMESTAMP": 1709287200, "ENVIRONMENT_NAME": place}
        return keys | level | {"EVENT_JSON": {"level": main, **more}}

    records = [record(2, 1, item="axe"), record(1, 1), record(3, 1, item="bow"), record(4, 1, price=5)]
    log = read(delimited([*records, record(5, 5, "development"), record(7, 6, item="cap", price=2)]))
    found = rows(log).select("level", "item", "price").rows()
    assert found == [(1, ["axe", "bow"], 5), (5, None, None), (6, ["cap"], 2)]
    assert "mixes 2 environments, 'development', 'live'" in log.report["repairs"][0]


def days(*numbers):
    return "player,time,event,level\n" + "".join(f"p{n % 2},{1709287200 + n},go,{n}\n" for n in numbers)


@pytest.mark.parametrize(
    ("files", "levels"),
    [
        ([days(1, 2, 3, 3, 4), days(2, 3, 3, 4, 5)], [1, 2, 3, 3, 4, 5]),
        ([days(1, 2, 3, 4), days(2, 4)], [1, 2, 3, 4]),  # an intraday table need not be whole
        ([days(1, 2), days(2, 3)], [1, 2, 2, 3]),  # a cut between two equal events
        ([days(1, 2, 4, 6, 9), days(1, 3, 5, 7, 9)], [1, 1, 2, 3, 4, 5, 6, 7, 9, 9]),  # shards of one period
    ],
)
def test_files_that_overlap_count_an_event_once(read, rows, files, levels):
    log = read({f"{n}.csv": text for n, text in enumerate(files)}, dictionary={"event": {"go": "walk"}})
    assert (sorted(rows(log)["level"]), log.report["event_counts"]) == (levels, {"go": len(levels)})


def test_a_vendors_sequence_orders_ties_and_shows_repeats(read):
    places = [(2, 1, "d"), (1, 10, "c"), (1, 2, "b"), (1, 1, "a"), (1, 2, "b")]
    lines = (f"p,1709287200000000,{name},{batch},{index}\n" for batch, index, name in places)
    log = read(GA4 + "batch_ordering_id,batch_event_index\n" + "".join(lines))
    assert log.scan().collect()["event"].to_list() == list("abcd")
    log = read(
        "user_id,amplitude_id,event_time,event_type,event_id,uuid\na,1,1709287200,go,0,x\na,1,1709287200,go,0,y\n"
    )
    assert log.summary()["events"] == 2  # their own ids overrule the sequence
    log = read("player,time,event,seq\na,1709287200,y,2\na,1709287200,x,1\na,1709287100,w,3\n")
    assert log.scan().collect()["event"].to_list() == list("wxy")


@pytest.mark.parametrize("order", [["time"], ["player", "time"]])
def test_ties_are_right_in_a_file_that_is_newest_first(events, order):
    frame = events("aabbaabbaabb", [n // 2 for n in range(12)], event=list("xy") * 6)
    log = read_events(frame.sort(order, maintain_order=True).reverse())
    assert log.scan().collect()["event"].to_list() == list("xy") * 6


def kept(log):
    return log.names("number", "category", "list")


def test_a_games_own_columns_are_not_taken_for_a_tools(read):
    own = [{"planet": f"p{n}", "plants": n, "region": f"r{n}"} for n in range(2)]
    records = [{"device_id": "a", "event_time": 1709287200, "event_type": "go", **fields} for fields in own]
    assert kept(read(delimited(records))) == ["planet", "plants", "region"]
    assert kept(read(delimited([{"amplitude_id": 1, **record} for record in records]))) == ["planet", "plants"]
    records = [{"EntityId": "a", "EventName": "go", "Timestamp": 1709287200, "originalPrice": n} for n in range(2)]
    assert kept(read(delimited(records))) == ["originalPrice"]


def test_gameanalytics_adds_the_city_unless_it_is_asked_for(read):
    data = {"category": "design", "event_id": "go", "user_id": "a", "client_ts": 1709287200}
    text = json_lines({"city": name, "data": data | {"custom_fields": {"region": name}}} for name in "xy")
    assert (kept(read(text)), kept(read(text, fields=["city"]))) == (["region"], ["city"])


def test_gameanalytics_has_a_table_for_each_category(read):
    start = "event_client_ts,user_id,{}\n2024-03-01 10:00:00 UTC,a,{}\n".format
    files = {
        "design_event.csv": start("event_id", "ui:go"),
        "progression_event.csv": start("progression_status", "Fail"),
    }
    assert list(read(files).report["event_counts"]) == ["progression_event:Fail", "ui:go"]


@pytest.mark.parametrize("in_one_column", [False, True])
def test_the_games_snowplow_contexts_are_fields(read, rows, in_one_column):
    def record(n):
        contexts = {
            "com.snowplowanalytics.snowplow/client_session": {"userId": "a", "eventIndex": n},
            "com.acme/hero": {"level": n, "userId": "b"},
        }
        wrapped = [{"schema": f"iglu:{name}/jsonschema/1-0-2", "data": data} for name, data in contexts.items()]
        columns = {f"contexts_{name.replace('.', '_').replace('/', '_')}_1": [data] for name, data in contexts.items()}
        keys = {"network_userid": f"n{n}", "collector_tstamp": 1709287200, "event": "struct"}
        held = {"contexts": {"schema": "iglu:contexts", "data": wrapped}} if in_one_column else columns
        return keys | {"se_category": "shop", "se_action": "open"} | held

    log = read(delimited([record(1), record(2)]))
    assert rows(log).select("player", "event", *kept(log)).rows() == [("a", "shop:open", 1), ("a", "shop:open", 2)]
    assert kept(log) == ["contexts_com_acme_hero_1.level"]
    assert rows(log).schema[kept(log)[0]] == pl.Float64
