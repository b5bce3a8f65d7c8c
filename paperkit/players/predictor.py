"""A predictor: the candidate that did best on a set of labels, ready to score any later log of the same game."""

import os
from collections.abc import Callable
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from paperkit.errors import Unsupported, require
from paperkit.events.label_files import LabelSource
from paperkit.events.log import EventLog
from paperkit.events.moments import Moment, format_day, format_moment, up_to
from paperkit.players import folders
from paperkit.players.labels.backtest import split_in_time
from paperkit.players.labels.cutoffs import Labelled, scoring_cutoffs
from paperkit.players.prediction.features import Features
from paperkit.players.prediction.learners import Linear, Tuned
from paperkit.players.prediction.stacking import RULE
from paperkit.players.prediction.state import PredictorState

_Columns = Callable[[Features, dict[str, np.ndarray]], dict[str, Any]]  # from the outputs of each candidate


class Predictor:
    """Made by `PlayerModel.fit_predictor` or `load`. Its attributes are described in docs/players.md."""

    def __init__(self, state: PredictorState) -> None:
        self._state, rule = state, state.members[RULE]
        assert isinstance(rule, Linear) and rule.measures
        self.model, self.kept, self.refitted, self.notes = state.model, state.kept, state.refitted, state.notes
        self.candidates, self.lift, self.drivers = (state.tables[name] for name in ("candidates", "lift", "drivers"))
        self.rule = max(rule.measures, key=rule.measures.count)  # each fold chooses its own
        self.fidelity, self.base_rate = state.reasons.fidelity, state.base_rate

    def __repr__(self) -> str:
        metric = self._state.target.metric
        score = self.candidates.loc[self.kept, metric]
        return f"<Predictor: {self.kept}, held-out {metric} {score:.3f}, from {self.base_rate}>"

    def predict(self, log: EventLog, as_of: Moment | None = None, *, whole_histories: bool = False) -> pd.DataFrame:
        """A row for each player seen before `as_of`: the probability of 1, the class, or the number.

        A log far shorter than the training log is refused, unless it holds its players' `whole_histories`.
        """
        columns = self._state.target.columns
        return self._table(log, as_of, whole_histories, [self.kept], lambda _, outputs: columns(outputs[self.kept]))

    def explain(self, log: EventLog, as_of: Moment | None = None, *, whole_histories: bool = False) -> pd.DataFrame:
        """As `predict`, with each player's three strongest reasons."""
        return self._table(log, as_of, whole_histories, [self.kept], self._explained)

    def attribute(self, log: EventLog, as_of: Moment | None = None, *, whole_histories: bool = False) -> pd.DataFrame:
        """What each `field` of each `event` type adds to each `player`'s score, in the fine-tuned network.

        That network is one of the candidates. This costs some hundred times its prediction, so select the players.
        Its measures of activity are held fixed, so this covers only what the events' contents add.
        """
        tuned = next((learner for learner in self._state.members.values() if isinstance(learner, Tuned)), None)
        if tuned is None:
            raise Unsupported('Attributions need the fine-tuned network, which encoder="text" does not have.')
        log, cutoffs, _ = self._scored(log, as_of, whole_histories)
        fitted = self.model._fitted
        each = Features.each(fitted.viewer, fitted.space, log, cutoffs)
        table = pd.concat(tuned.attributions(features, fitted.viewer.tokenizer) for features in each)
        return log.own_ids(table.sort_index())

    def predict_candidates(
        self, log: EventLog, as_of: Moment | None = None, *, whole_histories: bool = False
    ) -> pd.DataFrame:
        """As `predict`, with a column for each candidate, to compare them on players of your own choosing."""

        def columns(_: Features, outputs: dict[str, np.ndarray]) -> dict[str, Any]:
            return {name: self._state.target.columns(found)["prediction"] for name, found in outputs.items()}

        return self._table(log, as_of, whole_histories, list(self._state.mixes), columns)

    def backtest(self, log: EventLog, labels: LabelSource) -> pd.DataFrame:
        """Go back to an earlier moment, fit everything again on what was known then, and score the labels after it."""
        split = split_in_time(log := self.model._described(log), labels)
        model = type(self.model)(**self.model._settings).fit(
            Labelled.of(split.earlier, split.known).history(split.known)
        )
        table = PredictorState.fit(model, split.known, split.earlier, self._state.target.kind, []).score(
            log, split.later
        )
        table.attrs = {"moment": format_moment(split.moment), "trained": len(split.earlier), "tested": len(split.later)}
        return table

    def save(self, folder: str | os.PathLike[str]) -> None:
        with folders.saving(folder, folders.PREDICTOR) as scratch:
            self._state.write(scratch)

    def _scored(self, log: EventLog, as_of: Moment | None, is_whole: bool) -> tuple[EventLog, pl.DataFrame, datetime]:
        """The log as the model reads it, each player's cutoff, and the moment predicted from."""
        log, moment = up_to(self.model._conformed(log), as_of)
        history, newcomers = self._state.history, self._state.newcomers
        if not is_whole:
            history.check_reaches_back(log, "this predictor has")
        if not newcomers:
            history.check_is_enough_for(log)
        elif self._state.outcome:  # the first days of those who installed earlier are not in the log
            log = log.new_players()
            require(log.players.height, "This predictor is about new players, and all installed before the log began.")
        return log, scoring_cutoffs(log, newcomers.window if newcomers else None, moment), moment

    def _table(
        self, log: EventLog, as_of: Moment | None, whole_histories: bool, candidates: list[str], columns: _Columns
    ) -> pd.DataFrame:
        log, cutoffs, moment = self._scored(log, as_of, whole_histories)
        each = Features.each(self.model._fitted.viewer, self.model._fitted.space, log, cutoffs)
        table = pd.concat(self._rows(features, cutoffs, candidates, columns) for features in each).sort_index()
        if self._state.status and "prediction" in table:
            table = self._state.status.marked(table, self._state.status.at(log, moment))
        if "prediction" in table:
            table["as_of"] = format_day(log)
        table.attrs["unseen"] = self.model._unseen(log._before(cutoffs) if self._state.newcomers else log)
        return log.own_ids(table)

    def _rows(
        self, features: Features, cutoffs: pl.DataFrame, candidates: list[str], columns: _Columns
    ) -> pd.DataFrame:
        outputs, more = self._state.outputs(features, candidates), {}
        if newcomers := self._state.newcomers:
            own = features.tokens.samples.select("player").join(cutoffs, on="player", maintain_order="left")
            more["observed"] = own["observed"].to_numpy()
            outputs = {name: newcomers.corrected(found, more["observed"]) for name, found in outputs.items()}
        return pd.DataFrame(columns(features, outputs) | more, features.measures.index)

    def _explained(self, features: Features, outputs: dict[str, np.ndarray]) -> dict[str, Any]:
        kept = outputs[self.kept]
        return self._state.target.columns(kept) | self._state.reasons.words(features.measures, kept)
