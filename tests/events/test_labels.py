import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from paperkit.events.labels import QUANTILES, class_names, classify, fit_cuts, session_counts
from paperkit.events.splits import split_players


def test_counts_of_all_sessions_and_of_later_ones():
    sessions = pl.DataFrame({"player": list("aaab"), "session": [0, 1, 2, 0]})
    assert session_counts(sessions).tolist() == [3, 3, 3, 1]
    assert session_counts(sessions, "later").tolist() == [2, 1, 0, 0]


def test_cuts_and_their_names():
    cuts = fit_cuts(np.arange(1, 9), QUANTILES["multiclass"])
    assert cuts == [2, 4, 6]
    assert classify(np.array([2, 3, 99]), cuts).tolist() == [0, 1, 3]
    assert fit_cuts(np.repeat([1, 2, 3], [72, 13, 15]), QUANTILES["multiclass"]) == [1, 2]
    assert class_names([1, 4]) == ["1", "2–4", "5+"]


@given(st.lists(st.integers(1, 6), min_size=1, max_size=40))
def test_tied_cuts_merge_and_leave_no_class_empty(counts):
    cuts = fit_cuts(np.array(counts), QUANTILES["multiclass"])
    assert set(classify(np.array(counts), cuts)) == set(range(len(cuts) + 1))
    assert bool(cuts) == (len(set(counts)) > 1)


def test_a_split_has_its_shares_and_ignores_row_order():
    players = pl.Series([f"p{i}" for i in range(1000)])
    splits = split_players(players, validation=0.1, tune=0.1)
    assert dict(splits["split"].value_counts().rows()) == {"validation": 100, "tune": 90, "fit": 810}
    assert splits.equals(split_players(players.reverse(), 0.1, 0.1).reverse())
