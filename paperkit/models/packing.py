"""Working on a batch whose samples lie end to end. Layouts are planned on the host, so a GPU is never waited for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from paperkit.tokenizers.arrays import offsets_of, spans

_SLAB = 2**21  # elements


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a CUDA device is queued and not waited for."""
    tensor = torch.as_tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def compute_dtype(device: torch.device) -> torch.dtype:
    is_mixed = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_mixed else torch.get_default_dtype()


def round_up(count: int) -> int:
    """At most a sixteenth more. A CPU compiles a bf16 kernel for each shape, so batches should share a few."""
    unit = 1 << max(0, int(count).bit_length() - 5)
    return -(-int(count) // unit) * unit


def in_slabs(function: Callable[..., Tensor], *tensors: Tensor, elements: int) -> Tensor:
    """`function` of the tensors, where it works row by row and makes `elements` intermediate values for a row.

    A CPU takes a few rows at a time: their intermediates stay in its cache, and need no fresh pages from the system.
    """
    rows = 1 << (_SLAB // elements or 1).bit_length() - 1
    if tensors[0].device.type != "cpu" or len(tensors[0]) <= rows:
        return function(*tensors)
    return torch.cat([function(*slab) for slab in zip(*(tensor.split(rows) for tensor in tensors), strict=True)])


def as_bias(allowed: Tensor) -> Tensor:
    """What to add to attention scores."""
    return torch.zeros_like(allowed, dtype=compute_dtype(allowed.device)).masked_fill_(~allowed, -torch.inf)


@dataclass(frozen=True)
class LengthGroups:
    """Samples of like length in padded (B, T) rectangles, so that little of attention is padding."""

    rows: Tensor  # the rows of every rectangle, end to end
    biases: list[Tensor]  # (B, 1, 1, T) for each group
    samples: Tensor  # (B,) the samples, in the groups' order
    row_places: Tensor  # (N,) each row's place in `rows`
    sample_places: Tensor  # (B,) each sample's place in `samples`
    firsts: Tensor  # (B,) the rows of [CLS]

    @classmethod
    def plan(cls, lengths: np.ndarray, rows_in_batch: int, device: torch.device) -> Self:
        starts = offsets_of(lengths)[:-1]
        bucket = np.ceil(2 * np.log2(lengths.clip(min=16)))  # within a factor of 1.4
        order = np.argsort(bucket, kind="stable")
        rows, biases, padded = [], [], np.empty_like(lengths)
        for members in np.split(order, np.flatnonzero(np.diff(bucket[order])) + 1):
            place = np.arange(lengths[members].max())
            real, padded[members] = place < lengths[members, None], len(place)
            rows.append((starts[members, None] + place * real).ravel())
            biases.append(as_bias(to_device(real[:, None, None], device)))
        sample_places = order.argsort()
        row_places = np.pad(
            spans(offsets_of(padded[order])[sample_places], lengths), (0, rows_in_batch - lengths.sum())
        )
        indices = (to_device(array, device) for array in (order, row_places, sample_places, starts))
        return cls(to_device(np.concatenate(rows), device), biases, *indices)

    def rectangles(self, x: Tensor) -> list[Tensor]:
        """(N, D) to each group's (B, T, D)."""
        parts = x.index_select(0, self.rows).split([bias.numel() for bias in self.biases])
        return [part.view(len(bias), -1, x.shape[1]) for part, bias in zip(parts, self.biases, strict=True)]
