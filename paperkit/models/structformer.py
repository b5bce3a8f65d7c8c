"""The Transformer backbone (Structformer §4.1): [CLS], learned positions, post-norm layers and GELU.

A batch is its sessions' events end to end, (N, ...). No linear layer sees padding.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperkit.models.attention import attend
from paperkit.models.configs import Features, StructformerShape
from paperkit.models.event_tokens import EventTokens
from paperkit.tokenizers.arrays import offsets_of, spans


@dataclass(frozen=True)
class LengthGroups:
    """Sessions of like length attend together, so that little of attention is padding either."""

    rows: Tensor  # the rows of every group's (B, T) rectangle, end to end
    real: list[Tensor]  # (B, T) for each group
    restore: Tensor  # (N,) each token's place in `rows`
    session_order: Tensor  # (B,) each session's place among the groups' sessions
    firsts: Tensor  # (B,) the rows of [CLS]

    @classmethod
    def plan(cls, lengths: np.ndarray, device: torch.device) -> Self:
        starts = offsets_of(lengths)[:-1]
        bucket = np.ceil(2 * np.log2(lengths.clip(min=16)))  # within a factor of 1.4
        order = np.argsort(bucket, kind="stable")
        rows, real = [], []
        for members in np.split(order, np.flatnonzero(np.diff(bucket[order])) + 1):
            place = np.arange(lengths[members].max())
            real.append(place < lengths[members, None])
            rows.append((starts[members, None] + place * real[-1]).ravel())
        padded = np.concatenate([np.full(len(group), group.shape[1]) for group in real])
        session_order = order.argsort()
        restore = spans(offsets_of(padded)[session_order], lengths)

        def move(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=device)

        return cls(move(np.concatenate(rows)), [*map(move, real)], move(restore), move(session_order), move(starts))


class Layer(nn.Module):
    """The arithmetic of `nn.TransformerEncoderLayer`."""

    def __init__(self, shape: StructformerShape) -> None:
        super().__init__()
        D = shape.width
        self.heads, self.dropout = shape.heads, nn.Dropout(shape.dropout)
        self.query, self.key_value, self.out = nn.Linear(D, D), nn.Linear(D, 2 * D), nn.Linear(D, D)
        self.up, self.down = nn.Linear(D, shape.feed_forward), nn.Linear(shape.feed_forward, D)
        self.norm1, self.norm2 = nn.LayerNorm(D), nn.LayerNorm(D)
        for projection in (self.query, self.key_value):
            nn.init.uniform_(projection.weight, -((1.5 / D) ** 0.5), (1.5 / D) ** 0.5)  # Xavier, over q, k and v as one
        for projection in (self.query, self.key_value, self.out):
            nn.init.zeros_(projection.bias)

    def forward(self, x: Tensor, groups: LengthGroups, cls_only: bool) -> Tensor:
        """(N, D) to (N, D), or to (B, D) when only [CLS] is read afterwards."""
        keys_values = self.key_value(x).index_select(0, groups.rows).split([real.numel() for real in groups.real])
        if cls_only:
            x = x.index_select(0, groups.firsts)
            queries = self.query(x)[groups.session_order.argsort()].split([len(real) for real in groups.real])
        else:
            queries = self.query(x).index_select(0, groups.rows).split([real.numel() for real in groups.real])
        context = torch.cat([self._attend(*group) for group in zip(queries, keys_values, groups.real, strict=True)])
        context = context.index_select(0, groups.session_order if cls_only else groups.restore)
        x = self.norm1(x + self.dropout(self.out(context)))
        return self.norm2(x + self.dropout(self.down(self.dropout(F.gelu(self.up(x))))))

    def _attend(self, queries: Tensor, keys_values: Tensor, real: Tensor) -> Tensor:
        (B, T), H, D = real.shape, self.heads, queries.shape[1]
        q = queries.view(B, -1, H, D // H).transpose(1, 2)  # (B, H, T or 1, D / H)
        k, v = keys_values.view(B, T, 2, H, D // H).permute(2, 0, 3, 1, 4)
        context = attend(q, k, v, real[:, None, None], self.dropout.p if self.training else 0.0)
        return context.transpose(1, 2).reshape(-1, D)


class Structformer(nn.Module):
    def __init__(self, shape: StructformerShape, features: Features, outputs: int) -> None:
        super().__init__()
        self.tokens = EventTokens(features, shape.category_width, shape.width)
        self.cls = nn.Parameter(0.02 * torch.randn(1, shape.width))
        self.positions = nn.Embedding(shape.positions, shape.width)
        nn.init.normal_(self.positions.weight, std=0.02)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.head = nn.Linear(shape.width, outputs)

    def forward(self, categories: Tensor, numbers: Tensor, lengths: np.ndarray) -> Tensor:
        """(B, outputs), from the events of B sessions with these lengths."""
        device, lengths = numbers.device, lengths + 1
        position = spans(np.zeros_like(lengths), lengths)
        source = torch.as_tensor(np.cumsum(position > 0) * (position > 0), device=device)  # 0 is [CLS]
        x = torch.cat([self.cls, self.tokens(categories, numbers)]).index_select(0, source)
        x = x + self.positions(torch.as_tensor(position, device=device))
        groups = LengthGroups.plan(lengths, device)
        for layer in self.layers:
            x = layer(x, groups, cls_only=layer is self.layers[-1])
        return self.head(x)
