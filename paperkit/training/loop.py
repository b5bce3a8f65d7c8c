"""The one training loop. `Loop.step` is the optimiser step, and `Loop.run` adds evaluation and checkpoints."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from paperkit.runtime.checkpoints import Checkpoints
from paperkit.runtime.devices import autocast, is_accelerator, is_out_of_memory, naming_out_of_memory
from paperkit.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from paperkit.training.batching import chunks, prefetched, shuffled_steps
from paperkit.training.muon import add_muon
from paperkit.training.spec import Optimisation
from paperkit.training.task import Batch, ScoredTask, Task

_STATEFUL = ("model", "optimiser", "scheduler", "plateau", "scaler")  # what a checkpoint holds of a loop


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
        self.model = model
        self.steps = steps = int(settings.steps(task.samples))
        self.is_divisible = getattr(task, "is_divisible", True)
        # Accumulation only saves memory, and multiplies the launches. So a GPU first tries the step as one batch.
        self.micro_batch = settings.batch * (
            settings.accumulation if is_accelerator(device) and self.is_divisible else 1
        )

        # Plain numbers, since a checkpoint can hold no others. With no weight decay, AdamW is Adam.
        learning_rate, betas, weight_decay = float(settings.rate), (0.9, float(settings.beta2)), float(settings.decay)
        patience, lowest = int(settings.patience), float(settings.lowest_rate)
        self.optimiser = torch.optim.AdamW(
            model.parameters(), learning_rate, betas, weight_decay=weight_decay, fused=True
        )
        if settings.optimiser == "muon" and hasattr(model, "hidden_matrices"):
            add_muon(self.optimiser, model.hidden_matrices())
        self.scheduler = LambdaLR(self.optimiser, lambda done: float(settings.ramp(done + 1, steps)))
        self.plateau = ReduceLROnPlateau(self.optimiser, patience=patience, min_lr=lowest)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        vars(self.optimiser)["_opt_called"] = True  # or the scheduler warns when the scaler skips the first step
        self.scaler.scale(torch.zeros((), device=device))  # sets it up, also on a rank that gets no samples

    @naming_out_of_memory("on the smallest batch that this model can take")
    def step(self, batches: list[Batch]) -> Tensor:
        """One optimiser step. Its mean loss stays on the device. Only Muon under fp16 waits for a GPU."""
        targets = max(1, int(self.group.all_reduce(torch.tensor(sum(batch.targets for batch in batches)))))
        while True:
            batches = [piece for batch in batches for piece in self._resized(batch)]
            self.model.train().zero_grad()
            mean = torch.zeros((), device=self.device)
            try:
                for batch in batches:  # gradient accumulation
                    with autocast(self.device, self.dtype):
                        loss = batch.loss() / (targets / self.group.world_size)  # the forward pass
                    self.scaler.scale(loss).backward()
                    mean += loss.detach()
                break
            except RuntimeError as error:
                loss = mean  # frees the failed attempt's activations
                if not (is_out_of_memory(error) and self._handle_oom(batches)):
                    raise
        self.group.average_gradients(self.model)
        if self.settings.max_grad_norm:
            self.scaler.unscale_(self.optimiser)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.max_grad_norm, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.scheduler.step()
        return self.group.all_reduce(mean / self.group.world_size)

    def run(self, seed: int, report: Callable[[float], None], checkpoints: Checkpoints | None = None) -> dict[str, Any]:
        """Train, and leave the model at its best weights on the tune split, or at its last if there is none.

        Validation is logged, and never used for selection. `report` receives the fraction of steps done.
        """
        settings, steps = self.settings, self.steps
        evaluated = {math.ceil(steps * (i + 1) / settings.evaluations) for i in range(settings.evaluations)}
        done = self._resume(state) if checkpoints and (state := checkpoints.read()) else Progress(kept_step=steps)
        resumed = done.step
        order = islice(shuffled_steps(self.task.samples, settings.batch * settings.accumulation, seed), resumed, steps)
        batches = (self.micro_batches(samples, epoch) for epoch, samples in order)
        for micro_batches in prefetched(batches) if is_accelerator(self.device) else batches:
            done.step += 1
            if self.group.world_size > 1 and self.is_divisible:  # or the ranks would share their dropout
                torch.manual_seed(np.random.SeedSequence([seed, done.step, self.group.rank]).generate_state(1)[0])
            learning_rate = self.optimiser.param_groups[0]["lr"]
            done.losses.append(self.step(micro_batches))
            report(done.step / steps)
            if done.step in evaluated:
                self._evaluate(done, learning_rate)
            if done.has_diverged:
                break
            if checkpoints and checkpoints.is_due:
                checkpoints.write(self._checkpoint(done))
        if done.best is not None:
            self.model.load_state_dict(done.best)
        history = {"steps": done.step, "kept_step": done.kept_step, "diverged": done.has_diverged, "curve": done.curve}
        memory = {"recomputed": getattr(self.model, "gradient_checkpointing", False), "micro_batch": self.micro_batch}
        return {**history, **memory, "resumed_from": resumed}

    def micro_batches(self, samples: np.ndarray, epoch: int) -> list[Batch]:
        """This rank's share of a step's samples, gathered on the host."""
        return self._split(samples[self.group.shard] if self.is_divisible else samples, epoch)

    @naming_out_of_memory("while scoring")
    def score(self, split: str, most: int | None) -> dict[str, Any]:
        self.model.eval()
        with torch.no_grad(), autocast(self.device, self.dtype):
            scores = cast(ScoredTask, self.task).score(split, most)
        return {name: score.item() if getattr(score, "ndim", None) == 0 else score for name, score in scores.items()}

    def _evaluate(self, done: Progress, learning_rate: float) -> None:
        settings, held_out, is_last = self.settings, getattr(self.task, "held_out", ()), done.step == self.steps
        if (train_loss := self._train_loss(done)) is None:
            return
        point: dict[str, Any] = {"step": done.step, "rate": learning_rate, "train_loss": train_loss}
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
        if settings.schedule == "plateau" and not is_last and ("tune_loss" in point or "tune" not in held_out):
            before = self.optimiser.param_groups[0]["lr"]
            self.plateau.step(point.get("tune_loss", train_loss))
            if (after := self.optimiser.param_groups[0]["lr"]) != before:
                self.scheduler.base_lrs[0] *= after / before  # or the next step would undo the cut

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

    def _split(self, samples: np.ndarray, epoch: int) -> list[Batch]:
        return [
            replace(self.task.batch(some, epoch), source=(some, epoch)) for some in chunks(samples, self.micro_batch)
        ]

    def _resized(self, batch: Batch) -> list[Batch]:
        """A batch that was gathered ahead can be larger than what now fits."""
        return self._split(*batch.source) if batch.source and len(batch.source[0]) > self.micro_batch else [batch]

    def _handle_oom(self, batches: list[Batch]) -> bool:
        """Halve the micro-batch down to `batch`, turn on gradient checkpointing, then halve on. False at the end."""
        largest = max((len(batch.source[0]) for batch in batches if batch.source), default=1)
        if largest <= self.settings.batch and not getattr(self.model, "gradient_checkpointing", True):
            self.model.gradient_checkpointing = True
        elif self.is_divisible and largest > 1:
            self.micro_batch = -(-largest // 2)
        else:
            return False
        return True

    def _checkpoint(self, done: Progress) -> dict[str, Any]:
        state = {name: getattr(self, name).state_dict() for name in _STATEFUL}
        random = {"cpu": torch.get_rng_state()}
        if self.device.type != "cpu":
            random[self.device.type] = torch.get_device_module(self.device).get_rng_state(self.device)
        return state | {"progress": vars(done) | {"curve": json.dumps(done.curve)}, "random": random}

    def _resume(self, state: dict[str, Any]) -> Progress:
        """A run may go on with another device or world size, which finds its own micro-batch."""
        for name in (name for name in _STATEFUL if state[name]):  # the scaler has a state only under fp16
            getattr(self, name).load_state_dict(state[name])
        torch.set_rng_state(state["random"]["cpu"])
        if self.device.type != "cpu" and self.device.type in state["random"]:
            torch.get_device_module(self.device).set_rng_state(state["random"][self.device.type], self.device)
        done = Progress(**state["progress"] | {"curve": json.loads(state["progress"]["curve"])})
        done.losses = [loss.to(self.device) for loss in done.losses]
        return done
