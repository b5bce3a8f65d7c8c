"""Several runs under one progress bar: in turn, or side by side in worker processes."""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import loky
import numpy as np
from tqdm import tqdm

from paperkit import store
from paperkit.training.spec import RunSpec

Trainer = Callable[[RunSpec, Callable[[float], None]], None]  # takes a spec, and reports the share done
_MOST_WORKERS = 8  # each holds its own copy of torch


def train_in_turn(specs: list[RunSpec], trainer: Trainer) -> None:
    progress, done = _Progress(specs, "Networks"), np.zeros(len(specs))
    with progress.bar:
        for place, spec in enumerate(specs):

            def report(share: float, place: int = place) -> None:
                done[place] = share
                progress.show(done)

            trainer(spec, report)


def train_in_workers(specs: list[RunSpec], trainer: Trainer, title: str) -> None:
    specs = sorted(specs, key=_cost, reverse=True)  # short runs last, so that the workers finish together
    workers = min(len(specs), loky.cpu_count(), _MOST_WORKERS)
    threads = str(loky.cpu_count() // workers)
    environment = {"PAPERKIT_HOME": str(store.home()), "OMP_NUM_THREADS": threads, "POLARS_MAX_THREADS": threads}
    progress = _Progress(specs, title)
    with tempfile.TemporaryDirectory() as scratch, progress.bar, quiet_restarts():
        board = Path(scratch) / "progress"
        done = np.memmap(board, np.float64, "w+", shape=len(specs))
        pool = loky.ProcessPoolExecutor(workers, timeout=30, env=environment)
        try:
            jobs = ((trainer, spec.to_dict(), board, place, os.getpid()) for place, spec in enumerate(specs))
            waiting = {pool.submit(_work, *job) for job in jobs}
            while waiting:
                finished, waiting = wait(waiting, timeout=0.5, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                progress.show(done)
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
        pool.shutdown()


@contextmanager
def quiet_restarts() -> Iterator[None]:
    """Between jobs, loky replaces a worker that has grown or idled. Nothing is lost, but it warns."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A worker (stopped|was restarted)")
        yield


def _work(trainer: Trainer, spec: dict[str, Any], board: Path, place: int, parent: int) -> None:
    done = np.memmap(board, np.float64, "r+")

    def report(share: float) -> None:
        if os.getppid() != parent:  # the kernel was killed, and nobody is waiting
            os._exit(1)
        done[place] = share

    trainer(RunSpec.from_dict(spec), report)


class _Progress:
    """Time remaining over several runs, each weighted by a guess at its cost."""

    def __init__(self, specs: list[RunSpec], title: str) -> None:
        self.costs = np.array([_cost(spec) for spec in specs])
        layout = "{desc}: {percentage:3.0f}%|{bar:24}| {elapsed} so far, {remaining} left{postfix}"
        self.bar = tqdm(desc=title, total=1.0, bar_format=layout, smoothing=0, miniters=0, file=sys.stderr)

    def show(self, done: np.ndarray) -> None:
        self.bar.set_postfix_str(f"{int((done >= 1).sum())} of {len(done)} runs trained", refresh=False)
        self.bar.update(min(1.0, float(done @ self.costs / self.costs.sum())) - self.bar.n)


def _cost(spec: RunSpec) -> float:
    step = 0.5 + (getattr(spec.model, "layers", 0) * getattr(spec.model, "width", 0) / 32) ** 1.1
    return step * (getattr(spec.optimisation, "most_steps", None) or 1000)
