"""Each fast layout against the dense reference."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn.attention.flex_attention import create_mask

from paperkit.models.attention import attention_mask
from paperkit.runtime import devices
from paperkit.runtime.attention import TILE, Jagged, Packed, take
from tests.cuda import CUDA, needs_cuda
from tests.reference.attention import dense

LENGTHS = st.lists(st.integers(1, 40) | st.integers(1, 600), min_size=1, max_size=6)
WIDTHS = st.sampled_from([2, 4, 18, 64, 512])


def inputs(lengths, d=8, device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    q, k, v = (torch.randn(sum(lengths), 2, d, device=device, dtype=dtype, requires_grad=True) for _ in range(3))
    return Packed(torch.tensor(lengths, device=device), q, longest=600), q, k, v


def assert_same(layout, reference, q, k, v, tolerance=1e-4):
    ours, theirs = layout.attend(q, k, v, 0.0).float(), reference.attend(q.float(), k.float(), v.float(), 0.0)
    probe = torch.randn_like(theirs)
    found, expected = ((x, *torch.autograd.grad(x, (q, k, v), probe)) for x in (ours, theirs))
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("host", ["cpu", None], ids=["a CPU's route", "a GPU's route"])
@given(LENGTHS, WIDTHS, st.booleans(), st.booleans())
def test_every_layout_gives_the_dense_outputs_and_gradients(host, lengths, width, sees_cls, is_every_row):
    with patch.object(devices, "_host", host):
        samples, *qkv = inputs(lengths)
        rows = None if is_every_row else torch.randint(sum(lengths), (20,))  # in any order, and some twice
        assert_same(samples.window(width, sees_cls, rows), dense(samples, width, sees_cls, rows), *qkv)
        assert_same(samples.whole(), dense(samples), *qkv)
        assert_same(samples.from_cls(), dense(samples, rows=samples.firsts), *qkv)


@given(LENGTHS, WIDTHS, st.booleans(), st.booleans())
@example([600, 600, 7], 512, True, True)
def test_flex_attentions_tiles_hold_the_dense_mask(lengths, width, sees_cls, is_every_row):
    """The kernel skips the tiles that are not listed, and calls no mask in the full ones."""
    lengths = [*lengths, TILE - sum(lengths) % TILE]
    samples, N = inputs(lengths)[0], sum(lengths)
    rows = None if is_every_row else torch.randint(N, (2 * TILE,)).sort().values
    mask = samples.window(width, sees_cls, rows).tiles.mask
    expected = take(attention_mask(np.array(lengths), width, sees_cls), rows)

    def listed(kind):
        counts, indices = (getattr(mask, f"{kind}_{part}")[0, 0] for part in ("num_blocks", "indices"))
        is_listed = torch.arange(indices.shape[1]) < counts[:, None]
        tiles = torch.zeros_like(is_listed).scatter(1, indices.long(), is_listed)
        return tiles.repeat_interleave(mask.BLOCK_SIZE[0], 0).repeat_interleave(mask.BLOCK_SIZE[1], 1)

    visible = create_mask(mask.mask_mod, 1, 1, len(expected), N, "cpu")[0, 0]
    assert torch.equal(listed("kv") & visible | listed("full_kv"), expected)
    assert torch.equal(listed("q").T, listed("kv")) and torch.equal(listed("full_q").T, listed("full_kv"))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")  # from the kernel that a CPU falls back on
def test_jagged_tensors_give_the_dense_outputs_and_gradients():
    samples, *qkv = inputs([1, 40, 7])
    assert_same(Jagged(samples, None), dense(samples), *qkv)


@needs_cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("d", [12, 16, 64, 512])
def test_whole_samples_on_cuda_give_the_dense_outputs_and_gradients(dtype, d):
    samples, *qkv = inputs([1, 40, 300, 2, 129], d, CUDA, dtype)
    with devices.autocast(CUDA, dtype):
        assert_same(samples.whole(), dense(samples), *qkv, tolerance=1e-3 if dtype == torch.float32 else 3e-2)


@needs_cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("d", [16, 512])
def test_dropout_on_cuda_hides_the_same_weights_in_both_passes(dtype, d):
    """The output is linear in v, so its square equals v times v's gradient only if the two masks agree."""
    samples, q, k, v = inputs([1, 40, 300, 2, 129], d, CUDA, dtype)
    with devices.autocast(CUDA, dtype):
        output = samples.whole().attend(q, k, v, 0.5)
    (gradient,) = torch.autograd.grad(output, v, output.detach())
    assert (gradient.float() * v).sum().item() == pytest.approx(output.float().square().sum().item(), rel=0.01)
