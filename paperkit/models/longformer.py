"""player2vec's Longformer (§3.3): the modules, weights and saving of `transformers`, with a faster forward pass.

A batch is its blocks' tokens end to end, (N,), each block starting with [CLS]. Blocks are never padded.
The paper mentions dilated windows, but the `transformers` model that it names has none. `stock` is that model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from transformers import LongformerConfig, LongformerForMaskedLM
from transformers.utils import logging

from paperkit.models import mimetic
from paperkit.models.attention import Indices, LengthGroups, Padded, Windows, attend_from_cls, largest_chunk, take
from paperkit.models.kernels import Linears, chunked, dropout, round_up
from paperkit.runtime.devices import compute_dtype, is_accelerator, staged
from paperkit.tokenizers.arrays import offsets_of, spans
from paperkit.tokenizers.text import CLS, PAD, SEP

if TYPE_CHECKING:
    from paperkit.models.configs import LongformerShape

_MOST_SCORES_KEPT = 2**24
_MOST_PADDED = 2**16  # rows. Many short blocks beside a long one are cheaper in groups
_IGNORED = -100  # by cross_entropy


class Plan(NamedTuple):
    """All that depends on a batch's lengths."""

    positions: Indices  # (N,) with the rows that fill up the last chunk
    windows: dict[int, Windows]  # by width
    last_windows: Windows | None  # the last layer's own, where only `rows` are queries
    groups: LengthGroups | Padded | None  # for global attention
    rows: Indices  # those wanted of the last layer; None is all
    wants_cls: bool  # whether a [CLS] is among them. It is never masked, so in training none is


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

    def loss(
        self, ids: Tensor, lengths: np.ndarray, masked: np.ndarray, truth: Tensor, plan: Plan | None = None
    ) -> Tensor:
        """The cross-entropy of `forward`, summed over the masked rows, without holding all the logits at once.

        `plan` is `self.plan(lengths, masked)` on the device, if that was made ahead.
        """

        def losses(x: Tensor, truth: Tensor) -> Tensor:
            return F.cross_entropy(self.stock.lm_head(x).float(), truth, reduction="none")

        x = self._encode(ids, plan or staged(self.plan(lengths, masked), ids.device)())
        truth = F.pad(truth, (0, len(x) - len(truth)), value=_IGNORED)
        return chunked(losses, x, truth, elements=self.config.vocab_size).sum()

    def encode(self, ids: Tensor, lengths: np.ndarray, rows: np.ndarray | None = None) -> Tensor:
        """The last layer's output, (N, D), or only its `rows`."""
        x = self._encode(ids, staged(self.plan(lengths, rows), ids.device)())
        return x[: len(ids if rows is None else rows)]

    def plan(self, lengths: np.ndarray, rows: np.ndarray | None = None) -> Plan:
        """On the host. The numbers of tokens and of `rows` are rounded up, so that batches share a few shapes."""
        device, N, widths = self.stock.device, lengths.sum(), self.config.attention_window
        chunk, is_fused = largest_chunk(device), is_accelerator(device)
        spare = -(-round_up(N, device) // chunk) * chunk - N
        positions = np.pad(spans(np.full_like(lengths, PAD + 1), lengths), (0, spare), constant_values=PAD)
        blocks, last_windows = np.append(lengths, np.ones(spare, lengths.dtype)), None
        wants_cls = rows is None or bool(np.isin(rows, offsets_of(lengths)).any())
        if rows is not None:
            rows = np.resize(rows, round_up(max(1, len(rows)), device))
            if not is_fused:  # a GPU gains more from the same shape in every layer
                *widths, last = widths
                last_windows = Windows.plan(blocks, last, chunk, rows)
        groups: LengthGroups | Padded | None = None
        if self.global_attention:
            is_padded = is_fused and len(lengths) * lengths.max() <= _MOST_PADDED
            groups = Padded.plan(lengths) if is_padded else LengthGroups.plan(lengths, N + spare)
        windows = {width: Windows.plan(blocks, width, chunk) for width in set(widths)}
        return Plan(positions, windows, last_windows, groups, rows, wants_cls)

    def _encode(self, ids: Tensor, plan: Plan) -> Tensor:
        layers, groups = self.stock.longformer.encoder.layer, plan.groups and plan.groups.with_bias()
        by_width = {width: windows.with_bias(self.global_attention) for width, windows in plan.windows.items()}
        groups_of = {layer: groups if plan.wants_cls or layer is not layers[-1] else None for layer in layers}
        linears = Linears((group for layer in layers for group in _linear_groups(layer, groups_of[layer])), ids.device)
        x = self._embed(F.pad(ids, (0, len(plan.positions) - len(ids)), value=PAD), plan.positions)
        for layer, width in zip(layers, self.config.attention_window, strict=True):
            rows, own = (plan.rows, plan.last_windows) if layer is layers[-1] else (None, None)
            windows = own.with_bias(self.global_attention) if own else by_width[width]
            inputs = (layer, x, linears, windows, groups_of[layer], rows)
            x = (
                checkpoint(self._layer, *inputs, use_reentrant=False)
                if self.gradient_checkpointing
                else self._layer(*inputs)
            )
        return x

    def _embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        tables = self.stock.longformer.embeddings
        x = tables.word_embeddings(ids) + tables.position_embeddings(positions) + tables.token_type_embeddings.weight[0]
        return self._drop(tables.LayerNorm(x))

    def _layer(
        self,
        layer: Any,
        x: Tensor,
        linears: Linears,
        windows: Windows,
        groups: LengthGroups | Padded | None,
        rows: Tensor | None,
    ) -> Tensor:
        """(N, D) to (N, D), or to its `rows`."""
        attention, output = layer.attention.self, layer.attention.output
        D, H, dropout_p = x.shape[1], attention.num_heads, self.training * attention.dropout
        read, projections = x.to(compute_dtype(x.device)), _linear_groups(layer, groups)[0]
        if is_accelerator(x.device):
            q, kv, *global_kv = linears.together(projections, read, [D] + [2 * D] * (len(projections) // 2))
            context = take(windows.attend(q, [kv], H, dropout_p), rows)
        else:
            inputs = (attention.query(take(read, rows)), [attention.key(read), attention.value(read)], H, dropout_p)
            # Long windows' scores are most of a layer's memory and little of its work. A fused kernel keeps none.
            is_long = H * windows.bias.numel() > _MOST_SCORES_KEPT
            context = checkpoint(windows.attend, *inputs, use_reentrant=False) if is_long else windows.attend(*inputs)

        if groups is not None:  # each [CLS] attends to its whole block, with weights of its own
            if isinstance(groups, Padded):
                q = linears(attention.query_global, take(read, groups.firsts))
                from_cls = groups.attend(q, global_kv[0], H, dropout_p)
            else:
                q, key, value = attention.query_global(x[groups.firsts]), attention.key_global, attention.value_global
                from_cls = attend_from_cls(q, x, key.weight, value.weight, value.bias, groups, H, dropout_p)
            from_cls = from_cls.to(context.dtype)
            if rows is None:
                context = context.index_copy(0, groups.firsts, from_cls)
            else:
                block = torch.searchsorted(groups.firsts, rows, right=True) - 1
                context = torch.where((groups.firsts[block] == rows)[:, None], from_cls[block], context)

        def finish(x: Tensor, context: Tensor) -> Tensor:
            x = output.LayerNorm(x + self._drop(linears(output.dense, context)))
            widened = layer.intermediate.intermediate_act_fn(linears(layer.intermediate.dense, x))
            return layer.output.LayerNorm(x + self._drop(linears(layer.output.dense, widened)))

        return chunked(finish, take(x, rows), context, elements=x.shape[1])

    def _drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.training * self.config.hidden_dropout_prob)


def _linear_groups(layer: Any, groups: LengthGroups | Padded | None) -> list[tuple[nn.Module, ...]]:
    """The first holds all the projections of every row."""
    attention = layer.attention.self
    joined = [attention.query, attention.key, attention.value]
    alone = [part.dense for part in (layer.attention.output, layer.intermediate, layer.output)]
    if isinstance(groups, Padded):
        joined, alone = [*joined, attention.key_global, attention.value_global], [*alone, attention.query_global]
    return [tuple(joined), *((linear,) for linear in alone)]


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
