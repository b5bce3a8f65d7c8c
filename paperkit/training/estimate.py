"""The seconds that one run would take on more data: its start, its steps and its scoring. `runtime.timing` measures."""

import tempfile
import time
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from paperkit.runtime.timing import seconds_for_one, seconds_of, training_seconds
from paperkit.tokenizers.datasets import Dataset
from paperkit.training.masked_lm import MaskedTokens
from paperkit.training.spec import RunSpec


def run_seconds(scale: float, spec: RunSpec) -> float:
    """On `scale` times the spec's data."""
    if spec.is_network:
        return _network_seconds(spec, scale)
    import_module("paperkit.models.trees")  # or its import would be scaled up too
    with tempfile.TemporaryDirectory() as scratch:
        return scale * seconds_of(partial(spec.model.fit, spec, Path(scratch), lambda share: None))


def _network_seconds(spec: RunSpec, scale: float) -> float:
    from paperkit.runtime.devices import pick_device, pick_dtype, threads
    from paperkit.runtime.memory import naming_out_of_memory
    from paperkit.training.loop import Loop
    from paperkit.training.networks import build_task

    assert spec.optimisation
    settings, device, started = spec.optimisation, pick_device(), time.perf_counter()
    with threads(settings.cpu_threads), naming_out_of_memory(f"for the weights of {spec.name}"):
        task = build_task(spec, device)
        steps, dtype = settings.steps(round(scale * task.samples)), pick_dtype(device, settings.precision)
        loop = Loop(task, replace(settings, epochs=None, most_steps=steps), device, dtype)
        building, training = time.perf_counter() - started, training_seconds(loop, spec.seed)

        sizes = {split: _size(spec, split) for split in ("fit", *task.held_out)}
        scored = _scored_samples(spec, steps, {split: scale * size for split, size in sizes.items()})
        scoring = scored * seconds_for_one(partial(loop.score, "fit"), max(1, min(sizes["fit"], round(scored))))
    return building + training + scoring


def _size(spec: RunSpec, split: str) -> int:
    """In the units of `curve_samples`: passages of text, or sessions."""
    tokens = Dataset(spec.data).tokens
    if isinstance(spec.objective, MaskedTokens):
        return -(-int(tokens.lengths[tokens.in_split(split)].sum()) // spec.objective.passage)
    return len(tokens.in_split(split))


def _scored_samples(spec: RunSpec, steps: int, sizes: dict[str, float]) -> float:
    """At every evaluation of `Loop.run`, and at the end."""

    def scored(split: str, most: int | None) -> float:
        return min(sizes.get(split, 0), most or np.inf)

    assert spec.optimisation
    settings = spec.optimisation.for_tune_size(round(sizes.get("tune", 0)))
    evaluations, final = min(steps, settings.evaluations), getattr(spec.objective, "scored", None)
    return (
        evaluations * scored("validation", settings.curve_samples)
        + -(-evaluations // settings.tune_every) * scored("tune", settings.tune_samples or settings.curve_samples)
        + scored("fit", final)
        + scored("validation", final)
    )
