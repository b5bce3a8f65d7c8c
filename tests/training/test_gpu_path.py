"""The GPU's path. What a CPU or the meta device can show runs everywhere, and the rest wherever CUDA is present."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from paperkit import PaperkitError
from paperkit.analysis.embeddings import pool
from paperkit.runtime import devices
from paperkit.runtime.distributed import ProcessGroup
from paperkit.runtime.memory import checkpointed, wrapping
from paperkit.runtime.workers import prefetched
from paperkit.training.loop import Loop
from paperkit.training.networks import build_task
from tests.cuda import CPU, CUDA, DEVICES, needs_cuda

TRANSFORMERS = ["player2vec-medium", "Structformer-Small"]
MODELS = [*TRANSFORMERS, "MLP-Small"]


def loop_of(spec, device, dtype=torch.float32):
    return Loop(build_task(spec, device), spec.optimisation, device, dtype)


def step(loop):
    loss = loop.step(loop.micro_batches(np.arange(8), 0))
    return loss, gradients(loop)


def native(precision):
    """A T4 has no bf16."""
    is_missing = precision == "bf16" and devices.pick_dtype(CUDA) != torch.bfloat16
    return devices.pick_dtype(CUDA, "fp32" if is_missing else precision)


def gradients(loop):
    """A global key's bias has no true gradient. One route finds zeros for it, and the other leaves it out."""
    return [torch.zeros_like(w) if w.grad is None else w.grad for w in loop.task.model.parameters()]


@pytest.fixture
def gpu_route(monkeypatch):
    monkeypatch.setattr(devices, "_host", None)


@pytest.mark.parametrize("model", MODELS)
def test_the_gpus_route_takes_a_step_as_one_batch_with_the_cpus_result(spec_of, model, monkeypatch):
    spec = spec_of(model, batch=2, accumulation=4)
    loop = loop_of(spec, CPU)
    assert len(loop.micro_batches(np.arange(8), 0)) == 4
    expected = step(loop)
    monkeypatch.setattr(devices, "_host", None)
    loop = loop_of(spec, CPU)
    assert len(loop.micro_batches(np.arange(8), 0)) == 1
    torch.testing.assert_close(step(loop), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_no_value_is_read_back_in_a_forward_and_backward_pass(spec_of, model):
    # The meta device has shapes and no values, so reading one, or taking a shape from one, fails.
    task = build_task(spec_of(model), torch.device("meta"))
    task.batch(np.arange(8), 0).loss().backward()
    assert next(task.model.parameters()).grad.is_meta


@needs_cuda
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("precision", "optimiser"), [("fp32", "muon"), ("bf16", "muon"), ("fp16", "adamw"), ("fp16", "muon")]
)
def test_a_whole_step_never_waits_for_cuda(spec_of, model, precision, optimiser):
    loop = loop_of(spec_of(model, optimiser=optimiser), CUDA, native(precision))
    step(loop)  # the first one sets up the optimiser and the scaler
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss, _ = step(loop)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@needs_cuda
@pytest.mark.parametrize("model", MODELS)
def test_cuda_gives_the_cpus_loss_and_gradients(spec_of, model):
    on_cuda, on_cpu = (step(loop_of(spec_of(model), device)) for device in (CUDA, CPU))
    torch.testing.assert_close(on_cuda, on_cpu, atol=1e-3, rtol=1e-3, check_device=False)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_on_the_gpus_route_is_near_fp32(spec_of, model, precision, device, monkeypatch):
    spec = spec_of(model, batch=8, max_grad_norm=1e9)  # which has the scaler unscale the gradients
    loss, expected = step(loop_of(spec, CPU))
    monkeypatch.setattr(devices, "_host", None)
    loop = loop_of(spec, device, native(precision) if device == CUDA else devices._DTYPES[precision])
    loop.scaler = torch.amp.GradScaler(device.type, 256.0, enabled=loop.scaler.is_enabled())  # no first overflow
    found_loss, found = step(loop)
    found, expected = (torch.cat([part.flatten().cpu() for part in side]) for side in (found, expected))
    assert found_loss.item() == pytest.approx(loss.item(), rel=0.02)
    assert (found - expected).norm() < 0.15 * expected.norm()


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("model", TRANSFORMERS)
def test_running_out_of_memory_turns_on_recomputation_with_the_same_result(spec_of, model, device):
    spec = spec_of(model, batch=4)
    spec = replace(spec, model=replace(spec.model, dropout=0.1))  # and two micro-batches, also on a GPU
    expected, loop = step(loop_of(spec, device)), loop_of(spec, device)
    first, second = loop.micro_batches(np.arange(8), 0)
    random_state = getattr(torch, "cuda" if device == CUDA else "random")
    before = random_state.get_rng_state()

    def too_large():
        if not loop.memory.recomputes:
            random_state.set_rng_state(before)
            raise torch.OutOfMemoryError
        return second.loss()

    loss = loop.step([first, replace(second, loss=too_large)])
    assert loop.memory.recomputes
    torch.testing.assert_close((loss, gradients(loop)), expected)


