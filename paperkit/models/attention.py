"""Attention for both Transformers, on a batch whose samples share rows, with next to no padding.

`attend` is the arithmetic. `Windows` lays out Longformer's sliding window. Attention over whole samples has
`LengthGroups` on a CPU. On a GPU it has `PackedSequences`, or `Padded` where only [CLS] asks. None of this changes what
a model computes.

A layout is planned on the host in NumPy, so a GPU is never waited for. Once it is copied, `with_bias` builds its mask.
"""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from paperkit.models.kernels import chunked, dropout, round_up
from paperkit.runtime.devices import compute_dtype, is_accelerator
from paperkit.tokenizers.arrays import offsets_of, spans

Indices = Any  # a NumPy array on the host, and a tensor once it is copied
_PACKED_LENGTH = 512
# Flash attention takes no mask. cuDNN plans anew for each shape and thread, and scoring keeps meeting new shapes.
_CUDA_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, heads: int, dropout_p: float) -> Tensor:
    """softmax(q kᵀ / √d + bias) v in each head, (B, Q, D): q (B, Q, D), k and v (B, K, D), bias (B, 1, Q|1, K)."""

    def in_heads(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))  # (B, H, Q or K, d)
        if is_accelerator(q.device):  # on a CPU, any dropout sends this kernel to its slow path
            with sdpa_kernel(_CUDA_KERNELS) if q.is_cuda else nullcontext():
                return F.scaled_dot_product_attention(q, k, v, bias, dropout_p=dropout_p).transpose(1, 2).flatten(2)
        with torch.autocast("cpu", enabled=False):  # the caller chose the precision
            return (_weights(q * q.shape[3] ** -0.5, k, bias, dropout_p) @ v).transpose(1, 2).flatten(2)

    return chunked(in_heads, q, k, v, bias, elements=heads * q.shape[1] * k.shape[1])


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
    q = take(q, groups.samples).view(-1, heads, d) * d**-0.5
    carried = torch.einsum("bhe,hed->bhd", q, key.view(heads, d, -1)).split([len(bias) for bias in groups.biases])
    means, totals = [], []
    with torch.autocast("cpu", enabled=False):  # products this thin never earn back a bf16 kernel's compilation
        for queries, rows, bias in zip(carried, groups.rectangles(x), groups.biases, strict=True):
            weights = _weights(queries.to(x.dtype), rows, bias[:, 0], dropout_p)  # (B, H, T)
            means.append(weights @ rows)
            totals.append(weights.sum(2, keepdim=True))  # 1, but for dropout
    context = torch.einsum("bhd,hed->bhe", torch.cat(means), value.view(heads, d, -1))
    return take((context + torch.cat(totals) * value_bias.view(heads, d)).flatten(1), groups.sample_places)


def take(x: Tensor, rows: Tensor | None) -> Tensor:
    """None is all of them."""
    return x if rows is None else x.index_select(0, rows)


def _weights(q: Tensor, k: Tensor, bias: Tensor, dropout_p: float) -> Tensor:
    return dropout((q @ k.mT).add_(bias).softmax(-1), dropout_p)


def _as_bias(hidden: Tensor) -> Tensor:
    """What to add to attention scores."""
    return torch.zeros_like(hidden, dtype=compute_dtype(hidden.device)).masked_fill_(hidden, -torch.inf)


