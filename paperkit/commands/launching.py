"""A command on several processes: starting `torchrun`, and each rank's part under it (docs/long-runs.md)."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from paperkit import store
from paperkit.errors import PaperkitError
from paperkit.runtime.distributed import ProcessGroup, check_gpus, init_distributed
from paperkit.runtime.workers import KEEP_FREED_MEMORY, Report, serving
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
    """Rank 0 runs the command. The others help to train each network that it, or a notebook under it, asks for."""
    with init_distributed() as group:
        if group.world_size == 1:
            return command()
        if group.rank:
            _worker_loop(group)
            return 0
        with serving(_train):
            if status := command():
                sys.exit(status)  # the others may be in mid-step, where they would not hear the empty request
        group.all_gather_bytes(b"{}")  # stops the workers
        return 0


def _train(spec: dict[str, Any], report: Report) -> None:
    train_one(RunSpec.from_dict(spec), report)
    torch.cuda.empty_cache()  # the notebook shares this GPU


def _worker_loop(group: ProcessGroup) -> None:
    """Takes part in each `networks.fit` of rank 0."""
    while request := _next_request(group):
        spec = RunSpec.from_dict(request["spec"])
        if not store.find(spec.data):
            raise PaperkitError(
                f"Rank {group.rank} does not find rank 0's tokens in {store.home()}. Set PAPERKIT_HOME to one folder "
                "that all the machines share."
            )
        if spec.key != request["key"]:
            raise PaperkitError(f"Rank {group.rank} has other code than rank 0. Install one version everywhere.")
        train_network(spec, group, lambda share: None)


def _next_request(group: ProcessGroup) -> dict[str, Any]:
    try:
        return dict(json.loads(group.all_gather_bytes(b"")[0]))
    except RuntimeError:
        sys.exit(f"paperkit: rank {group.rank} stops, since another process has.")