def limit_memory(loop, most):
    """A micro-batch of more than `most` samples fails halfway: after its forward pass."""
    make = loop.task.batch

    def batch(samples, epoch):
        def loss():
            value = whole.loss()
            if len(samples) > most:
                raise torch.OutOfMemoryError
            return value

        return replace(whole := make(samples, epoch), loss=loss)

    loop.task.batch = batch
    return loop


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("model", MODELS)
def test_running_out_again_shrinks_the_micro_batch_and_keeps_the_step(spec_of, model, device):
    spec = spec_of(model, batch=8)
    loop = limit_memory(loop_of(spec, device), most=3)
    gathered_ahead = loop.micro_batches(np.arange(8), 0)
    torch.testing.assert_close(step(loop), step(loop_of(spec, device)), atol=1e-4, rtol=1e-3)
    loop.step(gathered_ahead)
    assert loop.memory.size == 2


def test_a_gpu_gives_up_its_one_batch_before_it_recomputes(spec_of, gpu_route):
    loop = limit_memory(loop_of(spec_of("player2vec-medium", batch=2, accumulation=4), CPU), most=2)
    step(loop)
    assert (loop.memory.size, loop.memory.recomputes) == (2, False)


OUT_OF_MEMORY = [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory"), RuntimeError("_ALLOC_FAILED")]


def failing_above(most, method, error):
    """Its argument that is a plain array holds the lengths."""

    def limited(*arguments, **options):
        if len(next(x for x in arguments if isinstance(x, np.ndarray))) > most:
            raise error
        return method(*arguments, **options)

    return limited


@pytest.mark.parametrize(("model", "error"), list(zip(MODELS, OUT_OF_MEMORY, strict=True)))
def test_scoring_in_less_memory_gives_the_same_scores(spec_of, model, error):
    loop = loop_of(spec_of(model), CPU)
    expected, forward = loop.score("validation", 12), loop.model.forward
    loop.model.forward = failing_above(4, forward, error)
    np.testing.assert_allclose(loop.score("validation", 12)["outputs"], expected["outputs"], atol=1e-5)
    loop.model.forward = failing_above(0, forward, error)
    with pytest.raises(PaperkitError, match="ran out of memory on a single sample"):
        loop.score("validation", 12)
    loop.model.forward = failing_above(0, forward, RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match="shapes differ"):
        loop.score("validation", 12)


def test_embedding_in_less_memory_gives_the_same_vectors(spec_of, documents):
    model = build_task(spec_of("player2vec-medium"), CPU).model.eval()
    expected = pool(model, documents.tokens, np.arange(9))
    model.encode = failing_above(2, model.encode, torch.OutOfMemoryError())
    torch.testing.assert_close(pool(model, documents.tokens, np.arange(9)), expected, atol=1e-5, rtol=1e-4)


def overflowing(loop, is_bad):
    """Under a scaler, as with fp16. The loss of some steps is infinite."""
    make, steps = loop.task.batch, iter(range(10**6))

    def batch(samples, epoch):
        whole, factor = make(samples, epoch), np.inf if is_bad(next(steps)) else 1.0
        return replace(whole, loss=lambda: whole.loss() * factor)

    loop.task.batch, loop.dtype = batch, torch.float32 if loop.device == CPU else loop.dtype
    return loop


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
@pytest.mark.parametrize(("bad", "diverged"), [({0, 1, 5}, False), (range(3, 99), True)])
@pytest.mark.filterwarnings("error::UserWarning")
def test_fp16_skips_an_overflow_and_collapses_only_if_all_overflow(spec_of, device, optimiser, bad, diverged):
    spec = spec_of("Structformer-Tiny", optimiser=optimiser, batch=4, most_steps=24, evaluations=12, curve_samples=4)
    loop = overflowing(loop_of(spec, device, torch.float16), bad.__contains__)
    history = loop.run(0, lambda share: None)
    assert (history["diverged"], history["steps"] == 24) == (diverged, not diverged)
    assert all(weight.isfinite().all() for weight in loop.model.parameters())


def test_a_rank_with_no_samples_takes_the_others_step_under_fp16(spec_of):
    class Idle(ProcessGroup):
        def all_reduce(self, value):
            return value + 1  # the other rank's part

    spec = spec_of("MLP-Small", batch=1)
    loop = Loop(build_task(spec, CPU), spec.optimisation, CPU, torch.float16, Idle(rank=1, world_size=2))
    before = loop.model.head.weight.clone()
    assert loop.micro_batches(np.arange(1), 0) == []
    loop.step([])
    assert not torch.equal(loop.model.head.weight, before)


def test_a_sample_that_never_fits_is_a_clear_error(spec_of):
    with pytest.raises(PaperkitError, match="ran out of memory on the smallest batch"):
        step(limit_memory(loop_of(spec_of("Structformer-Small"), CPU), most=0))


@pytest.mark.parametrize("model", TRANSFORMERS)
def test_recomputation_keeps_far_fewer_activations(spec_of, model):
    task, kept = build_task(spec_of(model), CPU), {False: [], True: []}
    for recomputes, sizes in kept.items():
        saving = torch.autograd.graph.saved_tensors_hooks(
            lambda x, sizes=sizes: sizes.append(x.numel()), lambda _: None
        )
        with saving, wrapping([*task.model.layers] * recomputes, checkpointed):
            task.batch(np.arange(8), 0).loss()
    assert sum(kept[True]) < sum(kept[False]) / 2


def test_prefetching_keeps_the_order_and_passes_errors_on():
    assert list(prefetched([n] for n in range(5))) == [[n] for n in range(5)]
    with pytest.raises(ZeroDivisionError):
        list(prefetched([1 / n] for n in (1, 0)))
