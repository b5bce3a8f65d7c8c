"""A tree spec to a tuned, saved and scored LightGBM model. Nothing here imports torch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from paperkit.errors import PaperkitError
from paperkit.models import trees
from paperkit.tokenizers.aggregates import event_counts, field_aggregates
from paperkit.tokenizers.datasets import Sessions
from paperkit.training.batching import fixed_subset
from paperkit.training.spec import RunSpec, SessionCount, TreeSearch
from paperkit.training.targets import score_outputs, session_splits, session_targets


def fit(spec: RunSpec, folder: Path, report: Callable[[float], None]) -> dict[str, Any]:
    if not (isinstance(spec.model, TreeSearch) and isinstance(spec.objective, SessionCount)):
        raise PaperkitError(f"Trees cannot train on {type(spec.objective).__name__}.")
    sessions, cuts, trials = Sessions(spec.data), spec.objective.cuts, spec.model.trials
    targets = session_targets(sessions, spec.objective)
    samples = session_splits(sessions, spec.objective)
    features = partial(field_aggregates if spec.model.fields else event_counts, sessions.tokens, sessions.tokenizer)
    fitting, tuning = ((features(samples[split]), targets[samples[split]]) for split in ("fit", "tune"))
    classes = len(cuts) + 1 if cuts else 0
    booster, search = trees.search(fitting, tuning, classes, trials, spec.seed, lambda n: report(n / (trials + 1)))
    (folder / "model.txt").write_text(booster.model_to_string(), encoding="utf-8")
    sessions.tokenizer.save(folder)
    record: dict[str, Any] = {"search": search, "curve": []}
    for split in ("fit", "validation"):
        scored = fixed_subset(samples[split], spec.objective.scored)  # the same sessions as the networks
        outputs = trees.predict(booster, features(scored))
        record[split] = {**score_outputs(outputs, targets[scored]), "outputs": outputs, "samples": scored}
    return record