class LengthGroups(NamedTuple):
    """Samples of like length in padded (B, T) rectangles, so that little of attention is padding."""

    firsts: Indices  # (B,) the rows of [CLS]. The samples lie end to end
    rows: Indices  # the rows of every rectangle, end to end
    biases: list[Any]  # (B, 1, 1, T) for each group; on the host, where its padding is
    samples: Indices  # (B,) the samples, in the groups' order
    row_places: Indices  # (N,) each row's place in `rows`
    sample_places: Indices  # (B,) each sample's place in `samples`

    @classmethod
    def plan(cls, lengths: np.ndarray, rows_in_batch: int) -> "LengthGroups":
        starts = offsets_of(lengths)[:-1]
        bucket = np.ceil(2 * np.log2(lengths.clip(min=16)))  # within a factor of 1.4
        order = np.argsort(bucket, kind="stable")
        rows, padding, padded = [], [], np.empty_like(lengths)
        for members in np.split(order, np.flatnonzero(np.diff(bucket[order])) + 1):
            place = np.arange(lengths[members].max())
            real, padded[members] = place < lengths[members, None], len(place)
            rows.append((starts[members, None] + place * real).ravel())
            padding.append(~real[:, None, None])
        sample_places = order.argsort()
        row_places = np.pad(
            spans(offsets_of(padded[order])[sample_places], lengths), (0, rows_in_batch - lengths.sum())
        )
        return cls(starts, np.concatenate(rows), padding, order, row_places, sample_places)

    @property
    def rows_in_batch(self) -> int:
        return len(self.row_places)

    def with_bias(self) -> "LengthGroups":
        return self._replace(biases=[*map(_as_bias, self.biases)])

    def rectangles(self, x: Tensor) -> list[Tensor]:
        """(N, D) to each group's (B, T, D)."""
        parts = x.index_select(0, self.rows).split([bias.numel() for bias in self.biases])
        return [part.view(len(bias), -1, x.shape[1]) for part, bias in zip(parts, self.biases, strict=True)]

    def attend(self, q: Tensor, kv: Tensor, heads: int, dropout_p: float) -> Tensor:
        """(N, D), from q (N, D) and kv (N, 2 D)."""
        if q.dtype == torch.bfloat16:  # every group has a new shape, and compiling its kernels costs more than fp32
            q, kv = q.float(), kv.float()
        inputs = zip(self.rectangles(q), self.rectangles(kv), self.biases, strict=True)
        contexts = [attend(q, k, v, bias, heads, dropout_p) for q, kv, bias in inputs for k, v in [kv.chunk(2, dim=2)]]
        return torch.cat([context.flatten(0, 1) for context in contexts]).index_select(0, self.row_places)


class Padded(NamedTuple):
    """Every sample's keys in one (B, T) rectangle, for its [CLS] to attend to."""

    firsts: Indices  # (B,)
    rows: Indices  # (B, T)
    bias: Any  # (B, 1, 1, T); on the host, where the padding is

    @classmethod
    def plan(cls, lengths: np.ndarray) -> "Padded":
        starts, place = offsets_of(lengths)[:-1], np.arange(_power_of_two(lengths.max()))
        padding = place >= lengths[:, None]
        # Padding reads different rows, so that the backward pass does not queue up its additions on one.
        return cls(starts, (starts[:, None] + place) % lengths.sum(), padding[:, None, None])

    def with_bias(self) -> "Padded":
        return self._replace(bias=_as_bias(self.bias))

    def attend(self, q: Tensor, kv: Tensor, heads: int, dropout_p: float) -> Tensor:
        """(B, D), from q (B, D) and kv (N, 2 D)."""
        k, v = take(kv, self.rows.view(-1)).unflatten(0, self.rows.shape).chunk(2, dim=2)
        return attend(q.unsqueeze(1), k, v, self.bias, heads, dropout_p).squeeze(1)


