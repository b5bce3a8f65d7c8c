"""Tasks that a log sets for itself, with players set aside, to measure what pretraining is worth."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import polars as pl

from paperkit.analysis.estimates import Estimate, Population, Scored
from paperkit.analysis.intervals import auroc
from paperkit.errors import require
from paperkit.events.log import EventLog
from paperkit.events.splits import split_players
from paperkit.players.embedding.histories import Histories, prepare_histories
from paperkit.players.embedding.measures import measures
from paperkit.players.embedding.pretraining import with_two_events
from paperkit.players.embedding.views import player_index
from paperkit.players.encoders import HELD_OUT
from paperkit.players.probes import clock_measures
from paperkit.players.tasks import churn_task, later_habits
from paperkit.tokenizers.arrays import TokenArrays

LEAVES = "leaves"
_FEWEST = 5  # labelled players on each side of a task: one a fold


@dataclass(frozen=True)
class Transfer:
    history: EventLog  # every labelled player's events before their cutoff
    cutoffs: pd.DataFrame
    labels: pd.DataFrame  # players by tasks: 0, 1 or NaN
    taught: pd.Index
    tested: pd.Index
    meaning: str

    @classmethod
    def of(cls, log: EventLog) -> Self:
        question = churn_task(log)
        players, history = pd.Index(question.labels["player"]), log.before(question.labels)
        is_tested = (split_players(pl.Series(players.to_list()), 1 / 3)["split"] == "validation").to_numpy()
        labels = later_habits(log, question.labels, players[~is_tested])
        labels.insert(0, LEAVES, question.labels["label"].to_numpy(float))
        is_usable = _has_both(labels[is_tested]) & _has_both(labels[~is_tested])
        require(is_usable.any(), f"No task has {_FEWEST} players on each side, both to learn from and to score.")
        labels = labels.loc[:, is_usable]
        return cls(history, question.labels, labels, players[~is_tested], players[is_tested], question.meaning)

    def __str__(self) -> str:
        return (
            f"The tasks are {', '.join(self.labels)}, on {len(self.tested):,} players set aside from "
            f"{len(self.labels):,}. Leaving is {self.meaning}."
        )

    @cached_property
    def known(self) -> EventLog:
        """All that may be trained on."""
        return self.history.select(self.taught)

    @cached_property
    def histories(self) -> Histories:
        histories = prepare_histories(self.known, HELD_OUT)
        enough = all(len(with_two_events(histories, split)) > 1 for split in ("fit", "tune"))
        require(enough, "Too few players have two events before their cutoff to pretrain on.")
        return histories

    @cached_property
    def clock(self) -> pd.DataFrame:
        return clock_measures(self.history, self.cutoffs)

    @cached_property
    def aggregates(self) -> pd.DataFrame:
        """`PlayerModel`'s named measures."""
        moments = self.cutoffs.set_index("player")["cutoff"][self._players]
        seconds = (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        return pd.DataFrame(measures(self._events, self._tokens, self.histories.tokenizer, seconds), self._players)

    def labelled(self, count: int | None, seed: int) -> pd.DataFrame:
        """The labels of `count` random taught players, or of more if a task would lack a side."""
        drawn = self.labels.loc[self.taught].sample(frac=1, random_state=seed)
        is_enough = ((drawn == 0).cumsum() >= _FEWEST).all(axis=1) & ((drawn == 1).cumsum() >= _FEWEST).all(axis=1)
        return drawn[: max(count or len(drawn), 1 + int(is_enough.argmax()))]

    def score(self, seeds: Iterable[pd.DataFrame]) -> Estimate:
        """The mean AUROC over the tasks that each seed's frame has a column for."""

        def scored(chances: pd.DataFrame) -> Scored:
            truth, chances = self.labels.loc[self.tested], chances.loc[self.tested]
            known = {task: truth[task].notna().to_numpy() for task in chances}
            scores = {t: auroc(truth[t].to_numpy()[has], chances[t].to_numpy()[has]) for t, has in known.items()}
            return Scored(np.arange(len(truth)), lambda w: float(np.mean([scores[t](w[known[t]]) for t in scores])))

        return Population(self.tested).estimate(map(scored, seeds), most=1)

    @cached_property
    def _events(self) -> pl.DataFrame:
        return pl.concat(self.history.partitions(), rechunk=True)

    @cached_property
    def _tokens(self) -> TokenArrays:
        return TokenArrays.of(self.histories.tokenizer.encode(self._events))

    @cached_property
    def _players(self) -> pd.Index:
        return player_index(self._tokens)


def _has_both(labels: pd.DataFrame) -> pd.Series:
    return ((labels == 0).sum() >= _FEWEST) & ((labels == 1).sum() >= _FEWEST)
