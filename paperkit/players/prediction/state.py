"""Fit, save and load a predictor."""

import copy
import math
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import polars as pl

from paperkit import store
from paperkit.errors import listing, notify
from paperkit.events.log import UNDATED, EventLog
from paperkit.players.embedding.network import PlayerEncoder
from paperkit.players.encoders import StructuredEncoder
from paperkit.players.folders import FORMAT, PREDICTOR
from paperkit.players.history import History
from paperkit.players.labels.cutoffs import Labelled
from paperkit.players.labels.leakage import check_needs_no_cutoff
from paperkit.players.labels.outcomes import Outcome
from paperkit.players.labels.status import Status
from paperkit.players.labels.targets import Target
from paperkit.players.prediction.explainer import SurrogateExplainer
from paperkit.players.prediction.features import Features
from paperkit.players.prediction.learners import LEARNERS, Learner
from paperkit.players.prediction.partial_window import PartialWindowCalibrator
from paperkit.players.prediction.stacking import Blender, Stacking, scored
from paperkit.runtime.devices import single_thread

if TYPE_CHECKING:
    from paperkit.players.model import PlayerModel

_MOST_PLAYERS, _MOST_EVENTS, _TUNING_STEPS = 40_000, 3_000_000, 200
_REFITTED = "The encoder has seen events from after the cutoffs, so it is refitted on the history alone."
_LEFT_OUT = (
    "Not learnt from: {}. Each player has one value throughout, which may have been joined on at export, after the "
    "cutoffs. If it was known before them, give it a kind under [kinds] in a .toml description."
)


