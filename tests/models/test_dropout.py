import pytest
import torch

from paperkit.models.configs import Features, LongformerShape, StructformerShape
from paperkit.models.kernels import dropout
from paperkit.models.longformer import Longformer
from paperkit.models.structformer import Structformer
from tests.reference import longformer as plain
from tests.reference.structformer import PaddedStructformer


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_elements_are_dropped_independently_at_the_rate(rate):
    torch.manual_seed(0)
    masks = torch.stack([dropout(torch.ones(8, 8), rate).flatten() for _ in range(4000)])
    assert masks.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (masks == 0).float().mean(0).tolist() == pytest.approx([rate] * 64, abs=0.035)
    with_the_next_call = torch.cat([masks[:-1], masks[1:]], dim=1)
    assert (with_the_next_call.T.corrcoef() - torch.eye(128)).abs().max() < 0.08


def test_torchs_seed_decides_the_mask_and_the_gradient_follows_it():
    x = torch.ones(1000, requires_grad=True)
    torch.manual_seed(0)
    first, second = dropout(x, 0.1), dropout(x, 0.1)
    torch.manual_seed(0)
    assert torch.equal(dropout(x, 0.1), first)
    assert not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_no_mask_is_a_shifted_copy_of_another():
    torch.manual_seed(0)
    first, second = (dropout(torch.ones(2**22), 0.5) - 1 for _ in range(2))
    at_each_shift = torch.fft.irfft(torch.fft.rfft(first) * torch.fft.rfft(second).conj()) / len(first)
    assert at_each_shift.abs().max() < 0.01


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
