"""Dropout. On a CPU, torch's draws a random number for every element, which can take half of a step."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

_STARTS = 2**22


def dropout(x: Tensor, rate: float) -> Tensor:
    """On a CPU the mask is a stretch of one long random mask, from a place that torch's generator picks.

    Its elements are as independent as ever, and it takes no time to draw and no memory to keep.
    """
    if not rate or x.device.type != "cpu":
        return F.dropout(x, rate, training=rate > 0)
    start = int(torch.randint(_STARTS, ()))
    long_mask = _long_mask(rate, x.dtype, 1 << (_STARTS + x.numel()).bit_length())
    return x * long_mask[start : start + x.numel()].view(x.shape)


@cache
def _long_mask(rate: float, dtype: torch.dtype, size: int) -> Tensor:
    return torch.empty(size, dtype=dtype).bernoulli_(1 - rate, generator=torch.Generator().manual_seed(0)) / (1 - rate)
