"""What a model's shape, an objective and its task must provide. Any frozen dataclass with these methods will train."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    import torch

    from paperkit.models.configs import Features
    from paperkit.runtime.distributed import ProcessGroup
    from paperkit.training.spec import RunSpec


class Shape(Protocol):
    """A model's hyperparameters."""

    def build(self, features: "Features", outputs: int) -> "torch.nn.Module": ...


class Objective(Protocol):
    def task(self, spec: "RunSpec", device: "torch.device", group: "ProcessGroup") -> "ScoredTask": ...


@dataclass(frozen=True)
class Batch:
    """`loss` sums over the batch's `targets`, so that micro-batches of any sizes add up to one large batch."""

    targets: int
    loss: Callable[[], "torch.Tensor"]
    source: tuple[np.ndarray, int] | None = None  # its samples and epoch, to cut it smaller


class Task(Protocol):
    """A model with its data and its loss.

    One whose samples' losses depend on each other sets `is_divisible = False`. Its batches then stay whole, and it
    shards their work itself. Muon trains what the model's `hidden_matrices()` returns, and AdamW all else.

    The papers' tasks also have `sample_lengths`, `takes_fillers` and a `PackedLoss`, for `runtime/graphs.py`.
    """

    @property
    def model(self) -> "torch.nn.Module": ...

    @property
    def samples(self) -> int:
        """How many samples an epoch has."""

    def batch(self, samples: np.ndarray, epoch: int) -> Batch: ...


class ScoredTask(Task, Protocol):
    """One that holds players out, and makes a run in the store. With no `save(folder)`, the weights are saved."""

    @property
    def held_out(self) -> tuple[str, ...]:
        """The splits to score while training: `tune` chooses a checkpoint, and `validation` is only logged."""

    def score(self, split: str, most: int | None) -> dict[str, Any]:
        """The mean `loss` on up to `most` samples, and any other metrics."""
