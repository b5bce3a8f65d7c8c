"""The Transformer backbone (Structformer §4.1): [CLS], learned positions, post-norm layers and GELU.

A batch is its sessions' events end to end, (N, ...). Sessions are padded only for attention.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from paperkit.models.attention import LengthGroups, attend, attend_from_cls, chunked, dropout, round_up
from paperkit.models.event_tokens import EventTokens
from paperkit.models.mimetic import frequencies, reserve_for_positions
from paperkit.runtime.devices import compute_dtype, to_device
from paperkit.tokenizers.arrays import spans

if TYPE_CHECKING:
    from paperkit.models.configs import Features, StructformerShape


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

    def forward(self, x: Tensor, groups: LengthGroups, cls_only: bool) -> Tensor:
        """(N, D) to (N, D), or to (B, D) when only [CLS] is read afterwards."""
        dropout_p, read = self.training * self.dropout_p, self.norm1(x) if self.pre_norm else x
        if cls_only:
            first, (key, value) = x.index_select(0, groups.firsts), self.key_value.weight.chunk(2)
            q, bias = self.query(self.norm1(first) if self.pre_norm else first), self.key_value.bias.chunk(2)[1]
            x, context = first, attend_from_cls(q, read, key, value, bias, groups, self.heads, dropout_p)
        else:
            context = self._attend(read.to(compute_dtype(x.device)), groups, dropout_p)

        x = x + dropout(self.out(context), dropout_p)
        if self.pre_norm:
            return x + self._feed_forward(self.norm2(x), dropout_p)
        x = self.norm1(x)
        return self.norm2(x + self._feed_forward(x, dropout_p))

    def _feed_forward(self, x: Tensor, dropout_p: float) -> Tensor:
        def widened(x: Tensor) -> Tensor:
            return self.down(dropout(F.gelu(self.up(x)), dropout_p))

        return dropout(chunked(widened, x, elements=self.up.out_features), dropout_p)

    def _attend(self, x: Tensor, groups: LengthGroups, dropout_p: float) -> Tensor:
        projected = [self.query(x), self.key_value(x)]
        if x.device.type == "cpu":  # every group has a new shape, and compiling its bf16 kernels costs more than fp32
            projected = [rows.to(self.query.weight.dtype) for rows in projected]
        inputs = zip(*map(groups.rectangles, projected), groups.biases, strict=True)
        contexts = [
            attend(q, k, v, bias, self.heads, dropout_p) for q, kv, bias in inputs for k, v in [kv.chunk(2, dim=2)]
        ]
        return torch.cat([context.flatten(0, 1) for context in contexts]).index_select(0, groups.row_places)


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

    def forward(self, categories: Tensor, numbers: Tensor, lengths: np.ndarray, gates: Tensor | None = None) -> Tensor:
        """(B, outputs), from the events of B sessions with these lengths. `gates` are those of `EventTokens`."""
        return self.head(self.encode(categories, numbers, lengths, gates, cls_only=True))

    def encode(
        self,
        categories: Tensor,
        numbers: Tensor,
        lengths: np.ndarray,
        gates: Tensor | None = None,
        cls_only: bool = False,
    ) -> Tensor:
        """The last layer's output: (B + N, D) with each session's [CLS] before its events, or (B, D) at [CLS] alone."""
        device, lengths = numbers.device, lengths + 1
        rows = round_up(lengths.sum())
        position = np.pad(spans(np.zeros_like(lengths), lengths), (0, rows - lengths.sum()))
        source = to_device((np.cumsum(position > 0) - 1).clip(min=0), device)  # a [CLS] row holds any event for now
        x = self.tokens(*(part.index_select(0, source) for part in (categories, numbers, gates) if part is not None))
        position_of = to_device(position, device)
        x = torch.where(position_of[:, None] == 0, self.cls, x) + self.positions(position_of)
        groups = LengthGroups.plan(lengths, rows, device)
        for layer in self.layers:
            inputs = (x, groups, cls_only and layer is self.layers[-1])
            x = checkpoint(layer, *inputs, use_reentrant=False) if self.gradient_checkpointing else layer(*inputs)
        return self.norm(x if cls_only else x[: lengths.sum()])
