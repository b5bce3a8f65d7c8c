"""The one gradient loop."""

import math
from collections.abc import Callable
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np
import torch

from paperkit.training.batching import chunks, shuffled_steps
from paperkit.training.devices import autocast
from paperkit.training.spec import Optimisation
from paperkit.training.task import Task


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
        batches = shuffled_steps(task.samples, settings.batch * settings.accumulation, seed)
        curve: list[dict[str, Any]] = []
        losses, best, best_loss, kept_step = [], None, math.inf, steps
        for step, (epoch, samples) in enumerate(islice(batches, steps), start=1):
            losses.append(self.step(samples, epoch, settings.ramp(step, steps)))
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
        return {"steps": curve[-1]["step"], "kept_step": kept_step, "diverged": diverged, "curve": curve}

    def step(self, samples: np.ndarray, epoch: int, ramp: float = 1.0) -> torch.Tensor:
        """One update from these samples, in micro-batches. Returns their mean loss."""
        self.task.model.train()
        self.optimiser.zero_grad()
        batches = [self.task.batch(some, epoch) for some in chunks(samples, self.settings.batch)]
        targets = max(1, sum(batch.targets for batch in batches))
        mean = torch.zeros((), device=self.device)
        for batch in batches:
            with autocast(self.device, self.dtype):
                share = batch.loss() / targets
            self.scaler.scale(share).backward()
            mean += share.detach()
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
            return self.task.score(split, most)

    def _check(self) -> dict[str, Any]:
        most = self.settings.curve_samples
        point = {"tune_loss": self.score("tune", most)["loss"]} if self.task.has_tune_split else {}
        scores = self.score("validation", most)
        return {**point, "validation": {k: v for k, v in scores.items() if not isinstance(v, np.ndarray)}}
