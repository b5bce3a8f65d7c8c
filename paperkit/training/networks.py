"""A network's spec to a trained, saved and scored model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from paperkit.errors import PaperkitError
from paperkit.models.configs import EncoderShape, LongformerShape, MLPShape, StructformerShape
from paperkit.tokenizers.datasets import Documents, Histories, Sessions
from paperkit.training.devices import keep_freed_memory, pick_device, pick_dtype, threads
from paperkit.training.engagement import Engagement
from paperkit.training.loop import Loop
from paperkit.training.self_supervised import SelfSupervised
from paperkit.training.spec import MaskedTokens, Pretraining, RunSpec, SessionCount
from paperkit.training.task import ScoredTask


def build_task(spec: RunSpec, device: torch.device) -> ScoredTask:
    """The model is built on the CPU, so a seed gives the same first weights on every device."""
    torch.manual_seed(spec.seed)
    if isinstance(spec.model, LongformerShape) and isinstance(spec.objective, MaskedTokens):
        from paperkit.training.masked_lm import MaskedLM  # transformers takes seconds to import

        return MaskedLM(Documents(spec.data), spec.model, spec.objective, spec.seed, device)
    if isinstance(spec.model, StructformerShape | MLPShape) and isinstance(spec.objective, SessionCount):
        return Engagement(Sessions(spec.data), spec.model, spec.objective, device)
    if isinstance(spec.model, EncoderShape) and isinstance(spec.objective, Pretraining):
        return SelfSupervised(Histories(spec.data), spec.model, spec.objective, spec.seed, device)
    raise PaperkitError(f"A {type(spec.model).__name__} cannot train on {type(spec.objective).__name__}.")


def fit(spec: RunSpec, folder: Path, report: Callable[[float], None]) -> dict[str, Any]:
    settings = spec.optimisation
    if settings is None:
        raise PaperkitError(f"The spec of {spec.name} needs an optimisation.")
    device = pick_device()
    dtype = pick_dtype(device, settings.precision)
    keep_freed_memory()
    with threads(settings.cpu_threads):
        task = build_task(spec, device)
        loop = Loop(task, settings, device, dtype)
        history = loop.run(spec.seed, report)
        scores = {split: loop.score(split, spec.objective.scored) for split in ("fit", task.held_out[-1])}
    task.save(folder)
    return {
        "device": device.type,
        "precision": str(dtype).removeprefix("torch."),
        "parameters": sum(parameter.numel() for parameter in task.model.parameters()),
        **history,
        **scores,
    }
