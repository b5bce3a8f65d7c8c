"""Mimetic initialisation: a small Transformer starts out knowing where its tokens are, and able to copy a neighbour.

From random weights it spends hundreds or thousands of steps, depending on the seed, before it finds either. Only the
values of the weights change, and no module. Compare Trockman and Kolter (2023), "Mimetic Initialization of
Self-Attention Layers".
"""

from typing import Any

import torch
from torch import Tensor, nn

_MOST_FREQUENCIES = 6
_FASTEST, _SPREAD = 1.6, 30.0  # radians a token, and the fastest frequency over the slowest
_COPY_GAIN, _LOOK_GAIN = 0.7, 1.5


def frequencies(width: int, heads: int) -> Tensor:
    """(F,). Their sinusoids take at most a quarter of the width, and fit in one head."""
    count = max(1, min(_MOST_FREQUENCIES, width // 8, width // heads // 2))
    return _FASTEST * _SPREAD ** -torch.linspace(0, 1, count)


@torch.no_grad()
def reserve_for_positions(positions: Tensor, frequency: Tensor, amplitude: float, writers: list[Tensor]) -> None:
    """Sinusoids in the last 2F dimensions, where `writers`, each (D, inputs), start by adding nothing."""
    angles = torch.arange(len(positions))[:, None] * frequency
    positions[:, -2 * len(frequency) :] = amplitude * torch.cat([angles.cos(), angles.sin()], dim=1)
    for writer in writers:
        writer[-2 * len(frequency) :] = 0


@torch.no_grad()
def initialise_longformer(stock: Any) -> None:
    """`stock` is a new `LongformerForMaskedLM`. Its positions are frozen from here on."""
    config, tables, layers = stock.config, stock.longformer.embeddings, stock.longformer.encoder.layer
    D, H = config.hidden_size, config.num_attention_heads
    F = len(frequency := frequencies(D, H))

    # What a head reads goes unchanged to the residual stream, and from there to the word's own logit.
    nn.init.eye_(stock.lm_head.dense.weight)
    for layer in layers:
        layer.attention.output.dense.weight.copy_(nn.init.orthogonal_(layer.attention.self.value.weight, _COPY_GAIN).T)

    writers = [tables.word_embeddings.weight.T, tables.token_type_embeddings.weight.T]
    writers += [branch.dense.weight for layer in layers for branch in (layer.attention.output, layer.output)]
    positions = tables.position_embeddings.weight.requires_grad_(False).zero_()
    reserve_for_positions(positions, frequency, config.initializer_range * (D / F) ** 0.5, writers)  # a word's norm

    # A key is its token's position. A query is its own position turned by an offset, so it matches the key that far
    # away: -1, +1, -2, +2 ... in the first layer's heads. Later heads use two slow frequencies, to favour what is near.
    place = torch.eye(D)[-2 * F :]  # (2F, D) reads the cosines, then the sines
    slow = torch.arange(F)[F // 2 : F // 2 + 2]
    for depth, layer in enumerate(layers):
        queries, keys = (part.weight.view(H, -1, D) for part in (layer.attention.self.query, layer.attention.self.key))
        used = torch.cat([slow, F + slow]) if depth else torch.arange(2 * F)
        for head in range(H):
            turn = (0 if depth else (-1) ** (head + 1) * (head // 2 + 1)) * frequency
            cos, sin = turn.cos().diag(), turn.sin().diag()
            turned = torch.cat([torch.cat([cos, -sin], dim=1), torch.cat([sin, cos], dim=1)]) @ place
            queries[head, : len(used)], keys[head, : len(used)] = _LOOK_GAIN * turned[used], _LOOK_GAIN * place[used]
