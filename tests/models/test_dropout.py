import pytest
import torch

from paperkit.models.configs import Features, LongformerShape, StructformerShape
from paperkit.models.longformer import Longformer
from paperkit.models.structformer import Structformer
from tests.reference import longformer as plain
from tests.reference.structformer import PaddedStructformer


def assert_same_noise(ours, theirs):
    """The masks cannot be the same, but a dropout that is missing or extra changes how far outputs scatter."""
    with torch.no_grad():
        ours, theirs = (torch.stack([outputs() for _ in range(150)]).var(0).mean() for outputs in (ours, theirs))
    assert ours.item() == pytest.approx(theirs.item(), rel=0.1)


def test_the_longformer_is_as_noisy_as_the_stock_one():
    torch.manual_seed(0)
    model = Longformer.build(LongformerShape(layers=2, heads=2, width=32, block=24, windows=(4,), init_sd=0.2), 30)
    ids, lengths = torch.randint(5, 30, (24,)), torch.tensor([24]).numpy()
    model.train()
    assert_same_noise(
        lambda: model.stock.lm_head(model.encode(ids, lengths)), lambda: plain.logits(model, ids, lengths)
    )


def test_the_structformer_is_as_noisy_as_the_stock_one():
    torch.manual_seed(0)
    shape = StructformerShape(width=32, layers=2, heads=2, feed_forward=32)
    model = Structformer(shape, Features(rows=9, slots=(1,), numbers=1), outputs=8)
    stock, batch = PaddedStructformer(model, shape), (torch.randint(9, (48, 1)), torch.randn(48, 1))
    lengths = torch.tensor([3, 5] * 6).numpy()
    assert_same_noise(lambda: model(*batch, lengths), lambda: stock(*batch, lengths))
