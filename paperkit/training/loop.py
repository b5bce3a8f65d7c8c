"""The one training loop. `Loop.train_step` is the optimiser step, and `Loop.run` adds evaluation and checkpoints."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from paperkit.runtime.checkpoints import Checkpoints
from paperkit.runtime.devices import autocast, is_accelerator
from paperkit.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from paperkit.runtime.graphs import Graphs
from paperkit.runtime.memory import MicroBatches, naming_out_of_memory
from paperkit.runtime.workers import prefetched
from paperkit.training.muon import Muon
from paperkit.training.spec import Optimisation
from paperkit.training.task import Batch, ScoredTask, Task

_STATEFUL = ("model", "optimiser", "scaler")  # what a checkpoint holds of a loop


@dataclass
class Progress:
    """On resuming, the step gives the position in the data, since the seed fixes its order and its masks."""

    kept_step: int
    step: int = 0
    losses: list[Tensor] = field(default_factory=list)  # since the last evaluation
    curve: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, Tensor] | None = None
    best_loss: float = math.inf

    @property
    def has_diverged(self) -> bool:
        return bool(self.curve) and not math.isfinite(self.curve[-1]["train_loss"])


class Loop:
    def __init__(
        self,
        task: Task,
        settings: Optimisation,
        device: torch.device,
        dtype: torch.dtype,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.task, self.settings, self.device, self.dtype, self.group = task, settings, device, dtype, group
        model: Any = task.model
        self.model, self.steps, self.steps_taken = model, int(settings.steps(task.samples)), 0
        self.peak_rate = float(settings.rate)  # plain numbers, since a checkpoint can hold no others
        # These two change at every step. They are tensors, so that a CUDA graph reads their latest values.
        self.learning_rate, self.target_count = torch.zeros((), device=device), torch.ones((), device=device)

        betas, decay = (0.9, float(settings.beta2)), float(settings.decay)  # with no weight decay, AdamW is Adam
        self.optimiser: torch.optim.Optimizer
        if settings.optimiser == "muon" and hasattr(model, "hidden_matrices"):
            self.optimiser = Muon(model.parameters(), model.hidden_matrices(), self.learning_rate, betas, decay)
        else:
            self.optimiser = torch.optim.AdamW(model.parameters(), self.learning_rate, betas, 1e-8, decay, fused=True)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self.scaler.scale(torch.zeros((), device=device))  # sets it up, also on a rank that gets no samples

        self.memory = MicroBatches(task, settings, device)
        self.graphs = Graphs(self)

    def train_step(self, losses: list[Callable[[], Tensor]]) -> Tensor:
        """Forward, loss, backward, clipping and the optimiser. Returns the mean loss, and never waits for a GPU.

        Each of `losses` runs the model on a micro-batch, and sums its `MaskedLM.losses` or `Engagement.losses`.
        """
        self.model.train().zero_grad()
        mean = torch.zeros((), device=self.device)
        for summed_loss in losses:  # gradient accumulation
            with autocast(self.device, self.dtype):
                loss = summed_loss() / self.target_count  # the forward pass
            self.scaler.scale(loss).backward()  # the scaler does nothing unless the precision is fp16
            mean += loss.detach()
        with naming_out_of_memory("while updating the weights"):  # from here on, the step cannot be tried again
            self.group.average_gradients(self.model)
            self.scaler.unscale_(self.optimiser)
            if self.settings.max_grad_norm:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.max_grad_norm, foreach=True)
            self.scaler.step(self.optimiser)
            self.scaler.update()
            return self.group.all_reduce(mean / self.group.world_size)

    def step(self, batches: list[Batch]) -> Tensor:
        """The next `train_step`, as a CUDA graph where it can be one, and tried again if memory runs out."""
        self.steps_taken += 1
        targets = max(1, int(self.group.all_reduce(torch.tensor(sum(batch.targets for batch in batches)))))
        self.target_count.fill_(targets / self.group.world_size)
        self.learning_rate.fill_(self.rate_at(self.steps_taken))
        return self.memory.retrying(partial(self.graphs.run, self.train_step), batches)

    def rate_at(self, step: int) -> float:
        """The learning rate at a step, counted from 1, with linear warm-up and cool-down."""
        warm_up, cool_down = (max(1.0, share * self.steps) for share in (self.settings.warmup, self.settings.cooldown))
        return float(self.peak_rate * min(1.0, step / warm_up, max(0, self.steps + 1 - step) / cool_down))

    def run(self, seed: int, report: Callable[[float], None], checkpoints: Checkpoints | None = None) -> dict[str, Any]:
        """Train, and leave the model at its best weights on the tune split, or at its last if there is none.

        Validation is logged, and never used for selection. `report` receives the fraction of steps done.
        """
        settings, steps = self.settings, self.steps
        evaluated = {math.ceil(steps * (i + 1) / settings.evaluations) for i in range(settings.evaluations)}
        done = self._resume(state) if checkpoints and (state := checkpoints.read()) else Progress(kept_step=steps)
        resumed = self.steps_taken = done.step
        for micro_batches in self.batches(seed, resumed, steps):
            done.step += 1
            if self.group.world_size > 1 and self.memory.is_divisible:  # or the ranks would share their dropout
                torch.manual_seed(np.random.SeedSequence([seed, done.step, self.group.rank]).generate_state(1)[0])
            done.losses.append(self.step(micro_batches))
            report(done.step / steps)
            if done.step in evaluated:
                self._evaluate(done)
            if done.has_diverged:
                break
            if checkpoints and checkpoints.is_due:
                checkpoints.write(self._checkpoint(done))
        if done.best is not None:
            self.model.load_state_dict(done.best)
        history = {"steps": done.step, "kept_step": done.kept_step, "diverged": done.has_diverged, "curve": done.curve}
        machine = {
            "recomputed": self.memory.recomputes,
            "micro_batch": self.memory.size,
            "graphs": len(self.graphs.graphs),
        }
        return {**history, **machine, "resumed_from": resumed}

    def batches(self, seed: int, start: int = 0, stop: int | None = None) -> Iterator[list[Batch]]:
        """Each step's micro-batches. While a GPU takes one step, a thread gathers the next."""
        size, lengths = self.settings.batch * self.settings.accumulation, getattr(self.task, "sample_lengths", None)
        order = islice(shuffled_steps(self.task.samples, size, seed, lengths), start, stop)
        batches = (self.micro_batches(samples, epoch) for epoch, samples in order)
        return prefetched(batches) if is_accelerator(self.device) else batches

    def micro_batches(self, samples: np.ndarray, epoch: int) -> list[Batch]:
        """This rank's share of a step's samples, gathered on the host."""
        return self.memory.split(samples[self.group.shard] if self.memory.is_divisible else samples, epoch)

    @naming_out_of_memory("while scoring")
    def score(self, split: str, most: int | None) -> dict[str, Any]:
        self.model.eval()
        with torch.no_grad(), autocast(self.device, self.dtype):
            scores = cast(ScoredTask, self.task).score(split, most)
        return {name: score.item() if getattr(score, "ndim", None) == 0 else score for name, score in scores.items()}

    def _evaluate(self, done: Progress) -> None:
        settings, held_out, is_last = self.settings, getattr(self.task, "held_out", ()), done.step == self.steps
        if (train_loss := self._train_loss(done)) is None:
            return
        point: dict[str, Any] = {"step": done.step, "rate": self.rate_at(done.step), "train_loss": train_loss}
        if "tune" in held_out and (is_last or (len(done.curve) + 1) % settings.tune_every == 0):
            point["tune_loss"] = self.score("tune", settings.tune_samples or settings.curve_samples)["loss"]
        if "validation" in held_out:
            scores = self.score("validation", settings.curve_samples)
            point["validation"] = {k: v for k, v in scores.items() if not isinstance(v, np.ndarray)}
        done.curve.append(point)
        done.losses.clear()
        if done.has_diverged:
            return
        if point.get("tune_loss", math.inf) < done.best_loss:
            done.best = {name: weight.to("cpu", copy=True) for name, weight in self.model.state_dict().items()}
            done.best_loss, done.kept_step = point["tune_loss"], done.step
        self.peak_rate = plateau_rate(settings, done.curve, "tune_loss" if "tune" in held_out else "train_loss")

    def _train_loss(self, done: Progress) -> float | None:
        """The mean since the last evaluation. Not finite means diverged, and None that no step has counted yet.

        Under fp16 the scaler skips a step that overflows, and halves its scale. That is routine while a scale is left.
        """
        losses = torch.stack(done.losses)
        if not self.scaler.is_enabled():
            return losses.mean().item()
        if self.scaler.get_scale() < 1:
            return math.nan
        if losses.isfinite().any():
            return losses[losses.isfinite()].mean().item()
        if done.curve:  # the weights have not moved since
            return float(done.curve[-1]["train_loss"])
        return math.nan if done.step == self.steps else None

    def _checkpoint(self, done: Progress) -> dict[str, Any]:
        state = {name: getattr(self, name).state_dict() for name in _STATEFUL}
        random = {"cpu": torch.get_rng_state()}
        if self.device.type != "cpu":
            random[self.device.type] = torch.get_device_module(self.device).get_rng_state(self.device)
        return state | {
            "progress": vars(done) | {"curve": json.dumps(done.curve)},
            "random": random,
            "peak_rate": self.peak_rate,
        }

    def _resume(self, state: dict[str, Any]) -> Progress:
        """A run may go on with another device or world size, which finds its own micro-batch."""
        for name in (name for name in _STATEFUL if state[name]):  # the scaler has a state only under fp16
            getattr(self, name).load_state_dict(state[name])
        for group in self.optimiser.param_groups:
            group["lr"] = self.learning_rate  # loading put a copy in its place, which `step` would never fill
        torch.set_rng_state(state["random"]["cpu"])
        if self.device.type != "cpu" and self.device.type in state["random"]:
            torch.get_device_module(self.device).set_rng_state(state["random"][self.device.type], self.device)
        done = Progress(**state["progress"] | {"curve": json.loads(state["progress"]["curve"])})
        self.steps_taken, self.peak_rate = done.step, state["peak_rate"]
        done.losses = [loss.to(self.device) for loss in done.losses]
        return done


