"""Sparse structured tokenization (Structformer §3.2 and Figure 1): T = A W.

The inputs, from `tokenizers.structured`, are each event's row numbers in the embedding tables, and its scaled numbers.
The paper's c is `category_width`, and its d is `width`, or D in shapes.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from paperkit.tokenizers.structured import MISSING

if TYPE_CHECKING:
    from paperkit.models.configs import Features


class EventTokens(nn.Module):
    def __init__(self, features: "Features", category_width: int, width: int) -> None:
        super().__init__()
        self.slots = features.slots
        self.tables = nn.Embedding(features.rows, category_width, padding_idx=MISSING)  # every M^(j), concatenated
        owners = torch.tensor([feature for feature, slots in enumerate(features.slots) for _ in range(slots)])
        self.feature_of_slot = nn.Buffer(owners, persistent=False)
        m = category_width * len(features.slots) + features.numbers
        self.W = nn.Linear(m, width, bias=False)  # no bias, as in T = A W

    def matrix(self, categories: Tensor, numbers: Tensor) -> Tensor:
        """A, (N, m): each categorical feature's vector, then the numbers. A list's vectors are summed."""
        vectors = self.tables(categories)  # (N, slots, c)
        if max(self.slots) > 1:
            vectors = torch.zeros_like(vectors[:, : len(self.slots)]).index_add_(1, self.feature_of_slot, vectors)
        return torch.cat([vectors.flatten(1), numbers], dim=1)

    def forward(self, categories: Tensor, numbers: Tensor, gates: Tensor | None = None) -> Tensor:
        """T, (N, D): one dense token an event. `gates`, (N, k), fade each feature from missing at 0 to whole at 1."""
        A = self.matrix(categories, numbers)
        if gates is not None:
            of_categories, of_numbers = gates.split([len(self.slots), numbers.shape[1]], dim=1)
            A = A * torch.cat([of_categories.repeat_interleave(self.tables.embedding_dim, dim=1), of_numbers], dim=1)
        return self.W(A)
