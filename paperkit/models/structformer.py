"""The Transformer backbone (Structformer §4.1): [CLS], learned positions, post-norm layers and GELU.

A batch is the events of B sessions end to end, (N, ...), with no padding. D is the width of a token.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperkit.models.event_tokens import EventTokens
from paperkit.models.mimetic import frequencies, reserve_for_positions
from paperkit.runtime.attention import Indices, Layout, Packed, attend, take

if TYPE_CHECKING:
    from paperkit.models.configs import Features, StructformerShape


class Layer(nn.Module):
    """A Transformer encoder layer (§4.1), with the arithmetic of `nn.TransformerEncoderLayer`."""

    def __init__(self, shape: "StructformerShape") -> None:
        super().__init__()
        D = shape.width
        self.heads, self.drop, self.pre_norm = shape.heads, nn.Dropout(shape.dropout), shape.pre_norm
        self.query, self.key_value, self.out = nn.Linear(D, D), nn.Linear(D, 2 * D), nn.Linear(D, D)
        self.up, self.down = nn.Linear(D, shape.feed_forward), nn.Linear(shape.feed_forward, D)
        self.norm1, self.norm2 = nn.LayerNorm(D), nn.LayerNorm(D)
        for projection in (self.query, self.key_value):
            nn.init.uniform_(projection.weight, -((1.5 / D) ** 0.5), (1.5 / D) ** 0.5)  # Xavier, over q, k and v as one
        for projection in (self.query, self.key_value, self.out):
            nn.init.zeros_(projection.bias)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        """A row for each row of x, or for `layout.rows` if only those are wanted."""
        if self.pre_norm:  # a variant, which is not the paper's
            x = take(x, layout.rows) + self.attention(self.norm1(x), layout)
            return x + self.feed_forward(self.norm2(x))
        x = self.norm1(take(x, layout.rows) + self.attention(x, layout))
        return self.norm2(x + self.feed_forward(x))

    def attention(self, x: Tensor, layout: Layout) -> Tensor:
        """softmax(q kᵀ / √d) v in each head, over the rows of the same session. The heads are joined before `out`."""
        q, (k, v) = self.query(x), self.key_value(x).chunk(2, dim=1)
        return self.drop(self.out(attend(q, k, v, layout, self.heads, self.training * self.drop.p)))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.drop(self.down(self.drop(F.gelu(self.up(x)))))


class Structformer(nn.Module):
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

    def forward(self, categories: Tensor, numbers: Tensor, lengths: Indices, gates: Tensor | None = None) -> Tensor:
        """(B, outputs): a linear head on each session's [CLS] (§4.1). `lengths` counts each session's events."""
        return self.head(self.encode(categories, numbers, lengths, gates, cls_only=True))

    def encode(
        self, categories: Tensor, numbers: Tensor, lengths: Indices, gates: Tensor | None = None, cls_only: bool = False
    ) -> Tensor:
        """The last layer's output: (B + N, D) with each session's [CLS] before its events, or (B, D) at [CLS] alone."""
        T = self.tokens(categories, numbers, gates)  # (N, D): T = A W (§3.2), of each event's embeddings and numbers
        sessions = Packed(lengths, T, longest=self.positions.num_embeddings, added=1)  # a row more each, for [CLS]
        is_event = sessions.positions > 0
        x = take(torch.cat([self.cls, T]), is_event * is_event.cumsum(0))  # (B + N, D): [CLS], or else the next event
        x = x + self.positions(sessions.positions)
        *layers, last = self.layers
        whole = sessions.whole()
        for layer in layers:
            x = layer(x, whole)
        return self.norm(last(x, sessions.from_cls() if cls_only else whole))

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains."""
        return [weight for weight in self.layers.parameters() if weight.ndim == 2]
