"""What a model was trained on, to tell later whether that reaches into a label's window."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from paperkit.events.log import EventLog
from paperkit.events.splits import draws


@dataclass(frozen=True)
class Seen:
    """The time of each training player's last event. Ids are hashed."""

    players: np.ndarray
    microseconds: np.ndarray

    @classmethod
    def of(cls, log: EventLog) -> Self:
        spans = log.spans(passive=True)
        return cls(draws(spans["player"], "seen"), spans["last"].dt.epoch("us").to_numpy())

    def past(self, cutoffs: pl.DataFrame) -> bool:
        """Whether any player was seen at or after their own cutoff, or anyone at or after the latest."""
        limits = cutoffs["cutoff"].dt.epoch("us").to_numpy()
        _, ours, theirs = np.intersect1d(self.players, draws(cutoffs["player"], "seen"), return_indices=True)
        return bool((self.microseconds[ours] >= limits[theirs]).any() or self.microseconds.max() >= limits.max())
