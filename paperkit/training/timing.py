"""How long runs will take on this machine, from a few of their steps on a sample of their data."""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from paperkit.runtime.workers import Report, progress_bar, seconds_between_redraws
from paperkit.tokenizers.datasets import Dataset
from paperkit.training.batching import prefetched, shuffled_steps
from paperkit.training.masked_lm import MaskedTokens
from paperkit.training.scheduling import data_parallel, queues, run_queues
from paperkit.training.spec import RunSpec

if TYPE_CHECKING:
    from paperkit.training.loop import Loop

_ENOUGH = 1.5  # seconds of one kind of work


def time_runs(specs: list[RunSpec], scale: float) -> list[float]:
    """The seconds of each run on `scale` times its data. The specs are all trees, or all networks.

    Each is timed beside as many copies of itself as the scheduler puts on one device, since they slow each other.
    """
    kinds = {_kind(spec): spec for spec in specs}
    distinct, runs = list(kinds.values()), Counter(map(_kind, specs))
    copies = [
        replace(distinct[place], seed=seed)
        for places, workers in queues(distinct)
        for place in places
        for seed in range(min(workers, runs[_kind(distinct[place])]))
    ]
    bar = progress_bar([1.0] * len(copies), "Estimating", "timed", mininterval=seconds_between_redraws(), leave=False)
    with tempfile.TemporaryDirectory() as folder, bar as show:
        run_queues(copies, partial(_time_run, Path(folder), scale), show)
        found = [json.loads((Path(folder) / spec.key).read_text()) for spec in copies]
    seconds = {kind: np.mean([s for c, s in zip(copies, found, strict=True) if _kind(c) == kind]) for kind in kinds}
    return [float(seconds[_kind(spec)]) for spec in specs]


def elapsed(specs: list[RunSpec], seconds: list[float], world_size: int = 1) -> float:
    """Of one `train_all` of these runs. The all-reduce of a run that the ranks share is not counted."""
    shared = data_parallel(specs, world_size) if world_size > 1 else []
    total = sum(seconds[place] for place in shared) / world_size
    for places, workers in queues(specs):
        total += makespan([seconds[place] for place in places if place not in shared], workers * world_size)
    return total


def makespan(seconds: list[float], workers: int) -> float:
    """Each job goes, in turn, to the worker that is free first."""
    busy = np.zeros(workers)
    for job in seconds:
        busy[busy.argmin()] += job
    return float(busy.max())


def seconds_for_one(work: Callable[[int], object], most: int) -> float:
    """`work(n)` does n of something. It gets twice as many each time, up to `most`, until it takes long enough."""
    count = 1
    while (seconds := seconds_of(partial(work, count))) < 4 * _ENOUGH:
        if count >= most or seconds > _ENOUGH / 3:
            seconds = seconds_of(partial(work, count))  # the first time may have paid for a new shape
            if count >= most or seconds > _ENOUGH / 3:
                break
        count = min(most, 2 * count)
    return seconds / count


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _kind(spec: RunSpec) -> str:
    """The seed changes no cost, and a network's labels next to none."""
    objective = type(spec.objective) if spec.is_network else spec.objective
    return repr((spec.data, spec.model, spec.optimisation, objective))


def _time_run(folder: Path, scale: float, spec: RunSpec, report: Report) -> None:
    if spec.is_network:
        seconds = _network_seconds(spec, scale)
    else:
        import_module("paperkit.models.trees")  # or its import would be scaled up too
        with tempfile.TemporaryDirectory() as scratch:
            seconds = scale * seconds_of(partial(spec.model.fit, spec, Path(scratch), report))
    (folder / spec.key).write_text(json.dumps(seconds))
    report(1.0)


def _network_seconds(spec: RunSpec, scale: float) -> float:
    from paperkit.runtime.devices import naming_out_of_memory, pick_device, pick_dtype, threads
    from paperkit.training.loop import Loop
    from paperkit.training.networks import build_task

    assert spec.optimisation
    settings, device, started = spec.optimisation, pick_device(), time.perf_counter()
    with threads(settings.cpu_threads), naming_out_of_memory(f"for the weights of {spec.name}"):
        task = build_task(spec, device)
        loop = Loop(task, settings, device, pick_dtype(device, settings.precision))
        loop.step(loop.micro_batches(np.arange(1), 0)).item()  # sets the optimiser up, and loads the kernels
        building, steps = time.perf_counter() - started, settings.steps(round(scale * task.samples))
        training = steps * _step_seconds(loop, spec.seed, steps)

        sizes = {split: _size(spec, split) for split in ("fit", *task.held_out)}
        scored = _scored_samples(spec, steps, {split: scale * size for split, size in sizes.items()})
        scoring = scored * seconds_for_one(partial(loop.score, "fit"), max(1, min(sizes["fit"], round(scored))))
    return building + training + scoring


def _step_seconds(loop: "Loop", seed: int, most: int) -> float:
    """A step that takes long is timed on some of its samples, and scaled by its targets."""
    from paperkit.runtime.devices import is_accelerator

    whole = min(loop.settings.batch * loop.settings.accumulation, loop.task.samples)
    order = (samples for _, samples in shuffled_steps(loop.task.samples, whole, seed) if len(samples) == whole)
    targets = np.mean([sum(batch.targets for batch in loop.micro_batches(next(order), 0)) for _ in range(8)])

    def timed(size: int) -> Iterator[tuple[float, int]]:
        """Each step's seconds and targets, gathered as in `Loop.run`."""
        batches, last = (loop.micro_batches(samples[:size], 0) for samples in order), time.perf_counter()
        for step in prefetched(batches) if is_accelerator(loop.device) else batches:
            loop.step(step).item()
            before, last = last, time.perf_counter()
            yield last - before, sum(batch.targets for batch in step)

    size, (seconds, _) = 1, next(timed(1))
    while size < whole and (seconds < _ENOUGH or is_accelerator(loop.device)):
        seconds, _ = next(timed(size := min(whole, 4 * size)))
    found: list[tuple[float, int]] = []
    for step in timed(size):
        found.append(step)
        if len(found) >= most or sum(seconds for seconds, _ in found) > _ENOUGH * (2 if len(found) > 8 else 4):
            break
    # Each new shape compiles bf16 kernels on a CPU. A run meets most in its first steps, and few later.
    return float(targets * np.median([seconds / max(1, count) for seconds, count in found[len(found) // 2 :]]))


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
