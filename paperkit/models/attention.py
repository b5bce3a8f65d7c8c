"""Scaled dot-product attention, by the faster route for the device."""

import torch
from torch import Tensor
from torch.nn import functional as F

from paperkit.models.dropout import dropout
from paperkit.models.packing import LengthGroups, in_slabs


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, heads: int, rate: float) -> Tensor:
    """softmax(q kᵀ / √d + bias) v in each head, (B, Q, D): q (B, Q, D), k and v (B, K, D), bias (B, 1, Q|1, K)."""

    def in_heads(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))  # (B, H, Q or K, d)
        if uses_fused_kernel(q.device):
            return F.scaled_dot_product_attention(q, k, v, bias, dropout_p=rate).transpose(1, 2).flatten(2)
        with torch.autocast("cpu", enabled=False):  # the caller chose the precision
            return (_weights(q * q.shape[3] ** -0.5, k, bias, rate) @ v).transpose(1, 2).flatten(2)

    return in_slabs(in_heads, q, k, v, bias, elements=heads * q.shape[1] * k.shape[1])


def uses_fused_kernel(device: torch.device) -> bool:
    """On a CPU it is slow with dropout, and only a little faster without (docs/performance.md)."""
    return device.type != "cpu"


def attend_from_cls(
    q: Tensor, x: Tensor, key: Tensor, value: Tensor, value_bias: Tensor, groups: LengthGroups, heads: int, rate: float
) -> Tensor:
    """One query a sample, q (B, D), attends to all its sample's rows of x (N, D). `key` and `value` are weights.

    q · (W x) is (Wᵀ q) · x, and a mean of W x is W times the mean of x. So the weights meet B rows and not N. The keys'
    bias would add the same to every score, and drops out.
    """
    d = x.shape[1] // heads
    q = q.index_select(0, groups.samples).view(-1, heads, d) * d**-0.5
    carried = torch.einsum("bhe,hed->bhd", q, key.view(heads, d, -1)).split([len(bias) for bias in groups.biases])
    means, totals = [], []
    with torch.autocast("cpu", enabled=False):  # products this thin never earn back a bf16 kernel's compilation
        for queries, rows, bias in zip(carried, groups.rectangles(x), groups.biases, strict=True):
            weights = _weights(queries.to(x.dtype), rows, bias[:, 0], rate)  # (B, H, T)
            means.append(weights @ rows)
            totals.append(weights.sum(2, keepdim=True))  # 1, but for dropout
    context = torch.einsum("bhd,hed->bhe", torch.cat(means), value.view(heads, d, -1))
    return (context + torch.cat(totals) * value_bias.view(heads, d)).flatten(1).index_select(0, groups.sample_places)


def _weights(q: Tensor, k: Tensor, bias: Tensor, rate: float) -> Tensor:
    return dropout((q @ k.mT).add_(bias).softmax(-1), rate)
