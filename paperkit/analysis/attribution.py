"""What each value of each event adds to a network's output, by Captum's integrated gradients.

Every value has a gate, and the path opens them all from 0, where the value is missing, to 1. So a sample's attributions
add up to its output minus that of as many empty events.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from paperkit.analysis.session_networks import SessionReader
from paperkit.tokenizers.arrays import batches_of, offsets_of, owners_of, spans
from paperkit.tokenizers.structured import MISSING

TYPE, OTHER = "event type", "(other)"
_STEPS, EVENTS_TOGETHER = 24, 8192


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
    for some in (samples[places] for places in batches_of(reader.rows(samples)[1], EVENTS_TOGETHER)):
        rows, lengths = reader.rows(some)
        output = partial(reader.log_odds, rows, lengths)
        present = np.hstack([tokens["categories"][rows][:, firsts] != MISSING, tokens["numbers"][rows] != 0])
        types = np.array([OTHER, *tokenizer.categorical[0].values], object)[tokens["categories"][rows, 0] - MISSING - 1]
        found = integrate(output, present.shape, reader.device)
        tables.append(attribution_table(some, lengths, types, np.broadcast_to(fields, found.shape), found, present))
    return pd.concat(tables, ignore_index=True)


def variance_shares(attributions: pd.DataFrame, by: str) -> pd.Series:
    """Each event type's or field's share of how the samples' totals vary. What adds the same to all gets none."""
    parts = attributions.pivot_table("attribution", "sample", by, aggfunc="sum", fill_value=0)
    total = parts.sum(axis=1) - parts.sum(axis=1).mean()
    return (total @ parts / max(total @ total, 1e-12)).sort_values(ascending=False, kind="stable").rename("share")


def attribution_table(
    samples: np.ndarray, lengths: np.ndarray, types: np.ndarray, fields: np.ndarray, found: np.ndarray, has: np.ndarray
) -> pd.DataFrame:
    events = np.nonzero(has)[0]
    places = spans(np.zeros_like(lengths), lengths)
    about = {"sample": samples[owners_of(lengths)][events], "place": places[events], "event": types[events]}
    return pd.DataFrame(about | {"field": fields[has], "attribution": found[has].astype(np.float64)})
