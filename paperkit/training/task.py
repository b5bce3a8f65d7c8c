"""What the loop needs from an objective."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn


@dataclass(frozen=True)
class Batch:
    """`loss` sums over the batch's `targets`, so that micro-batches of any sizes add up to one large batch."""

    targets: int
    loss: Callable[[], Tensor]
    source: tuple[np.ndarray, int] | None = None  # its samples and epoch, to cut it smaller


class Task(Protocol):
    """A model, its data and its objective.

    One whose samples' losses depend on each other sets `is_divisible = False`. Its batches then stay whole, and it
    shares their work among a team itself. Muon trains what the model's `hidden_matrices()` returns; a model without
    that method is left to AdamW.
    """

    @property
    def model(self) -> nn.Module: ...

    @property
    def samples(self) -> int:
        """How many samples an epoch has."""

    def batch(self, samples: np.ndarray, epoch: int) -> Batch: ...


class ScoredTask(Task, Protocol):
    """One that holds players out, and makes a run of its own in the store."""

    @property
    def held_out(self) -> tuple[str, ...]:
        """The splits to score while training: `tune` chooses a checkpoint, and `validation` is only written down."""

    def score(self, split: str, most: int | None) -> dict[str, Any]:
        """The mean `loss` on up to `most` samples, and the counts behind other metrics."""

    def save(self, folder: Path) -> None: ...
