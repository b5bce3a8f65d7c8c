"""Sliding-window attention as G small dense problems: C consecutive rows of the batch, and the K keys in their reach.

The chunks ignore where blocks end, so short documents are packed with no padding. The bias keeps them apart.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from paperkit.models.packing import as_bias, to_device
from paperkit.tokenizers.arrays import offsets_of, spans

LARGEST_CHUNK = 128


@dataclass(frozen=True)
class Windows:
    keys: Tensor  # (G × K,) rows of the batch
    bias: Tensor  # (G, 1, Q, K), where Q is C unless only some rows ask
    queries: Tensor | None = None  # (G × Q,) places among the rows that ask
    restore: Tensor | None = None  # each of those rows' place among the G × Q

    @classmethod
    def plan(
        cls, lengths: np.ndarray, window: int, global_attention: bool, device: torch.device, asking: np.ndarray | None
    ) -> Self:
        """For blocks whose lengths add up to a multiple of `LARGEST_CHUNK`. `asking` is some rows, or None for all."""
        reach = min(window // 2, 1 << int(lengths.max() - 1).bit_length())
        C = int(np.clip(1 << reach.bit_length() - 1, 16, LARGEST_CHUNK))
        K = -(-(1 + C + 2 * reach) // 8) * 8  # kernels like multiples of 8
        offsets = offsets_of(lengths)
        start, end = np.repeat(offsets[:-1], lengths), np.repeat(offsets[1:], lengths)  # of each row's block
        origin = np.arange(0, offsets[-1], C)[:, None] - reach - 1  # (G, 1) the row that slot 0 would hold
        keys = (origin + np.arange(K)).clip(0, offsets[-1] - 1)
        keys[:, 0] = start[keys[:, 0]]  # out of reach, so free for the [CLS] of a block that began earlier

        query = np.arange(offsets[-1]).reshape(-1, C)
        picks: list[np.ndarray] = []
        if asking is not None:
            query, *picks = _deal(asking, query)
        slots = (np.maximum(query - reach, start[query]), np.minimum(query + reach, end[query] - 1), start[query])
        in_chunk = (np.stack(slots) - origin).clip(min=0).astype(np.int32)
        lowest, highest, cls_slot = to_device(in_chunk, device)[..., None]
        slot = torch.arange(K, dtype=torch.int32, device=device)
        allowed = (slot >= lowest) & (slot <= highest)
        if global_attention:
            allowed.scatter_(2, cls_slot.long(), True)
        return cls(to_device(keys.ravel(), device), as_bias(allowed[:, None]), *(to_device(p, device) for p in picks))


def _deal(asking: np.ndarray, chunks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each chunk's asking rows, (G, Q), filled up with its first row; then `queries` and `restore`."""
    G, C = chunks.shape
    counts = np.bincount(asking // C, minlength=G)
    Q = -(-max(1, counts.max()) // 4) * 4
    restore = spans(np.arange(G) * Q, counts)[asking.argsort(kind="stable").argsort()]
    rows, places = np.repeat(chunks[:, 0], Q), np.zeros(G * Q, np.int64)
    rows[restore], places[restore] = asking, np.arange(len(asking))
    return rows.reshape(G, Q), places, restore
