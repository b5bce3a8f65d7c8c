"""Integrated gradients for the fine-tuned network, over whole histories."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from paperkit.analysis.attribution import EVENTS_TOGETHER, OTHER, TYPE, attribution_table, integrate
from paperkit.players.embedding.histories import HistoryTokenizer
from paperkit.players.embedding.network import Events
from paperkit.players.prediction.fine_tuning import FineTuned
from paperkit.runtime.devices import to_device
from paperkit.tokenizers.arrays import TokenArrays, batches_of, spans
from paperkit.tokenizers.structured import MISSING


def attribute_histories(
    networks: list[tuple[FineTuned, np.ndarray]], tokens: TokenArrays, tokenizer: HistoryTokenizer, weights: np.ndarray
) -> pd.DataFrame:
    """The same for whole histories, from the mean of networks that each come with their `extras`.

    `weights`, (samples, outputs), say which sum of a sample's outputs is explained.
    """
    names = np.array([TYPE, *(table.name for table in tokenizer.tables[1:])], object)
    firsts, scales = np.array([table.first for table in tokenizer.tables]), [scale.name for scale in tokenizer.scales]
    device, tables = networks[0][0].head.weight.device, []
    for some in batches_of(tokens.lengths, EVENTS_TOGETHER):
        lengths = tokens.lengths[some]
        whole = Events.at(tokens, spans(tokens.offsets[some], lengths), lengths)
        parts = [(network, extras[some]) for network, extras in networks]
        output = partial(_history_output, parts, whole, networks[0][0].encoder.latest(tokens, some), weights[some])
        present = np.hstack([whole.categories != MISSING, np.isfinite(whole.ranks)])
        slots = names[firsts.searchsorted(whole.categories, side="right") - 1]
        fields = np.hstack([slots, np.broadcast_to(scales, whole.ranks.shape)])
        types = np.array([OTHER, *tokenizer.tables[0].values], object)[whole.categories[:, 0] - firsts[0]]
        tables.append(
            attribution_table(some, lengths, types, fields, integrate(output, present.shape, device), present)
        )
    return pd.concat(tables, ignore_index=True)


def _history_output(
    networks: list[tuple[FineTuned, np.ndarray]], whole: Events, latest: Events, weights: np.ndarray, gates: Tensor
) -> Tensor:
    recent = to_device(spans(whole.lengths.cumsum() - latest.lengths, latest.lengths), gates.device)
    whole, latest, outputs = replace(whole, gates=gates), replace(latest, gates=gates[recent]), []
    for network, extras in networks:
        network.eval().encoder.gru.train()  # cuDNN gives gradients only then, and the GRU has no dropout
        outputs.append(network(network.encoder.style(whole), network.encoder.state(latest), extras))
    return (torch.stack(outputs).mean(0) * to_device(weights, gates.device)).sum(1)
