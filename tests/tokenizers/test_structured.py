import numpy as np
import pytest

from paperkit import read_events
from paperkit.tokenizers.aggregates import event_counts
from paperkit.tokenizers.structured import MISSING, StructuredTokenizer


def encode(tokenizer, log):
    return tokenizer.encode(next(log.partitions()))[1]


def test_missing_unseen_and_known_categories_differ(events):
    tokenizer = StructuredTokenizer.fit(read_events(events("aabb", item=["x", "y"] * 2)))
    rows = encode(tokenizer, read_events(events("cccc", item=[None, "new", "x", "y"])))["categories"]
    assert rows[0, 1] == MISSING
    assert len({*rows[:, 1], rows[0, 0]}) == 5
    assert rows.max() == tokenizer.rows - 1


def test_numbers_are_logged_and_standardised_or_left_raw(events):
    log = read_events(events("aaa", score=[np.e - 1, None, 1 - np.e]))
    assert encode(StructuredTokenizer.fit(log), log)["numbers"][:, 1] == pytest.approx([0.5**0.5, 0, -(0.5**0.5)])
    raw = encode(StructuredTokenizer.fit(log, raw_numbers=True), log)["numbers"]
    assert raw[:, 1] == pytest.approx([np.e - 1, 0, 1 - np.e])


def test_the_gap_does_not_reach_into_an_earlier_session(events):
    log = read_events(events("aaab", [0, 2, 60, 61]))
    assert encode(StructuredTokenizer.fit(log, raw_numbers=True), log)["numbers"][:, 0].tolist() == [0, 120, 0, 0]


def test_event_counts_match_the_log(log, sessions):
    counts = event_counts(sessions.tokens, sessions.tokenizer, np.arange(len(sessions.tokens.samples)))
    table = (
        log.scan().collect().to_pandas().groupby(["player", "session"])["event"].value_counts().unstack(fill_value=0)
    )
    assert np.array_equal(counts[:, 1:], table[sessions.tokenizer.categorical[0].values])
