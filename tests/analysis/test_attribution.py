from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from paperkit import read_events
from paperkit.analysis.attribution import attribute_sessions, variance_shares
from paperkit.analysis.session_networks import SessionReader
from paperkit.papers.profiles import SMOKE
from paperkit.training.runs import train


@pytest.fixture(scope="module")
def reader(events):
    """Players with three sessions hold more coins in the shop. Nothing else differs."""
    rng = np.random.default_rng(0)
    rows = [(p, 60 * s + e) for p in range(300) for s in range(1 + 2 * (p % 4 == 0)) for e in range(6)]
    numbers, minutes = zip(*rows, strict=True)
    names = rng.choice(["shop", "play"], len(rows))
    coins = np.where(names == "shop", rng.integers(10, 60, len(rows)) + 90 * (np.array(numbers) % 4 == 0), np.nan)
    fields = {"coins": coins, "luck": rng.integers(1, 99, len(rows)), "map": rng.choice(["a", "b", "c"], len(rows))}
    recipe = SMOKE.structformer
    sessions = recipe.prepare(read_events(events(map(str, numbers), minutes, event=names, **fields)))
    spec = recipe.spec(sessions, recipe.objective(sessions, "binary"), "Structformer-Medium", 0)
    spec = replace(spec, model=replace(spec.model, sinusoidal=False))  # the paper's positions; no order is planted
    return SessionReader(train(replace(spec, optimisation=replace(spec.optimisation, most_steps=120, rate=5e-3))))


def test_attributions_add_up_to_the_output_minus_that_of_empty_events(reader):
    samples = np.arange(0, 200, 5)
    totals = attribute_sessions(reader, samples).groupby("sample")["attribution"].sum()
    rows, lengths = reader.rows(samples)
    with torch.no_grad():
        closed = torch.zeros(len(rows), 5, device=reader.device)
        expected = reader.log_odds(rows, lengths) - reader.log_odds(rows, lengths, closed)
    assert expected.std() > 1
    np.testing.assert_allclose(totals, expected.cpu(), atol=0.1)


def test_the_planted_field_and_event_get_the_credit(reader):
    table = attribute_sessions(reader, np.arange(200))
    assert set(table.loc[table["field"] == "coins", "event"]) == {"shop"}
    assert variance_shares(table, "field")["coins"] > 0.8
    assert variance_shares(table, "event")["shop"] > 0.8


def test_what_adds_the_same_to_every_sample_gets_no_share():
    table = pd.DataFrame({"sample": [0, 0, 1, 1], "field": ["same", "own"] * 2, "attribution": [9.0, 1, 9, 2]})
    assert variance_shares(table, "field").to_dict() == {"own": 1, "same": 0}
