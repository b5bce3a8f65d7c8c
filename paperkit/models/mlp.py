"""The order-blind backbone (Structformer §4.1): the mean of a session's event tokens, then hidden layers."""

from itertools import pairwise
from typing import TYPE_CHECKING

from torch import Tensor, nn

from paperkit.models.event_tokens import EventTokens
from paperkit.runtime.attention import Indices, Packed

if TYPE_CHECKING:
    from paperkit.models.configs import Features, MLPShape


class MLP(nn.Module):
    def __init__(self, shape: "MLPShape", features: "Features", outputs: int) -> None:
        super().__init__()
        self.tokens = EventTokens(features, shape.category_width, shape.width)
        self.length = nn.Linear(1, shape.width) if shape.length else None
        layers = (nn.Linear(*sizes) for sizes in pairwise((shape.width, *shape.hidden)))
        self.hidden = nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU())))
        self.head = nn.Linear(shape.hidden[-1], outputs)

    def forward(self, categories: Tensor, numbers: Tensor, lengths: Indices) -> Tensor:
        """(B, outputs). W is linear, so the mean of the tokens is the token of A's mean: W runs on B rows, not N."""
        A = self.tokens.matrix(categories, numbers)
        sessions = Packed(lengths, A, longest=len(A))
        counts = sessions.lengths[:, None]  # (B, 1)
        x = self.tokens.W(A.new_zeros(len(counts), A.shape[1]).index_add(0, sessions.owners, A) / counts)
        if self.length:
            x = x + self.length(counts.log() / 2 - 1)  # from -1 to 2 at 400 events
        return self.head(self.hidden(x))

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains."""
        return [weight for weight in self.hidden.parameters() if weight.ndim == 2]
