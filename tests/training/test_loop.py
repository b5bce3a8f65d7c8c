import math
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from paperkit import PaperkitError
from paperkit.runtime.devices import pick_device, pick_dtype
from paperkit.tokenizers.arrays import offsets_of, owners_of, spans
from paperkit.training.loop import Loop, shuffled_steps
from paperkit.training.muon import Muon
from paperkit.training.networks import build_task
from paperkit.training.task import Batch

CPU = torch.device("cpu")
MODELS = ["player2vec-medium", "Structformer-Small", "MLP-Small"]


def loop_of(spec, dtype=torch.float32, device=CPU):
    return Loop(build_task(spec, device), spec.optimisation, device, dtype)


def step(loop, samples):
    return loop.step(loop.micro_batches(np.arange(samples), 0))


def gradients(loop):
    return [weight.grad for weight in loop.task.model.parameters()]


@pytest.mark.parametrize("model", MODELS)
def test_accumulation_equals_one_large_batch(spec_of, model):
    whole, pieces = loop_of(spec_of(model, batch=11)), loop_of(spec_of(model, batch=3, accumulation=4))
    torch.testing.assert_close(step(whole, 11), step(pieces, 11))
    torch.testing.assert_close(gradients(whole), gradients(pieces))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
def test_mixed_precision_follows_full_precision(spec_of, model, dtype, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"this machine has no {device} device")
    full, mixed = loop_of(spec_of(model)), loop_of(spec_of(model), dtype, torch.device(device))
    assert mixed.scaler.is_enabled() == (dtype == torch.float16)
    first = step(mixed, 8).item()
    assert first == pytest.approx(step(full, 8).item(), rel=0.03)
    assert min(step(mixed, 8).item() for _ in range(12)) < first


class Scripted:
    """One weight that rises with every step, and losses given in advance."""

    samples, held_out = 1, ("tune", "validation")

    def __init__(self, tune, validation=(), train=None):
        self.model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(self.model.weight)
        self.losses, self.train, self.seen = {"tune": iter(tune), "validation": iter(validation)}, train, []

    def batch(self, samples, epoch):
        return Batch(1, lambda: -self.model.weight.sum() + (self.train[epoch] if self.train else 0))

    def score(self, split, most):
        if split == "tune":
            self.seen.append(self.model.weight.item())
        return {"loss": next(self.losses[split], 0.0)}


def run(spec_of, task, steps, **changes):
    plain = {"epochs": steps, "most_steps": steps, "evaluations": steps, "warmup": 0, "cooldown": 0, "decay": 0}
    settings = spec_of("MLP-Small", **plain | changes).optimisation
    return Loop(task, settings, CPU, torch.float32).run(0, lambda share: None)


def test_the_checkpoint_is_chosen_on_tune_and_never_on_validation(spec_of):
    task = Scripted(tune=[3, 1, 2, 4], validation=[4, 3, 2, 1])
    assert run(spec_of, task, 4)["kept_step"] == 2
    assert task.model.weight.item() == task.seen[1] != task.seen[-1]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"schedule": "constant"}, [1] * 8),
        ({"schedule": "plateau", "patience": 1, "lowest_rate": 0.02}, [1, 1, 1, 0.1, 0.1, 0.02, 0.02, 0.02]),
        ({"schedule": "constant", "warmup": 0.25, "cooldown": 0.5}, [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]),
    ],
)
def test_schedules(spec_of, changes, expected):
    task = Scripted(tune=[1] * 8)
    history = run(spec_of, task, 8, rate=1.0, **changes)
    assert [point["rate"] for point in history["curve"]] == pytest.approx(expected)
    assert np.diff([0, *task.seen]) == pytest.approx(expected, rel=1e-4)  # Adam moves by its rate on a constant slope


def test_a_run_that_diverges_stops_and_says_so(spec_of):
    history = run(spec_of, Scripted(tune=[2, 1, 0, 0], train=[0, 0, math.nan, 0]), 4)
    assert (history["diverged"], history["steps"], history["kept_step"]) == (True, 3, 2)


