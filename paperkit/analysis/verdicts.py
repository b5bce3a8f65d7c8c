"""Claims, and the verdict that an interval and a threshold give."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from paperkit.analysis.estimates import Estimate, Interval
from paperkit.analysis.metrics import late_gain
from paperkit.errors import Unsupported, require
from paperkit.training.runs import Run

HOLDS, FAILS, OPEN, UNTESTED = VERDICTS = ("holds", "does not hold", "inconclusive", "cannot be tested on this data")
_CONTROL, OURS = "Our control for ", "Our controls"


def whose(source: str) -> str:
    """The paper that makes a claim, or `OURS`."""
    return OURS if source.startswith(_CONTROL) else source.partition(" §")[0]


@dataclass
class Claim:
    """It holds if the whole interval lies on its side of the threshold, and fails if the whole lies on the other."""

    paper: str
    section: str
    words: str
    is_ours: bool = False  # a control for that section, and no sentence of the paper
    measure: str = ""  # or why there is none
    found: Interval = Interval(np.nan, np.nan, np.nan)  # noqa: RUF009 (a tuple)
    side: str = ""
    threshold: float = np.nan
    verdict: str = UNTESTED
    caveat: str = ""

    @property
    def source(self) -> str:
        return f"{_CONTROL * self.is_ours}{self.paper} §{self.section}"

    def above(self, threshold: float, found: Estimate | Interval, measure: str) -> None:
        found = found.interval if isinstance(found, Estimate) else found
        self._judge(found, measure, "above", threshold, found.low > threshold, found.high <= threshold)

    def below(self, threshold: float, found: Estimate | Interval, measure: str) -> None:
        found = found.interval if isinstance(found, Estimate) else found
        self._judge(found, measure, "below", threshold, found.high < threshold, found.low >= threshold)

    def compares(self, first: Sequence[Run], second: Sequence[Run]) -> None:
        """Notes if either model's loss was still falling by more than the two differ."""
        losses = [np.mean([run.record["validation"]["loss"] for run in runs]) for runs in (first, second)]
        gap, falling = abs(losses[0] - losses[1]), max(first, second, key=late_gain)
        if (gain := late_gain(falling)) > gap:
            self.caveat = (
                f"Still improving: the loss of {falling[0].spec.name} fell by {gain:.4f} in the last fifth of "
                f"training, and the two models' differ by {gap:.4f}"
            )

    def _judge(self, found: Interval, measure: str, side: str, threshold: float, holds: bool, fails: bool) -> None:
        require(np.isfinite(found).all(), "A run diverged, and left no score.")
        self.found, self.measure, self.side, self.threshold = found, measure, side, threshold
        self.verdict = HOLDS if holds else FAILS if fails else OPEN


@dataclass
class Claims:
    """By their words, so that running a cell again replaces its rows."""

    tested: dict[str, Claim] = field(default_factory=dict)

    @contextmanager
    def test(self, paper: str, section: str, words: str, is_ours: bool = False) -> Iterator[Claim]:
        """If the block raises `Unsupported`, the claim cannot be tested, for that reason."""
        claim = Claim(paper, section, words, is_ours)
        try:
            yield claim
        except Unsupported as reason:
            claim = Claim(paper, section, words, is_ours, str(reason))
        assert claim.measure, "the block must call `above` or `below`"
        self.tested[words] = claim

    def control(self, paper: str, section: str, words: str) -> AbstractContextManager[Claim]:
        """A test of our own, which is tallied apart from what the paper says."""
        return self.test(paper, section, words, is_ours=True)

    def table(self) -> pd.DataFrame:
        """For people."""
        rows = [(c.paper, c.section, c.words, *_spelt(c), c.verdict, c.source) for c in self.tested.values()]
        return pd.DataFrame(rows, columns=["paper", "section", "claim", "measured", "interval", "verdict", "source"])

    def numbers(self) -> pd.DataFrame:
        """For programs."""
        rows = [(c.words, *c.found, c.side, c.threshold, c.verdict, bool(c.caveat)) for c in self.tested.values()]
        columns = ["claim", "value", "value_low", "value_high", "side", "threshold", "verdict", "still_improving"]
        return pd.DataFrame(rows, columns=columns)


def _spelt(claim: Claim) -> tuple[str, str]:
    if claim.verdict == UNTESTED:
        return claim.measure, "none"
    value, low, high = claim.found
    measured = f"{claim.measure}: {value:z.3f} (the claim needs it {claim.side} {claim.threshold:g})"
    measured += f". {claim.caveat}" if claim.caveat else ""
    return measured, f"{low:z.3f} to {high:z.3f}" if low < high else "exact"
