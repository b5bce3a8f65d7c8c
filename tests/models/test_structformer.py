from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from paperkit import read_events
from paperkit.models.configs import Features, MLPShape, StructformerShape
from paperkit.models.event_tokens import EventTokens
from paperkit.runtime import devices
from paperkit.tokenizers.structured import StructuredTokenizer
from paperkit.training.engagement import features_of
from tests.reference.parity import assert_same_outputs_and_gradients
from tests.reference.structformer import PaddedStructformer, mlp_outputs

FEATURES = Features(rows=9, slots=(1, 3), numbers=2)
MLP = MLPShape(hidden=(8, 8), width=8, category_width=4)
TRANSFORMER = StructformerShape(width=8, layers=2, heads=2, feed_forward=16, category_width=4, dropout=0.0)
LENGTHS = st.lists(st.integers(1, 70), min_size=1, max_size=7)


def case(shape, lengths):
    torch.manual_seed(0)
    model = shape.build(FEATURES, outputs=3)
    for name, weight in model.named_parameters():
        if "bias" in name:  # some start at zero, which would hide a mistake in them
            weight.data += 0.2 * torch.randn_like(weight)
    return model, (torch.randint(0, 9, (sum(lengths), 4)), torch.randn(sum(lengths), 2), np.array(lengths))


@pytest.mark.parametrize("host", ["cpu", None], ids=["a CPU's route", "a GPU's route"])
@given(LENGTHS, st.integers(1, 3), st.sampled_from([1, 2, 4]), st.booleans())
@example([511, 1], 2, 2, False)
@example([30, 4], 3, 2, True)
def test_the_transformer_matches_stock_layers_on_a_padded_batch(host, lengths, layers, heads, pre_norm):
    shape = replace(TRANSFORMER, layers=layers, heads=heads, pre_norm=pre_norm)
    model, batch = case(shape, lengths)
    stock = PaddedStructformer(model, shape)
    with patch.object(devices, "_host", host):
        assert_same_outputs_and_gradients(model, model(*batch), stock(*batch), stock)


def test_the_transformer_matches_on_every_route(route):
    model, batch = case(TRANSFORMER, [70, 3, 41, 40, 9])
    stock = PaddedStructformer(model, TRANSFORMER)
    with route(model):
        assert_same_outputs_and_gradients(model, model(*batch), stock(*batch), stock)


@given(LENGTHS)
def test_the_mlp_matches_a_mean_of_tokens(lengths):
    model, batch = case(MLP, lengths)
    assert_same_outputs_and_gradients(model, model(*batch), mlp_outputs(model, *batch))


@pytest.mark.parametrize("length", [False, True])
def test_only_an_mlp_that_is_told_the_length_notices_a_session_played_twice(length):
    model, (categories, numbers, _) = case(replace(MLP, length=length), [5])
    once, twice = (model(categories.repeat(n, 1), numbers.repeat(n, 1), np.array([5 * n])) for n in (1, 2))
    assert torch.allclose(once, twice, atol=1e-6) != length


@pytest.mark.parametrize("shape", [MLP, TRANSFORMER])
def test_padding_to_a_longer_neighbour_changes_no_output(shape):
    model, (categories, numbers, lengths) = case(shape, [3, 14])
    torch.testing.assert_close(model(categories, numbers, lengths)[:1], model(categories[:3], numbers[:3], lengths[:1]))


@pytest.mark.parametrize(("shape", "blind"), [(MLP, True), (TRANSFORMER, False)])
def test_only_the_transformer_sees_order(shape, blind):
    model, (categories, numbers, lengths) = case(shape, [6])
    forwards, backwards = model(categories, numbers, lengths), model(categories.flip(0), numbers.flip(0), lengths)
    assert torch.allclose(forwards, backwards, atol=1e-6) == blind


def test_a_missing_feature_gives_zeros_even_after_training(events):
    log = read_events(events("aaabbb", item=["x", "y", None] * 2, score=[1.0, 9.0, None] * 2))
    tokenizer = StructuredTokenizer.fit(log)
    batch = [torch.tensor(array) for array in tokenizer.encode(next(log.partitions()))[1].values()]
    layer = EventTokens(features_of(tokenizer), category_width=4, width=8)
    optimiser = torch.optim.AdamW(layer.parameters(), lr=0.1)
    layer(*batch).square().sum().backward()
    optimiser.step()
    item_and_score = layer.matrix(*batch)[:, [4, 5, 6, 7, 9]]  # after the event's four columns; 8 is the gap
    assert (item_and_score[2] == 0).all()
    assert (item_and_score[:2] != 0).all()
    assert (layer(*map(torch.zeros_like, batch)) == 0).all()


def test_encode_gives_every_state_with_each_cls_before_its_events():
    model, (categories, numbers, lengths) = case(TRANSFORMER, [3, 40, 1])
    states = model.encode(categories, numbers, lengths)
    torch.testing.assert_close(model.head(states[[0, 4, 45]]), model(categories, numbers, lengths))
    torch.testing.assert_close(states[4:45], model.encode(categories[3:43], numbers[3:43], lengths[1:2]))