class PackedSequences(NamedTuple):
    """Sequence packing: whole samples fill G sequences of T rows, and a block-diagonal bias keeps them apart."""

    firsts: Indices  # (B,)
    first_of_row: Indices  # (G, T). Padding has -1, and attends to itself
    bias: Any = None  # (G, 1, T, T)

    @classmethod
    def plan(cls, lengths: np.ndarray, device: torch.device) -> "PackedSequences":
        T = _power_of_two(max(lengths.max(), min(lengths.sum(), _PACKED_LENGTH)))
        firsts, end = np.empty(len(lengths), np.int64), 0
        for sample, length in enumerate(lengths.tolist()):
            firsts[sample] = first = end if end % T + length <= T else end + -end % T
            end = first + length
        first_of_row = np.full((round_up(-(-end // T), device), T), -1)
        first_of_row.flat[spans(firsts, lengths)] = np.repeat(firsts, lengths)
        return cls(firsts, first_of_row)

    @property
    def rows_in_batch(self) -> int:
        return int(np.prod(self.first_of_row.shape))

    def with_bias(self) -> "PackedSequences":
        return self._replace(bias=_as_bias(self.first_of_row[:, None, :, None] != self.first_of_row[:, None, None]))

    def attend(self, q: Tensor, kv: Tensor, heads: int, dropout_p: float) -> Tensor:
        """(G T, D), from q (G T, D) and kv (G T, 2 D)."""
        q, k, v = (x.unflatten(0, self.first_of_row.shape) for x in (q, *kv.chunk(2, dim=1)))
        return attend(q, k, v, self.bias, heads, dropout_p).flatten(0, 1)


def _power_of_two(length: int) -> int:
    return 1 << int(max(length, 16) - 1).bit_length()


def largest_chunk(device: torch.device) -> int:
    """The most rows that share one stretch of keys. Longer chunks copy fewer keys, and score more that they hide."""
    return 256 if is_accelerator(device) else 128


class Windows(NamedTuple):
    """Sliding-window attention as G small dense problems: C consecutive rows, and the K keys in their reach.

    The chunks ignore where blocks end, so short documents are packed with no padding. The bias keeps them apart.
    """

    keys: Indices  # (G, K) rows of the batch
    slots: Indices  # (3, G, Q, 1) each query's lowest and highest key, and its [CLS]. Q is C if all rows are queries
    queries: Indices = None  # (G × Q,) places among the query rows
    restore: Indices = None  # each of those rows' place among the G × Q
    bias: Any = None  # (G, 1, Q, K)

    @classmethod
    def plan(cls, lengths: np.ndarray, window: int, chunk: int, query_rows: np.ndarray | None = None) -> "Windows":
        """The lengths add up to a multiple of the largest `chunk`. With no `query_rows`, every row is a query."""
        reach = min(window // 2, 1 << int(lengths.max() - 1).bit_length())
        C = int(np.clip(1 << reach.bit_length() - 1, 16, chunk))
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
        return cls(keys, (np.stack(slots) - origin).clip(min=0).astype(np.int32)[..., None], *picks)

    def with_bias(self, global_attention: bool) -> "Windows":
        lowest, highest, cls_slot = self.slots
        slot = torch.arange(self.keys.shape[1], dtype=torch.int32, device=lowest.device)
        hidden = (slot < lowest) | (slot > highest)
        if global_attention:
            hidden.scatter_(2, cls_slot.long(), False)
        return self._replace(bias=_as_bias(hidden[:, None]))

    def attend(self, q: Tensor, kv: list[Tensor], heads: int, dropout_p: float) -> Tensor:
        """A row for each query, from q (queries, D). `kv` is the keys and the values, each (N, D), or both as one."""
        q = take(q, self.queries).unflatten(0, (len(self.keys), -1))
        gathered = [take(x, self.keys.view(-1)).unflatten(0, self.keys.shape) for x in kv]
        k, v = gathered if len(kv) == 2 else gathered[0].chunk(2, dim=2)
        return take(attend(q, k, v, self.bias, heads, dropout_p).flatten(0, 1), self.restore)


def _by_chunk(query_rows: np.ndarray, chunks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each chunk's query rows, (G, Q), filled up with its first row; then `queries` and `restore`."""
    G, C = chunks.shape
    counts = np.bincount(query_rows // C, minlength=G)
    Q = -(-max(1, counts.max()) // 4) * 4
    restore = spans(np.arange(G) * Q, counts)[query_rows.argsort(kind="stable").argsort()]
    rows, places = np.repeat(chunks[:, 0], Q), np.zeros(G * Q, np.int64)
    rows[restore], places[restore] = query_rows, np.arange(len(query_rows))
    return rows.reshape(G, Q), places, restore
