"""The one gradient loop."""

import math
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from itertools import islice
from typing import Any, cast

import numpy as np
import torch

from paperkit.training.batching import chunks, prefetched, shuffled_steps
from paperkit.training.devices import autocast
from paperkit.training.spec import Optimisation
from paperkit.training.task import Batch, ScoredTask, Task


class Loop:
    def __init__(self, task: Task, settings: Optimisation, device: torch.device, dtype: torch.dtype) -> None:
        self.task, self.settings, self.device, self.dtype = task, settings, device, dtype
        self.optimiser = torch.optim.AdamW(
            task.model.parameters(), settings.rate, weight_decay=settings.decay, fused=True
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(
            self.optimiser, factor=0.1, patience=settings.patience, min_lr=settings.lowest_rate
        )

    def run(self, seed: int, report: Callable[[float], None]) -> dict[str, Any]:
        """Train, and leave the model at its best checkpoint on the tune split, or at its last if there is none.

        Validation is only ever written down. `report` hears the share of steps done.
        """
        task, settings = self.task, self.settings
        steps = settings.steps(task.samples)
        checks = {math.ceil(steps * (i + 1) / settings.evaluations) for i in range(settings.evaluations)}
        order = islice(shuffled_steps(task.samples, settings.batch * settings.accumulation, seed), steps)
        batches = (self.gather(samples, epoch) for epoch, samples in order)
        curve: list[dict[str, Any]] = []
        losses, best, best_loss, kept_step = [], None, math.inf, steps
        for step, micro_batches in enumerate(batches if self.device.type == "cpu" else prefetched(batches), start=1):
            losses.append(self.update(micro_batches, settings.ramp(step, steps)))
            report(step / steps)
            if step not in checks:
                continue
            rate = self.optimiser.param_groups[0]["lr"] * settings.ramp(step, steps)
            point = {"step": step, "rate": rate, "train_loss": torch.stack(losses).mean().item(), **self._check()}
            curve.append(point)
            losses.clear()
            if not math.isfinite(point["train_loss"]):
                break
            if point.get("tune_loss", math.inf) < best_loss:
                best, best_loss, kept_step = deepcopy(task.model.state_dict()), point["tune_loss"], step
            if settings.schedule == "plateau":
                self.plateau.step(point.get("tune_loss", point["train_loss"]))
        if best is not None:
            task.model.load_state_dict(best)
        diverged = not math.isfinite(curve[-1]["train_loss"])
        history = {"steps": curve[-1]["step"], "kept_step": kept_step, "diverged": diverged, "curve": curve}
        return {**history, "recomputed": getattr(task.model, "recompute", False)}

    def gather(self, samples: np.ndarray, epoch: int) -> list[Batch]:
        """A step's micro-batches, on the host."""
        return [self.task.batch(some, epoch) for some in chunks(samples, self.settings.batch)]

    def update(self, batches: list[Batch], ramp: float = 1.0) -> torch.Tensor:
        """One step. Returns its mean loss, still on the device: nothing here waits for a GPU."""
        mean = self._backward_within_memory(batches)
        group = self.optimiser.param_groups[0]
        scheduled = group["lr"]
        group["lr"] = ramp * scheduled
        self.scaler.step(self.optimiser)
        group["lr"] = scheduled
        self.scaler.update()
        return mean

    def score(self, split: str, most: int | None) -> dict[str, Any]:
        self.task.model.eval()
        with torch.no_grad(), autocast(self.device, self.dtype):
            return cast(ScoredTask, self.task).score(split, most)

    def _backward_within_memory(self, batches: list[Batch]) -> torch.Tensor:
        model: Any = self.task.model
        if not getattr(model, "recompute", True):
            with suppress(torch.OutOfMemoryError):  # leaving the block frees the failed attempt's activations
                return self._backward(batches)
            model.recompute = True
        return self._backward(batches)

    def _backward(self, batches: list[Batch]) -> torch.Tensor:
        self.task.model.train()
        self.optimiser.zero_grad()
        targets = max(1, sum(batch.targets for batch in batches))
        mean = torch.zeros((), device=self.device)
        for batch in batches:
            with autocast(self.device, self.dtype):
                share = batch.loss() / targets
            self.scaler.scale(share).backward()
            mean += share.detach()
        return mean

    def _check(self) -> dict[str, Any]:
        most, held_out = self.settings.curve_samples, getattr(self.task, "held_out", ())
        point = {"tune_loss": self.score("tune", most)["loss"]} if "tune" in held_out else {}
        if "validation" in held_out:
            scores = self.score("validation", most)
            point["validation"] = {k: v for k, v in scores.items() if not isinstance(v, np.ndarray)}
        return point
