"""`PlayerModel`: a log in, and embeddings, neighbours and segments out."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.preprocessing import normalize

from paperkit import store
from paperkit.analysis import drift
from paperkit.analysis.segments import behaviour_measures
from paperkit.errors import PaperkitError, Unsupported, listing, notify
from paperkit.events.label_files import LabelSource, read_labels
from paperkit.events.log import Cutoff, EventLog
from paperkit.events.moments import format_moment, latest_known
from paperkit.events.splits import split_players
from paperkit.players import folders
from paperkit.players.embedding.habits import common_shares
from paperkit.players.embedding.histories import HistoryTokenizer, prepare_histories
from paperkit.players.embedding.items import Items, item_tables
from paperkit.players.embedding.space import Space
from paperkit.players.embedding.views import Viewer, pieces, player_index
from paperkit.players.encoders import ENCODERS, HELD_OUT
from paperkit.players.history import History
from paperkit.players.labels.cutoffs import LeakageGuard
from paperkit.players.labels.outcomes import Outcome
from paperkit.players.prediction.state import PredictorState
from paperkit.players.predictor import Predictor
from paperkit.players.schema import Schema, checked, describe_unseen
from paperkit.players.segmentation import Segmentation
from paperkit.runtime.devices import single_thread

FEWEST_PLAYERS = 20
_MOST_EVENTS, _MOST_PLAYERS, _MOST_SEGMENTED = 3_000_000, 60_000, 5000
_HAS_SEEN = (
    "This model was fitted on events from after the cutoff, which can flatter a score on what came next. For a fair "
    "one, fit on log.before(cutoff), or use fit_predictor (paperkit predict), which does so."
)


@dataclass(frozen=True)
class Fitted:
    schema: Schema
    viewer: Viewer
    space: Space
    segmentation: Segmentation
    seen: LeakageGuard
    history: History


class PlayerModel(BaseEstimator):
    """Learns from a log with no labels (docs/players.md).

    `minutes` sets the steps of training by a fixed formula; without it they follow from the size of the log.
    `encoder` is "structured" or player2vec's "text". Without `segments`, their number is chosen by stability.
    """

    def __init__(
        self, seed: int = 0, *, minutes: float | None = None, encoder: str = "structured", segments: int | None = None
    ) -> None:
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**31:
            raise PaperkitError(f"The seed must be a whole number from 0 to {2**31 - 1}, and is {seed!r}.")
        if minutes is not None and not (isinstance(minutes, Real) and 0 < float(minutes) < math.inf):
            raise PaperkitError(f"The minutes must be a number above 0, and are {minutes!r}.")
        if encoder not in ENCODERS:
            raise PaperkitError(f"There is no encoder {encoder!r}. Choose one of {listing(ENCODERS)}.")
        if segments is not None and not (isinstance(segments, Integral) and int(segments) > 1):
            raise PaperkitError(f"The number of segments must be a whole number above 1, and is {segments!r}.")
        self.seed: int = seed
        self.minutes: float | None = minutes
        self.encoder: str = encoder
        self.segments: int | None = segments
        self._state: Fitted | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def set_params(self, **settings: Any) -> Self:
        """The model then has to be fitted again."""
        if unknown := [name for name in settings if name not in self._settings]:
            raise PaperkitError(f"A PlayerModel has no setting {listing(unknown)}, only {listing(self._settings)}.")
        self.__dict__.update(vars(PlayerModel(**self.get_params() | settings)))
        return self

    @single_thread()
    def fit(self, log: EventLog, y: Any = None) -> Self:
        """A large log is fitted on a random sample of its players, and all of them can be embedded."""
        settings, sample = self._settings, _training_sample(checked(log))
        histories = prepare_histories(sample, HELD_OUT)
        tokens, tokenizer = histories.tokens, histories.tokenizer
        encoder = ENCODERS[settings["encoder"]].fit(sample, histories, settings["seed"], settings["minutes"])
        items = Items.fit(tokens, tokenizer, tokens.in_split("fit")) if item_tables(tokenizer) else None
        viewer, some = Viewer(tokenizer, encoder, items), log.sample(events=_MOST_EVENTS, players=_MOST_SEGMENTED)
        some = some if some.players.height >= FEWEST_PLAYERS else sample
        players, views = viewer.whole(some)
        space = Space.fit(viewer, sample, tokens.samples.filter(split="tune")["player"], views)
        measures = behaviour_measures(some).loc[players]
        shares = common_shares(views["habits"], tokenizer)
        segmentation = Segmentation.fit(space.parts(views), measures, shares, settings["segments"], settings["seed"])
        counted = log.sample(events=2 * _MOST_EVENTS, players=_MOST_PLAYERS).players["player"]
        others = log.select(counted.filter(~counted.is_in(list(players))))
        more = (space.parts(viewer.views(events, viewer.tokens(events))) for events in pieces(others))
        segmentation = segmentation.recounted(more, log.players.height)
        self._state = Fitted(Schema.of(log), viewer, space, segmentation, LeakageGuard.of(sample), History.of(log))
        return self

    def embed(self, log: EventLog, cutoff: "Cutoff | None" = None) -> pd.DataFrame:
        """A row a player, for comparing by cosine. A column's name starts with the view that it comes from.

        `cutoff` is a moment, or labels with each `player`'s own `cutoff`. Nothing from then on is read.
        """
        log = self._cut(self._conformed(log), cutoff)
        vectors = pd.concat(self._vectors(log)).sort_index()
        vectors.attrs["unseen"] = self._unseen(log)
        return log.own_ids(vectors)

    def similar(self, log: EventLog, player: str | int, count: int = 10) -> pd.DataFrame:
        """The `count` other players of the log who are most like this one, with their cosine `similarity`."""
        if str(player) not in checked(log).players["player"]:
            examples = listing(log.players["player"][:3])
            raise PaperkitError(f"The log has no player {str(player)!r}. Its ids look like {examples}.")
        if not isinstance(count, Integral) or count < 1:
            raise PaperkitError(f"The count of similar players must be a whole number above 0, and is {count!r}.")
        log = self._conformed(log)
        direction = normalize(next(self._vectors(log.select([str(player)]))))[0]
        cosines = pd.concat(pd.Series(normalize(vectors) @ direction, vectors.index) for vectors in self._vectors(log))
        return log.own_ids(cosines.drop(str(player)).sort_index().to_frame("similarity")).nlargest(count, "similarity")

    def segment(
        self,
        log: EventLog,
        segments: int | None = None,
        *,
        cutoff: "Cutoff | None" = None,
        whole_histories: bool = False,
    ) -> pd.DataFrame:
        """Each player's `segment`, its `name`, and the `probability` that it is theirs. `cutoff` is as for `embed`.

        A log far shorter than the training log is refused, unless it holds its players' `whole_histories`.
        """
        segmentation = self._fitted.segmentation
        solution, log = segmentation.solution(segments), self._conformed(log)
        log = self._cut(log, cutoff)
        if not whole_histories:
            self._fitted.history.check_reaches_back(log, "the segments were")
        table = pd.concat(solution.assign(segmentation.place(parts), players) for players, parts in self._embedded(log))
        table.attrs["unseen"] = self._unseen(log)
        if solution.is_continuum:
            notify(solution.verdict)
        return log.own_ids(table.sort_index())

    def segment_space(self, log: EventLog) -> pd.DataFrame:
        """The few directions of the embedding in which segments are found, for drawing them."""
        place, embedded = self._fitted.segmentation.place, self._embedded(self._conformed(log))
        return log.own_ids(pd.concat(pd.DataFrame(place(parts), players) for players, parts in embedded).sort_index())

    def describe_segments(self, segments: int | None = None) -> pd.DataFrame:
        """A row a segment, measured on the training log: name, size, stability, then the mean of each trait.

        `attrs` has `continuum`, a `verdict` in words, and each trait's mean percentile in each segment.
        """
        return self._fitted.segmentation.solution(segments).table()

    def describe_views(self) -> pd.DataFrame:
        """Each view's weight in the embedding, and how often it alone matched a held-out player's two halves."""
        return self._fitted.space.table()

    def drift(self, before: EventLog, after: EventLog) -> pd.DataFrame:
        """Whether two periods of equal length differ: a row for the embedding, then one a behaviour measure.

        Each has a `distance` from 0 to 1, its `limit`, and whether it has `drifted` past that.
        """
        before, after = drift.drift_samples(self._conformed(before), self._conformed(after))
        vectors = (pd.concat(self._vectors(period)) for period in (before, after))
        table = pd.concat([drift.embedding_drift(*vectors), drift.input_drift(before, after)])
        return table[["before", "after", "distance", "limit", "drifted"]]

    def fit_predictor(
        self, log: EventLog, labels: LabelSource, *, kind: str | None = None, whole_log: bool = False
    ) -> Predictor:
        """Learn `labels`: a frame or a file with `player`, `label` and optionally `cutoff`.

        `kind` is "binary", "classes" or "number", if the labels do not show it. Labels with no cutoff that the log
        gives away are refused, unless they hold for the `whole_log`. This model stays as it is.
        """
        outcome, described = Outcome.of(labels, checked(log)), self._described(log)
        if outcome and described is not log and Outcome.of(labels, described) is None:
            raise PaperkitError(
                "These labels were made from the log as read without the settings that this model was fitted with, "
                "and would differ with them. Read the log with the same settings or description, and make them again."
            )
        rows, notes = read_labels(labels, described)
        kind = kind or ("number" if outcome and outcome.measure == "total" else None)
        return Predictor(PredictorState.fit(self, described, rows, kind, notes, outcome, whole_log))

    def save(self, folder: str | os.PathLike[str]) -> None:
        with folders.saving(folder, folders.MODEL) as scratch:
            self._write(scratch)

    @property
    def _settings(self) -> dict[str, Any]:
        """As JSON holds them: a search passes NumPy's numbers."""
        numbers = {"seed": int(self.seed), "minutes": self.minutes and float(self.minutes)}
        return numbers | {"encoder": self.encoder, "segments": self.segments and int(self.segments)}

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise PaperkitError("This PlayerModel has not been fitted. Call fit(log) first, or load a saved one.")
        return self._state

    def _described(self, log: EventLog) -> EventLog:
        log = self._fitted.schema.as_described(checked(log))
        self._fitted.schema.check_game(log, self._fitted.viewer.tokenizer)
        return log

    def _conformed(self, log: EventLog) -> EventLog:
        return self._fitted.schema.conform(self._described(log))

    def _cut(self, log: EventLog, cutoff: "Cutoff | None") -> EventLog:
        if cutoff is None:
            return log
        cutoffs, end = log._by_player(cutoff), format_moment(log.end())
        reached = cutoffs.filter(pl.col("cutoff") <= latest_known(log))
        if reached.is_empty():
            raise PaperkitError(
                f"The log ends at {end}, before the cutoff. Add the later days, or leave out the cutoff to read it all."
            )
        if late := cutoffs.height - reached.height:
            notify(f"{late:,} players have a cutoff after the log's end, {end}, and are left out.")
        if self._fitted.seen.past(reached):
            notify(_HAS_SEEN)
        return checked(log._before(reached["cutoff"].max())._before(reached))

    def _unseen(self, log: EventLog) -> dict[str, Any]:
        unseen = self._fitted.schema.unseen(log, self._fitted.viewer.tokenizer)
        if sentence := describe_unseen(unseen):
            notify(sentence)
        return unseen

    def _embedded(
        self, log: EventLog, partitions: slice = slice(None)
    ) -> Iterator[tuple[pd.Index, dict[str, np.ndarray]]]:
        viewer = self._fitted.viewer
        for events in pieces(log, partitions):
            tokens = viewer.tokens(events)
            yield player_index(tokens), self._fitted.space.parts(viewer.views(events, tokens))

    def _vectors(self, log: EventLog, partitions: slice = slice(None)) -> Iterator[pd.DataFrame]:
        return (Space.frame(parts, players) for players, parts in self._embedded(log, partitions))

    def _write(self, folder: Path) -> None:
        fitted, viewer = self._fitted, self._fitted.viewer
        for part in (viewer.tokenizer, viewer.encoder, fitted.space, fitted.segmentation):
            part.save(folder)
        about = {"format": folders.FORMAT, "settings": self._settings}
        store.write_json(
            folder / folders.MODEL, about | {"schema": asdict(fitted.schema), "history": asdict(fitted.history)}
        )
        items = {"items": vars(viewer.items)} if viewer.items else {}
        folders.save_arrays(folder / "arrays.safetensors", {"seen": vars(fitted.seen), **items})

    @classmethod
    def _read(cls, folder: Path) -> Self:
        stored, arrays = (
            store.read_json(folder / folders.MODEL, folders.FORMAT),
            folders.load_arrays(folder / "arrays.safetensors"),
        )
        model, tokenizer = cls(**stored["settings"]), HistoryTokenizer.load(folder)
        encoder = ENCODERS[stored["settings"]["encoder"]].load(folder, tokenizer)
        viewer = Viewer(tokenizer, encoder, Items(**arrays["items"]) if "items" in arrays else None)
        segmentation, seen = Segmentation.load(folder), LeakageGuard(**arrays["seen"])
        if "history" in stored:
            schema, history = Schema(**stored["schema"]), History(**stored["history"])
        else:  # format 1 knows its training log only by each player's last event
            schema = Schema.from_format_1(stored["schema"], tokenizer.session_gap)
            history = History.from_times(seen.microseconds / 1e6, np.ones(len(seen.players)))
            history = replace(history, is_lower_bound=True)
            segmentation = segmentation.recounted([], len(seen.players))
        model._state = Fitted(schema, viewer, Space.load(folder), segmentation, seen, history)
        return model


def _training_sample(log: EventLog) -> EventLog:
    for sample in (log.sample(events=_MOST_EVENTS, players=_MOST_PLAYERS), log.sample(players=2 * FEWEST_PLAYERS), log):
        splits = split_players(sample.players["player"], 0.0, HELD_OUT) if sample.players.height > 1 else None
        usable = sample.players["events"] > 1
        if splits is not None and usable.sum() >= FEWEST_PLAYERS and (usable & (splits["split"] == "tune")).any():
            return sample
    raise Unsupported(
        f"Too few players to learn from: {int(usable.sum()):,} of the log's {log.players.height:,} have two or more "
        f"events, and it takes at least {FEWEST_PLAYERS}. Use a longer log, or check which column is its player."
    )


def load(folder: str | os.PathLike[str]) -> PlayerModel | Predictor:
    """Open what `save` wrote. Nothing in it is run or unpickled."""
    model = PlayerModel._read(found := folders.opened(folder))
    return Predictor(PredictorState.read(found, model)) if (found / folders.PREDICTOR).exists() else model
