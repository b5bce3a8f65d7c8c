"""Attention as its equation, with a dense mask. `runtime.attention.attend` computes the same on the unmasked pairs."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def dense_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, heads: int, dropout_p: float = 0.0) -> Tensor:
    """softmax(q kᵀ / √d) v in each head, (Q, D). q is (Q, D), k and v are (N, D), and the mask is (Q, N)."""
    q, k, v = (x.unflatten(1, (heads, -1)).transpose(0, 1) for x in (q, k, v))  # (H, Q or N, d)
    weights = (q @ k.mT / q.shape[2] ** 0.5).masked_fill(~mask, -torch.inf).softmax(dim=2)  # (H, Q, N)
    return (F.dropout(weights, dropout_p) @ v).transpose(0, 1).flatten(1)


def attention_mask(lengths: np.ndarray, window: float = np.inf, global_attention: bool = False) -> Tensor:
    """(N, N), true where row i may attend to row j. Samples of these lengths lie end to end, each from its [CLS]."""
    cls = np.repeat(np.cumsum(lengths) - lengths, lengths)  # (N,) the row of each row's [CLS]
    i, j = np.ogrid[: len(cls), : len(cls)]
    return torch.tensor((cls[i] == cls[j]) & ((abs(i - j) <= window / 2) | (global_attention & (j == cls[i]))))
