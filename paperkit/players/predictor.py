"""A predictor: the candidate that did best on a set of labels, ready to score any later log of the same game."""

import copy
import math
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import polars as pl

from paperkit import store
from paperkit.events.label_files import LabelSource, read_labels
from paperkit.events.log import EventLog
from paperkit.events.moments import Moment, spell_moment, up_to
from paperkit.models.player_encoder import PlayerEncoder
from paperkit.players import folders
from paperkit.players.contest import RULE, Contest, Mix, scored
from paperkit.players.cutoffs import Labelled, scoring_cutoffs
from paperkit.players.encoders import StructuredEncoder
from paperkit.players.features import Features
from paperkit.players.forward import split_in_time
from paperkit.players.members import MEMBERS, Linear, Member
from paperkit.players.model import PlayerModel
from paperkit.players.notices import notify
from paperkit.players.outcomes import Outcome
from paperkit.players.reasons import Reasons
from paperkit.players.schema import checked
from paperkit.players.targets import Target

_MOST_PLAYERS, _MOST_EVENTS = 40_000, 3_000_000
_TUNING_STEPS = 200
_TABLES = ("candidates", "lift", "drivers")


@dataclass(frozen=True, repr=False, eq=False)
class Predictor:
    """Made by `PlayerModel.fit_predictor` or `load`. Its tables are described in docs/players.md."""

    model: PlayerModel
    kept: str
    refitted: bool
    notes: list[str]
    candidates: pd.DataFrame
    lift: pd.DataFrame
    drivers: pd.DataFrame
    _target: Target
    _window: timedelta | None
    _members: dict[str, Member]
    _mixes: dict[str, Mix]
    _reasons: Reasons

    def __repr__(self) -> str:
        metric = self._target.metric
        return f"<Predictor: {self.kept}, held-out {metric} {self.candidates.loc[self.kept, metric]:.3f}>"

    @property
    def rule(self) -> str:
        """The one measure that the baseline reads. Each fold chooses its own, and this is the commonest."""
        member = self._members[RULE]
        assert isinstance(member, Linear) and member.measures
        return max(member.measures, key=member.measures.count)

    @property
    def fidelity(self) -> float:
        """The share of the variance of the scores that the reasons account for."""
        return self._reasons.fidelity

    def predict(self, log: EventLog, as_of: Moment | None = None) -> pd.DataFrame:
        """A row for each player seen before `as_of`: the probability of 1, the class, or the number."""
        return self._table(log, as_of, lambda features: self._target.columns(self._kept_outputs(features)))

    def explain(self, log: EventLog, as_of: Moment | None = None) -> pd.DataFrame:
        """As `predict`, with each player's three strongest reasons."""

        def columns(features: Features) -> dict[str, Any]:
            outputs = self._kept_outputs(features)
            return self._target.columns(outputs) | self._reasons.words(features.measures, outputs)

        return self._table(log, as_of, columns)

    def predict_candidates(self, log: EventLog, as_of: Moment | None = None) -> pd.DataFrame:
        """As `predict`, with a column for each candidate, to compare them on players of your own choosing."""

        def columns(features: Features) -> dict[str, Any]:
            outputs = self._outputs(features, list(self._mixes))
            return {name: self._target.columns(found)["prediction"] for name, found in outputs.items()}

        return self._table(log, as_of, columns)

    def backtest(self, log: EventLog, labels: LabelSource) -> pd.DataFrame:
        """Go back to an earlier moment, fit everything again on what was known then, and score the labels after it."""
        log = self.model._conformed(log)
        split = split_in_time(log, labels)
        model = PlayerModel(**self.model._settings).fit(Labelled.of(split.earlier, split.known).history(split.known))
        then = self._fit(model, split.known, split.earlier, self._target.kind)
        table = then._score(log, split.later)
        table.attrs = {
            "moment": spell_moment(split.moment),
            "trained": split.earlier.height,
            "tested": split.later.height,
        }
        return table

    def save(self, folder: str | os.PathLike[str]) -> None:
        with folders.saving(folder) as scratch:
            self.model._write(scratch)
            members = {
                name: {"type": type(member).__name__, **member.save(scratch / f"member-{place}")}
                for place, (name, member) in enumerate(self._members.items())
            }
            stored = {name: getattr(self, name) for name in ("kept", "refitted", "notes")}
            stored |= {"target": asdict(self._target), "window": self._window and self._window.total_seconds()}
            stored |= {"members": members, "mixes": {name: asdict(mix) for name, mix in self._mixes.items()}}
            store.write_json(scratch / folders.PREDICTOR, stored | {"reasons": self._reasons.save(scratch)})
            for name in _TABLES:
                getattr(self, name).to_parquet(scratch / f"{name}.parquet")

    @classmethod
    def _read(cls, folder: Path) -> Self:
        model, stored = PlayerModel._read(folder), store.read_json(folder / folders.PREDICTOR)
        members = {
            name: MEMBERS[about["type"]].load(folder / f"member-{place}", about, _network(model))
            for place, (name, about) in enumerate(stored["members"].items())
        }
        return cls(
            model,
            **{name: stored[name] for name in ("kept", "refitted", "notes")},
            **{name: pd.read_parquet(folder / f"{name}.parquet") for name in _TABLES},
            _target=Target(**stored["target"]),
            _window=stored["window"] and timedelta(seconds=stored["window"]),
            _members=members,
            _mixes={name: Mix(**mix) for name, mix in stored["mixes"].items()},
            _reasons=Reasons.load(folder, stored["reasons"]),
        )

    @classmethod
    def _learn(cls, model: PlayerModel, log: EventLog, source: LabelSource, kind: str | None) -> Self:
        labels, notes = read_labels(source, log)
        is_total = (outcome := Outcome.of(source)) and outcome.measure == "total"
        return cls._fit(model, log, labels, kind or ("number" if is_total else None), [*map(notify, notes)])

    @classmethod
    def _fit(
        cls, model: PlayerModel, log: EventLog, labels: pl.DataFrame, kind: str | None, notes: list[str] | None = None
    ) -> Self:
        labelled = Labelled.of(labels, log)
        rows, notes = labelled.rows, [*(notes or ()), *map(notify, labelled.notes)]
        Target.of(rows, kind)  # a mistake in the labels shows before any training
        if refitted := model._fitted.seen.past(rows):
            notes.append(
                notify("The encoder has seen events from after the cutoffs, so it is refitted on the history alone.")
            )
            model = PlayerModel(**model._settings).fit(labelled.history(log))
        else:
            model = copy.copy(model)  # fitting the user's model again must not change this predictor
        sample = log.before(rows).sample(events=_MOST_EVENTS, players=_MOST_PLAYERS).players
        if sample.height < rows.height:
            notes.append(notify(f"Learning from a random {sample.height:,} of the {rows.height:,} labelled players."))
        features, rows = _features(model, log, rows.join(sample, on="player", how="semi"))
        target, seed, minutes = Target.of(rows, kind), model._settings["seed"], model._settings["minutes"]
        truth, steps = target.truth(rows), math.ceil(_TUNING_STEPS * min(1, minutes or 1))
        contest = Contest.hold(features, target, truth, _network(model), steps, seed)
        outputs = contest.held_out[contest.kept]
        reasons = Reasons.fit(features.measures, outputs, seed)
        lift, drivers = target.deciles(outputs, truth), reasons.drivers(features.measures, outputs)
        parts = (target, labelled.window, contest.members, contest.mixes, reasons)
        return cls(model, contest.kept, refitted, notes, contest.table, lift, drivers, *parts)

    def _table(
        self, log: EventLog, as_of: Moment | None, columns: Callable[[Features], dict[str, Any]]
    ) -> pd.DataFrame:
        log, moment = up_to(checked(log), as_of)
        log, fitted, parts = self.model._conformed(log), self.model._fitted, []
        cutoffs = scoring_cutoffs(log, self._window, moment)
        unseen = self.model._unseen(log.before(cutoffs) if self._window else log)
        for features in Features.each(fitted.viewer, fitted.space, log, cutoffs):
            parts.append(pd.DataFrame(columns(features), features.measures.index))
        table = pd.concat(parts).sort_index()
        if self._window:
            table["observed"] = cutoffs.to_pandas().set_index("player")["observed"]
        table.attrs["unseen"] = unseen
        return table

    def _kept_outputs(self, features: Features) -> np.ndarray:
        return self._outputs(features, [self.kept])[self.kept]

    def _outputs(self, features: Features, candidates: list[str]) -> dict[str, np.ndarray]:
        needed = dict.fromkeys(name for candidate in candidates for name in self._mixes[candidate].weights)
        outputs = {name: self._members[name].outputs(features).mean(axis=0) for name in needed}
        return {candidate: self._mixes[candidate](outputs) for candidate in candidates}

    def _score(self, log: EventLog, labels: pl.DataFrame) -> pd.DataFrame:
        """Every candidate, on labels that none has learnt from."""
        rows = Labelled.of(labels, log).rows
        sample = log.before(rows).sample(events=_MOST_EVENTS, players=_MOST_PLAYERS).players
        features, rows = _features(self.model, log, rows.join(sample, on="player", how="semi"))
        table = scored(self._outputs(features, list(self._mixes)), self._target, self._target.truth(rows))
        return table.assign(kept=table.index == self.kept)


def _features(model: PlayerModel, log: EventLog, rows: pl.DataFrame) -> tuple[Features, pl.DataFrame]:
    """And the labels in their order."""
    features = Features.joined([*Features.each(model._fitted.viewer, model._fitted.space, log, rows)])
    return features, features.tokens.samples.select("player").join(rows, on="player", maintain_order="left")


def _network(model: PlayerModel) -> PlayerEncoder | None:
    encoder = model._fitted.viewer.encoder
    return encoder.network if isinstance(encoder, StructuredEncoder) else None
