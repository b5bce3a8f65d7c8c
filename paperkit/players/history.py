"""How much history a model learnt from. In a far shorter log every player looks new, and their scores are wrong."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl

from paperkit.errors import PaperkitError, Unsupported
from paperkit.events.log import EventLog
from paperkit.events.moments import spell_roughly

_SHORTER, _LONGER = 0.6, 4
_YOUNG = timedelta(days=10)  # with less history than this, a predictor has met no player who has been away for long


@dataclass(frozen=True)
class History:
    """The period with the middle 90% of the events, in epoch seconds. Rows that arrive late cannot stretch that."""

    start: float
    end: float
    early: float  # events up to `start`

    @classmethod
    def of(cls, log: EventLog) -> Self:
        return cls.from_times(*_by_minute(log.scan()))

    @classmethod
    def from_times(cls, seconds: np.ndarray, counts: np.ndarray) -> Self:
        start, end = np.quantile(seconds, [0.05, 0.95], weights=counts, method="inverted_cdf")
        return cls(float(start), float(end), float(counts[seconds <= start].sum()))

    @property
    def length(self) -> timedelta:
        return timedelta(seconds=self.end - self.start)

    def check_reaches_back(self, log: EventLog, what: str) -> None:
        """By all the players of the source, so that a selection of them is no short log."""
        seconds, counts = _by_minute(log._everyone())
        found = self.from_times(seconds, counts)
        # The training log itself has all the history there is, even up to an earlier moment or with a burst after it.
        starts_alike = counts[(seconds <= self.start)].sum() >= self.early / 2
        if found.length >= _SHORTER * self.length or (
            starts_alike and seconds.max() >= self.start + (self.end - self.start) / 5
        ):
            return
        raise PaperkitError(
            f"Most of this log's events lie within {spell_roughly(found.length)}, and {what} learnt from "
            f"{spell_roughly(self.length)} of history, so players who came earlier would be taken for new. Pass the "
            "earlier days too, as a folder or a glob. If it does hold these players' whole histories, say so with "
            "--whole-histories (whole_histories=True)."
        )

    def check_is_enough_for(self, log: EventLog) -> None:
        if self.length < _YOUNG and (found := self.from_times(*_by_minute(log._everyone())).length) > _LONGER * max(
            self.length, timedelta(hours=1)
        ):
            raise Unsupported(
                f"This predictor learnt from about {spell_roughly(self.length)} of history, and cannot judge players "
                f"with {spell_roughly(found)}. Learn again from labels with a later cutoff, or predict from their "
                "cutoff with --as-of (as_of=)."
            )


def _by_minute(events: pl.LazyFrame) -> tuple[np.ndarray, np.ndarray]:
    counts = events.group_by(pl.col("time").dt.epoch("s") // 60 * 60).len().collect()
    return counts["time"].to_numpy(), counts["len"].to_numpy()
