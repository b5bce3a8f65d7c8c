"""Fast attention on samples that lie end to end. It computes `models.attention.dense_attention`, with no (N, N) mask.

A layout says which rows attend to which, and has a kernel for that pattern. On a GPU every layout is built from tensors
with no value read back, so a CUDA graph can replay it for new lengths. Shapes: N rows, B samples, H heads of width d.
"""

import logging
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from paperkit.runtime.devices import compute_dtype, is_accelerator, to_device

Indices = np.ndarray | Tensor
# Each has its `samples`, the `rows` that are wanted (None is all), and `attend`, from (N, H, d) to (rows, H, d).
Layout: TypeAlias = "Window | Chunks | Tiles | Jagged | LengthGroups | FromCls"
TILE = 128  # rows, in FlexAttention's block mask
_CACHED_SCORES = 2**21  # what a CPU computes at once, so that they stay in its cache
# Not cuDNN, which plans anew for each shape and thread, while scoring keeps meeting new shapes.
_CUDA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# The first jagged tensor makes torch warn about its own use of this function.
logging.getLogger("torch.fx._symbolic_trace").addFilter(lambda record: "is_fx_tracing" not in record.getMessage())


def attend(q: Tensor, k: Tensor, v: Tensor, layout: Layout, heads: int, dropout_p: float) -> Tensor:
    """softmax(q kᵀ / √d) v in each head, over the keys that the layout allows. (N, D) each, to (`layout.rows`, D)."""
    q, k, v = (x.unflatten(1, (heads, -1)) for x in (q, k, v))
    return layout.attend(q, k, v, dropout_p).flatten(1)


def attend_from_cls(
    x: Tensor, projections: tuple[nn.Linear, ...], context: Tensor, layout: Layout, heads: int, dropout_p: float
) -> Tensor:
    """`context`, with each [CLS]'s row replaced by its attention to its whole sample, by these projections of x."""
    (query, key, value), samples, (_, D) = projections, layout.samples, x.shape
    is_cls = take(samples.positions, layout.rows)[:, None] == 0
    if not is_accelerator(x.device) and not is_cls.any():  # as in training, where only masked rows are wanted last
        return context
    q = query(take(x, samples.firsts)).unflatten(1, (heads, -1))  # (B, H, d)
    if len(q) * heads > 2 * D:
        k, v = (projection(x).unflatten(1, (heads, -1)) for projection in (key, value))
        found = _one_query_a_sample(q, k, v, samples, dropout_p).flatten(1)
    else:
        # q · (W x) is (Wᵀ q) · x, and a mean of W x is W times the mean of x. So the weights meet B rows and not N.
        # The keys' bias would add the same to every score, and drops out.
        carried = torch.einsum("bhe,hed->bhd", q * q.shape[2] ** -0.5, key.weight.view(heads, -1, D))
        outside = samples.owners != torch.arange(len(q), device=x.device)[:, None, None]  # (B, 1, N)
        weights = F.dropout((carried @ x.T).masked_fill(outside, -torch.inf).softmax(2), dropout_p)  # (B, H, N)
        found = torch.einsum("bhd,hed->bhe", weights @ x, value.weight.view(heads, -1, D))
        found = (found + weights.sum(2, keepdim=True) * value.bias.view(heads, -1)).flatten(1)
    if layout.rows is None:
        return context.index_copy(0, samples.firsts, found.to(context.dtype))
    return torch.where(is_cls, take(found, take(samples.owners, layout.rows)).to(context.dtype), context)


def take(x: Tensor, rows: Tensor | None) -> Tensor:
    """Select these rows of x, or all rows if `rows` is None."""
    return x if rows is None else x.index_select(0, rows)


