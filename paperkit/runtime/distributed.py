"""Data-parallel training under `torchrun`. A single process is a group of one, so the loop has no second path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch

# Its default arguments hold the process group that exists when it is first imported, which an optimiser does. Gloo's
# threads would then outlive `destroy_process_group`, and abort the process if they want the GIL as Python exits.
import torch.distributed.nn
from safetensors.numpy import load, save
from torch import Tensor, nn
from torch import distributed as dist

from paperkit.errors import PaperkitError
from paperkit.runtime.devices import pick_device

_TIMEOUT = timedelta(days=7)  # the other ranks wait while rank 0 reads a log or searches trees
_GPU_TIMEOUT = timedelta(minutes=10)  # NCCL runs only inside a step, once every rank has begun it


@dataclass(frozen=True)
class ProcessGroup:
    """Only rank 0 writes. Every rank must make the same calls, in the same order."""

    rank: int = 0
    world_size: int = 1
    gpus: Any = None  # torch's NCCL group. Whatever is on the host goes through gloo

    @property
    def shard(self) -> slice:
        """This rank's share of a sequence."""
        return slice(self.rank, None, self.world_size)

    def all_reduce(self, value: Tensor) -> Tensor:
        """The sum over the ranks, in place."""
        if self.world_size > 1:
            dist.all_reduce(value, group=self.gpus if value.is_cuda else None)
        return value

    def all_gather_bytes(self, message: bytes) -> list[bytes]:
        """Every rank's message. torch's `all_gather_object` would unpickle them."""
        sizes, messages = self.all_reduce(len(message) * (torch.arange(self.world_size) == self.rank)).tolist(), []
        for rank, size in enumerate(sizes):
            buffer = bytearray(message if rank == self.rank else size)
            if size and self.world_size > 1:
                dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), rank)
            messages.append(bytes(buffer))
        return messages

    def gather(self, samples: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every rank's samples with their outputs, in the samples' order."""
        parts = [load(part) for part in self.all_gather_bytes(save({"samples": samples, "outputs": outputs}))]
        samples, outputs = (np.concatenate([part[name] for part in parts]) for name in ("samples", "outputs"))
        order = samples.argsort(kind="stable")
        return samples[order], outputs[order]

    def average_gradients(self, model: nn.Module) -> None:
        """One all-reduce after the backward passes, so that a rank can retry those alone, or have no samples.

        A weight that no rank has a gradient for keeps none, and so gets no weight decay.
        """
        if self.world_size == 1:
            return
        counts = self.all_reduce(torch.tensor([weight.grad is not None for weight in model.parameters()]).long())
        weights = [weight for weight, count in zip(model.parameters(), counts, strict=True) if count]
        flat = torch.cat([(torch.zeros_like(w) if w.grad is None else w.grad).flatten() for w in weights])
        means = self.all_reduce(flat.div_(self.world_size)).split([weight.numel() for weight in weights])
        for weight, mean in zip(weights, means, strict=True):
            weight.grad = mean.view_as(weight)


SINGLE_PROCESS = ProcessGroup()
_current = SINGLE_PROCESS


def current() -> ProcessGroup:
    return _current


@contextmanager
def init_distributed() -> Iterator[ProcessGroup]:
    """The group that `torchrun` describes in the environment. Inside the block it is `current`."""
    global _current
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        yield SINGLE_PROCESS
        return
    if torch.cuda.is_available() and (os.environ.get("PAPERKIT_DEVICE") or "cuda").startswith("cuda"):
        check_gpus(int(os.environ["LOCAL_WORLD_SIZE"]))
        os.environ["PAPERKIT_DEVICE"] = f"cuda:{os.environ['LOCAL_RANK']}"  # first, or every rank would open GPU 0
    if not (on_gpus := pick_device().type == "cuda"):
        os.environ["PAPERKIT_DEVICE"] = "cpu"  # gloo cannot use MPS
    dist.init_process_group("gloo", timeout=_TIMEOUT)
    gpus = dist.new_group(backend="nccl", timeout=_GPU_TIMEOUT) if on_gpus else None
    _current = ProcessGroup(dist.get_rank(), dist.get_world_size(), gpus)
    for name in ("TORCHELASTIC_RUN_ID", "RANK", "LOCAL_RANK", "WORLD_SIZE"):  # child processes are outside the group
        del os.environ[name]
    try:
        yield _current
        dist.barrier()  # no rank closes its sockets while another still reads
        dist.destroy_process_group()
    finally:
        _current = SINGLE_PROCESS


def check_gpus(wanted: int) -> None:
    if wanted > (present := torch.cuda.device_count()) and os.environ.get("PAPERKIT_DEVICE") != "cpu":
        raise PaperkitError(
            f"{wanted} processes need a CUDA GPU each, and this machine has {present}. Ask for fewer, or set "
            "PAPERKIT_DEVICE=cpu."
        )
