"""Where a job runs: in this process, in worker processes, or on rank 0 of `torchrun`. Nothing here imports torch."""

import json
import os
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import loky
import numpy as np
from tqdm import tqdm

from paperkit import store
from paperkit.errors import PaperkitError

Report = Callable[[float], None]  # receives the fraction of a job that is done
Job = Callable[[Report], None]
Show = Callable[[np.ndarray], None]  # receives that fraction for each job
# For the processes that we start, and never for a user's own. Otherwise glibc hands a step's activations back to the
# system, which must zero them again for the next step (docs/performance.md).
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
_MOST_WORKERS = 8  # each holds its own copy of torch
_RANK0 = "PAPERKIT_RANK0"  # the address of its socket


@contextmanager
def progress_bar(costs: list[float], title: str, verb: str = "trained", **options: Any) -> Iterator[Show]:
    """One bar for several runs, each weighted by its cost."""

    def show(done: np.ndarray) -> None:
        bar.set_postfix_str(f"{int((done >= 1).sum())} of {len(done)} runs {verb}", refresh=False)
        bar.update(min(1.0, float(done @ costs / sum(costs))) - bar.n)

    layout = "{desc}: {percentage:3.0f}%|{bar:24}| {elapsed} so far, {remaining} left{postfix}"
    with tqdm(desc=title, total=1.0, bar_format=layout, smoothing=0, miniters=0, file=sys.stderr, **options) as bar:
        yield show


def seconds_between_redraws() -> int:
    """In a file, every redraw of a bar stays."""
    return 1 if sys.stderr.isatty() else 30


def cores() -> int:
    return int(loky.cpu_count())


def most_workers() -> int:
    return min(cores(), _MOST_WORKERS)


def prefetched(items: Iterator[list[Any]]) -> Iterator[list[Any]]:
    """The same items, each made in a thread while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def run_in_turn(jobs: list[Job], show: Show) -> None:
    done = np.zeros(len(jobs))
    for place, job in enumerate(jobs):

        def report(share: float, place: int = place) -> None:
            done[place] = share
            show(done)

        job(report)


def run_in_workers(jobs: list[Job], workers: int, threads: int, show: Show) -> None:
    """In their order. Workers write their progress to a file, since a job can take hours and futures tell only its end.

    The file is not mapped, since Windows cannot remove one that is.
    """
    environment = dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS"), str(threads))
    environment["PAPERKIT_HOME"] = str(store.home())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, _quiet_restarts():
        np.zeros(len(jobs)).tofile(shared := Path(scratch) / "progress")
        pool = loky.ProcessPoolExecutor(workers, env=environment | KEEP_FREED_MEMORY, **_worker_options())
        try:
            waiting = {pool.submit(_work, job, shared, place) for place, job in enumerate(jobs)}
            while waiting:
                finished, waiting = wait(waiting, timeout=0.5, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                show(np.fromfile(shared))
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
        pool.shutdown()


def call_without_torch(function: str, *arguments: Any) -> Any:
    """Calls `module:name` in a worker. On macOS, LightGBM's and torch's copies of OpenMP crash in one process."""
    pool = loky.get_reusable_executor(1, **_worker_options())
    try:
        with _quiet_restarts():
            return pool.submit(_call, function, arguments).result()
    except KeyboardInterrupt:
        pool.shutdown(kill_workers=True)
        raise


def has_rank0() -> bool:
    """Under `torchrun`, a notebook's kernel is outside the process group, and sends its jobs to rank 0."""
    return _RANK0 in os.environ


def send_to_rank0(request: Any, show: Show) -> None:
    with Client(os.environ[_RANK0]) as rank0:
        _send(rank0, request)
        while isinstance(reply := json.loads(rank0.recv_bytes()), list):
            show(np.array(reply))
    if reply is not None:
        raise (PaperkitError if reply["is_for_users"] else RuntimeError)(reply["error"])


@contextmanager
def serving(handle: Callable[[Any, Show], None]) -> Iterator[None]:
    """While the block runs, this process handles `send_to_rank0` for the processes that it starts."""

    def serve() -> None:
        while True:
            with listener.accept() as kernel:
                try:
                    handle(json.loads(kernel.recv_bytes()), lambda done: _send(kernel, done.tolist()))
                    _send(kernel, None)
                except PaperkitError as error:
                    _send(kernel, {"error": str(error), "is_for_users": True})
                except Exception:
                    _send(kernel, {"error": traceback.format_exc(), "is_for_users": False})

    with tempfile.TemporaryDirectory() as private, Listener(f"{private}/rank0") as listener:
        os.environ[_RANK0] = f"{private}/rank0"
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield
        finally:
            del os.environ[_RANK0]


def _send(connection: Connection, message: Any) -> None:
    connection.send_bytes(json.dumps(message).encode())


def _work(job: Job, shared: Path, place: int) -> None:
    def report(share: float) -> None:
        file.seek(8 * place)
        file.write(np.float64(share).tobytes())

    with shared.open("r+b", buffering=0) as file:
        job(report)


def _call(function: str, arguments: tuple[Any, ...]) -> Any:
    return resolve_name(function)(*arguments)


def _worker_options() -> dict[str, Any]:
    return {"timeout": 30, "initializer": _exit_with_parent, "initargs": (os.getpid(),)}


def _exit_with_parent(parent: int) -> None:
    """A killed kernel cannot stop its workers."""

    def watch() -> None:
        while os.name != "posix" or os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _quiet_restarts() -> Iterator[None]:
    """Between jobs, loky replaces a worker that has grown or idled. Nothing is lost, but it warns."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A worker (stopped|was restarted)")
        yield
