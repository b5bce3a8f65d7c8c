import numpy as np
import pandas as pd
import pytest

from paperkit import read_events
from paperkit.analysis import segments


def test_measures_are_in_the_logs_own_terms(events):
    frame = events(
        "aaabb", [0, 1, 60, 0, 1], event=["buy", "go", "go", "buy", "go"], price=[4.0, None, None, 2.0, None]
    )
    measures = segments.behaviour_measures(read_events(frame)).loc["a"]
    expected = {"sessions": 2, "events per session": 1.5, "go share": 2 / 3, "buy share": 1 / 3, "mean price": 4}
    assert measures.to_dict() == pytest.approx(expected)


def test_names_follow_the_measures_and_skip_copies():
    rng = np.random.default_rng(0)
    clusters = pd.Series(np.repeat([1, 2, 3], 300))
    spend = rng.normal(size=900) + 9 * clusters.map({1: 1, 2: -1, 3: 0})
    measures = pd.DataFrame({"noise": rng.normal(size=900), "spend": spend, "twice spend": 2 * spend})
    assert segments.name_clusters(measures, clusters).tolist() == ["high spend", "low spend", "no marked trait"]


def test_tied_players_fill_the_quarters_evenly():
    measures = pd.DataFrame({"purchases": [0] * 6 + [1, 2]})
    shares = segments.quarter_shares(measures, pd.Series([1] * 6 + [2] * 2, name="cluster"))
    np.testing.assert_allclose(shares, [[1 / 3, 1 / 3, 1 / 3, 0, 0], [0, 0, 0, 1, 0]])


def test_cluster_one_is_the_largest():
    assert segments.number_by_size(np.array([5, 0, 0, 2, 2, 2]), pd.RangeIndex(6)).tolist() == [3, 2, 2, 1, 1, 1]
