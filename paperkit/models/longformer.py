"""player2vec's Longformer (§3.3): the modules, weights and saving of `transformers`, with a forward pass of its own.

A batch is B blocks of tokens end to end, each starting with [CLS]: N rows in all, of width D, with no padding.
The paper mentions dilated windows, but the `transformers` model that it names has none. `stock` is that model.
The masking and the loss are in training/masked_lm.py, and the pooling into a player's vector in analysis/embeddings.py.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor, nn
from transformers import LongformerConfig, LongformerForMaskedLM
from transformers.utils import logging

from paperkit.models import mimetic
from paperkit.runtime.attention import Indices, Layout, Packed, attend, attend_from_cls, take
from paperkit.tokenizers.text import CLS, PAD, SEP

if TYPE_CHECKING:
    from paperkit.models.configs import LongformerShape


class Layer(nn.Module):
    """A post-norm Transformer layer with Longformer's attention (§3.3), on the weights of one stock layer."""

    def __init__(self, stock: Any, global_attention: bool) -> None:
        super().__init__()
        self.stock, self.heads, self.global_attention = stock, stock.attention.self.num_heads, global_attention

    @property
    def dropout_p(self) -> float:
        """The dropout on attention weights, which is off in evaluation."""
        return self.stock.training * self.stock.attention.self.dropout

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        """(N, D) to (N, D), or to the rows `layout.rows` unless that is None."""
        attn, out = self.stock.attention.self, self.stock.attention.output
        up, down = self.stock.intermediate, self.stock.output  # the two halves of the feed-forward network
        # Local attention: softmax(q kᵀ / √d) v in each head of width d, over the token's window and its block's [CLS].
        context = attend(attn.query(x), attn.key(x), attn.value(x), layout, self.heads, self.dropout_p)
        if self.global_attention:  # [CLS] itself attends to its whole block instead, with projections of its own
            projections = attn.query_global, attn.key_global, attn.value_global
            context = attend_from_cls(x, projections, context, layout, self.heads, self.dropout_p)
        x = out.LayerNorm(take(x, layout.rows) + out.dropout(out.dense(context)))
        return down.LayerNorm(x + down.dropout(down.dense(up.intermediate_act_fn(up.dense(x)))))  # GELU, 4 D wide


class Longformer(nn.Module):
    def __init__(self, stock: LongformerForMaskedLM) -> None:
        super().__init__()
        self.stock: Any = stock
        self.config: Any = stock.config
        self.global_attention: bool = getattr(stock.config, "global_attention_on_cls", True)
        # A tuple, and not a ModuleList, so that the state dict lists each weight once, under `stock`.
        self.layers = tuple(Layer(layer, self.global_attention) for layer in self.stock.longformer.encoder.layer)

    def forward(self, ids: Tensor, lengths: Indices, masked: Indices) -> Tensor:
        """Logits, (M, vocabulary), from token `ids` (N,), block `lengths` (B,) and the `masked` rows' numbers (M,)."""
        return self.stock.lm_head(self.encode(ids, lengths, masked))  # dense, GELU, LayerNorm, and the tied embeddings

    def encode(self, ids: Tensor, lengths: Indices, rows: Indices | None = None) -> Tensor:
        """The last layer's output, (N, D), or only these `rows` of it."""
        blocks, tables = Packed(lengths, ids, longest=self.block), self.stock.longformer.embeddings
        positions = PAD + 1 + blocks.positions  # within the block. `transformers` starts them after the padding id
        x = tables.word_embeddings(ids) + tables.position_embeddings(positions)
        x = tables.dropout(tables.LayerNorm(x + tables.token_type_embeddings.weight[0]))  # all tokens are of one type
        *widths, last = self.config.attention_window  # a token sees half the width on either side, within its block
        windows = {width: blocks.window(width, self.global_attention) for width in widths}
        for layer, width in zip(self.layers[:-1], widths, strict=True):
            x = layer(x, windows[width])
        return self.layers[-1](x, blocks.window(last, self.global_attention, rows))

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
        """The weights that Muon trains. The global ones are left out, since their gradients have a low rank."""
        layers = self.stock.longformer.encoder.named_parameters()
        return [weight for name, weight in layers if weight.ndim == 2 and "_global" not in name]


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
