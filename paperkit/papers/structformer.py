"""Behavior Structformer's recipe (§3.3 and §4). `PAPER` holds the printed settings; docs/results.md the inferred.

The tokenizer, T = A W, is in models/event_tokens.py, the model in models/structformer.py, the loss in
training/engagement.py, and the optimiser step in training/loop.py. In an `Optimisation`, `rate` is the learning rate.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from paperkit.errors import listing, require
from paperkit.events.labels import QUANTILES, Counting, Weighting, classify, fit_cuts, session_counts
from paperkit.events.log import EventLog
from paperkit.events.simulator import Simulation
from paperkit.models.configs import MLPShape, StructformerShape
from paperkit.tokenizers.datasets import Sessions, prepare_sessions
from paperkit.training.boosting import TreeSearch
from paperkit.training.engagement import SessionCount
from paperkit.training.spec import Optimisation, PresetInt, RunSpec, prevails

TREES = "LightGBM"
TASKS = ("binary", "multiclass", "regression")
_FEWEST_SESSIONS = 20  # in validation; with fewer, one session moves accuracy by over five points


@dataclass(frozen=True, kw_only=True)
class BehaviorStructformer:
    population: Simulation
    networks: dict[str, Any]  # shapes with `positions`
    optimisation: Optimisation
    trees: TreeSearch
    seeds: tuple[int, ...]
    rates: dict[str, float] = field(default_factory=dict)  # of the networks that need one of their own
    batches: dict[str, int] = field(default_factory=dict)  # likewise
    regressors: tuple[str, ...] | None = None  # None is every model
    validation: float = 0.1
    tune: float = 0.1
    counting: Counting = "all"
    weighting: Weighting = "sessions"
    values_per_field: int = 5000
    raw_numbers: bool = False  # True feeds numbers in unscaled, as the paper says; else signed log1p, standardised
    scored: int | None = None
    most_events: int | None = None  # a larger log is sampled by player

    def prepare(self, log: EventLog) -> Sessions:
        return prepare_sessions(
            log, self.validation, self.tune, values_per_field=self.values_per_field, raw_numbers=self.raw_numbers
        )

    def cuts(self, sessions: Sessions, task: str) -> tuple[int, ...]:
        """From training players only. Regression has none."""
        samples = sessions.tokens.samples
        counted = pl.col("split") != "validation"
        if self.weighting == "players":
            counted &= pl.col("session") == 0
        counts = session_counts(samples, self.counting)[samples.select(counted).to_series().to_numpy()]
        return () if task == "regression" else tuple(fit_cuts(counts, QUANTILES[task]))

    def objective(self, sessions: Sessions, task: str) -> SessionCount:
        """For `binary`, `multiclass` or `regression`. Raises `Unsupported` if the scores would mean nothing."""
        counts, tokens = session_counts(sessions.tokens.samples, self.counting), sessions.tokens
        fit, held_out = (counts[tokens.in_split(split)] for split in ("fit", "validation"))
        require(
            np.ptp(fit) > 0, "Every training player has the same number of sessions, so there is nothing to predict."
        )
        require(
            len(held_out) >= _FEWEST_SESSIONS,
            f"The validation players have {len(held_out)} sessions, and a score needs at least {_FEWEST_SESSIONS}.",
        )
        cuts = self.cuts(sessions, task)
        require(
            task != "multiclass" or len(cuts) > 1, "The quartiles of the session count tie, leaving the binary task."
        )
        labels = classify(held_out, list(cuts)) if cuts else held_out
        require(np.ptp(labels) > 0, "All validation sessions have the same label, so no score could tell models apart.")
        return SessionCount(cuts=cuts, counting=self.counting, scored=self.scored)

    def models(self, task: str) -> list[str]:
        models = [TREES, *self.networks]
        return [name for name in self.regressors or models if name in models] if task == "regression" else models

    def specs(self, sessions: Sessions, task: str) -> list[RunSpec]:
        """Those of a task's table."""
        objective = self.objective(sessions, task)
        return [self.spec(sessions, objective, model, seed) for model in self.models(task) for seed in self.seeds]

    def spec(self, sessions: Sessions, objective: SessionCount, model: str, seed: int) -> RunSpec:
        require(model in (TREES, *self.networks), f"The recipe has no model {model!r}, only {listing(self.networks)}.")
        shape = self.trees if model == TREES else self.networks[model]
        optimisation = None if model == TREES else self._optimisation(sessions, model)
        return RunSpec(
            name=model, data=sessions.name, model=shape, objective=objective, optimisation=optimisation, seed=seed
        )

    def _optimisation(self, sessions: Sessions, model: str) -> Optimisation:
        optimisation = self.optimisation
        if model in self.rates and prevails(self.rates[model], optimisation.rate):
            optimisation = replace(optimisation, rate=self.rates[model])
        if model in self.batches and prevails(self.batches[model], optimisation.batch):
            optimisation = replace(optimisation, batch=self.batches[model])
        return optimisation.for_tune_size(len(sessions.tokens.in_split("tune")))


PAPER = BehaviorStructformer(
    population=Simulation(players=1_000_000, days=30, sessions=3),
    networks={
        "MLP-Small": MLPShape(hidden=(256, 128, 64)),
        "MLP-Medium": MLPShape(hidden=(512, 256, 128)),
        "MLP-Large": MLPShape(hidden=(512, 512, 256, 128)),
        "Structformer-Tiny": StructformerShape(width=64, layers=1, heads=1),
        "Structformer-Small": StructformerShape(width=64, layers=4, heads=4),
        "Structformer-Medium": StructformerShape(width=512, layers=1, heads=1),
        "Structformer-Large": StructformerShape(width=512, layers=4, heads=4),
        "Structformer-XLarge": StructformerShape(width=512, layers=8, heads=8),
    },
    optimisation=Optimisation(
        rate=1e-4,
        decay=0.0,
        batch=128,
        epochs=PresetInt(24),
        schedule="plateau",
        lowest_rate=1e-6,
        curve_samples=50_000,
    ),
    trees=TreeSearch(trials=30),
    seeds=(0, 1, 2),
)
