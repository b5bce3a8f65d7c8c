"""player2vec's Longformer (§3.3): the modules, weights and saving of `transformers`, with a faster forward pass.

A batch is its blocks' tokens end to end, (N,), each block starting with [CLS]. Blocks are never padded.
The paper mentions dilated windows, but the `transformers` model that it names has none. `stock` is that model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from transformers import LongformerConfig, LongformerForMaskedLM
from transformers.utils import logging

from paperkit.models import mimetic
from paperkit.models.attention import (
    LARGEST_CHUNK,
    LengthGroups,
    Windows,
    attend,
    attend_from_cls,
    chunked,
    dropout,
    round_up,
    uses_fused_kernel,
)
from paperkit.runtime.devices import compute_dtype, to_device
from paperkit.tokenizers.arrays import offsets_of, spans
from paperkit.tokenizers.text import CLS, PAD, SEP

if TYPE_CHECKING:
    from paperkit.models.configs import LongformerShape

_MOST_SCORES_KEPT = 2**24
_IGNORED = -100  # by cross_entropy


class Longformer(nn.Module):
    gradient_checkpointing = False  # run each layer again in the backward pass, and keep none of its activations

    def __init__(self, stock: LongformerForMaskedLM) -> None:
        super().__init__()
        self.stock: Any = stock
        self.config: Any = stock.config
        self.global_attention: bool = getattr(stock.config, "global_attention_on_cls", True)

    @classmethod
    def build(cls, shape: "LongformerShape", vocabulary: int) -> Self:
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
        if shape.mimetic:
            mimetic.initialise_longformer(stock)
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

    def hidden_matrices(self) -> list[nn.Parameter]:
        """For Muon. The global attention's are left out: a gradient from one row a block has too low a rank."""
        layers = self.stock.longformer.encoder.named_parameters()
        return [weight for name, weight in layers if weight.ndim == 2 and "_global" not in name]

    def forward(self, ids: Tensor, lengths: np.ndarray, masked: np.ndarray) -> Tensor:
        """Logits (M, vocabulary) at the M masked rows only."""
        return self.stock.lm_head(self.encode(ids, lengths, masked))

    def loss(self, ids: Tensor, lengths: np.ndarray, masked: np.ndarray, truth: Tensor) -> Tensor:
        """The cross-entropy of `forward`, summed over the masked rows, without holding all the logits at once."""

        def losses(x: Tensor, truth: Tensor) -> Tensor:
            return F.cross_entropy(self.stock.lm_head(x).float(), truth, reduction="none")

        spare = (0, round_up(max(1, len(masked))) - len(masked))
        x = self.encode(ids, lengths, np.pad(masked, spare, "wrap" if len(masked) else "constant"))
        return chunked(losses, x, F.pad(truth, spare, value=_IGNORED), elements=self.config.vocab_size).sum()

    def encode(self, ids: Tensor, lengths: np.ndarray, rows: np.ndarray | None = None) -> Tensor:
        """The last layer's output, (N, D), or only its `rows`."""
        device, N, layers = ids.device, len(ids), self.stock.longformer.encoder.layer
        spare = -(-round_up(N) // LARGEST_CHUNK) * LARGEST_CHUNK - N  # rows that fill up the last chunk
        positions = np.pad(spans(np.full_like(lengths, PAD + 1), lengths), (0, spare), constant_values=PAD)
        x = self._embed(F.pad(ids, (0, spare), value=PAD), to_device(positions, device))
        groups = LengthGroups.plan(lengths, len(x), device) if self.global_attention else None

        @cache
        def windows(width: int, all_rows: bool) -> Windows:
            blocks = np.append(lengths, np.ones(spare, lengths.dtype))
            return Windows.plan(blocks, width, self.global_attention, device, None if all_rows else rows)

        for layer, width in zip(layers, self.config.attention_window, strict=True):
            query_rows = rows if layer is layers[-1] else None
            # [CLS] is never masked, so in training the last layer has no use for its global attention.
            is_cls_a_query = query_rows is None or np.isin(query_rows, offsets_of(lengths)).any()
            inputs = (layer, x, windows(width, query_rows is None), groups if is_cls_a_query else None, query_rows)
            x = (
                checkpoint(self._layer, *inputs, use_reentrant=False)
                if self.gradient_checkpointing
                else self._layer(*inputs)
            )
        return x[:N] if rows is None else x

    def _embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        tables = self.stock.longformer.embeddings
        x = tables.word_embeddings(ids) + tables.position_embeddings(positions) + tables.token_type_embeddings.weight[0]
        return self._drop(tables.LayerNorm(x))

    def _layer(
        self, layer: Any, x: Tensor, windows: Windows, groups: LengthGroups | None, query_rows: np.ndarray | None
    ) -> Tensor:
        """(N, D) to (N, D), or to its `query_rows` rows."""
        attention, output = layer.attention.self, layer.attention.output
        rows = None if query_rows is None else to_device(query_rows, x.device)
        context = self._attend_locally(attention, x.to(compute_dtype(x.device)), windows, rows)
        if groups is not None:
            from_cls = self._attend_globally(attention, x, groups).to(context.dtype)
            if rows is None:
                context = context.index_copy(0, groups.firsts, from_cls)
            else:
                block = torch.searchsorted(groups.firsts, rows, right=True) - 1
                context = torch.where((groups.firsts[block] == rows)[:, None], from_cls[block], context)

        def finish(x: Tensor, context: Tensor) -> Tensor:
            x = output.LayerNorm(x + self._drop(output.dense(context)))
            return layer.output.LayerNorm(x + self._drop(layer.output.dense(layer.intermediate(x))))

        return chunked(finish, x if rows is None else x.index_select(0, rows), context, elements=x.shape[1])

    def _attend_locally(self, attention: Any, x: Tensor, windows: Windows, rows: Tensor | None) -> Tensor:
        G, H, D = len(windows.bias), attention.num_heads, x.shape[1]
        q = attention.query(x if rows is None else x.index_select(0, rows))
        q = q if windows.queries is None else q.index_select(0, windows.queries)

        def in_windows(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            k, v = (rows.index_select(0, windows.keys).view(G, -1, D) for rows in (k, v))
            return attend(q.view(G, -1, D), k, v, windows.bias, H, self.training * attention.dropout).flatten(0, 1)

        # Long windows' scores are most of a layer's memory and little of its work. A fused kernel keeps none anyway.
        if not uses_fused_kernel(x.device) and H * windows.bias.numel() > _MOST_SCORES_KEPT:
            context = checkpoint(in_windows, q, attention.key(x), attention.value(x), use_reentrant=False)
        else:
            context = in_windows(q, attention.key(x), attention.value(x))
        return context if windows.restore is None else context.index_select(0, windows.restore)

    def _attend_globally(self, attention: Any, x: Tensor, groups: LengthGroups) -> Tensor:
        """Each [CLS] attends to its whole block, with weights of its own: (B, D)."""
        q, key, value = attention.query_global(x[groups.firsts]), attention.key_global, attention.value_global
        dropout_p = self.training * attention.dropout
        return attend_from_cls(q, x, key.weight, value.weight, value.bias, groups, attention.num_heads, dropout_p)

    def _drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.training * self.config.hidden_dropout_prob)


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
