"""player2vec's Longformer (§3.3): the modules, weights and saving of `transformers`, with a faster forward pass.

A batch is its blocks' tokens end to end, (N,), each block starting with [CLS]. No linear layer sees padding.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import LongformerConfig, LongformerForMaskedLM
from transformers.utils import logging

from paperkit.models.attention import attend
from paperkit.models.configs import LongformerShape
from paperkit.tokenizers.arrays import offsets_of, spans
from paperkit.tokenizers.text import CLS, PAD, SEP


@dataclass(frozen=True)
class Windows:
    """Sliding-window attention as G small dense problems: C consecutive queries, and the K keys in their reach."""

    queries: Tensor  # (G, C) rows of the batch
    keys: Tensor  # (G, K)
    allowed: Tensor  # (G, 1, C, K)
    restore: Tensor  # (N,) each token's place among the G × C queries

    @classmethod
    def plan(cls, lengths: np.ndarray, window: int, global_attention: bool, device: torch.device) -> Self:
        reach = min(window // 2, int(lengths.max()))
        size = int(np.clip(reach, 16, 128))
        counts = -(-lengths // size)
        first = spans(np.zeros_like(counts), counts) * size
        start, length, first_query = (
            torch.as_tensor(column, device=device)[:, None]
            for column in (np.repeat(offsets_of(lengths)[:-1], counts), np.repeat(lengths, counts), first)
        )
        near = torch.arange(-reach, size + reach, device=device)
        query, key = first_query + near[reach : reach + size], first_query + near
        in_band = (near - near[reach : reach + size, None]).abs() <= reach
        allowed = in_band & ((key >= int(global_attention)) & (key < length))[:, None]
        if global_attention:  # [CLS] leaves the band and becomes a key of every query
            key, allowed = F.pad(key, (1, 0)), F.pad(allowed, (1, 0), value=True)
        else:  # a query past the end has to attend to something
            allowed |= (query >= length)[..., None]
        restore = torch.as_tensor(spans(offsets_of(counts)[:-1] * size, lengths), device=device)
        queries, keys = (start + place.clamp(min=0).minimum(length - 1) for place in (query, key))
        return cls(queries, keys, allowed[:, None], restore)


class Longformer(nn.Module):
    def __init__(self, stock: LongformerForMaskedLM) -> None:
        super().__init__()
        self.stock: Any = stock
        self.config: Any = stock.config
        self.global_attention: bool = getattr(stock.config, "global_attention_on_cls", True)

    @classmethod
    def build(cls, shape: LongformerShape, vocabulary: int) -> Self:
        settings: dict[str, Any] = {
            "vocab_size": vocabulary,
            "hidden_size": shape.width,
            "num_hidden_layers": shape.layers,
            "num_attention_heads": shape.heads,
            "intermediate_size": 4 * shape.width,
            "max_position_embeddings": shape.block + PAD + 1,
            "attention_window": [shape.windows[min(i, len(shape.windows) - 1)] for i in range(shape.layers)],
            "hidden_dropout_prob": shape.dropout,
            "attention_probs_dropout_prob": shape.dropout,
            "initializer_range": shape.init_sd,
            "bos_token_id": CLS,
            "pad_token_id": PAD,
            "sep_token_id": SEP,
            "eos_token_id": SEP,
            "global_attention_on_cls": shape.global_attention,
        }
        stock: Any = LongformerForMaskedLM(LongformerConfig(**settings))
        for layer in stock.longformer.encoder.layer:
            for branch in (layer.attention.output, layer.output):
                branch.dense.weight.data *= shape.residual_scale
        return cls(stock)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with _no_progress_bars():
            return cls(LongformerForMaskedLM.from_pretrained(folder)).eval()

    def save(self, folder: Path) -> None:
        with _no_progress_bars():
            self.stock.save_pretrained(folder)

    @property
    def block(self) -> int:
        return int(self.config.max_position_embeddings) - PAD - 1

    def forward(self, ids: Tensor, lengths: np.ndarray, masked: Tensor) -> Tensor:
        """Logits (M, vocabulary) at the M masked rows only."""
        return self.stock.lm_head(self.encode(ids, lengths, masked))

    def encode(self, ids: Tensor, lengths: np.ndarray, rows: Tensor | None = None) -> Tensor:
        """The last layer's output, (N, D), or only its `rows`."""
        device, layers = ids.device, self.stock.longformer.encoder.layer
        positions = torch.as_tensor(spans(np.full_like(lengths, PAD + 1), lengths), device=device)
        offsets = torch.as_tensor(offsets_of(lengths), device=device)
        widths = self.config.attention_window
        windows = {width: Windows.plan(lengths, width, self.global_attention, device) for width in set(widths)}

        x = self.stock.longformer.embeddings(ids, position_ids=positions)
        for layer, width in zip(layers, widths, strict=True):
            context = self._attend_locally(layer.attention.self, x, windows[width])
            if self.global_attention:
                context = context.index_copy(0, offsets[:-1], self._attend_globally(layer.attention.self, x, offsets))
            if rows is not None and layer is layers[-1]:
                x, context = x.index_select(0, rows), context.index_select(0, rows)
            x = layer.attention.output(context, x)
            x = layer.output(layer.intermediate(x), x)
        return x

    def _attend_locally(self, attention: Any, x: Tensor, windows: Windows) -> Tensor:
        def gather(projection: nn.Linear, rows: Tensor) -> Tensor:  # (G, H, C or K, D / H)
            picked = projection(x).index_select(0, rows.flatten())
            return picked.view(*rows.shape, attention.num_heads, -1).transpose(1, 2)

        context = attend(
            gather(attention.query, windows.queries),
            gather(attention.key, windows.keys),
            gather(attention.value, windows.keys),
            windows.allowed,
            attention.dropout if self.training else 0.0,
        )
        return context.transpose(1, 2).reshape(-1, x.shape[1]).index_select(0, windows.restore)

    def _attend_globally(self, attention: Any, x: Tensor, offsets: Tensor) -> Tensor:
        """Each [CLS] attends to its whole block: (B, D).

        With so few queries it is cheaper to carry them through the key weights, and the mixed tokens through the
        value weights, than to project every token.
        """
        H, (N, D) = attention.num_heads, x.shape
        key, value = attention.key_global, attention.value_global
        q = attention.query_global(x[offsets[:-1]]).view(-1, H, D // H) * (D // H) ** -0.5
        scores = torch.einsum("bhe,hed->bhd", q, key.weight.view(H, -1, D)) @ x.T  # (B, H, N)
        scores = scores + (q * key.bias.view(H, -1)).sum(-1, keepdim=True)
        token = torch.arange(N, device=x.device)
        outside = (token < offsets[:-1, None]) | (token >= offsets[1:, None])
        weights = F.dropout(
            scores.masked_fill(outside[:, None], -torch.inf).softmax(-1), attention.dropout, self.training
        )
        context = torch.einsum("bhd,hed->bhe", weights @ x, value.weight.view(H, -1, D))
        return (context + weights.sum(-1, keepdim=True) * value.bias.view(H, -1)).flatten(1).to(q.dtype)


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    """`transformers` draws one for every file, in the middle of ours."""
    was_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            logging.enable_progress_bar()