def test_each_epoch_takes_every_sample_once_in_a_new_order():
    steps = shuffled_steps(10, 4, seed=0)
    first, second = (np.concatenate([next(steps)[1] for _ in range(3)]).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_cpu_gets_bf16_only_if_it_has_it(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert pick_dtype(CPU) == pick_dtype(CPU, "fp16") == expected
    assert pick_dtype(torch.device("cuda"), "fp16") == torch.float16


def test_an_absent_device_is_named(monkeypatch):
    monkeypatch.setenv("PAPERKIT_DEVICE", "tpu")
    with pytest.raises(PaperkitError, match="PAPERKIT_DEVICE is 'tpu'"):
        pick_device()


def test_a_large_tune_split_is_scored_less_often_and_always_at_the_end(spec_of):
    settings = spec_of("MLP-Small", curve_samples=10, tune_samples=30).optimisation
    assert [settings.for_tune_size(n).tune_every for n in (0, 19, 20, 1000)] == [1, 1, 2, 3]
    curve = run(spec_of, Scripted(tune=[3, 2, 1]), 7, tune_every=3)["curve"]
    assert [point["step"] for point in curve if "tune_loss" in point] == [3, 6, 7]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_long_gradient_is_clipped_after_any_loss_scaling(spec_of, dtype):
    loop = loop_of(spec_of("MLP-Small", max_grad_norm=1e-3), dtype)
    step(loop, 8)
    assert torch.nn.utils.get_total_norm(gradients(loop)).item() == pytest.approx(1e-3, rel=0.01)


def test_a_step_that_overflows_moves_no_weight(spec_of):
    loop = loop_of(spec_of("Structformer-Small"), torch.float16)
    before = [weight.clone() for weight in loop.task.model.parameters()]
    loop.task.model.head.weight.register_hook(lambda gradient: gradient * torch.inf)
    step(loop, 8)
    assert all(map(torch.equal, before, loop.task.model.parameters()))


def test_muon_moves_matrices_as_torchs_does_and_the_rest_as_adamw():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in ((8, 24), (24, 8), (8, 8), (5,))]
    theirs, settings = deepcopy(ours), {"lr": 0.1, "weight_decay": 0.1}
    optimisers = (
        Muon(ours, ours[:3], torch.tensor(0.1), (0.9, 0.999), 0.1),
        torch.optim.Muon(theirs[:3], momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(theirs[3:], **settings),
    )
    for _ in range(3):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)  # theirs is in bf16


def test_the_shuffled_control_hides_which_gap_was_whose(spec_of):
    spec = spec_of("Structformer-Small")
    task = build_task(replace(spec, objective=replace(spec.objective, shuffled=True)), CPU)
    tokens = task.sessions.tokens
    places = np.arange(tokens.offsets[-1], dtype=np.float32)
    task.sessions.tokens.arrays["numbers"] = np.stack([places, places], axis=1)  # the gap, and a field
    samples = np.arange(len(task.lengths))
    _, numbers, lengths = task._inputs(samples)
    (gaps, events), firsts, rows = numbers.T, offsets_of(lengths)[:-1], spans(tokens.offsets[:-1], lengths)
    for column in (gaps, events):
        assert np.array_equal(column[np.lexsort((column, owners_of(lengths)))], rows)  # each session keeps its own
    assert np.array_equal(gaps[firsts], tokens.offsets[:-1])
    by_chance = np.mean(1 / lengths)
    assert np.mean(events[firsts] == tokens.offsets[:-1]) < 2 * by_chance
    assert np.mean(gaps == events) < 2 / lengths.mean()


def test_muon_trains_a_kernel_as_the_matrix_of_its_outputs_and_refuses_a_vector():
    torch.manual_seed(0)
    start, gradient = torch.randn(2, 4, 3, 5)
    kernel, matrix = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.flatten(1).clone())
    kernel.grad, matrix.grad = gradient, gradient.flatten(1)
    settings = (torch.tensor(0.1), (0.9, 0.999), 0.01)
    Muon([kernel, matrix], [kernel, matrix], *settings).step()
    torch.testing.assert_close(kernel.flatten(1), matrix)
    assert not torch.allclose(kernel, start, atol=0.01)
    with pytest.raises(PaperkitError, match="hidden_matrices"):
        Muon([], [torch.nn.Parameter(torch.ones(3))], *settings)
