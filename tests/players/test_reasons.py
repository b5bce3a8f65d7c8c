import numpy as np
import pandas as pd
import pytest

from paperkit.players.embedding.measures import format_measure
from paperkit.players.prediction.explainer import SurrogateExplainer

PLACE = np.arange(400)
MEASURES = pd.DataFrame(
    {
        "active days": np.where(PLACE < 280, 1, 4),
        "mean score": 1000 + PLACE % 7,
        "share of buy events": PLACE % 2 * 0.125,
    },
    dtype=np.float32,
)


def reasons(*logits):
    outputs = np.column_stack(logits).astype(float)
    return pd.DataFrame(SurrogateExplainer.fit(MEASURES, outputs, 0).words(MEASURES, outputs))


def test_a_value_that_most_players_share_is_set_against_those_who_score_the_other_way():
    found = reasons(0 * PLACE, -MEASURES["active days"] + 0.1 * MEASURES["mean score"])
    assert found.loc[0].tolist() == ["active days: 1 (typically 4 where the prediction is low) raises it", "", ""]
    assert found.loc[399].tolist() == ["active days: 4 (typically 1 where the prediction is high) lowers it", "", ""]


def test_each_class_has_its_own_comparison():
    found = reasons(0 * PLACE + 1, MEASURES["active days"] - 1, 16 * MEASURES["share of buy events"])["reason_1"]
    assert found[398] == "active days: 4 (typically 1 where the prediction is low) raises it"
    assert found[1] == "share of buy events: 12% (typically 0% where the prediction is low) raises it"


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("share of events at weekends", 0.004, "0.4%"),
        ("share of days active", 1.0, "100%"),
        ("last event is quit", 1.0, "yes"),
        ("weekday of the last event (Monday is 0)", 6.0, "Sunday"),
        ("hour (UTC) of the first event", 7.5, "07:30"),
        ("days from first to last event", 0.00044, "38 seconds"),
        ("days since last event", 1.0, "1 day"),
        ("median hours between sessions", 36.0, "1.5 days"),
        ("mean session minutes", 0.0, "0"),
        ("mean share of loot", 0.5, "0.5"),
        ("hour (UTC) of the first event", np.nan, "none"),
    ],
)
def test_a_measure_is_spelt_in_its_unit(name, value, text):
    assert format_measure(name, value) == text


def test_a_players_reasons_all_point_one_way(churn, whole):
    ways = churn.explain(whole).filter(like="reason_").apply(lambda column: column.str.extract(r"(\w+) it$")[0])
    assert set(ways["reason_1"].dropna()) == {"raises", "lowers"} and ways["reason_2"].count() > 50
    assert ways.nunique(axis=1).max() == 1
