"""The ways in which `PlayerModel` looks at a history. Each depends on that player's events alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
import polars as pl

from paperkit.events.log import EventLog
from paperkit.events.partitions import joined_up
from paperkit.events.stages import is_activity
from paperkit.players.embedding.habits import habits
from paperkit.players.embedding.histories import HistoryTokenizer
from paperkit.players.embedding.items import Items
from paperkit.players.embedding.measures import activity, calendar_measures, content_measures, timing_measures
from paperkit.tokenizers.arrays import TokenArrays

_PLAYERS_TOGETHER = 8192


class Encoder(Protocol):
    def views(self, events: pl.DataFrame, tokens: TokenArrays) -> dict[str, np.ndarray]: ...

    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class Viewer:
    tokenizer: HistoryTokenizer
    encoder: Encoder
    items: Items | None

    def tokens(self, events: pl.DataFrame) -> TokenArrays:
        return TokenArrays.of(self.tokenizer.encode(events))

    def views(self, events: pl.DataFrame, tokens: TokenArrays) -> dict[str, np.ndarray]:
        """Matrices with a row a player, in the order of `events`."""
        found = self.encoder.views(events, tokens)
        found |= {"habits": habits(tokens, self.tokenizer), "activity": np.log1p(np.column_stack(activity(tokens)))}
        if self.items:
            found["topics"] = self.items.by_topic(tokens, self.tokenizer)
            found["items"] = self.items.hashed(events, tokens.lengths, self.tokenizer)
        return found

    def whole(self, log: EventLog) -> tuple[pd.Index, dict[str, np.ndarray]]:
        """The players and views of a log that is small enough to hold them all."""
        players, found = [], []
        for events in pieces(log):
            players.append(player_index(tokens := self.tokens(events)))
            found.append(self.views(events, tokens))
        return players[0].append(players[1:]), stacked(found)

    def measures(self, events: pl.DataFrame, tokens: TokenArrays, as_of: np.ndarray, log: EventLog) -> pd.DataFrame:
        """`as_of` and every length of time are on the clock that stops in an outage. Only play counts as activity."""
        covered = events.with_columns(log.coverage.clock(pl.col("time")))
        timed = self.tokens(covered) if log.coverage.outages else tokens
        content = content_measures(covered, timed, self.tokenizer)
        if log.passive:
            is_kept = is_activity(log.passive).over("player")
            covered, tokens = covered.filter(is_kept), self.tokens(events.filter(is_kept))
            timed = self.tokens(covered) if log.coverage.outages else tokens
        found = timing_measures(covered, timed, self.tokenizer, as_of) | content
        return pd.DataFrame(found | dict(calendar_measures(tokens)), index=player_index(tokens)).astype(np.float32)


def pieces(log: EventLog, partitions: slice = slice(None)) -> Iterator[pl.DataFrame]:
    """Whole players' events, few enough that their views fit in memory."""
    for events in joined_up(log.partitions(partitions)):
        starts = np.flatnonzero(events["player"].ne_missing(events["player"].shift()))[::_PLAYERS_TOGETHER]
        yield from (events[start:end] for start, end in zip(starts, [*starts[1:], events.height], strict=True))


def stacked(found: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.vstack([views[name] for views in found]) for name in found[0]}


def player_index(tokens: TokenArrays) -> pd.Index:
    return pd.Index(tokens.samples["player"].to_list(), name="player")
