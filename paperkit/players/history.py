"""How much history a model learnt from. In a far shorter log every player looks new, and their scores are wrong."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import numpy as np
import polars as pl

from paperkit.errors import PaperkitError, Unsupported
from paperkit.events.log import EventLog
from paperkit.events.moments import format_roughly

_HOUR, _DAY = 3600, 86_400
_SHORTER, _LONGER = 0.6, 4
_YOUNG = timedelta(days=10)  # with less history than this, a predictor has met no player who has been away for long


@dataclass(frozen=True)
class History:
    """The days, or in a very short log the hours, that have a real share of the events. Times are epoch seconds."""

    step: int
    steps: int
    usual: float  # events in a step
    start: float
    end: float
    is_lower_bound: bool = False  # as for a model of format 1

    @classmethod
    def of(cls, log: EventLog) -> Self:
        return cls.from_times(*_by_hour(log.scan()))

    @classmethod
    def from_times(cls, seconds: np.ndarray, counts: np.ndarray) -> Self:
        step = _DAY if np.ptp(seconds) >= 3 * _DAY else _HOUR
        usual = float(np.median(_totals(seconds, counts, step)))
        covered = _covered(seconds, counts, step, usual)
        return cls(step, len(covered), usual, float(covered[0]), float(covered[-1]))

    @property
    def length(self) -> timedelta:
        return timedelta(seconds=self.step * self.steps)

    def check_reaches_back(self, log: EventLog, what: str) -> None:
        """By all the players of the source, so that a selection of them is no short log."""
        covered, needed = _covered(*_by_hour(log._everyone()), self.step, self.usual), 1.0
        if abs(covered[0] - self.start) <= self.step:  # as the training log at an earlier moment, it has all there was
            needed = np.clip((covered[-1] - self.start + self.step) / (self.end - self.start + self.step), 1 / 3, 1)
        if len(covered) < _SHORTER * needed * self.steps:
            raise PaperkitError(
                f"This log covers {format_roughly(timedelta(seconds=self.step * len(covered)))}, and {what} learnt "
                f"from {format_roughly(self.length)} of history, so players who came earlier would be taken for "
                "new. Pass the earlier days too, as a folder or a glob. If it does hold these players' whole "
                "histories, say so with --whole-histories (whole_histories=True)."
            )

    @property
    def span(self) -> timedelta:
        return timedelta(seconds=self.end - self.start + self.step)

    def check_is_enough_for(self, log: EventLog) -> None:
        if self.is_lower_bound or self.span >= _YOUNG:
            return
        if (found := self.from_times(*_by_hour(log._everyone())).length) > _LONGER * self.span:
            raise Unsupported(
                f"This predictor learnt from {format_roughly(self.span)} of history, and cannot judge players "
                f"with {format_roughly(found)}. Learn again from labels with a later cutoff, or predict from their "
                f'cutoff with paperkit predict --as-of "{datetime.fromtimestamp(self.end + self.step, UTC)}" (as_of=).'
            )


def _by_hour(events: pl.LazyFrame) -> tuple[np.ndarray, np.ndarray]:
    counts = events.group_by(pl.col("time").dt.epoch("s") // _HOUR * _HOUR).len().collect()
    return counts["time"].to_numpy(), counts["len"].to_numpy()


def _totals(seconds: np.ndarray, counts: np.ndarray, step: int) -> np.ndarray:
    return np.bincount(np.unique(seconds // step, return_inverse=True)[1], counts)


def _covered(seconds: np.ndarray, counts: np.ndarray, step: int, usual: float) -> np.ndarray:
    """A few rows that arrived late cover no day. A usual day does, even beside a burst."""
    totals = _totals(seconds, counts, step)
    return np.asarray(np.unique(seconds // step)[totals >= min(totals.max() / 10, usual / 4)] * step)
