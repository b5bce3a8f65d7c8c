"""A command on several processes: starting `torchrun`, and each rank's part under it (docs/long-runs.md)."""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch

from paperkit import store
from paperkit.errors import PaperkitError
from paperkit.runtime.distributed import ProcessGroup, check_gpus, init_distributed
from paperkit.runtime.scheduling import data_parallel, run_queues
from paperkit.runtime.workers import KEEP_FREED_MEMORY, Show, run_in_turn, serving
from paperkit.training.networks import train_network
from paperkit.training.runs import train_one
from paperkit.training.spec import RunSpec


def relaunch(gpus: str, arguments: list[str]) -> NoReturn:
    """This process becomes `torchrun`, which runs the command once for each GPU."""
    if not gpus.isdecimal() or not int(gpus):
        raise PaperkitError(f"GPUS is {gpus!r}. Set it to how many of this machine's GPUs to use, such as GPUS=4.")
    check_gpus(int(gpus))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // int(gpus))))  # or torchrun sets 1
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={gpus}"]
    os.execve(sys.executable, [*torchrun, "-m", "--", "paperkit", *arguments], KEEP_FREED_MEMORY | os.environ)


def run_rank0(command: Callable[[], int]) -> int:
    """Rank 0 runs the command. The others help to train the networks that it, or a notebook under it, asks for."""
    with init_distributed() as group:
        if group.world_size == 1:
            return command()
        if group.rank:
            _worker_loop(group)
            return 0
        with serving(partial(_train_all, group)):
            if status := command():
                sys.exit(status)  # the others may be in mid-step, where they would not hear the empty request
        group.all_gather_bytes(b"{}")  # stops the workers
        return 0


def _train_all(group: ProcessGroup, stored: list[dict[str, Any]], show: Show) -> None:
    """First every rank takes whole runs from one queue. Then all share each run that is left."""
    specs = [RunSpec.from_dict(spec) for spec in stored]
    shared, folders = data_parallel(specs, group.world_size), [store.home() / "runs" / spec.key for spec in specs]
    queued, done = [place for place in range(len(specs)) if place not in shared], np.zeros(len(specs))

    def show_some(places: list[int], shares: np.ndarray) -> None:
        done[places] = shares
        show(np.maximum(done, [folder.exists() for folder in folders]))  # of other ranks' runs it sees only the end

    group.all_gather_bytes(json.dumps({"queue": [{"key": specs[p].key, "spec": stored[p]} for p in queued]}).encode())
    _take_runs(group, [specs[place] for place in queued], partial(show_some, queued))
    left = [place for place, spec in enumerate(specs) if not store.find(f"runs/{spec.key}")]
    run_in_turn([partial(train_one, specs[place]) for place in left], partial(show_some, left))
    show(np.ones(len(specs)))
    torch.cuda.empty_cache()  # the notebook shares this GPU


def _take_runs(group: ProcessGroup, specs: list[RunSpec], show: Show) -> None:
    """The store's locks give each run to one rank. Its workers are outside the process group."""
    message = ""
    try:
        run_queues(specs, partial(train_one, wait=False), show, apart=True)
    except PaperkitError as error:
        message = str(error)
    messages = group.all_gather_bytes(message.encode())  # also waits for the other ranks
    if any(messages) and not group.rank:
        raise PaperkitError(max(messages).decode())


def _worker_loop(group: ProcessGroup) -> None:
    """Takes part in each queue of rank 0, and in each of its `networks.fit`."""
    while request := _next_request(group):
        if "queue" in request:
            _take_runs(group, [_checked(group, run) for run in request["queue"]], lambda done: None)
        else:
            train_network(_checked(group, request), group, lambda share: None)
            torch.cuda.empty_cache()


def _checked(group: ProcessGroup, run: dict[str, Any]) -> RunSpec:
    spec = RunSpec.from_dict(run["spec"])
    if not store.find(spec.data):
        raise PaperkitError(
            f"Rank {group.rank} does not find rank 0's tokens in {store.home()}. Set PAPERKIT_HOME to one folder "
            "that all the machines share."
        )
    if spec.key != run["key"]:
        raise PaperkitError(f"Rank {group.rank} has other code than rank 0. Install one version everywhere.")
    return spec


def _next_request(group: ProcessGroup) -> dict[str, Any]:
    try:
        return dict(json.loads(group.all_gather_bytes(b"")[0]))
    except RuntimeError:
        sys.exit(f"paperkit: rank {group.rank} stops, since another process has.")
