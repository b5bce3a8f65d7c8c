"""What each value of each event adds to a network's output, by Captum's integrated gradients.

Every value has a gate, and the path opens them all from 0, where the value is missing, to 1. So a sample's attributions
add up to its output minus that of as many empty events.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from paperkit.analysis.session_networks import SessionReader
from paperkit.models.packing import to_device
from paperkit.models.player_encoder import Events
from paperkit.tokenizers.arrays import TokenArrays, batches_of, offsets_of, owners_of, spans
from paperkit.tokenizers.histories import HistoryTokenizer
from paperkit.tokenizers.structured import MISSING
from paperkit.training.fine_tuning import FineTuned

TYPE, OTHER = "event type", "(other)"
_STEPS, _EVENTS_TOGETHER = 24, 8192


def integrate(output: Callable[[Tensor], Tensor], shape: tuple[int, ...], device: torch.device) -> np.ndarray:
    """In the `shape` (events, values). `output` takes such gates to one number a sample."""
    # Samples are independent, so the gradient of their sum holds each one's own.
    method = IntegratedGradients(lambda gates: output(gates[0]).sum()[None])
    found = method.attribute(torch.ones(1, *shape, device=device), n_steps=_STEPS, internal_batch_size=1)
    return np.asarray(found[0].detach().cpu())


def attribute_sessions(reader: SessionReader, samples: np.ndarray) -> pd.DataFrame:
    """A row for each value that an event has: `sample`, the event's `place` and type, `field` and `attribution`."""
    tokenizer, tokens, tables = reader.tokenizer, reader.tokens, []
    labels, numbers = [f.name for f in tokenizer.categorical[1:]], [f.name for f in tokenizer.numerical]
    fields = np.array([TYPE, *labels, *numbers], object)
    firsts = offsets_of(np.array([feature.slots for feature in tokenizer.categorical]))[:-1]
    for some in (samples[places] for places in batches_of(reader.rows(samples)[1], _EVENTS_TOGETHER)):
        rows, lengths = reader.rows(some)
        output = partial(reader.log_odds, rows, lengths)
        present = np.hstack([tokens["categories"][rows][:, firsts] != MISSING, tokens["numbers"][rows] != 0])
        types = np.array([OTHER, *tokenizer.categorical[0].values], object)[tokens["categories"][rows, 0] - MISSING - 1]
        found = integrate(output, present.shape, reader.device)
        tables.append(_table(some, lengths, types, np.broadcast_to(fields, found.shape), found, present))
    return pd.concat(tables, ignore_index=True)


def attribute_histories(
    networks: list[tuple[FineTuned, np.ndarray]], tokens: TokenArrays, tokenizer: HistoryTokenizer, weights: np.ndarray
) -> pd.DataFrame:
    """The same for whole histories, from the mean of networks that each come with their `extras`.

    `weights`, (samples, outputs), say which sum of a sample's outputs is explained.
    """
    names = np.array([TYPE, *(table.name for table in tokenizer.tables[1:])], object)
    firsts, scales = np.array([table.first for table in tokenizer.tables]), [scale.name for scale in tokenizer.scales]
    device, tables = networks[0][0].head.weight.device, []
    for some in batches_of(tokens.lengths, _EVENTS_TOGETHER):
        lengths = tokens.lengths[some]
        whole = Events.at(tokens, spans(tokens.offsets[some], lengths), lengths)
        parts = [(network, extras[some]) for network, extras in networks]
        output = partial(_history_output, parts, whole, networks[0][0].encoder.latest(tokens, some), weights[some])
        present = np.hstack([whole.categories != MISSING, np.isfinite(whole.ranks)])
        slots = names[firsts.searchsorted(whole.categories, side="right") - 1]
        fields = np.hstack([slots, np.broadcast_to(scales, whole.ranks.shape)])
        types = np.array([OTHER, *tokenizer.tables[0].values], object)[whole.categories[:, 0] - firsts[0]]
        tables.append(_table(some, lengths, types, fields, integrate(output, present.shape, device), present))
    return pd.concat(tables, ignore_index=True)


def variance_shares(attributions: pd.DataFrame, by: str) -> pd.Series:
    """Each event type's or field's share of how the samples' totals vary. What adds the same to all gets none."""
    parts = attributions.pivot_table("attribution", "sample", by, aggfunc="sum", fill_value=0)
    total = parts.sum(axis=1) - parts.sum(axis=1).mean()
    return (total @ parts / max(total @ total, 1e-12)).sort_values(ascending=False, kind="stable").rename("share")


def _history_output(
    networks: list[tuple[FineTuned, np.ndarray]], whole: Events, latest: Events, weights: np.ndarray, gates: Tensor
) -> Tensor:
    recent = to_device(spans(whole.lengths.cumsum() - latest.lengths, latest.lengths), gates.device)
    whole, latest, outputs = replace(whole, gates=gates), replace(latest, gates=gates[recent]), []
    for network, extras in networks:
        network.eval().encoder.gru.train()  # cuDNN gives gradients only then, and the GRU has no dropout
        outputs.append(network(network.encoder.style(whole), network.encoder.state(latest), extras))
    return (torch.stack(outputs).mean(0) * to_device(weights, gates.device)).sum(1)


def _table(
    samples: np.ndarray, lengths: np.ndarray, types: np.ndarray, fields: np.ndarray, found: np.ndarray, has: np.ndarray
) -> pd.DataFrame:
    events = np.nonzero(has)[0]
    places = spans(np.zeros_like(lengths), lengths)
    about = {"sample": samples[owners_of(lengths)][events], "place": places[events], "event": types[events]}
    return pd.DataFrame(about | {"field": fields[has], "attribution": found[has].astype(np.float64)})
