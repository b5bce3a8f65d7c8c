"""One person is one player, and two people are two."""

import pytest

from tests.readers.saving import delimited, json_lines

# A device, who has signed in on it, and whose row it is. Ann and Bob share a tablet, and Ann has a phone too.
STORY = [
    ("tablet", None, "ann"),
    ("phone", None, "ann"),
    ("tablet", "ann", "ann"),
    ("laptop", None, "laptop"),
    ("tablet", None, "bob"),
    ("tablet", "bob", "bob"),
    ("phone", "ann", "ann"),
    ("phone", None, "ann"),
    ("tablet", None, "bob"),
]
SESSION = "contexts_com_snowplowanalytics_snowplow_client_session_1"
EXPORTS = {
    "plain": lambda device, user, t: {"user_id": user, "install_id": device, "time": t, "event": "go"},
    "placeholders": lambda device, user, t: {"user_id": user or "(not set)", "device_id": device, "time": t},
    "zeros": lambda device, user, t: {"user_id": user or 0, "anonymous_id": device, "time": t},
    "amplitude": lambda device, user, t: {
        **{"user_id": user, "device_id": device, "event_time": t, "event_type": "go"},
        "event_properties": {"n": 1},
    },
    "mixpanel": lambda device, user, t: {
        "event": "go",
        "properties": {"time": t, "distinct_id": user or device, "$device_id": device, "$user_id": user, "user_id": 1},
    },
    "mixpanel, with no $user_id": lambda device, user, t: {
        **{"name": "go", "time": t, "distinct_id": user or device, "device_id": device}
    },
    "segment": lambda device, user, t: {
        **{"userId": user, "anonymousId": device, "timestamp": t, "event": "go", "messageId": f"m{t}"}
    },
    "posthog": lambda device, user, t: {
        **{"distinct_id": user or device, "timestamp": t, "event": "go"},
        "properties": {"$anon_distinct_id": user and device},
    },
    "appsflyer": lambda device, user, t: {
        **{"customer_user_id": user, "appsflyer_id": device, "event_time": t, "event_name": "go"}
    },
    "snowplow": lambda device, user, t: {
        **{"user_id": user, "network_userid": f"n{t}", "derived_tstamp": t, "event_name": "go"},
        SESSION: [{"userId": device, "sessionIndex": 1}],
    },
}


def exported(export):
    return [EXPORTS[export](device, user, 1709287200 + minute) for minute, (device, user, _) in enumerate(STORY)]


@pytest.mark.parametrize("export", EXPORTS)
def test_anonymous_rows_go_to_whoever_signs_in_next(read, rows, export):
    log = read(json_lines(exported(export)), "log.jsonl")
    assert rows(log)["player"].to_list() == [player for *_, player in STORY]


def test_a_sign_in_reaches_into_a_file_that_has_no_users(read, rows):
    records = [{key: value for key, value in record.items() if value} for record in exported("segment")]
    log = read({"1.jsonl": json_lines(records[:2]), "2.jsonl": json_lines(records[2:])})
    assert rows(log)["player"].to_list() == [player for *_, player in STORY]


def test_a_named_column_is_used_alone_and_a_list_is_linked(read, rows):
    text = delimited(exported("amplitude"))
    assert rows(read(text, player="device_id"))["player"].to_list() == [device for device, *_ in STORY]
    assert read(text, layout="none", player=["user_id", "device_id"]).players.height == 3


def test_the_tools_own_person_decides_on_a_shared_device(read, rows):
    header = "user_id,device_id,amplitude_id,event_time,event_type\n"
    lines = ["ann,tablet,1", ",tablet,1", "bob,tablet,2"]
    log = read(header + "".join(f"{line},170928720{n},go\n" for n, line in enumerate(lines)))
    assert rows(log)["player"].to_list() == ["ann", "ann", "bob"]
    lines = ["cookie,1", "ann,1", "other,2"]
    log = read(
        "distinct_id,person_id,timestamp,event\n" + "".join(f"{x},170928720{n},go\n" for n, x in enumerate(lines))
    )
    assert rows(log)["player"].to_list() == ["ann", "ann", "other"]


@pytest.mark.parametrize(
    ("header", "lines"),
    [
        ("EntityId,EntityLineage_master_player_account,Timestamp,EventName", ["M,", "T,M", "T,"]),
        ("session_id,player_id,timestamp,event_name,event_data", ["s1,M", "s2,", "s2,M"]),
        ("session_id,account_id,timestamp,event_name,event_data", ["s1,M", "s2,M"]),
        ("entity_id,player_id,timestamp,event_name", ["orc,M", "bat,M"]),
    ],
)
def test_the_id_that_lasts_is_the_player(read, header, lines):
    rest = ",1709287200,go" + ",{}" * header.count("data")
    assert read(header + "\n" + "".join(f"{line}{rest}\n" for line in lines)).players["player"].to_list() == ["M"]


@pytest.mark.parametrize(
    ("others", "nobodies"),
    [
        (["a", "b", "c"], ["[object Object]", "00000000-0000-0000-0000-000000000000", "Anonymous", "-1", "0", "<nil>"]),
        (["0", "1", "2", "3"], ["-1"]),
    ],
)
def test_placeholders_are_no_players(read, others, nobodies):
    log = read("player,time\n" + "".join(f"{name},1709287200\n" for name in [*others, *nobodies]))
    assert (log.players["player"].to_list(), log.report["dropped"]) == (others, {"no player": len(nobodies)})


def test_a_device_id_of_zero_links_nobody(read):
    rows = ["ann,0", ",0", ",0", ",phone", "bo,tablet", ",tablet"]
    log = read("user_id,device_id,time\n" + "".join(f"{row},{1709287200 + n}\n" for n, row in enumerate(rows)))
    assert log.players.select("player", "events").rows() == [("ann", 1), ("bo", 2), ("phone", 1)]
    assert log.report["dropped"] == {"no player": 2}


def test_a_placeholder_links_nobody(read):
    zero = "00000000-0000-0000-0000-000000000000"
    log = read(f"user_id,device_id,time\nann,{zero},1709287200\n,{zero},1709287200\n,phone,1709287200\n")
    assert (log.players.select("player", "events").rows()) == [("ann", 1), ("phone", 1)]
