"""Scaled dot-product attention, by the faster route for the device."""

import torch
from torch import Tensor
from torch.nn import functional as F


def attend(q: Tensor, k: Tensor, v: Tensor, allowed: Tensor, dropout: float) -> Tensor:
    """softmax(q kᵀ / √d) v over the allowed keys: q (B, H, Q, d), k and v (B, H, K, d), allowed (B, 1, Q or 1, K)."""
    if q.device.type != "cpu":
        return F.scaled_dot_product_attention(q, k, v, attn_mask=allowed, dropout_p=dropout)
    # On a CPU the fused kernel's backward pass is several times slower than batched products on short sequences.
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)
    scores += torch.where(allowed, 0.0, -torch.inf).to(scores.dtype)
    return F.dropout(scores.softmax(-1), dropout, training=dropout > 0) @ v
