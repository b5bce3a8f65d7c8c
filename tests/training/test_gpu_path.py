"""The GPU's path. What a CPU or the meta device can show runs everywhere, and the rest wherever CUDA is present."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from paperkit import PaperkitError
from paperkit.training.batching import prefetched
from paperkit.training.loop import Loop
from paperkit.training.networks import build_task

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
TRANSFORMERS = ["player2vec-medium", "Structformer-Small"]
MODELS = [*TRANSFORMERS, "MLP-Small"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="this machine has no CUDA device")
DEVICES = [CPU, pytest.param(CUDA, marks=needs_cuda)]


def loop_of(spec, device, dtype=torch.float32):
    return Loop(build_task(spec, device), spec.optimisation, device, dtype)


def step(loop):
    loss = loop.step(loop.micro_batches(np.arange(8), 0))
    return loss, [weight.grad for weight in loop.task.model.parameters()]


@pytest.mark.parametrize("model", MODELS)
def test_no_value_is_read_back_in_a_forward_and_backward_pass(spec_of, model):
    # The meta device has shapes and no values, so reading one, or taking a shape from one, fails.
    task = build_task(spec_of(model), torch.device("meta"))
    task.batch(np.arange(8), 0).loss().backward()
    assert next(task.model.parameters()).grad.is_meta


@needs_cuda
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_whole_step_never_waits_for_cuda(spec_of, model, dtype):
    loop = loop_of(spec_of(model), CUDA, dtype)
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
@pytest.mark.parametrize("model", TRANSFORMERS)
def test_running_out_of_memory_turns_on_recomputation_with_the_same_result(spec_of, model, device):
    spec = spec_of(model, batch=4, accumulation=2)
    spec = replace(spec, model=replace(spec.model, dropout=0.1))
    expected, loop = step(loop_of(spec, device)), loop_of(spec, device)
    first, second = loop.micro_batches(np.arange(8), 0)
    random_state = getattr(torch, "cuda" if device == CUDA else "random")
    before = random_state.get_rng_state()

    def too_large():
        if not loop.task.model.gradient_checkpointing:
            random_state.set_rng_state(before)
            raise torch.OutOfMemoryError
        return second.loss()

    loss = loop.step([first, replace(second, loss=too_large)])
    assert loop.task.model.gradient_checkpointing
    torch.testing.assert_close((loss, [weight.grad for weight in loop.task.model.parameters()]), expected)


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
    assert loop.micro_batch == 2


def test_a_sample_that_never_fits_is_a_clear_error(spec_of):
    with pytest.raises(PaperkitError, match="ran out of memory on the smallest batch"):
        step(limit_memory(loop_of(spec_of("Structformer-Small"), CPU), most=0))


@pytest.mark.parametrize("model", TRANSFORMERS)
def test_recomputation_keeps_far_fewer_activations(spec_of, model):
    task, kept = build_task(spec_of(model), CPU), {False: [], True: []}
    for task.model.gradient_checkpointing, sizes in kept.items():
        with torch.autograd.graph.saved_tensors_hooks(lambda x, sizes=sizes: sizes.append(x.numel()), lambda _: None):
            task.batch(np.arange(8), 0).loss()
    assert sum(kept[True]) < sum(kept[False]) / 2


def test_prefetching_keeps_the_order_and_passes_errors_on():
    assert list(prefetched([n] for n in range(5))) == [[n] for n in range(5)]
    with pytest.raises(ZeroDivisionError):
        list(prefetched([1 / n] for n in (1, 0)))
