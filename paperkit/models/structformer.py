"""The Transformer backbone (Structformer §4.1): [CLS], learned positions, post-norm layers and GELU.

A batch is its sessions' events end to end, (N, ...). No session is padded to the longest.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from paperkit.models.attention import Indices, LengthGroups, PackedSequences, attend_from_cls, take
from paperkit.models.event_tokens import EventTokens
from paperkit.models.kernels import Linears, chunked, dropout, round_up
from paperkit.models.mimetic import frequencies, reserve_for_positions
from paperkit.runtime.devices import compute_dtype, is_accelerator, staged
from paperkit.tokenizers.arrays import spans

if TYPE_CHECKING:
    from paperkit.models.configs import Features, StructformerShape


class Plan(NamedTuple):
    """All that depends on a batch's lengths. Its R rows hold B [CLS], N events, and a little padding."""

    layout: LengthGroups | PackedSequences
    events: Indices  # (R,) each row's event. A [CLS] or padding holds any for now
    positions: Indices  # (R,)
    rows: Indices  # (B + N,) those that are not padding


class Layer(nn.Module):
    """The arithmetic of `nn.TransformerEncoderLayer`."""

    def __init__(self, shape: "StructformerShape") -> None:
        super().__init__()
        D = shape.width
        self.heads, self.dropout_p, self.pre_norm = shape.heads, shape.dropout, shape.pre_norm
        self.query, self.key_value, self.out = nn.Linear(D, D), nn.Linear(D, 2 * D), nn.Linear(D, D)
        self.up, self.down = nn.Linear(D, shape.feed_forward), nn.Linear(shape.feed_forward, D)
        self.norm1, self.norm2 = nn.LayerNorm(D), nn.LayerNorm(D)
        for projection in (self.query, self.key_value):
            nn.init.uniform_(projection.weight, -((1.5 / D) ** 0.5), (1.5 / D) ** 0.5)  # Xavier, over q, k and v as one
        for projection in (self.query, self.key_value, self.out):
            nn.init.zeros_(projection.bias)

    def linear_groups(self) -> list[tuple[nn.Module, ...]]:
        return [(self.query, self.key_value), (self.out,), (self.up,), (self.down,)]

    def forward(self, x: Tensor, linears: Linears, layout: LengthGroups | PackedSequences, cls_only: bool) -> Tensor:
        """(R, D) to (R, D), or to (B, D) when only [CLS] is read afterwards."""
        dropout_p, read = self.training * self.dropout_p, self.norm1(x) if self.pre_norm else x
        if cls_only and isinstance(layout, LengthGroups):  # far less arithmetic, in more launches
            first, (key, value) = take(x, layout.firsts), self.key_value.weight.chunk(2)
            q, bias = self.query(self.norm1(first) if self.pre_norm else first), self.key_value.bias.chunk(2)[1]
            x, context = first, attend_from_cls(q, read, key, value, bias, layout, self.heads, dropout_p)
        else:
            read, D = read.to(compute_dtype(x.device)), x.shape[1]
            q, kv = linears.together((self.query, self.key_value), read, [D, 2 * D])
            context = layout.attend(q, kv, self.heads, dropout_p)
            if cls_only:
                x, context = take(x, layout.firsts), take(context, layout.firsts)

        x = x + dropout(linears(self.out, context), dropout_p)
        if self.pre_norm:
            return x + self._feed_forward(self.norm2(x), linears, dropout_p)
        x = self.norm1(x)
        return self.norm2(x + self._feed_forward(x, linears, dropout_p))

    def _feed_forward(self, x: Tensor, linears: Linears, dropout_p: float) -> Tensor:
        def widened(x: Tensor) -> Tensor:
            return linears(self.down, dropout(F.gelu(linears(self.up, x)), dropout_p))

        return dropout(chunked(widened, x, elements=self.up.out_features), dropout_p)


class Structformer(nn.Module):
    gradient_checkpointing = False  # run each layer again in the backward pass, and keep none of its activations

    def __init__(self, shape: "StructformerShape", features: "Features", outputs: int) -> None:
        super().__init__()
        self.tokens = EventTokens(features, shape.category_width, shape.width)
        self.cls = nn.Parameter(0.02 * torch.randn(1, shape.width))
        self.positions = nn.Embedding(shape.positions, shape.width)
        nn.init.normal_(self.positions.weight, std=0.02)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width) if shape.pre_norm else nn.Identity()
        self.head = nn.Linear(shape.width, outputs)
        if shape.sinusoidal:
            layers: Any = self.layers
            writers = [self.tokens.W.weight, *(part.weight for layer in layers for part in (layer.out, layer.down))]
            reserve_for_positions(self.positions.weight, frequencies(shape.width, shape.heads), 1.0, writers)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """For Muon."""
        return [weight for weight in self.layers.parameters() if weight.ndim == 2]

    def forward(
        self,
        categories: Tensor,
        numbers: Tensor,
        lengths: np.ndarray,
        gates: Tensor | None = None,
        plan: Plan | None = None,
    ) -> Tensor:
        """(B, outputs), from the events of B sessions with these lengths. `gates` are those of `EventTokens`.

        `plan` is `self.plan(lengths)` on the device, if that was made ahead.
        """
        if plan is None:
            return self.head(self.encode(categories, numbers, lengths, gates, cls_only=True))
        return self.head(self._encode(categories, numbers, gates, plan, cls_only=True))

    def encode(
        self,
        categories: Tensor,
        numbers: Tensor,
        lengths: np.ndarray,
        gates: Tensor | None = None,
        cls_only: bool = False,
    ) -> Tensor:
        """The last layer's output: (B + N, D) with each session's [CLS] before its events, or (B, D) at [CLS] alone."""
        return self._encode(categories, numbers, gates, staged(self.plan(lengths), numbers.device)(), cls_only)

    def plan(self, lengths: np.ndarray) -> Plan:
        """On the host."""
        device, lengths = self.cls.device, lengths + 1
        layout = (
            PackedSequences.plan(lengths, device)
            if is_accelerator(device)
            else LengthGroups.plan(lengths, round_up(lengths.sum(), device))
        )
        rows, positions = spans(layout.firsts, lengths), np.zeros(layout.rows_in_batch, np.int64)
        positions[rows] = spans(np.zeros_like(lengths), lengths)
        return Plan(layout, (np.cumsum(positions > 0) - 1).clip(min=0), positions, rows)

    def _encode(self, categories: Tensor, numbers: Tensor, gates: Tensor | None, plan: Plan, cls_only: bool) -> Tensor:
        layers: Any = self.layers
        layout = plan.layout.with_bias()
        linears = Linears((group for layer in layers for group in layer.linear_groups()), numbers.device)
        x = self.tokens(*(take(part, plan.events) for part in (categories, numbers, gates) if part is not None))
        x = torch.where(plan.positions[:, None] == 0, self.cls, x) + self.positions(plan.positions)
        for layer in layers:
            inputs = (x, linears, layout, cls_only and layer is layers[-1])
            x = checkpoint(layer, *inputs, use_reentrant=False) if self.gradient_checkpointing else layer(*inputs)
        return self.norm(x if cls_only else take(x, plan.rows))
