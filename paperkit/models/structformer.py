"""The Transformer backbone (Structformer §4.1): [CLS], learned positions, post-norm layers and GELU.

A batch is the N events of B sessions end to end, with no padding, and each session is shorter than `positions`.
An event has `categories`, (N, slots), and `numbers`, (N, k). D is the width of a token, and d that of a head.
The outputs are the classes' logits, or one number. Their loss is in training/engagement.py.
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
            nn.init.uniform_(projection.weight, -((1.5 / D) ** 0.5), (1.5 / D) ** 0.5)  # Xavier's for a (3 D, D) matrix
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
        if shape.sinusoidal:  # only the first weights differ: positions get dimensions that nothing else writes to
            layers: Any = self.layers
            writers = [self.tokens.W.weight, *(part.weight for layer in layers for part in (layer.out, layer.down))]
            reserve_for_positions(self.positions.weight, frequencies(shape.width, shape.heads), 1.0, writers)

    def forward(self, categories: Tensor, numbers: Tensor, lengths: Indices, gates: Tensor | None = None) -> Tensor:
        """(B, outputs): a linear head on each session's [CLS] (§4.1). `lengths` counts each session's events."""
        return self.head(self.encode(categories, numbers, lengths, gates, cls_only=True))

    def encode(
        self, categories: Tensor, numbers: Tensor, lengths: Indices, gates: Tensor | None = None, cls_only: bool = False
    ) -> Tensor:
        """The last layer's output: (B + N, D) with each session's [CLS] before its events, or (B, D) at [CLS] alone.

        `gates` fade features out, for attributions. Training has none.
        """
        # T = A W (§3.2). A row of A joins an event's category embeddings and its numbers, and W is a learned matrix.
        T = self.tokens(categories, numbers, gates)  # (N, D)
        sessions = Packed(lengths, T, longest=self.positions.num_embeddings, added=1)  # each gains a row for its [CLS]
        is_event = sessions.positions > 0
        source = is_event * is_event.cumsum(0)  # (B + N,): 0 at a [CLS], and i at the batch's i-th event
        x = take(torch.cat([self.cls, T]), source)  # (B + N, D)
        x = x + self.positions(sessions.positions)
        *layers, last = self.layers
        whole = sessions.whole()
        for layer in layers:
            x = layer(x, whole)
        return self.norm(last(x, sessions.from_cls() if cls_only else whole))

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains."""
        return [weight for weight in self.layers.parameters() if weight.ndim == 2]
