import pytest

from paperkit import PaperkitError, read_events

N = 240
PLAYERS = [f"p{i % 30}" for i in range(N)]
# A column's values, and its kind or the reason to leave it out.
CASES = {
    "score": ([str(i * i) for i in range(N)], "number"),
    "quoted": ([f'"{i % 9}"' for i in range(N)], "number"),
    "grid": ([str(i % 9) for i in range(N)], "number"),
    "age": ([20 + i % 30 // 2 for i in range(N)], "number"),
    "item_id": ([str(i % 9) for i in range(N)], "category"),
    "itemId": ([str(i % 9) for i in range(N)], "category"),
    "item": ([f"item {i % 101}" for i in range(N)], "category"),
    "zip": ([f"0{i % 9}" for i in range(N)], "category"),
    "from_r": (["NA", "1", "2", "3"] * (N // 4), "number"),
    "region": (["NA", "EU", "EU", "AS"] * (N // 4), "category"),
    "paid": (["1", None] * (N // 2), "category"),
    "blob": ([b"\xff\x01", b"text"] * (N // 2), "category"),
    "app_version": (["1.2.0.4", "1.2.0.5"] * (N // 2), "category"),
    "icon": (["coin@2x.png", "gem@2x.png"] * (N // 2), "category"),
    "has_email": ([True, False] * (N // 2), "category"),
    "tags": (["[1, 2]", "[3]"] * (N // 2), "list"),
    "sent": (["2024-03-01T10:00:00Z", "2024-03-01T10:00:01Z"] * (N // 2), "clock"),
    "client_ts": ([str(1_700_000_000 + i) for i in range(N)], "clock"),
    "build": (["x"] * N, "the same in every event"),
    "nothing": (["NULL"] * N, "always missing"),
    "Unnamed: 0": (list(range(N)), "a row id"),
    "counter": (list(range(5, N + 5)), "a row id"),
    "token": ([f"u{i}" if i % 2 else None for i in range(N)], "nearly every value is different"),
    "owner": (PLAYERS, "a copy of the player id"),
    "alias": ([f"alias {name}" for name in PLAYERS], "no two players share"),
    "number": ([1000 + i % 30 for i in range(N)], "no two players share"),
    "stamp": ([1_709_251_200 + 60 * i for i in range(N)], "a copy of the time"),
    "partition_date": (["20240301"] * (N - 1) + ["20240302"], "a copy of the time"),
    "session_number": ([i // 50 for i in range(N)], "names or counts sessions"),
    "contact": ([f"someone{i % 7}@example.com" for i in range(N)], "personal: an e-mail"),
    "origin": ([f"192.0.2.{i % 7}" for i in range(N)], "personal: an IP"),
    "peer": ([f"2001:db8::{i % 7}" for i in range(N)], "personal: an IP"),
    "browser": ([f"Mozilla/5.0 (X{i % 7})" for i in range(N)], "personal: a user agent"),
    "device.advertisingId": ([f"x{i % 7}" for i in range(N)], "personal: an advertising"),
    "IDFA": ([f"x{i % 7}" for i in range(N)], "personal: an advertising"),
}


@pytest.fixture(scope="module")
def varied(events):
    return read_events(events(PLAYERS, **{name: values for name, (values, _) in CASES.items()}))


@pytest.mark.parametrize("name", CASES)
def test_kinds(varied, name):
    field = next(field for field in varied.fields if field.name == name)
    assert (field.reason if field.kind == "ignore" else field.kind).startswith(CASES[name][1])


def test_personal_details_are_nowhere_in_the_store(varied):
    stored = f"{varied.scan().collect().rows()} {varied.raw_sample().rows()} {varied.report} {varied}"
    assert not any(detail in stored for detail in ("@example.com", "192.0.2.", "Mozilla"))


def test_a_field_that_is_asked_for_is_kept(save):
    csv = "player,time,ip,build\na,1709287200,192.0.2.1,x\n"
    folder = save({"log.csv": csv, "log.toml": 'path = "log.csv"\nfields = ["ip", "build"]'})
    assert read_events(folder / "log.toml").names("category") == ["ip", "build"]


def test_a_vector_becomes_numbers(events):
    log = read_events(events("p" * N, at=[f"[{i}, {-i}]" for i in range(N)]))
    assert log.names("number") == ["at.0", "at.1"]
    assert log.scan().select("at.0", "at.1").collect().row(5) == (5, -5)


def test_a_stray_word_among_numbers_is_counted(events):
    (field,) = read_events(events("p" * N, score=["oops", *map(str, range(N - 1))])).fields
    assert (field.kind, field.reason) == ("number", "numbers; 1 other cells count as missing")


@pytest.mark.parametrize(
    ("lines", "settings", "values"),
    [
        (["1,234.5;", "1,234;", "12,34,567;"], {}, [1234.5, 1234, 1234567]),
        (["1.234,5;", "1.234;", "-0,125;"], {}, [1234.5, 1234, -0.125]),
        (["1\xa0234,5;", "1'000;", "−3;"], {}, [1234.5, 1000, -3]),
        (["$4.99;", "12 %;", "1.5e3;"], {}, [4.99, 12, 1500]),
        (["12,5;", "12.5;", "3;"], {}, [12.5, 12.5, 3]),
        (["1.234;2,5", "987;3"], {}, [1234, 987]),  # another column shows the convention
        (["1,234;2.5", "987;3"], {}, [1234, 987]),
        (["1.234;", "2.345;"], {}, [1.234, 2.345]),
        (["1,234;", "5;"], {"decimal": ","}, [1.234, 5]),
        (["1,234;", "5;"], {"decimal": "."}, [1234, 5]),
        (["TRUE;", "False;", "true;"], {}, ["true", "false", "true"]),
        (["1,234;", "5;"], {}, None),
        (["1.234;", "987;"], {}, None),
        (["1,234;", "2,5;", "2.5;"], {}, None),
    ],
)
def test_numbers_are_read_by_the_evidence_or_not_at_all(read, rows, lines, settings, values):
    content = "player;time;x;y\n" + "".join(f"a;1709287200;{line}\n" for line in lines)
    if values:
        assert rows(read(content, **settings))["x"].to_list() == values
    else:
        with pytest.raises(PaperkitError, match=r"'x' has numbers such as '1.234', which are ambiguous.*decimal"):
            read(content)


def test_only_the_fullest_fields_of_a_very_wide_log_are_kept(events, monkeypatch):
    monkeypatch.setattr("paperkit.readers.fields._MOST_FIELDS", 2)
    log = read_events(events("pqr", rare=["x", None, None], full=["x", "y", "x"], most=["x", "y", None]))
    assert log.names("category") == ["full", "most"]
