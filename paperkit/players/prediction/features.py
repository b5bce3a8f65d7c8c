"""What a predictor reads of each player, from their events before a cutoff."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import polars as pl

from paperkit.events.log import EventLog
from paperkit.players.embedding.measures import ACTIVITY, COUNT, RECENCY, TENURE
from paperkit.players.embedding.space import Space, without_items
from paperkit.players.embedding.views import Viewer, pieces
from paperkit.tokenizers.arrays import TokenArrays


@dataclass(frozen=True)
class Features:
    measures: pd.DataFrame  # indexed by player
    embedding: np.ndarray
    tokens: TokenArrays
    tuned: np.ndarray | None = None  # `Tuned.of_events`, where that is known already

    @classmethod
    def each(cls, viewer: Viewer, space: Space, log: EventLog, cutoffs: pl.DataFrame) -> Iterator[Self]:
        """Some players at a time. The cut is made here and nowhere later, so nothing after it can be read."""
        for events in pieces(log._before(cutoffs)):
            tokens = viewer.tokens(events)
            yield cls(measured(viewer, events, tokens, log, cutoffs), embedded(viewer, space, events, tokens), tokens)

    @classmethod
    def joined(cls, found: list[Self]) -> Self:
        tokens = TokenArrays.of(*((part.tokens.samples, part.tokens.arrays) for part in found))
        return cls(pd.concat(part.measures for part in found), np.vstack([part.embedding for part in found]), tokens)

    def matrix(self, name: str) -> np.ndarray:
        """(players, features) for `counts`, `clock`, `aggregates`, `embeddings` or `both`."""
        if name == "embeddings":
            return self.embedding
        if name == "both":
            return np.hstack([self.measures.to_numpy(), self.embedding])
        columns = {
            "counts": [ACTIVITY[0], *(column for column in self.measures if column.startswith(COUNT))],
            "clock": [*ACTIVITY, RECENCY, TENURE],
            "aggregates": list(self.measures),
        }
        return np.asarray(self.measures[columns[name]])


def measured(
    viewer: Viewer, events: pl.DataFrame, tokens: TokenArrays, log: EventLog, cutoffs: pl.DataFrame
) -> pd.DataFrame:
    moment = pl.col("as_of" if "as_of" in cutoffs.columns else "cutoff")  # that recency is measured at
    own = tokens.samples.select("player").join(cutoffs, on="player", maintain_order="left")
    as_of = own.select(log.coverage.clock(moment).dt.epoch("us") / 1e6).to_series().to_numpy()
    return viewer.measures(events, tokens, as_of, log)


def embedded(viewer: Viewer, space: Space, events: pl.DataFrame, tokens: TokenArrays) -> np.ndarray:
    return without_items(space.parts(viewer.views(events, tokens)))
