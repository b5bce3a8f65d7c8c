"""Fitting a step into memory: smaller batches, gradient checkpointing, and at last a clear error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from paperkit.errors import PaperkitError
from paperkit.runtime.devices import is_accelerator
from paperkit.tokenizers.arrays import chunks

if TYPE_CHECKING:
    from paperkit.training.spec import Optimisation
    from paperkit.training.task import Batch, Task

Result = TypeVar("Result")
_CACHED_ELEMENTS = 3 * 2**19


def is_out_of_memory(error: BaseException) -> bool:
    """MPS, and CUDA's own libraries, raise a plain `RuntimeError`."""
    is_said = any(words in str(error) for words in ("out of memory", "_ALLOC_FAILED"))
    return isinstance(error, torch.OutOfMemoryError) or (isinstance(error, RuntimeError) and is_said)


@contextmanager
def naming_out_of_memory(doing: str) -> Iterator[None]:
    """For work that cannot be cut smaller."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise PaperkitError(
            f"The device ran out of memory {doing}. Free some of it, choose a smaller profile, or set "
            "PAPERKIT_DEVICE=cpu."
        ) from None


def in_halves(function: Callable[[np.ndarray], Result], samples: np.ndarray) -> list[Result]:
    """`[function(samples)]`, or if memory runs out, the same of each half in turn."""
    with naming_out_of_memory("on a single sample"):
        try:
            return [function(samples)]
        except RuntimeError as error:
            if len(samples) < 2 or not is_out_of_memory(error):
                raise
    return [result for half in np.array_split(samples, 2) for result in in_halves(function, half)]


def layers_of(model: nn.Module) -> list[nn.Module]:
    layers = getattr(model, "layers", ())
    return [*layers] if isinstance(layers, tuple | nn.ModuleList) else []


@contextmanager
def wrapping(layers: list[nn.Module], wrapper: Callable[..., Tensor], method: str = "forward") -> Iterator[None]:
    """Inside the block, this method of each layer runs as `wrapper(layer, *inputs)`, unless it is replaced already."""
    wrapped = {layer for layer in layers if hasattr(type(layer), method) and method not in vars(layer)}
    for layer in wrapped:
        setattr(layer, method, partial(wrapper, layer))
    try:
        yield
    finally:
        for layer in wrapped:
            delattr(layer, method)


def _in_slices(layer: Any, x: Tensor) -> Tensor:
    """A CPU takes a wide feed-forward network a few rows at a time, which stay in its cache and need no fresh pages."""
    slices = x.split(max(1, _CACHED_ELEMENTS // layer.up.out_features))
    outputs = [type(layer).feed_forward(layer, rows) for rows in slices]
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def checkpointed(layer: nn.Module, *inputs: Any, **options: Any) -> Tensor:
    """Gradient checkpointing: keep none of the layer's activations, and run it again in the backward pass."""
    return checkpoint(partial(type(layer).forward, layer, **options), *inputs, use_reentrant=False)


class MicroBatches:
    """Cuts a step's samples into micro-batches, and makes those smaller when memory runs out."""

    def __init__(self, task: "Task", settings: "Optimisation", device: torch.device) -> None:
        self.task, self.preferred, self.is_on_cpu = task, settings.batch, not is_accelerator(device)
        self.is_divisible, self.recomputes = getattr(task, "is_divisible", True), False  # gradient checkpointing
        # Accumulation only saves memory, and multiplies the launches. So a GPU first tries a step as one batch.
        self.size = settings.batch * (settings.accumulation if self.is_divisible and not self.is_on_cpu else 1)

    def split(self, samples: np.ndarray, epoch: int) -> list["Batch"]:
        return [replace(self.task.batch(some, epoch), source=(some, epoch)) for some in chunks(samples, self.size)]

    @naming_out_of_memory("on the smallest batch that this model can take")
    def retrying(self, step: Callable[[list[Callable[[], Tensor]]], Tensor], batches: list["Batch"]) -> Tensor:
        """`step` of the batches' losses. If memory runs out, the same samples are tried in a way that needs less."""
        layers = layers_of(self.task.model)
        sliced = [layer for layer in layers if self.is_on_cpu and type(layer).__module__.startswith("paperkit.")]
        while True:
            batches = [piece for batch in batches for piece in self._resized(batch)]
            try:
                with wrapping(layers * self.recomputes, checkpointed), wrapping(sliced, _in_slices, "feed_forward"):
                    return step([batch.loss for batch in batches])
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self._shrink(batches)):
                    raise

    def _resized(self, batch: "Batch") -> list["Batch"]:
        """A batch that was gathered ahead can be larger than what now fits."""
        return self.split(*batch.source) if batch.source and len(batch.source[0]) > self.size else [batch]

    def _shrink(self, batches: list["Batch"]) -> bool:
        """Halve the size down to `preferred`, turn on gradient checkpointing, then halve on. False at the end."""
        largest = max((len(batch.source[0]) for batch in batches if batch.source), default=1)
        if largest <= self.preferred and not self.recomputes and layers_of(self.task.model):
            self.recomputes = True
        elif self.is_divisible and largest > 1:
            self.size = -(-largest // 2)
        else:
            return False
        return True
