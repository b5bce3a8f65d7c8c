"""A training step as one CUDA graph: batches of a fixed shape, compiled layers, capture and replay.

Filler samples bring a batch up to the fixed shape. To a model they are ordinary samples, and their losses do not count.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from paperkit.errors import PaperkitError, notify
from paperkit.runtime.attention import TILE, Layout, Window
from paperkit.runtime.devices import is_accelerator, pinned
from paperkit.runtime.memory import is_out_of_memory, layers_of, wrapping

if TYPE_CHECKING:
    from paperkit.training.loop import Loop

Step = Callable[[list[Callable[[], Tensor]]], Tensor]  # takes each micro-batch's loss, and returns their mean
_MARGIN, _GROWTH = 1.01, 1.25  # the first shape's rows over a mean step's, and each further shape's over the last
_WARM_UP = 2  # eager steps of a shape before its capture. They compile it, and make the optimiser's state
_WORTH_COMPILING = 2**24  # rows in a whole run. Compiling takes about as long as the steps of a shorter one


class Shape(NamedTuple):
    rows: int
    samples: int
    targets: int


@dataclass(frozen=True)
class PackedLoss:
    """A batch's loss as a function of its arrays alone, so that it can be replayed on other arrays."""

    losses: Callable[..., Tensor]  # of (*inputs, lengths, *targets), as arrays or tensors. It gives a loss a target
    inputs: tuple[np.ndarray, ...]  # each (N, ...)
    lengths: np.ndarray  # (B,)
    targets: tuple[np.ndarray, ...]  # each (M,)
    longest: int  # the most rows that a sample may have
    share: float = 0.0  # of the rows are targets. With 0, each sample is one

    def __call__(self) -> Tensor:
        return self.losses(*self.inputs, self.lengths, *self.targets).sum()

    def can_be_filled(self, most_samples: int) -> bool:
        return len(self.targets[0]) > 0 and len(self.lengths) <= most_samples and self.longest > 1

    def shape(self, mean_rows: float, most_samples: int) -> Shape:
        """The smallest of a few shapes that holds this batch. It does not depend on earlier batches."""
        unit, wanted = TILE if mean_rows >= 16 * TILE else 16, _MARGIN * mean_rows
        while True:
            fillers = math.ceil(wanted / self.longest) + 1  # enough to fill the shape by themselves
            rows = math.ceil((wanted + fillers) / unit) * unit
            samples = most_samples + max(fillers, math.ceil(rows / self.longest))
            most = samples + self.share * rows + 4 * (self.share * rows) ** 0.5  # four standard deviations more
            targets = math.ceil(most / unit) * unit if self.share else samples
            if len(self.inputs[0]) + samples - len(self.lengths) <= rows and len(self.targets[0]) <= targets:
                return Shape(rows, samples, targets)
            wanted *= _GROWTH

    def filled(self, shape: Shape) -> list[np.ndarray]:
        """The arrays for this shape, and then which targets count. The fillers' own rows may hold any inputs."""
        spare, fillers = shape.rows - len(self.inputs[0]), shape.samples - len(self.lengths)
        lengths = np.concatenate([self.lengths, (spare + np.arange(fillers)) // fillers])
        place = np.arange(shape.targets)
        targets = (each.take(place, mode="clip") for each in self.targets)
        return [*self.inputs, lengths, *targets, place < len(self.targets[0])]


class Graphs:
    """Takes a run's steps on tensors of a fixed shape, and on CUDA replays each shape's step as one graph.

    A step of several micro-batches, or with any other loss than a `PackedLoss`, is taken as it is.
    """

    def __init__(self, loop: "Loop") -> None:
        task: Any = loop.task
        self.layers, self.optimiser, self.scaler = layers_of(loop.model), loop.optimiser, loop.scaler
        self.device, world_size = loop.device, loop.group.world_size
        # A CPU gains from a fixed shape only in bf16, for which it compiles a kernel a shape.
        gains = is_accelerator(self.device) or loop.dtype == torch.bfloat16
        self.is_on = gains and getattr(task, "takes_fillers", False)
        steps_an_epoch = math.ceil(task.samples / loop.memory.size)
        self.samples = math.ceil(min(loop.memory.size, task.samples) / world_size)  # in a step
        self.mean_rows = task.sample_lengths.sum() / steps_an_epoch / world_size if self.is_on else 0.0
        self.compiles = self.device.type == "cuda" and bool(loop.steps * self.mean_rows >= _WORTH_COMPILING)
        captures = self.is_on and self.device.type == "cuda" and world_size == 1  # ranks also talk through the host
        self.stream = torch.cuda.Stream(self.device) if captures else None  # a capture needs one of its own
        self.tensors: dict[Shape, list[Tensor]] = {}
        self.graphs: dict[Shape, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self.taken: Counter[Shape] = Counter()

    def run(self, step: Step, losses: list[Callable[[], Tensor]]) -> Tensor:
        loss = losses[0] if self.is_on and len(losses) == 1 else None
        if not (isinstance(loss, PackedLoss) and loss.can_be_filled(self.samples)):
            return step(losses)
        shape = loss.shape(self.mean_rows, self.samples)
        *tensors, counts = self._load(loss, shape)
        fixed = partial(step, [lambda: torch.where(counts, loss.losses(*tensors), 0).sum()])
        try:
            return self._take(fixed, shape)
        except PaperkitError:  # the weights may have changed, so the step cannot be taken again
            raise
        except Exception as error:
            self.scaler.update(self.scaler.get_scale())  # forgets a step that got halfway
            held_memory, self.graphs = bool(self.graphs), {}
            if not is_out_of_memory(error):
                self._fall_back(error)
            elif not held_memory:  # otherwise the other shapes' graphs may have held what this one needs
                self.is_on = False
                raise
        return self.run(step, losses)

    def _load(self, loss: PackedLoss, shape: Shape) -> list[Tensor]:
        arrays = [pinned(array, self.device) for array in loss.filled(shape)]
        if shape not in self.tensors:
            sizes = [shape.rows] * len(loss.inputs) + [len(array) for array in arrays[len(loss.inputs) :]]
            self.tensors[shape] = [
                array.new_zeros(size, *array.shape[1:], device=self.device)
                for array, size in zip(arrays, sizes, strict=True)
            ]
        for tensor, array in zip(self.tensors[shape], arrays, strict=True):
            tensor[: len(array)].copy_(array, non_blocking=self.device.type == "cuda")
        return self.tensors[shape]

    def _take(self, step: Callable[[], Tensor], shape: Shape) -> Tensor:
        if shape not in self.graphs:
            self.taken[shape] += 1
            with wrapping(self.layers * self.compiles, _compiled):
                if self.stream is None:
                    return step()
                self.stream.wait_stream(current := torch.cuda.current_stream())
                try:
                    with torch.cuda.stream(self.stream):
                        if self.taken[shape] <= _WARM_UP:
                            return step()
                        self.graphs[shape] = self._capture(step)
                finally:
                    current.wait_stream(self.stream)
        graph, mean = self.graphs[shape]
        graph.replay()
        return mean.clone()  # the next replay overwrites it

    def _capture(self, step: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """All shapes share one memory pool. That is safe, since a step leaves nothing in it for the next."""
        graph, pool = torch.cuda.CUDAGraph(), next((graph.pool() for graph, _ in self.graphs.values()), None)
        capturing = torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local")
        try:
            with capturing, _capturable(self.optimiser):
                return graph, step()
        except PaperkitError as error:  # nothing has run, so the step can be taken again
            raise RuntimeError(error.__context__ or error) from None

    def _fall_back(self, error: Exception) -> None:
        """Give up the compiler if that failed, and otherwise graphs and fixed shapes."""
        self.taken.clear()
        if self.compiles and type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            self.compiles, instead = False, "The layers could not be compiled, so training goes on without a compiler"
        else:
            self.is_on, instead = False, "The step could not be captured in a fixed shape, so training goes on eagerly"
        notify(f"{instead}. The cause: {str(error).strip().partition(chr(10))[0] or type(error).__name__}")


@contextmanager
def _capturable(optimiser: torch.optim.Optimizer) -> Iterator[None]:
    """Allow the optimiser's step in a capture, and refuse a read of the GPU before it can break CUDA's stream."""

    def switch(is_on: bool, on_sync: int) -> None:
        for group in optimiser.param_groups:  # not for good, since torch warns of such a step outside a capture
            group["capturable"] = is_on
        with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode(on_sync)

    before = torch.cuda.get_sync_debug_mode()
    switch(True, 2)  # raises an error
    try:
        yield
    finally:
        switch(False, before)


def _compiled(layer: Any, x: Tensor, layout: Layout) -> Tensor:
    """One compiled function serves every layer with a sliding window. Other layers gain little from a compiler."""
    if not isinstance(layout, Window):
        return type(layer).forward(layer, x, layout)
    wanted = x if layout.rows is None else layout.rows
    fits = x.shape[1] // layer.heads >= 16 and not len(x) % TILE and not len(wanted) % TILE
    has_flex = fits and not layer.dropout_p and torch.cuda.get_device_capability() >= (8, 0)
    with torch._dynamo.config.patch(recompile_limit=256):  # each size and shape in this process is one more
        return _compile(type(layer).forward)(layer, x, layout.tiles if has_flex else layout.chunks)


@cache
def _compile(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, fullgraph=True, dynamic=False)