@dataclass(frozen=True)
class PredictorState:
    model: "PlayerModel"
    target: Target
    members: dict[str, Learner]  # the base learners
    mixes: dict[str, Blender]  # by candidate
    kept: str
    newcomers: PartialWindowCalibrator | None  # where labels follow each player's first days
    reasons: SurrogateExplainer
    tables: dict[str, pd.DataFrame]
    refitted: bool
    notes: list[str]
    history: History
    status: Status | None
    base_rate: str  # the labels, in words
    outcome: Outcome | None = None  # how the labels follow from a log, if they do
    last_cutoff: datetime | None = None

    @classmethod
    @single_thread()
    def fit(
        cls,
        model: "PlayerModel",
        log: EventLog,
        labels: pl.DataFrame,
        kind: str | None,
        notes: list[str],
        outcome: Outcome | None = None,
        whole_log: bool = False,
    ) -> Self:
        """`log` has the user's description applied, and its own kinds of fields."""
        labelled = Labelled.of(labels, log)
        if outcome:  # any mistake shows before training
            outcome.check_has_history(log, labelled.rows["cutoff"][0])
        notes, target = [*map(notify, notes + labelled.notes)], Target.of(labelled.rows, kind)
        if "cutoff" not in labels.columns and not whole_log:
            check_needs_no_cutoff(log, labelled.rows, target)
        base_rate, status = target.describe(labelled.rows), Status.of(outcome, labelled, log)
        earlier = labelled.history(log)
        undated = [field.column for field in earlier.fields if field.reason == UNDATED]
        if undated:
            notes.append(notify(_LEFT_OUT.format(listing(undated))))
        if has_seen := model._fitted.seen.past(labelled.rows):
            notes.append(notify(_REFITTED))
        refitted = has_seen or not model._fitted.schema.kinds.keys().isdisjoint(undated)
        # A copy, so that fitting the user's model again leaves this predictor as it is.
        model = type(model)(**model._settings).fit(earlier) if refitted else copy.copy(model)
        log = model._conformed(log)
        read, history = partial(_features, model, log), History.of(log._before(labelled.cutoffs(log)))
        features, rows = read(_some(labelled.rows, log, _MOST_EVENTS, _MOST_PLAYERS))
        if rows.height < labelled.rows.height:
            notes.append(
                notify(f"Learning from a random {rows.height:,} of {labelled.rows.height:,} labelled players.")
            )
        target, seed, minutes = Target.of(rows, kind), model._settings["seed"], model._settings["minutes"]
        truth, steps = target.truth(rows), math.ceil(_TUNING_STEPS * min(1, minutes or 1))
        stacking = Stacking.fit(features, target, truth, _network(model), steps, seed)
        outputs, newcomers = stacking.held_out[stacking.kept], None
        if labelled.window:
            some = _some(
                rows.with_columns(truth=truth, fold=stacking.folds), log, _MOST_EVENTS // 10, _MOST_PLAYERS // 10
            )
            newcomers = PartialWindowCalibrator.fit(labelled.window, some, read, stacking, target)
        reasons = SurrogateExplainer.fit(features.measures, outputs, seed)
        tables = {"candidates": stacking.table, "lift": target.deciles(outputs, truth)}
        tables["drivers"] = reasons.drivers(features.measures, outputs)
        last_cutoff = labelled.rows.select(pl.max("cutoff")).item()
        fitted = (stacking.members, stacking.mixes, stacking.kept, newcomers, reasons, tables)
        return cls(model, target, *fitted, refitted, notes, history, status, base_rate, outcome, last_cutoff)

    def outputs(self, features: Features, candidates: list[str]) -> dict[str, np.ndarray]:
        needed = dict.fromkeys(name for candidate in candidates for name in self.mixes[candidate].weights)
        outputs = {name: self.members[name].outputs(features).mean(axis=0) for name in needed}
        return {candidate: self.mixes[candidate](outputs) for candidate in candidates}

    def score(self, log: EventLog, labels: pl.DataFrame) -> pd.DataFrame:
        """Every candidate, on labels that none has learnt from."""
        log = self.model._conformed(log)
        features, rows = read_features(self.model, log, Labelled.of(labels, log).rows, _MOST_EVENTS, _MOST_PLAYERS)
        table = scored(self.outputs(features, list(self.mixes)), self.target, self.target.truth(rows))
        return table.assign(kept=table.index == self.kept)

    def write(self, folder: Path) -> None:
        self.model._write(folder)
        for name, table in self.tables.items():
            table.to_parquet(folder / f"{name}.parquet")
        stored = {
            "target": asdict(self.target),
            "members": {
                name: {"type": type(learner).__name__, **learner.save(folder / f"member-{place}")}
                for place, (name, learner) in enumerate(self.members.items())
            },
            "mixes": {name: asdict(blender) for name, blender in self.mixes.items()},
            "newcomers": self.newcomers and asdict(self.newcomers),
            "reasons": self.reasons.save(folder),
            "tables": list(self.tables),
            "history": asdict(self.history),
            "status": self.status and asdict(self.status),
            "base_rate": self.base_rate,
            "outcome": self.outcome and self.outcome.plain(),
            "last_cutoff": self.last_cutoff and self.last_cutoff.isoformat(),
        }
        store.write_json(
            folder / PREDICTOR,
            {"format": FORMAT, "kept": self.kept, "refitted": self.refitted, "notes": self.notes} | stored,
        )

    @classmethod
    def read(cls, folder: Path, model: "PlayerModel") -> Self:
        stored = store.read_json(folder / PREDICTOR, FORMAT)
        stored |= {
            "target": Target(**stored["target"]),
            "members": {
                name: LEARNERS[about["type"]].load(folder / f"member-{place}", about, _network(model))
                for place, (name, about) in enumerate(stored["members"].items())
            },
            "mixes": {name: Blender(**blender) for name, blender in stored["mixes"].items()},
            "newcomers": stored["newcomers"] and PartialWindowCalibrator(**stored["newcomers"]),
            "reasons": SurrogateExplainer.load(folder, stored["reasons"]),
            "tables": {name: pd.read_parquet(folder / f"{name}.parquet") for name in stored["tables"]},
        }
        for name, parse in {"outcome": Outcome.from_plain, "last_cutoff": datetime.fromisoformat}.items():
            stored[name] = parse(stored[name]) if stored.get(name) else None  # type: ignore[operator]
        if "history" not in stored:  # format 1 does not say what its labels meant
            lift = stored["tables"]["lift"]
            mean = np.average(lift["observed"], weights=lift["players"])
            about = {"binary": f"{mean:.1%} are 1", "number": f"their mean is {mean:,.3g}"}.get(stored["target"].kind)
            base_rate = f"{lift['players'].sum():,} labels{f': {about}' if about else ''}"
            return cls(model, **stored, history=model._fitted.history, status=None, base_rate=base_rate)
        stored |= {"history": History(**stored["history"]), "status": stored["status"] and Status(**stored["status"])}
        return cls(model, **stored)


def read_features(
    model: "PlayerModel", log: EventLog, rows: pl.DataFrame, events: int, players: int
) -> tuple[Features, pl.DataFrame]:
    """Of a sample of the rows, at their cutoffs. And those rows, in the features' order."""
    return _features(model, log, _some(rows, log, events, players))


def _some(rows: pl.DataFrame, log: EventLog, events: int, players: int) -> pl.DataFrame:
    """A sample within both limits, unless that would leave too few to learn from."""
    history = log._before(rows)
    sample = max(history.sample(events=events, players=players).players, history.sample(players=300).players, key=len)
    return rows.join(sample, on="player", how="semi")


def _features(model: "PlayerModel", log: EventLog, rows: pl.DataFrame) -> tuple[Features, pl.DataFrame]:
    """And the rows in their order."""
    features = Features.joined([*Features.each(model._fitted.viewer, model._fitted.space, log, rows)])
    return features, features.tokens.samples.select("player").join(rows, on="player", maintain_order="left")


def _network(model: "PlayerModel") -> PlayerEncoder | None:
    encoder = model._fitted.viewer.encoder
    return encoder.network if isinstance(encoder, StructuredEncoder) else None
