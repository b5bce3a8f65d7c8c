"""How long runs will take on this machine, from a few of their steps on a sample of their data."""

from __future__ import annotations

import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from paperkit import store
from paperkit.runtime.scheduling import data_parallel, queues, run_queues
from paperkit.runtime.workers import Report, progress_bar, seconds_between_redraws

if TYPE_CHECKING:
    from paperkit.training.loop import Loop
    from paperkit.training.spec import RunSpec

_ENOUGH = 1.5  # seconds of one kind of work
_SET_UP = 4  # steps, in which a GPU compiles the layers and captures the graph


def time_runs(specs: list[RunSpec], time_run: Callable[[RunSpec], float]) -> list[float]:
    """The seconds that `time_run` finds for each run. The specs are all trees, or all networks.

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
        run_queues(copies, partial(_save_time, Path(folder), time_run), show)
        found = [json.loads(_file(Path(folder), spec).read_text()) for spec in copies]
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


def _file(folder: Path, spec: RunSpec) -> Path:
    return folder / store.digest(_kind(spec), spec.seed)


def _save_time(folder: Path, time_run: Callable[[RunSpec], float], spec: RunSpec, report: Report) -> None:
    _file(folder, spec).write_text(json.dumps(time_run(spec)))
    report(1.0)


def training_seconds(loop: Loop, seed: int) -> float:
    """The time of all the loop's steps, from a few of them."""
    from paperkit.runtime.devices import is_accelerator  # the trees' workers import this module, and have no torch

    if not is_accelerator(loop.device):
        loop.graphs.is_on = False  # or fillers would make a part of a step take as long as the whole
        return seconds_of(lambda: loop.step(loop.micro_batches(np.arange(1), 0))) + loop.steps * _cpu_step(loop, seed)
    batches = loop.batches(seed)

    def take(count: int) -> None:
        [loop.step(step) for step in islice(batches, count)][-1].item()

    return seconds_of(partial(take, _SET_UP)) + max(0, loop.steps - _SET_UP) * seconds_for_one(take, loop.steps)


def _cpu_step(loop: Loop, seed: int) -> float:
    """The seconds of a step. One that takes long is timed on some of its samples, and scaled by its targets."""
    whole, rng = min(loop.settings.batch * loop.settings.accumulation, loop.task.samples), np.random.default_rng(seed)

    def gathered(size: int) -> list:
        return loop.micro_batches(rng.choice(loop.task.samples, size, replace=False), 0)

    def timed(size: int) -> tuple[float, int]:
        """A step's seconds and targets."""
        started = time.perf_counter()
        loop.step(step := gathered(size))
        return time.perf_counter() - started, sum(batch.targets for batch in step)

    targets, size = np.mean([sum(batch.targets for batch in gathered(whole)) for _ in range(8)]), 1
    while size < whole and timed(size)[0] < _ENOUGH:
        size = min(whole, 4 * size)
    found = [timed(size)]
    while len(found) < loop.steps and sum(seconds for seconds, _ in found) <= _ENOUGH * (2 if len(found) > 8 else 4):
        found.append(timed(size))
    # Each new shape compiles bf16 kernels on a CPU. A run meets most in its first steps, and few later.
    return float(targets * np.median([seconds / max(1, count) for seconds, count in found[len(found) // 2 :]]))
