"""The one gradient loop."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, cast

import numpy as np
import torch

from paperkit.training.batching import prefetched, shuffled_steps
from paperkit.training.checkpoints import Checkpoints
from paperkit.training.devices import autocast
from paperkit.training.gradients import Gradients
from paperkit.training.muon import add_muon
from paperkit.training.spec import Optimisation
from paperkit.training.task import Batch, ScoredTask, Task
from paperkit.training.teams import ALONE, Team


@dataclass
class Progress:
    """The steps done are the place in the data too, since a seed fixes its order and its masks."""

    kept_step: int
    step: int = 0
    losses: list[torch.Tensor] = field(default_factory=list)  # since the last evaluation
    curve: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, torch.Tensor] | None = None
    best_loss: float = math.inf

    @property
    def has_diverged(self) -> bool:
        return bool(self.curve) and not math.isfinite(self.curve[-1]["train_loss"])


class Loop:
    def __init__(
        self, task: Task, settings: Optimisation, device: torch.device, dtype: torch.dtype, team: Team = ALONE
    ) -> None:
        self.task, self.settings, self.device, self.dtype, self.team = task, settings, device, dtype, team
        self.gradients = Gradients(task, settings.batch, device, dtype, team)
        self.scaler, self.gather = self.gradients.scaler, self.gradients.gather
        self.optimiser = _optimiser(task.model, settings)
        self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(
            self.optimiser, factor=0.1, patience=settings.patience, min_lr=settings.lowest_rate
        )

    def run(self, seed: int, report: Callable[[float], None], checkpoints: Checkpoints | None = None) -> dict[str, Any]:
        """Train, and leave the model at its best weights on the tune split, or at its last if there is none.

        Validation is only ever written down. `report` hears the share of steps done.
        """
        task, settings = self.task, self.settings
        steps = settings.steps(task.samples)
        checks = {math.ceil(steps * (i + 1) / settings.evaluations) for i in range(settings.evaluations)}
        done = self._restore(state) if checkpoints and (state := checkpoints.read()) else Progress(kept_step=steps)
        resumed = done.step
        order = islice(shuffled_steps(task.samples, settings.batch * settings.accumulation, seed), resumed, steps)
        batches = (self.gather(samples, epoch) for epoch, samples in order)
        for micro_batches in batches if self.device.type == "cpu" else prefetched(batches):
            done.step += 1
            if self.team.size > 1 and self.gradients.is_divisible:  # or the members would share their dropout
                torch.manual_seed(np.random.SeedSequence([seed, done.step, self.team.rank]).generate_state(1)[0])
            done.losses.append(self.update(micro_batches, ramp := settings.ramp(done.step, steps)))
            report(done.step / steps)
            if done.step in checks:
                self._evaluate(done, ramp, done.step == steps)
            if done.has_diverged:
                break
            if checkpoints and checkpoints.is_due:
                checkpoints.write(self._state(done))
        if done.best is not None:
            task.model.load_state_dict(done.best)
        history = {"steps": done.step, "kept_step": done.kept_step, "diverged": done.has_diverged, "curve": done.curve}
        memory = {"recomputed": getattr(task.model, "recompute", False), "micro_batch": self.gradients.micro_batch}
        return {**history, **memory, "resumed_from": resumed}

    def update(self, batches: list[Batch], ramp: float = 1.0) -> torch.Tensor:
        """One step. Returns its mean loss, still on the device: nothing here waits for a GPU."""
        mean = self.gradients.compute(batches)
        group = self.optimiser.param_groups[0]
        if self.settings.max_grad_norm:
            self.scaler.unscale_(self.optimiser)
            torch.nn.utils.clip_grad_norm_(group["params"], self.settings.max_grad_norm, foreach=True)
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

    def _evaluate(self, done: Progress, ramp: float, is_last: bool) -> None:
        most, held_out = self.settings.curve_samples, getattr(self.task, "held_out", ())
        rate = self.optimiser.param_groups[0]["lr"] * ramp
        point = {"step": done.step, "rate": rate, "train_loss": torch.stack(done.losses).mean().item()}
        if "tune" in held_out and (is_last or (len(done.curve) + 1) % self.settings.tune_every == 0):
            point["tune_loss"] = self.score("tune", self.settings.tune_samples or most)["loss"]
        if "validation" in held_out:
            scores = self.score("validation", most)
            point["validation"] = {k: v for k, v in scores.items() if not isinstance(v, np.ndarray)}
        done.curve.append(point)
        done.losses.clear()
        if done.has_diverged:
            return
        if point.get("tune_loss", math.inf) < done.best_loss:
            done.best, done.best_loss = deepcopy(self.task.model.state_dict()), point["tune_loss"]
            done.kept_step = done.step
        if self.settings.schedule == "plateau" and ("tune_loss" in point or "tune" not in held_out):
            self.plateau.step(point.get("tune_loss", point["train_loss"]))

    def _state(self, done: Progress) -> dict[str, Any]:
        random = {"cpu": torch.get_rng_state()}
        if self.device.type != "cpu":
            random[self.device.type] = torch.get_device_module(self.device).get_rng_state(self.device)
        return {
            "progress": vars(done) | {"losses": torch.stack(done.losses) if done.losses else []},
            "weights": self.task.model.state_dict(),
            "moments": self.optimiser.state_dict()["state"],
            "rate": self.optimiser.param_groups[0]["lr"],
            "plateau": self.plateau.state_dict(),
            "scaler": self.scaler.state_dict(),
            "random": random,
        }

    def _restore(self, state: dict[str, Any]) -> Progress:
        """A run may go on with another device or team, which finds its own micro-batch."""
        self.task.model.load_state_dict(state["weights"])
        moments = {int(place): moment for place, moment in state["moments"].items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.optimiser.param_groups[0]["lr"] = state["rate"]
        self.plateau.load_state_dict(state["plateau"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        torch.set_rng_state(state["random"]["cpu"])
        if self.device.type != "cpu" and self.device.type in state["random"]:
            torch.get_device_module(self.device).set_rng_state(state["random"][self.device.type], self.device)
        done = Progress(**state["progress"])
        done.losses = [loss.to(self.device) for loss in done.losses]
        return done


def _optimiser(model: Any, settings: Optimisation) -> torch.optim.AdamW:
    betas = (0.9, settings.beta2)
    adamw = torch.optim.AdamW(model.parameters(), settings.rate, betas, weight_decay=settings.decay, fused=True)
    if settings.optimiser == "muon" and hasattr(model, "hidden_matrices"):
        add_muon(adamw, model.hidden_matrices())
    return adamw
