from types import SimpleNamespace

import numpy as np
import pytest

from paperkit.analysis.estimates import Interval
from paperkit.analysis.metrics import late_gain
from paperkit.analysis.verdicts import Claims
from paperkit.report.quotes import Quotes


def run(*tune, name="model", final=0.5):
    """Ten evaluations, of which the last `len(tune)` have these tune losses. Validation falls by 1 at each."""
    curve = [{"step": step, "validation": {"loss": 10.0 - step}} for step in range(1, 11)]
    for point, loss in zip(curve[::-1], tune[::-1], strict=False):
        point["tune_loss"] = loss
    return SimpleNamespace(spec=SimpleNamespace(name=name), record={"curve": curve, "validation": {"loss": final}})


TREES = SimpleNamespace(spec=SimpleNamespace(name="trees"), record={"curve": [], "validation": {"loss": 0.6}})


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([run(0.9, 0.7, 0.6, 0.5)], 0.2),
        ([run(0.4, 0.7, 0.6, 0.5)], 0),  # the checkpoint is older than the last fifth
        ([run(0.7, 0.6, 0.5), run(0.5, 0.6, 0.7)], 0.1),
        ([run()], 2),  # with no tune players
        ([run(0.5)], np.nan),
        ([TREES], 0),
    ],
)
def test_late_gain_is_the_fall_of_the_lowest_loss_in_the_last_fifth(runs, expected):
    assert late_gain(runs) == pytest.approx(expected, nan_ok=True)


def test_a_verdict_is_marked_if_a_run_still_fell_by_more_than_the_gap(tmp_path):
    claims = Claims()
    for words, fall in (("falling", 0.15), ("flat", 0.05)):
        with claims.test("paper", "1", words, is_ours=words == "flat") as claim:
            claim.above(0, Interval(2, 1, 3), "measure")
            claim.compares([TREES], [run(0.5 + fall, 0.5, 0.5, name="net")])
    falling, flat = claims.table()["measured"]
    assert "net fell by 0.1500" in falling and "differ by 0.1000" in falling and "improving" not in flat

    for data in ("first", "second"):
        (folder := tmp_path / f"{data}-laptop").mkdir()
        claims.table().to_csv(folder / "claims.csv", index=False)
        claims.numbers().to_csv(folder / "claims_values.csv", index=False)
    quotes = Quotes(tmp_path)
    theirs, ours = quotes.verdicts().split("### Our controls")
    assert theirs.startswith("### paper") and theirs.endswith("| falling | ✓ holds † | ✓ holds † |\n\n")
    assert ours.endswith("--- |\n| flat | ✓ holds | ✓ holds |\n")
    assert "| second | 1 | 0 | 0 | 0 |" in quotes.tally()
    assert (quotes.holds("flat"), quotes.measured("flat")) == ("all 2", "2.00")