def shuffled_steps(
    samples: int, size: int, seed: int, lengths: np.ndarray | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """The epoch and the samples of each step, without end. Every epoch has each sample once, in its own random order.

    Given the samples' `lengths`, all steps have nearly the same total length, so that they fit one shape.
    """
    for epoch in count():
        rng = np.random.default_rng([seed, epoch])
        steps = np.append(rng.permutation(samples), np.full(-samples % size, -1)).reshape(-1, size)  # -1 is no sample
        if lengths is not None:
            length = np.append(lengths, 0)
            totals = length[steps].sum(axis=1)
            for _ in range(-(-32 // size)):
                for column in rng.permuted(steps, axis=1, out=steps).T:  # its longest go to the shortest steps
                    totals -= length[column]
                    column[totals.argsort(kind="stable")] = column[(-length[column]).argsort(kind="stable")]
                    totals += length[column]
            rng.shuffle(steps)
        yield from ((epoch, step[step >= 0]) for step in steps)


def plateau_rate(settings: Optimisation, curve: list[dict[str, Any]], loss: str) -> float:
    """The peak learning rate after these evaluations. The plateau schedule is that of torch's `ReduceLROnPlateau`."""
    rate, best, waited = settings.rate, math.inf, 0
    for point in (point for point in curve if settings.schedule == "plateau" and loss in point):
        best, waited = (point[loss], 0) if point[loss] < best * (1 - 1e-4) else (best, waited + 1)
        if waited > settings.patience:
            rate, waited = min(rate, max(rate / 10, settings.lowest_rate)), 0
    return float(rate)
