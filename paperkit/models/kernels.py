"""Speed tricks for both Transformers. None changes what a model computes.

A GPU's step is bound by how many kernels it launches, and a CPU's by arithmetic and by its cache.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperkit.runtime.devices import compute_dtype, is_accelerator

_CACHED_ELEMENTS = 2**21


def round_up(count: int, device: torch.device) -> int:
    """So that batches share a few shapes. A CPU compiles a bf16 kernel for each shape, and a CUDA graph holds one.

    That adds at most a sixteenth on a CPU. A GPU gets four sizes to a doubling, and so at most a quarter.
    """
    unit = 1 << max(0, int(count).bit_length() - (3 if is_accelerator(device) else 5))
    return -(-int(count) // unit) * unit


class Linears:
    """The linear layers of one forward pass. The layers of a group read the same input.

    On a GPU a group is one matrix product, and one operator casts all the weights, where autocast takes one for each.
    """

    def __init__(self, groups: Iterable[tuple[nn.Module, ...]], device: torch.device) -> None:
        self.joined: dict[nn.Module, tuple[Tensor, Tensor]] = {}  # by each group's first layer
        plain = [group for group in groups if is_accelerator(device) and all(map(_is_plain, group))]
        if plain:
            parts = [[getattr(layer, name) for layer in group] for group in plain for name in ("weight", "bias")]
            cast = _JoinAndCast.apply(compute_dtype(device), [*map(len, parts)], *(w for part in parts for w in part))
            self.joined = {group[0]: (cast[2 * i], cast[2 * i + 1]) for i, group in enumerate(plain)}

    def __call__(self, layer: nn.Module, x: Tensor) -> Tensor:
        return F.linear(x, *self.joined[layer]) if layer in self.joined else layer(x)

    def together(self, group: tuple[nn.Module, ...], x: Tensor, sizes: list[int]) -> list[Tensor]:
        """The group's outputs, side by side and then split into these sizes."""
        outputs = [self(group[0], x)] if group[0] in self.joined else [layer(x) for layer in group]
        if len(outputs) == len(sizes):
            return outputs
        return list((outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)).split(sizes, dim=1))


def _is_plain(layer: nn.Module) -> bool:
    """One that a user has replaced or hooked is called as it is."""
    return (
        type(layer) is nn.Linear and layer.bias is not None and not (layer._forward_hooks or layer._forward_pre_hooks)
    )


class _JoinAndCast(torch.autograd.Function):
    """Concatenates the weights, `counts` at a time, in `dtype`. A weight that goes unused still gets no gradient."""

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, counts: list[int], *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        remaining = iter(weights)
        groups = [[next(remaining) for _ in range(count)] for count in counts]
        ctx.dtype, ctx.sizes = weights[0].dtype, [[*map(len, group)] for group in groups]
        joined = [g[0].new_empty(sum(map(len, g)), *g[0].shape[1:], dtype=dtype) for g in groups]
        torch._foreach_copy_(
            [part for x, sizes in zip(joined, ctx.sizes, strict=True) for part in x.split(sizes)], weights
        )
        return tuple(joined)

    @staticmethod
    def backward(ctx: Any, *joined: Tensor | None) -> tuple[Tensor | None, ...]:
        parts: list[Tensor | None] = []
        for gradient, sizes in zip(joined, ctx.sizes, strict=True):
            # One tensor that is not contiguous would have CUDA copy them all one by one.
            parts += [None] * len(sizes) if gradient is None else gradient.contiguous().split(sizes)
        gradients = [None if part is None else torch.empty_like(part, dtype=ctx.dtype) for part in parts]
        torch._foreach_copy_([x for x in gradients if x is not None], [x for x in parts if x is not None])
        return None, None, *gradients


def chunked(function: Callable[..., Tensor], *tensors: Tensor, elements: int) -> Tensor:
    """`function` of the tensors, where it works row by row and makes `elements` intermediate values for a row.

    A CPU takes a few rows at a time: their intermediates stay in its cache, and need no fresh pages from the system.
    """
    rows = 1 << (_CACHED_ELEMENTS // elements or 1).bit_length() - 1
    if is_accelerator(tensors[0].device) or len(tensors[0]) <= rows:
        return function(*tensors)
    return torch.cat([function(*chunk) for chunk in zip(*(tensor.split(rows) for tensor in tensors), strict=True)])


def dropout(x: Tensor, dropout_p: float) -> Tensor:
    """Every call draws a new mask. On a CPU it takes a tenth of the time of `F.dropout`, which can be half a step."""
    if dropout_p in (0, 1) or is_accelerator(x.device):
        return F.dropout(x, dropout_p, training=dropout_p > 0)
    return _PackedDropout.apply(x, dropout_p)


class _PackedDropout(torch.autograd.Function):
    """The mask is drawn, and kept for the backward pass, as one byte for every eight elements."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dropout_p: float) -> Tensor:
        draws = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(x.numel() // 32 + 1)  # seeded by torch
        ctx.packed, ctx.scale = _byte_quantiles(dropout_p).take(draws.view(np.uint16)), 1 / (1 - dropout_p)
        return _PackedDropout.backward(ctx, x)[0]

    @staticmethod
    def backward(ctx: Any, x: Tensor) -> tuple[Tensor, None]:
        mask = torch.from_numpy(np.unpackbits(ctx.packed, count=x.numel())).view(x.shape).to(x.dtype)
        return torch.addcmul(x.new_zeros(()), mask, x, value=ctx.scale, out=mask), None  # scales in the same pass


@cache
def _byte_quantiles(dropout_p: float) -> np.ndarray:
    """The 2¹⁶ quantiles of a byte whose bits are each 0 with this chance."""
    kept = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    cumulative = np.where(kept, 1 - dropout_p, dropout_p).prod(axis=1).cumsum()
    return cumulative.searchsorted((np.arange(2**16) + 0.5) / 2**16).astype(np.uint8)
