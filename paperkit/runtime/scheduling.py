"""Which runs go side by side, which have a device to themselves, and which all GPUs share (docs/long-runs.md)."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paperkit.runtime.workers import Job, Report, Show, cores, most_workers, run_in_turn, run_in_workers

if TYPE_CHECKING:
    import torch

    from paperkit.training.spec import RunSpec

_LARGE = 4e6  # layers × width². Of the papers' networks only player2vec-large has more
_MOST_TO_A_GPU, _BYTES_EACH = 4, 6 * 2**30


class Queue(NamedTuple):
    places: list[int]  # of its runs, the longest first, so that the workers end together
    workers: int


def cost(spec: RunSpec) -> float:
    """A guess, for the order of a queue and for the progress bar."""
    step = 0.5 + (getattr(spec.model, "layers", 0) * getattr(spec.model, "width", 0) / 32) ** 1.1
    return float(step * (getattr(spec.optimisation, "most_steps", None) or 1000))


def queues(specs: list[RunSpec]) -> list[Queue]:
    """For this device, one after the other. The specs are all trees, or all networks."""
    order = sorted(range(len(specs)), key=lambda place: -cost(specs[place]))
    if not specs or not specs[0].is_network:
        return [Queue(order, most_workers())] if specs else []
    if _device().type != "cuda":  # a small model keeps one core busier than it keeps two
        single = all(spec.optimisation and spec.optimisation.cpu_threads == 1 for spec in specs)
        return [Queue(order, min(most_workers(), _own_cores()) if single and _device().type == "cpu" else 1)]
    large = [place for place in order if fills_a_device(specs[place])]
    both = Queue(large, 1), Queue([place for place in order if place not in large], _workers_to_a_gpu())
    return [queue for queue in both if queue.places]


def fills_a_device(spec: RunSpec) -> bool:
    """A small network of the papers leaves a GPU idle while it starts, compiles and is scored, so several share one."""
    if not (_device().type == "cuda" and type(spec.model).__module__ == "paperkit.models.configs"):
        return True
    return bool(getattr(spec.model, "layers", 0) * spec.model.width**2 >= _LARGE)


def data_parallel(specs: list[RunSpec], world_size: int) -> list[int]:
    """The places of the runs that all ranks share: those that fill a device, and would leave half the ranks idle.

    More ranks than a step has samples gain nothing. player2vec has 16.
    """
    large = sorted((place for place, spec in enumerate(specs) if fills_a_device(spec)), key=lambda p: cost(specs[p]))
    left = len(large) % world_size
    return large[len(large) - left :] if 2 * left <= world_size else []


def run_queues(specs: list[RunSpec], job: Callable[[RunSpec, Report], None], show: Show, apart: bool = False) -> None:
    """Calls `job` for each spec. With `apart` it is never in this process, and trees never are: they avoid torch."""
    done = np.zeros(len(specs))
    for places, workers in queues(specs):

        def show_queue(shares: np.ndarray, places: list[int] = places) -> None:
            done[places] = shares
            show(done)

        jobs: list[Job] = [partial(job, specs[place]) for place in places]
        workers = min(workers, len(jobs))
        if workers > 1 and specs[0].is_network and _device().type == "cuda":
            jobs = [partial(_within, _free_bytes() / workers, each) for each in jobs]
        if workers > 1 or apart or not specs[0].is_network:
            threads = max(1, (_own_cores() if specs[0].is_network else cores()) // workers)
            run_in_workers(jobs, workers, threads, show_queue)
        else:
            run_in_turn(jobs, show_queue)


def _workers_to_a_gpu() -> int:
    """Each worker needs a core to gather its batches."""
    return max(1, min(_MOST_TO_A_GPU, _own_cores(), _free_bytes() // _BYTES_EACH))


def _own_cores() -> int:
    """Under `torchrun` every rank trains networks at once. While trees are searched, the other ranks are idle."""
    return max(1, cores() // int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


def _within(most_bytes: float, job: Job, report: Report) -> None:
    """Cap this worker's GPU memory, so that its allocator's cache leaves room for the others and for its context."""
    import torch

    total = torch.cuda.get_device_properties(_device().index).total_memory
    torch.cuda.set_per_process_memory_fraction(0.9 * most_bytes / total, _device().index)
    job(report)


def _free_bytes() -> int:
    import torch

    gc.collect()  # earlier runs of this process
    torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info(_device().index)[0])


def _device() -> torch.device:
    from paperkit.runtime.devices import pick_device  # the trees' workers import this module, and must not have torch

    return pick_device()
