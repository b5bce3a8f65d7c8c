"""Random logs in every container and layout read back as they were written."""

import csv
import random
from datetime import UTC, datetime

import pytest
from polars.testing import assert_frame_equal

from paperkit import read_events
from paperkit.errors import ColumnError
from tests.readers.saving import JSON_CONTAINERS, LAYOUTS, TABLE_CONTAINERS, Event

PLAYERS = ["007", "7", "9007199254740993001", "9007199254740993002", "Zoë", "a-b"]
NAMES = ["game end", "start", "shop:open", "étape"]
FIELDS = {
    "coins": range(-5, 10**6),
    "speed": [n / 4 + 0.0625 for n in range(400)],
    "mode": ["easy", "naïve", "a, b; c", 'the "best"', "two\nlines", "困难", "tab\there", "it's"],
}
# These make every field vary, and come last, so that a key can first appear on the last line.
LAST = [
    Event("007", datetime(2024, 3, 1, 10, tzinfo=UTC), "start", {"coins": 1, "speed": 0.5, "mode": "easy"}),
    Event("7", datetime(2024, 3, 1, 11, tzinfo=UTC), "quit", {"coins": 2, "speed": 1.5, "mode": "hard", "late": "x"}),
]
CONTAINERS = JSON_CONTAINERS | TABLE_CONTAINERS
NESTED_AND_FLAT = ("JSON lines", "CSV", "Parquet", "mixed folder")
CASES = [
    *((layout, container) for layout in ("none", "ga4", "amplitude", "snowplow") for container in CONTAINERS),
    *(("player2vec", container) for container in JSON_CONTAINERS),
    *((layout, container) for layout in LAYOUTS if layout != "player2vec" for container in NESTED_AND_FLAT),
]


def random_event(rng):
    time = datetime.fromtimestamp(rng.randrange(1_500_000_000, 1_800_000_000), UTC)
    fields = {name: rng.choice(values) for name, values in FIELDS.items() if rng.random() < 0.6}
    return Event(rng.choice(PLAYERS), time, rng.choice(NAMES), fields)


@pytest.mark.parametrize(("layout", "container"), dict.fromkeys(CASES))
def test_a_random_log_reads_back(read, rows, layout, container):
    rng = random.Random(layout + container)
    events = [random_event(rng) for _ in range(rng.randrange(4, 40))] + LAST
    saved = CONTAINERS[container]([LAYOUTS[layout](event, number) for number, event in enumerate(events)])
    log = read(saved) if isinstance(saved, dict) else read_events(saved)
    names = [*FIELDS, "late"]
    assert (log.report["layout"], log.report["dropped"]) == (layout, {})
    assert sorted(log.names("number", "category", "list")) == sorted(names)
    assert rows(log).select("player", "time", "event", *names).rows() == [
        (event.player, event.time, event.name, *map(event.fields.get, names)) for event in events
    ]


def test_the_reference_files(reference_data):
    with (reference_data / "expected.csv").open() as file:
        expected = {row.pop("file"): row for row in csv.DictReader(file)}
    summaries = {name: read_events(reference_data / name).summary() for name in expected}
    assert {name: {k: str(v).removesuffix("Z") for k, v in s.items()} for name, s in summaries.items()} == expected


def test_the_reference_cases(reference_data):
    with (reference_data / "cases/expected.csv").open() as file:
        cases = [case for case in csv.DictReader(file) if case["events"]]
    for case in cases:
        try:
            summary = read_events(path := reference_data / "cases" / case["file"]).summary()
        except ColumnError as refusal:
            assert "refused once" in case["right"]
            summary = read_events(path, **refusal.columns).summary()
        assert all(summary[name] == int(case[name]) for name in ("events", "players", "event_types")), case["file"]


def test_the_same_events_from_six_tools(reference_data, rows):
    first, *others = (
        rows(log).select(
            "player", "event", rows(log)["time"].dt.truncate("1s"), *sorted(log.names("number", "category"))
        )
        for log in map(read_events, sorted(reference_data.glob("exports/same_*")))
    )
    assert len(others) == 5
    for other in others:
        assert_frame_equal(other, first)
