"""A tree spec to a tuned, saved and scored LightGBM model. Nothing here imports torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from paperkit.errors import PaperkitError
from paperkit.events.splits import SPLITS
from paperkit.models import trees
from paperkit.tokenizers.aggregates import event_counts
from paperkit.tokenizers.datasets import Sessions
from paperkit.training.spec import RunSpec, SessionCount, TreeSearch
from paperkit.training.targets import score_outputs, session_targets


def fit(spec: RunSpec, folder: Path, report: Callable[[float], None]) -> dict[str, Any]:
    if not (isinstance(spec.model, TreeSearch) and isinstance(spec.objective, SessionCount)):
        raise PaperkitError(f"Trees cannot train on {type(spec.objective).__name__}.")
    sessions, cuts, trials = Sessions(spec.data), spec.objective.cuts, spec.model.trials
    targets = session_targets(sessions, spec.objective)
    samples = {split: sessions.tokens.in_split(split) for split in SPLITS}
    data = {s: (event_counts(sessions.tokens, sessions.tokenizer, rows), targets[rows]) for s, rows in samples.items()}
    classes = len(cuts) + 1 if cuts else 0
    booster, search = trees.search(data["fit"], data["tune"], classes, trials, spec.seed, lambda n: report(n / trials))
    (folder / "model.txt").write_text(booster.model_to_string(), encoding="utf-8")
    sessions.tokenizer.save(folder)
    record: dict[str, Any] = {"search": search, "curve": []}
    for split in ("fit", "validation"):
        outputs = trees.predict(booster, data[split][0])
        record[split] = {**score_outputs(outputs, data[split][1]), "outputs": outputs, "samples": samples[split]}
    return record
