from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional as F
from transformers import LongformerForMaskedLM

from paperkit.analysis.embeddings import pool
from paperkit.models.configs import LongformerShape
from paperkit.models.longformer import Longformer
from paperkit.papers.profiles import LAPTOP
from paperkit.runtime import devices
from paperkit.tokenizers.arrays import TokenArrays, offsets_of
from paperkit.tokenizers.text import CLS, SPECIALS, Role
from tests.reference import longformer as plain
from tests.reference.parity import assert_same_outputs_and_gradients


def build(windows=(4, 8), global_attention=True):
    torch.manual_seed(0)
    shape = LongformerShape(layers=3, heads=2, width=16, block=300, windows=windows, global_attention=global_attention)
    model = Longformer.build(shape, vocabulary=30).eval()
    for weight in model.parameters():  # biases start at zero, which would hide a mistake in them
        weight.data += 0.2 * torch.randn_like(weight)
    return model


def blocks(lengths):
    ids = torch.randint(len(SPECIALS), 30, (sum(lengths),))
    ids[offsets_of(lengths)[:-1]] = CLS
    return ids, np.array(lengths)


LENGTHS = st.lists(st.integers(1, 80) | st.integers(1, 300), min_size=1, max_size=5)
WINDOWS = st.sampled_from([(4,), (4, 8), (6, 18), (8, 40), (64,), (100,), (290,)])


@pytest.mark.parametrize("host", ["cpu", None], ids=["a CPU's route", "a GPU's route"])
@given(LENGTHS, WINDOWS, st.booleans(), st.sampled_from([0.02, 0.15, 1.0]))
@example([80, 1, 17], (4, 8), True, 0.15)
@example([299, 257], (290,), True, 0.15)
@example([3] * 50, (64,), True, 1.0)
@example([128], (6, 18), False, 0.02)
def test_it_matches_the_stock_model_on_a_padded_batch(host, lengths, windows, global_attention, share):
    model = build(windows, global_attention)
    ids, lengths = blocks(lengths)
    rows = np.random.default_rng(0).permutation(len(ids))[: 1 + int(share * len(ids))]
    with patch.object(devices, "_host", host):
        assert_same_outputs_and_gradients(model, model(ids, lengths, rows), plain.logits(model, ids, lengths)[rows])


def documents_of(ids, lengths):
    words = np.delete(ids.numpy(), offsets_of(lengths)[:-1])  # without [CLS]
    return TokenArrays.of((pl.DataFrame({"length": lengths - 1}), {"ids": words, "roles": words % len(Role)}))


@given(LENGTHS, WINDOWS, st.booleans())
def test_embeddings_match_the_stock_models(lengths, windows, global_attention):
    model = build(windows, global_attention)
    ids, lengths = blocks([max(2, length) for length in lengths])  # a document has a word
    ours = pool(model, documents_of(ids, lengths))["max"]
    np.testing.assert_allclose(ours, plain.max_pool(model, ids, lengths), atol=1e-4)


def test_the_loss_is_the_stock_models_on_every_route(route):
    model = build((8, 40))
    ids, lengths = blocks([131, 7, 290])
    masked = np.setdiff1d(np.arange(0, len(ids), 3), offsets_of(lengths))
    truth = torch.randint(30, (len(masked),))
    theirs = plain.loss(model, ids, lengths, torch.as_tensor(masked), truth)
    with route(model):
        assert_same_outputs_and_gradients(model, F.cross_entropy(model(ids, lengths, masked), truth), theirs)


def test_a_batch_with_nothing_masked_has_no_logits():
    assert build()(*blocks([5]), np.zeros(0, int)).shape == (0, 30)


def test_weights_load_into_the_stock_model_and_back(tmp_path):
    model, (ids, lengths) = build(), blocks([21])
    model.save(tmp_path / "ours")
    stock = LongformerForMaskedLM.from_pretrained(tmp_path / "ours")
    expected = model(ids, lengths, np.arange(21))
    torch.testing.assert_close(stock(**plain.padded(model, ids, lengths)).logits[0], expected, atol=1e-4, rtol=1e-4)
    stock.save_pretrained(tmp_path / "theirs")
    assert torch.equal(Longformer.load(tmp_path / "theirs")(ids, lengths, np.arange(21)), expected)


def test_a_players_embedding_ignores_the_rest_of_the_batch():
    model = build()
    ids, lengths = blocks([5, 79, 33])
    text = documents_of(ids, lengths)
    for name, together in pool(model, text).items():
        alone = [pool(model, text, np.array([i]))[name][0] for i in range(3)]
        np.testing.assert_allclose(together, alone, atol=1e-5)


def test_a_span_pools_the_last_whole_blocks_each_read_alone():
    model = build()
    size = model.block - 1
    text = documents_of(*blocks([1 + 3 * size + 5]))
    pooled = pool(model, text, span=2 * model.block)
    ids, roles = (torch.as_tensor(text[name][-2 * size :]) for name in ("ids", "roles"))
    with torch.no_grad():
        states = torch.stack([model.encode(F.pad(part, (1, 0)), np.array([size + 1])) for part in ids.split(size)])
        padded = plain.padded(model, F.pad(ids.view(2, -1), (1, 0)).flatten(), np.array([size + 1] * 2))
        first = model.stock(**padded, output_hidden_states=True).hidden_states[1][:, 1 : size + 1].flatten(0, 1)
    words = states[:, 1:].flatten(0, 1)
    expected = {
        "max": states.amax((0, 1)),
        "mean": states.mean((0, 1)),
        "[CLS]": states[:, 0].mean(0),
        "event mean": torch.cat([words[roles == Role.EVENT].mean(0), 3 * first[roles == Role.SEPARATOR].mean(0)]),
    }
    for name, vectors in pooled.items():
        np.testing.assert_allclose(vectors[0], expected[name], atol=1e-5)


def test_a_mimetic_start_looks_at_the_neighbours_and_is_still_a_stock_model(tmp_path):
    torch.manual_seed(0)
    Longformer.build(LAPTOP.player2vec.sizes["player2vec-large"], 30).save(tmp_path)
    stock, (ids, _) = LongformerForMaskedLM.from_pretrained(tmp_path), blocks([64])
    first = stock(ids[None], output_attentions=True).attentions[0][0]  # (heads, tokens, window)
    assert (first[:, 3:-3].mean(1).argmax(1) - 2).tolist() == [-1, 1, -2, 2]


def test_only_global_attention_carries_a_distant_token():
    ids, lengths = blocks([80])
    changed = ids.clone()
    changed[-1] = 5 if ids[-1] != 5 else 6
    for global_attention in (True, False):
        model = build((4,), global_attention)
        assert torch.equal(model.encode(ids, lengths)[10], model.encode(changed, lengths)[10]) != global_attention
