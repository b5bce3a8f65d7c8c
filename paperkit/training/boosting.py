"""The trees' run: a tuned, saved and scored LightGBM model. Nothing here imports torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from paperkit.errors import PaperkitError
from paperkit.tokenizers.aggregates import event_counts, field_aggregates
from paperkit.tokenizers.datasets import Sessions
from paperkit.training.batching import fixed_subset
from paperkit.training.engagement import SessionCount, score_outputs, session_splits, session_targets
from paperkit.training.spec import RunSpec


@dataclass(frozen=True, kw_only=True)
class TreeSearch:
    """Stands in a spec where a network's shape would, and has `fit` in place of `build`."""

    trials: int
    fields: bool = False  # a control: aggregates of the fields, beside the paper's counts of event types

    def __str__(self) -> str:
        return f"best of {self.trials} trials"

    def fit(self, spec: RunSpec, folder: Path, report: Callable[[float], None]) -> dict[str, Any]:
        from paperkit.models import trees  # LightGBM is imported only by the worker that calls this

        if not isinstance(objective := spec.objective, SessionCount):
            raise PaperkitError(f"Trees cannot train on {type(objective).__name__}.")
        sessions, classes = Sessions(spec.data), len(objective.cuts) + 1 if objective.cuts else 0
        targets, samples = session_targets(sessions, objective), session_splits(sessions, objective)
        features = partial(field_aggregates if self.fields else event_counts, sessions.tokens, sessions.tokenizer)
        fitting, tuning = ((features(samples[split]), targets[samples[split]]) for split in ("fit", "tune"))
        booster, search = trees.search(fitting, tuning, classes, self.trials, spec.seed, report)
        (folder / "model.txt").write_text(booster.model_to_string(), encoding="utf-8")
        sessions.tokenizer.save(folder)
        record: dict[str, Any] = {"search": search, "curve": []}
        for split in ("fit", "validation"):
            scored = fixed_subset(samples[split], objective.scored)  # the same sessions as the networks
            outputs = trees.predict(booster, features(scored))
            record[split] = {**score_outputs(outputs, targets[scored]), "outputs": outputs, "samples": scored}
        return record

    def load(self, folder: Path) -> Any:
        from lightgbm import Booster

        return Booster(model_str=(folder / "model.txt").read_text("utf-8"))
