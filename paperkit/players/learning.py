"""From a model and labels to all that a predictor knows, and that to and from a folder."""

import copy
import math
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import polars as pl

from paperkit import store
from paperkit.errors import notify
from paperkit.events.log import EventLog
from paperkit.models.player_encoder import PlayerEncoder
from paperkit.players.contest import Contest, Mix, scored
from paperkit.players.cutoffs import Labelled
from paperkit.players.encoders import StructuredEncoder
from paperkit.players.features import Features
from paperkit.players.folders import FORMAT, PREDICTOR
from paperkit.players.giveaways import check_needs_no_cutoff, check_no_field_tells
from paperkit.players.history import History
from paperkit.players.members import MEMBERS, Member
from paperkit.players.model import PlayerModel
from paperkit.players.newcomers import Newcomers
from paperkit.players.outcomes import Outcome
from paperkit.players.reasons import Reasons
from paperkit.players.status import Status
from paperkit.players.targets import Target

_MOST_PLAYERS, _MOST_EVENTS, _TUNING_STEPS = 40_000, 3_000_000, 200
_REFITTED = "The encoder has seen events from after the cutoffs, so it is refitted on the history alone."


@dataclass(frozen=True)
class Learnt:
    model: PlayerModel
    target: Target
    members: dict[str, Member]
    mixes: dict[str, Mix]
    kept: str
    newcomers: Newcomers | None  # where labels follow each player's first days
    reasons: Reasons
    tables: dict[str, pd.DataFrame]
    refitted: bool
    notes: list[str]
    history: History
    status: Status | None
    base_rate: str  # the labels, in words

    @classmethod
    def fit(
        cls,
        model: PlayerModel,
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
        if "cutoff" in labels.columns:
            check_no_field_tells(log, labelled.rows, target)
        elif not whole_log:
            check_needs_no_cutoff(log, labelled.rows, target)
        base_rate, status = target.describe(labelled.rows), Status.of(outcome, labelled, log)
        if refitted := model._fitted.seen.past(labelled.rows):
            notes.append(notify(_REFITTED))
        # A copy, so that fitting the user's model again leaves this predictor as it is.
        model = PlayerModel(**model._settings).fit(labelled.history(log)) if refitted else copy.copy(model)
        log = model._conformed(log)
        read, history = partial(_features, model, log), History.of(log._before(labelled.cutoffs(log)))
        features, rows = read(_some(labelled.rows, log, _MOST_EVENTS, _MOST_PLAYERS))
        if rows.height < labelled.rows.height:
            notes.append(
                notify(f"Learning from a random {rows.height:,} of {labelled.rows.height:,} labelled players.")
            )
        target, seed, minutes = Target.of(rows, kind), model._settings["seed"], model._settings["minutes"]
        truth, steps = target.truth(rows), math.ceil(_TUNING_STEPS * min(1, minutes or 1))
        contest = Contest.hold(features, target, truth, _network(model), steps, seed)
        outputs, newcomers = contest.held_out[contest.kept], None
        if labelled.window:
            some = _some(
                rows.with_columns(truth=truth, fold=contest.folds), log, _MOST_EVENTS // 10, _MOST_PLAYERS // 10
            )
            newcomers = Newcomers.fit(labelled.window, some, read, contest, target)
        reasons = Reasons.fit(features.measures, outputs, seed)
        tables = {"candidates": contest.table, "lift": target.deciles(outputs, truth)}
        tables["drivers"] = reasons.drivers(features.measures, outputs)
        learnt = (contest.members, contest.mixes, contest.kept, newcomers, reasons, tables)
        return cls(model, target, *learnt, refitted, notes, history, status, base_rate)

    def outputs(self, features: Features, candidates: list[str]) -> dict[str, np.ndarray]:
        needed = dict.fromkeys(name for candidate in candidates for name in self.mixes[candidate].weights)
        outputs = {name: self.members[name].outputs(features).mean(axis=0) for name in needed}
        return {candidate: self.mixes[candidate](outputs) for candidate in candidates}

    def score(self, log: EventLog, labels: pl.DataFrame) -> pd.DataFrame:
        """Every candidate, on labels that none has learnt from."""
        log = self.model._conformed(log)
        features, rows = _features(
            self.model, log, _some(Labelled.of(labels, log).rows, log, _MOST_EVENTS, _MOST_PLAYERS)
        )
        table = scored(self.outputs(features, list(self.mixes)), self.target, self.target.truth(rows))
        return table.assign(kept=table.index == self.kept)

    def write(self, folder: Path) -> None:
        self.model._write(folder)
        for name, table in self.tables.items():
            table.to_parquet(folder / f"{name}.parquet")
        stored = {
            "target": asdict(self.target),
            "members": {
                name: {"type": type(member).__name__, **member.save(folder / f"member-{place}")}
                for place, (name, member) in enumerate(self.members.items())
            },
            "mixes": {name: asdict(mix) for name, mix in self.mixes.items()},
            "newcomers": self.newcomers and asdict(self.newcomers),
            "reasons": self.reasons.save(folder),
            "tables": list(self.tables),
            "history": asdict(self.history),
            "status": self.status and asdict(self.status),
            "base_rate": self.base_rate,
        }
        store.write_json(
            folder / PREDICTOR,
            {"format": FORMAT, "kept": self.kept, "refitted": self.refitted, "notes": self.notes} | stored,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        model, stored = PlayerModel._read(folder), store.read_json(folder / PREDICTOR, FORMAT)
        stored |= {
            "target": Target(**stored["target"]),
            "members": {
                name: MEMBERS[about["type"]].load(folder / f"member-{place}", about, _network(model))
                for place, (name, about) in enumerate(stored["members"].items())
            },
            "mixes": {name: Mix(**mix) for name, mix in stored["mixes"].items()},
            "newcomers": stored["newcomers"] and Newcomers(**stored["newcomers"]),
            "reasons": Reasons.load(folder, stored["reasons"]),
            "tables": {name: pd.read_parquet(folder / f"{name}.parquet") for name in stored["tables"]},
        }
        if "history" not in stored:  # format 1 does not say what its labels meant
            lift = stored["tables"]["lift"]
            mean = np.average(lift["observed"], weights=lift["players"])
            about = {"binary": f"{mean:.1%} are 1", "number": f"their mean is {mean:,.3g}"}.get(stored["target"].kind)
            base_rate = f"{lift['players'].sum():,} labels{f': {about}' if about else ''}"
            return cls(model, **stored, history=model._fitted.history, status=None, base_rate=base_rate)
        stored |= {"history": History(**stored["history"]), "status": stored["status"] and Status(**stored["status"])}
        return cls(model, **stored)


def _some(rows: pl.DataFrame, log: EventLog, events: int, players: int) -> pl.DataFrame:
    """A sample within both limits, unless that would leave too few to learn from."""
    history = log._before(rows)
    sample = max(history.sample(events=events, players=players).players, history.sample(players=300).players, key=len)
    return rows.join(sample, on="player", how="semi")


def _features(model: PlayerModel, log: EventLog, rows: pl.DataFrame) -> tuple[Features, pl.DataFrame]:
    """And the rows in their order."""
    features = Features.joined([*Features.each(model._fitted.viewer, model._fitted.space, log, rows)])
    return features, features.tokens.samples.select("player").join(rows, on="player", maintain_order="left")


def _network(model: PlayerModel) -> PlayerEncoder | None:
    encoder = model._fitted.viewer.encoder
    return encoder.network if isinstance(encoder, StructuredEncoder) else None
