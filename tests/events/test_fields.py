import pytest

from paperkit import read_events

N = 120
CASES = {
    "score": ([str(i) for i in range(N)], "number"),
    "quoted": ([f'"{i % 9}"' for i in range(N)], "number"),
    "grid": ([str(i % 9) for i in range(N)], "number"),
    "item_id": ([str(i % 9) for i in range(N)], "category"),
    "itemId": ([str(i % 9) for i in range(N)], "category"),
    "zip": ([f"0{i % 9}" for i in range(N)], "category"),
    "from_r": (["NA", "1", "2"] * (N // 3), "number"),
    "region": (["NA", "EU"] * (N // 2), "category"),
    "paid": (["1", None] * (N // 2), "category"),
    "blob": ([b"\xff\x01", b"text"] * (N // 2), "category"),
    "mode": (["a", "b"] * (N // 2), "category"),
    "tags": (["[1, 2]", "[3]"] * (N // 2), "list"),
    "sent": (["2024-03-01T10:00:00Z", "2024-03-01T10:00:01Z"] * (N // 2), "clock"),
    "client_ts": ([str(1_700_000_000 + i) for i in range(N)], "clock"),
    "build": (["x"] * N, "ignore"),
    "nothing": (["NULL"] * N, "ignore"),
    "uuid": ([f"u{i}" for i in range(N)], "ignore"),
    "owner": (["p", "q"] * (N // 2), "ignore"),
}


@pytest.mark.parametrize("name", CASES)
def test_kinds(events, name):
    log = read_events(events("pq" * (N // 2), **{name: values for name, (values, _) in CASES.items()}))
    assert name in log.names(CASES[name][1])


def test_a_vector_becomes_numbers(events):
    log = read_events(events("p" * N, at=[f"[{i}, {-i}]" for i in range(N)]))
    assert log.names("number") == ["at.0", "at.1"]
    assert log.scan().select("at.0", "at.1").collect().row(5) == (5, -5)


def test_a_stray_word_among_numbers_is_counted(events):
    (field,) = read_events(events("p" * N, score=["oops", *map(str, range(N - 1))])).fields
    assert (field.kind, field.reason) == ("number", "numbers; 1 other cells count as missing")
