import numpy as np
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from paperkit.analysis.embeddings import max_pool
from paperkit.models.configs import LongformerShape
from paperkit.models.longformer import Longformer
from paperkit.tokenizers.arrays import offsets_of
from paperkit.tokenizers.text import CLS, SPECIALS
from paperkit.training.batching import Blocks
from tests.reference.padded import assert_same_outputs_and_gradients, longformer_logits


def build(windows=(4, 8), global_attention=True):
    torch.manual_seed(0)
    shape = LongformerShape(layers=3, heads=2, width=16, block=80, windows=windows, global_attention=global_attention)
    model = Longformer.build(shape, vocabulary=30).eval()
    for weight in model.parameters():  # biases start at zero, which would hide a mistake in them
        weight.data += 0.2 * torch.randn_like(weight)
    return model


def blocks(lengths):
    ids = torch.randint(len(SPECIALS), 30, (sum(lengths),))
    ids[offsets_of(lengths)[:-1]] = CLS
    return ids, np.array(lengths)


@given(
    st.lists(st.integers(1, 80), min_size=1, max_size=4), st.sampled_from([(4,), (4, 8), (8, 40), (64,)]), st.booleans()
)
@example([80, 1, 17], (4, 8), True)
def test_it_matches_the_stock_model_on_a_padded_batch(lengths, windows, global_attention):
    model = build(windows, global_attention)
    ids, lengths = blocks(lengths)
    masked = torch.arange(0, len(ids), 3)
    assert_same_outputs_and_gradients(
        model, model(ids, lengths, masked), longformer_logits(model, ids, lengths)[masked]
    )


def test_a_players_embedding_ignores_the_rest_of_the_batch():
    model = build()
    ids, lengths = blocks([5, 79, 33])
    together = Blocks(offsets_of(lengths)[:-1], lengths)
    alone = [max_pool(model, ids.numpy(), together[np.array([i])])[0] for i in range(3)]
    np.testing.assert_allclose(max_pool(model, ids.numpy(), together), alone, atol=1e-5)


def test_only_global_attention_carries_a_distant_token():
    ids, lengths = blocks([80])
    changed = ids.clone()
    changed[-1] = 5 if ids[-1] != 5 else 6
    for global_attention in (True, False):
        model = build((4,), global_attention)
        assert torch.equal(model.encode(ids, lengths)[10], model.encode(changed, lengths)[10]) != global_attention
