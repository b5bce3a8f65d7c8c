"""Sessions as one row of numbers, for trees (Structformer §4.2)."""

import numpy as np

from paperkit.tokenizers.arrays import TokenArrays, spans
from paperkit.tokenizers.structured import MISSING, StructuredTokenizer


def event_counts(tokens: TokenArrays, tokenizer: StructuredTokenizer, samples: np.ndarray) -> np.ndarray:
    """(samples, 1 + event types): no order and no fields. The first column counts unseen types."""
    width = 1 + len(tokenizer.categorical[0].values)
    counts = []
    for chunk in np.array_split(samples, 1 + len(samples) // 50_000):
        lengths = tokens.lengths[chunk]
        types = tokens["categories"][spans(tokens.offsets[chunk], lengths), 0] - (MISSING + 1)
        cells = np.repeat(np.arange(len(chunk)), lengths) * width + types
        counts.append(np.bincount(cells, minlength=len(chunk) * width).reshape(-1, width).astype(np.float32))
    return np.concatenate(counts)
