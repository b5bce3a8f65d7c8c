"""Attention for both Transformers, on a batch whose samples lie end to end with no padding.

`attend` is the arithmetic. `Windows` lays out Longformer's sliding window, and `LengthGroups` the Structformer's full
attention. Layouts are planned on the host, so a GPU is never waited for. None of this changes what a model computes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from paperkit.runtime.devices import compute_dtype, to_device
from paperkit.tokenizers.arrays import offsets_of, spans

LARGEST_CHUNK = 128  # rows that share one stretch of keys
_CACHED_ELEMENTS = 2**21


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, heads: int, dropout_p: float) -> Tensor:
    """softmax(q kᵀ / √d + bias) v in each head, (B, Q, D): q (B, Q, D), k and v (B, K, D), bias (B, 1, Q|1, K)."""

    def in_heads(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))  # (B, H, Q or K, d)
        if uses_fused_kernel(q.device):
            return F.scaled_dot_product_attention(q, k, v, bias, dropout_p=dropout_p).transpose(1, 2).flatten(2)
        with torch.autocast("cpu", enabled=False):  # the caller chose the precision
            return (_weights(q * q.shape[3] ** -0.5, k, bias, dropout_p) @ v).transpose(1, 2).flatten(2)

    return chunked(in_heads, q, k, v, bias, elements=heads * q.shape[1] * k.shape[1])


def uses_fused_kernel(device: torch.device) -> bool:
    """On a CPU it is slow with dropout, and only a little faster without (docs/performance.md)."""
    return device.type != "cpu"


def attend_from_cls(
    q: Tensor,
    x: Tensor,
    key: Tensor,
    value: Tensor,
    value_bias: Tensor,
    groups: "LengthGroups",
    heads: int,
    dropout_p: float,
) -> Tensor:
    """One query a sample, q (B, D), attends to all its sample's rows of x (N, D). `key` and `value` are weights.

    q · (W x) is (Wᵀ q) · x, and a mean of W x is W times the mean of x. So the weights meet B rows and not N. The keys'
    bias would add the same to every score, and drops out.
    """
    d = x.shape[1] // heads
    q = q.index_select(0, groups.samples).view(-1, heads, d) * d**-0.5
    carried = torch.einsum("bhe,hed->bhd", q, key.view(heads, d, -1)).split([len(bias) for bias in groups.biases])
    means, totals = [], []
    with torch.autocast("cpu", enabled=False):  # products this thin never earn back a bf16 kernel's compilation
        for queries, rows, bias in zip(carried, groups.rectangles(x), groups.biases, strict=True):
            weights = _weights(queries.to(x.dtype), rows, bias[:, 0], dropout_p)  # (B, H, T)
            means.append(weights @ rows)
            totals.append(weights.sum(2, keepdim=True))  # 1, but for dropout
    context = torch.einsum("bhd,hed->bhe", torch.cat(means), value.view(heads, d, -1))
    return (context + torch.cat(totals) * value_bias.view(heads, d)).flatten(1).index_select(0, groups.sample_places)


def _weights(q: Tensor, k: Tensor, bias: Tensor, dropout_p: float) -> Tensor:
    return dropout((q @ k.mT).add_(bias).softmax(-1), dropout_p)


def round_up(count: int) -> int:
    """At most a sixteenth more. A CPU compiles a bf16 kernel for each shape, so batches should share a few."""
    unit = 1 << max(0, int(count).bit_length() - 5)
    return -(-int(count) // unit) * unit


def chunked(function: Callable[..., Tensor], *tensors: Tensor, elements: int) -> Tensor:
    """`function` of the tensors, where it works row by row and makes `elements` intermediate values for a row.

    A CPU takes a few rows at a time: their intermediates stay in its cache, and need no fresh pages from the system.
    """
    rows = 1 << (_CACHED_ELEMENTS // elements or 1).bit_length() - 1
    if tensors[0].device.type != "cpu" or len(tensors[0]) <= rows:
        return function(*tensors)
    return torch.cat([function(*chunk) for chunk in zip(*(tensor.split(rows) for tensor in tensors), strict=True)])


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


@dataclass(frozen=True)
class Windows:
    """Sliding-window attention as G small dense problems: C consecutive rows, and the K keys in their reach.

    The chunks ignore where blocks end, so short documents are packed with no padding. The bias keeps them apart.
    """

    keys: Tensor  # (G × K,) rows of the batch
    bias: Tensor  # (G, 1, Q, K), where Q is C unless only some rows are queries
    queries: Tensor | None = None  # (G × Q,) places among the query rows
    restore: Tensor | None = None  # each of those rows' place among the G × Q

    @classmethod
    def plan(
        cls,
        lengths: np.ndarray,
        window: int,
        global_attention: bool,
        device: torch.device,
        query_rows: np.ndarray | None,
    ) -> Self:
        """The lengths add up to a multiple of `LARGEST_CHUNK`. With no `query_rows`, every row is a query."""
        reach = min(window // 2, 1 << int(lengths.max() - 1).bit_length())
        C = int(np.clip(1 << reach.bit_length() - 1, 16, LARGEST_CHUNK))
        K = -(-(1 + C + 2 * reach) // 8) * 8  # kernels like multiples of 8
        offsets = offsets_of(lengths)
        start, end = np.repeat(offsets[:-1], lengths), np.repeat(offsets[1:], lengths)  # of each row's block
        origin = np.arange(0, offsets[-1], C)[:, None] - reach - 1  # (G, 1) the row that slot 0 would hold
        keys = (origin + np.arange(K)).clip(0, offsets[-1] - 1)
        keys[:, 0] = start[keys[:, 0]]  # out of reach, so free for the [CLS] of a block that began earlier

        query = np.arange(offsets[-1]).reshape(-1, C)
        picks: list[np.ndarray] = []
        if query_rows is not None:
            query, *picks = _by_chunk(query_rows, query)
        slots = (np.maximum(query - reach, start[query]), np.minimum(query + reach, end[query] - 1), start[query])
        in_chunk = (np.stack(slots) - origin).clip(min=0).astype(np.int32)
        lowest, highest, cls_slot = to_device(in_chunk, device)[..., None]
        slot = torch.arange(K, dtype=torch.int32, device=device)
        allowed = (slot >= lowest) & (slot <= highest)
        if global_attention:
            allowed.scatter_(2, cls_slot.long(), True)
        return cls(to_device(keys.ravel(), device), as_bias(allowed[:, None]), *(to_device(p, device) for p in picks))


def _by_chunk(query_rows: np.ndarray, chunks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each chunk's query rows, (G, Q), filled up with its first row; then `queries` and `restore`."""
    G, C = chunks.shape
    counts = np.bincount(query_rows // C, minlength=G)
    Q = -(-max(1, counts.max()) // 4) * 4
    restore = spans(np.arange(G) * Q, counts)[query_rows.argsort(kind="stable").argsort()]
    rows, places = np.repeat(chunks[:, 0], Q), np.zeros(G * Q, np.int64)
    rows[restore], places[restore] = query_rows, np.arange(len(query_rows))
    return rows.reshape(G, Q), places, restore


def dropout(x: Tensor, dropout_p: float) -> Tensor:
    """Every call draws a new mask. On a CPU it takes a quarter of the time of `F.dropout`, which can be half a step."""
    if not dropout_p or x.device.type != "cpu":
        return F.dropout(x, dropout_p, training=dropout_p > 0)
    return _PackedDropout.apply(x, dropout_p)


class _PackedDropout(torch.autograd.Function):
    """The mask is drawn, and kept for the backward pass, as one byte for every eight elements."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dropout_p: float) -> Tensor:
        quantiles, ctx.unpacked = _byte_distribution(dropout_p)
        draws = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(x.numel() // 32 + 1)  # seeded by torch
        ctx.packed = torch.from_numpy(quantiles.take(draws.view(np.uint16)))
        return _PackedDropout.backward(ctx, x)[0]

    @staticmethod
    def backward(ctx: Any, x: Tensor) -> tuple[Tensor, None]:
        mask = ctx.unpacked.index_select(0, ctx.packed.int()).view(-1)[: x.numel()]
        return mask.view(x.shape).to(x.dtype).mul_(x), None


@cache
def _byte_distribution(dropout_p: float) -> tuple[np.ndarray, Tensor]:
    """The 2¹⁶ quantiles of a byte whose bits are each 0 with this chance, and each byte as eight scaled factors."""
    kept = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    cumulative = np.where(kept, 1 - dropout_p, dropout_p).prod(axis=1).cumsum()
    quantiles = cumulative.searchsorted((np.arange(2**16) + 0.5) / 2**16)
    return quantiles.astype(np.uint8), torch.from_numpy(kept / (1 - dropout_p)).float()