class Packed:
    """Where B samples of these lengths lie among the rows of x. With `added`, each has that many more rows."""

    def __init__(self, lengths: Indices, x: Tensor, longest: int, added: int = 0) -> None:
        rows, self.device = len(x) + added * len(lengths), x.device
        is_on_host = isinstance(lengths, np.ndarray) or not is_accelerator(x.device)
        self.longest = int(lengths.max()) + added if is_on_host else longest
        self.lengths = to_device(lengths, x.device).long() + added  # (B,)
        self.firsts = self.lengths.cumsum(0) - self.lengths  # (B,) each sample's first row, its [CLS]
        self.owners = torch.repeat_interleave(self.lengths, output_size=rows)  # (N,) each row's sample
        self.starts = take(self.firsts, self.owners)  # (N,) the first row of each row's sample
        self.positions = torch.arange(rows, device=x.device) - self.starts  # (N,) each row's place in its sample

    def window(self, width: int, global_attention: bool, rows: Indices | None = None) -> Layout:
        """Each row attends to width / 2 rows on either side in its sample, and with `global_attention` to its [CLS]."""
        reach = min(width // 2, 1 << (self.longest - 1).bit_length())
        return Window(self, None if rows is None else to_device(rows, self.device).long(), reach, global_attention)

    def whole(self) -> Layout:
        """Each row attends to its whole sample."""
        if not is_accelerator(self.device):
            return LengthGroups.of(self)
        return Jagged(self, None) if self.device.type == "cuda" else self.window(2 * self.longest, False)

    def from_cls(self) -> Layout:
        """Each [CLS] attends to its whole sample, and no other row's output is wanted."""
        return FromCls(self, self.firsts)


@dataclass(frozen=True)
class Window:
    """A sliding window. It runs as `chunks`, unless a compiled layer is given its `tiles` instead."""

    samples: Packed
    rows: Tensor | None
    reach: int
    global_attention: bool

    def attend(self, q: Tensor, k: Tensor, v: Tensor, dropout_p: float) -> Tensor:
        return self.chunks.attend(q, k, v, dropout_p)

    def _visible(self, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each of these rows: its lowest key, its highest key, and one more key that it sees."""
        start, length = self.samples.starts[queries], self.samples.lengths[self.samples.owners[queries]]
        lowest, highest = (queries - self.reach).maximum(start), (queries + self.reach).minimum(start + length - 1)
        return lowest, highest, start if self.global_attention else lowest

    @cached_property
    def chunks(self) -> "Chunks":
        N, device, wanted = len(self.samples.owners), self.samples.device, self.rows
        C = int(np.clip(1 << self.reach.bit_length() - 1, 16, 256 if is_accelerator(device) else 128))
        G, K = -(-N // C), -(-(1 + C + 2 * self.reach) // 8) * 8  # kernels like multiples of 8
        queries, slot = torch.arange(G * C, device=device).view(G, C), torch.arange(K, device=device)
        origin = queries[:, :1] - self.reach - 1  # (G, 1) the row that slot 0 would hold
        keys = (origin + slot).clamp(0, N - 1)
        keys[:, 0] = self.samples.starts[keys[:, 0]]  # out of reach, so free for the [CLS] of an earlier start
        if wanted is not None and len(wanted) and not is_accelerator(device):  # a CPU scores the wanted rows alone
            distinct, wanted = wanted.unique(return_inverse=True)
            chunk = distinct // C
            place = torch.arange(len(chunk)) - torch.searchsorted(chunk, chunk)
            queries = queries[:, : -(-(int(place.max()) + 1) // 4) * 4].clone().index_put_((chunk, place), distinct)
            wanted = (chunk * queries.shape[1] + place)[wanted]
        is_every_row, queries = queries.shape[1] * G == N and wanted is self.rows, queries.clamp(max=N - 1)
        lowest, highest, other = ((key - origin).clamp(min=0)[..., None] for key in self._visible(queries))
        bias = _as_bias(((slot < lowest) | (slot > highest)).scatter_(2, other, False))
        return Chunks(self.samples, self.rows, keys, bias[:, None], None if is_every_row else queries.flatten(), wanted)

    @cached_property
    def tiles(self) -> "Tiles":
        """The numbers of rows and of wanted rows are multiples of `TILE`."""
        N, device, S = len(self.samples.owners), self.samples.device, TILE
        queries = torch.arange(N, device=device) if self.rows is None else self.rows
        lowest, highest, other = (key.int() for key in self._visible(queries))
        first = torch.arange(0, N, S, device=device)  # of each tile of keys
        low, high, earliest = (key.view(-1, S, 1) for key in (lowest, highest, other))  # by tile of queries
        # Any [CLS] but the earliest lies among the tile's keys already.
        needed = (first + S > low.amin(1)) & (first <= high.amax(1)) | (first == earliest.amin(1) // S * S)
        full = (first >= low.amax(1)) & (first + S - 1 <= high.amin(1))  # these need no mask
        kinds, lists = torch.stack([needed & ~full, full]).int(), []
        for side in (kinds, kinds.mT.contiguous()):  # the backward pass lists each tile of keys' queries
            counts, indices = side.sum(2).int(), side.argsort(dim=2, descending=True, stable=True).int()
            lists += [part[kind, None, None].clone() for kind in (0, 1) for part in (counts, indices)]

        def is_visible(batch: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return (j >= lowest[i]) & (j <= highest[i]) | (j == other[i])

        mask: Any = BlockMask
        return Tiles(self.samples, self.rows, mask((len(queries), N), *lists, BLOCK_SIZE=(S, S), mask_mod=is_visible))


class Chunks(NamedTuple):
    """A sliding window as G small dense problems: C consecutive rows, and the K keys in their reach.

    The chunks ignore where samples end, and the bias keeps those apart.
    """

    samples: Packed
    rows: Tensor | None
    keys: Tensor  # (G, K)
    bias: Tensor  # (G, 1, Q, K)
    queries: Tensor | None  # (G × Q,) their rows
    wanted: Tensor | None  # the places of `rows` among the queries

    def attend(self, q: Tensor, k: Tensor, v: Tensor, dropout_p: float) -> Tensor:
        k, v = (take(x, self.keys.flatten()).unflatten(0, self.keys.shape) for x in (k, v))
        context = _batched(take(q, self.queries).unflatten(0, (len(k), -1)), k, v, self.bias, dropout_p)
        return context[: len(q)] if self.wanted is None else take(context, self.wanted)


class Tiles(NamedTuple):
    """A sliding window as one FlexAttention kernel. It needs a compiler and a recent GPU, and has no dropout."""

    samples: Packed
    rows: Tensor | None
    mask: BlockMask

    def attend(self, q: Tensor, k: Tensor, v: Tensor, dropout_p: float) -> Tensor:
        q, k, v = (x.transpose(0, 1)[None] for x in (take(q, self.rows), k, v))  # (1, H, N, d)
        context: Any = flex_attention(q, k, v, block_mask=self.mask)
        return context[0].transpose(0, 1)


class Jagged(NamedTuple):
    """Whole samples on CUDA, through the fused kernels for sequences of varied lengths."""

    samples: Packed
    rows: None

    def attend(self, q: Tensor, k: Tensor, v: Tensor, dropout_p: float) -> Tensor:
        if q.shape[2] % 8:  # no such kernel takes these heads
            return self.samples.window(2 * self.samples.longest, False).attend(q, k, v, dropout_p)
        offsets, longest = F.pad(self.samples.lengths.cumsum(0), (1, 0)), self.samples.longest
        nested = partial(torch.nested.nested_tensor_from_jagged, offsets=offsets, min_seqlen=1, max_seqlen=longest)
        q, k, v = (nested(x).transpose(1, 2) for x in (q, k, v))  # (B, H, ragged, d)
        with sdpa_kernel(_CUDA_KERNELS):
            return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout_p).transpose(1, 2).values()


class LengthGroups(NamedTuple):
    """Whole samples on a CPU: those of like length share a padded rectangle, so that little of it is padding."""

    samples: Packed
    rows: None
    padded: Tensor  # the rows of every rectangle, end to end
    biases: list[Tensor]  # (samples, 1, 1, T) for each rectangle
    places: Tensor  # (N,) each row's place in `padded`

    @classmethod
    def of(cls, samples: Packed) -> "LengthGroups":
        lengths, firsts = samples.lengths.numpy(), samples.firsts.numpy()
        bucket = np.ceil(2 * np.log2(lengths.clip(min=16)))  # within a factor of 1.4
        groups = [(bucket == each, np.arange(lengths[bucket == each].max())) for each in np.unique(bucket)]
        is_real = [place < lengths[members, None] for members, place in groups]
        rows = np.concatenate([(firsts[members, None] + place).ravel() for members, place in groups])
        real, places = np.flatnonzero(np.concatenate(is_real, axis=None)), np.empty(lengths.sum(), np.int64)
        places[rows[real]] = real
        biases = [_as_bias(torch.from_numpy(~each[:, None, None])).float() for each in is_real]
        return cls(samples, None, torch.from_numpy(rows.clip(max=len(places) - 1)), biases, torch.from_numpy(places))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, dropout_p: float) -> Tensor:
        # Every rectangle has a new shape, and compiling bf16 kernels for it costs more than fp32 does.
        sizes, contexts = [bias.numel() for bias in self.biases], []
        rectangles = [take(x.float(), self.padded).split(sizes) for x in (q, k, v)]
        for bias, *parts in zip(self.biases, *rectangles, strict=True):
            q, k, v = (part.unflatten(0, (len(bias), -1)) for part in parts)
            contexts.append(_batched(q, k, v, bias, dropout_p))
        return take(torch.cat(contexts), self.places)


class FromCls(NamedTuple):
    samples: Packed
    rows: Tensor

    def attend(self, q: Tensor, k: Tensor, v: Tensor, dropout_p: float) -> Tensor:
        return _one_query_a_sample(take(q, self.rows), k, v, self.samples, dropout_p)


def _one_query_a_sample(q: Tensor, k: Tensor, v: Tensor, samples: Packed, dropout_p: float) -> Tensor:
    """(B, H, d), from q (B, H, d). The softmax runs over each sample's rows, and its sums are in fp32."""
    q, owners = q.float() * q.shape[2] ** -0.5, samples.owners
    scores, zeros = (take(q, owners) * k).sum(2), q.new_zeros(q.shape[:2])  # (N, H), (B, H)
    highest = zeros.scatter_reduce(0, owners[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    weights = (scores - take(highest, owners)).exp()
    weights = F.dropout(weights / take(zeros.index_add(0, owners, weights), owners), dropout_p)
    return torch.zeros_like(q).index_add(0, owners, weights[..., None] * v)


def _batched(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, dropout_p: float) -> Tensor:
    """G dense problems, to (G × Q, H, d). q is (G, Q, H, d), k and v (G, K, H, d), and bias (G, 1, Q or 1, K)."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    if is_accelerator(q.device):
        with sdpa_kernel(_CUDA_KERNELS) if q.is_cuda else nullcontext():
            return F.scaled_dot_product_attention(q, k, v, bias, dropout_p).transpose(1, 2).flatten(0, 1)
    together, contexts = max(1, _CACHED_SCORES // (q.shape[1] * q.shape[2] * k.shape[2])), []
    parts = zip(*(x.split(together) for x in (q, k, v, bias)), strict=True) if len(q) > together else [(q, k, v, bias)]
    with torch.autocast("cpu", enabled=False):  # the caller chose the precision
        for q, k, v, bias in parts:  # on a CPU, these two products are faster than the fused kernel
            weights = (q * q.shape[3] ** -0.5 @ k.mT).add_(bias).softmax(3)
            contexts.append((F.dropout(weights, dropout_p) @ v).transpose(1, 2))
    return torch.cat(contexts).flatten(0, 1)


def _as_bias(hidden: Tensor) -> Tensor:
    """What to add to attention scores, so that the `hidden` ones get no weight."""
    return torch.zeros_like(hidden, dtype=compute_dtype(hidden.device)).masked_fill_(hidden, -torch.inf)
