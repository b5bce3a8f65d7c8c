"""A network's spec to a trained, saved and scored model."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from paperkit import store
from paperkit.errors import PaperkitError
from paperkit.runtime import distributed
from paperkit.runtime.checkpoints import Checkpoints, save_weights
from paperkit.runtime.devices import pick_device, pick_dtype, threads
from paperkit.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from paperkit.runtime.memory import naming_out_of_memory
from paperkit.training.loop import Loop
from paperkit.training.spec import RunSpec
from paperkit.training.task import ScoredTask

WEIGHTS = "model.safetensors"


def build_task(spec: RunSpec, device: torch.device, group: ProcessGroup = SINGLE_PROCESS) -> ScoredTask:
    """The model is built on the CPU, so a seed gives the same initial weights on every device."""
    torch.manual_seed(spec.seed)
    return spec.objective.task(spec, device, group)


def fit(spec: RunSpec, folder: Path, report: Callable[[float], None]) -> dict[str, Any]:
    """Returns the run's record. The other ranks of `torchrun`, if any, are told the spec and join in."""
    group = SINGLE_PROCESS if spec.own_classes else distributed.current()
    group.all_gather_bytes(json.dumps({"key": spec.key, "spec": spec.to_dict()}).encode())
    task, record = train_network(spec, group, report)
    if hasattr(task, "save"):
        task.save(folder)
    if not (folder / WEIGHTS).exists():  # a user's `save` may write other things only
        save_weights(task.model, folder / WEIGHTS)
    return record


def train_network(spec: RunSpec, group: ProcessGroup, report: Callable[[float], None]) -> tuple[ScoredTask, Any]:
    settings = spec.optimisation
    if settings is None:
        raise PaperkitError(f"The spec of {spec.name} needs an optimisation.")
    device = pick_device()
    dtype = pick_dtype(device, settings.precision)
    with threads(settings.cpu_threads), naming_out_of_memory(f"for the weights of {spec.name}"):
        task = build_task(spec, device, group)
        loop = Loop(task, settings, device, dtype, group)
        history = loop.run(spec.seed, report, Checkpoints(store.workbench(f"runs/{spec.key}") / "checkpoint.pt", group))
        most = getattr(spec.objective, "scored", None)
        scores = {split: loop.score(split, most) for split in ("fit", task.held_out[-1])}
    return task, {
        "device": device.type,
        "processes": group.world_size,
        "precision": str(dtype).removeprefix("torch."),
        "parameters": sum(parameter.numel() for parameter in task.model.parameters()),
        **history,
        **scores,
    }
