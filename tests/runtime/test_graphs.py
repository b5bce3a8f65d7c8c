"""The step of a fixed shape. A CPU takes it eagerly, and CUDA replays it as a graph wherever a card is present."""

import gc
import sys
import weakref
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from paperkit.models.configs import LongformerShape
from paperkit.models.longformer import Layer, Longformer
from paperkit.models.mlp import MLP
from paperkit.runtime import devices, graphs
from paperkit.runtime.checkpoints import Checkpoints
from paperkit.runtime.graphs import PackedLoss
from paperkit.runtime.memory import wrapping
from paperkit.training.loop import Loop, shuffled_steps
from paperkit.training.networks import build_task
from tests.cuda import CPU, CUDA, DEVICES, needs_cuda
from tests.reference.attention import dense_layouts

MODELS = ["player2vec-medium", "Structformer-Small", "MLP-Small"]


@pytest.fixture
def gpu_route(monkeypatch):
    monkeypatch.setattr(devices, "_host", None)


def loop_of(spec, device, dtype=torch.float32, is_fixed=True):
    loop = Loop(build_task(spec, device), spec.optimisation, device, dtype)
    loop.graphs.is_on &= is_fixed
    return loop


def losses_of(loop, steps):
    return torch.stack([loop.step(batches) for batches in islice(loop.batches(seed=0), steps)]).cpu()


def gradients(loop):
    """A global key's bias has no true gradient. One route finds zeros for it, and the other leaves it out."""
    return [torch.zeros_like(w) if w.grad is None else w.grad for w in loop.model.parameters()]


def weights(loop):
    return torch.cat([weight.detach().flatten().cpu() for weight in loop.model.parameters()])


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("samples", [8, 1], ids=["a full step", "an epoch's last step"])
def test_a_step_of_a_fixed_shape_has_the_dense_references_loss_and_gradients(
    spec_of, gpu_route, model, samples, device
):
    spec = spec_of(model, batch=8, max_grad_norm=None)
    fixed, plain = loop_of(spec, device), loop_of(spec, device, is_fixed=False)
    loss = fixed.step(fixed.micro_batches(np.arange(samples), 0))
    with dense_layouts():
        expected = plain.step(plain.micro_batches(np.arange(samples), 0))
    assert fixed.graphs.is_on and len(fixed.graphs.tensors) == 1 and not plain.graphs.tensors
    torch.testing.assert_close((loss, gradients(fixed)), (expected, gradients(plain)), atol=1e-4, rtol=1e-3)


class HostReads(TorchDispatchMode):
    """Lists the operators that give the host a value, or whose output has a shape that depends on values."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        is_read = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        is_sized = "output_size" in (kwargs or {}) or (
            operator is torch.ops.aten.index.Tensor and all(i is None or i.dtype != torch.bool for i in args[1])
        )
        self.found += [operator] * bool(is_read and not is_sized)
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_step_of_a_fixed_shape_never_reads_a_value_back(spec_of, gpu_route, monkeypatch, model, optimiser, dtype):
    loop, reads = loop_of(spec_of(model, optimiser=optimiser), CPU, dtype), HostReads()
    step = loop.train_step

    def watched(losses):
        with reads, monkeypatch.context() as patch:
            for name in ("numpy", "tolist"):  # on a CPU these two read without an operator
                patch.setattr(torch.Tensor, name, lambda tensor, name=name: reads.found.append(name))
            return step(losses)

    loop.train_step = watched
    losses_of(loop, 2)
    assert reads.found == [] and loop.graphs.is_on
    loop.model.register_forward_hook(lambda _, __, output: output.sum().item() and None)  # the watch does notice one
    losses_of(loop, 1)
    assert reads.found == [torch.ops.aten._local_scalar_dense.default]


@given(st.lists(st.integers(1, 64), min_size=1, max_size=12), st.integers(12, 700), st.sampled_from([0, 0.15]))
def test_fillers_bring_any_batch_to_a_shape_and_cut_nothing(lengths, mean_rows, share):
    rows = np.arange(sum(lengths))
    targets = rows if share else np.arange(len(lengths))  # at worst, every row is masked
    loss = PackedLoss(None, (rows,), np.array(lengths), (targets,), 64, share)
    shape = loss.shape(mean_rows, 12)
    inputs, filled, padded, counts = loss.filled(shape)
    assert (filled.sum(), len(filled), len(padded)) == shape and 1 <= filled.min() <= filled.max() <= 64
    assert inputs is rows and filled[: len(lengths)].tolist() == lengths and padded[counts].tolist() == [*targets]


@pytest.mark.parametrize(("size", "longest"), [(6, 4096), (16, 1024), (128, 511)])
def test_a_runs_steps_share_one_shape_and_still_mix_their_samples(size, longest):
    lengths = np.random.default_rng(0).geometric(2 / longest if size < 100 else 1 / 33, 50 * size + 3).clip(max=longest)
    steps = [samples for _, samples in islice(shuffled_steps(len(lengths), size, 0, lengths), 102)]
    assert sorted(np.concatenate(steps[:51])) == sorted(np.concatenate(steps[51:])) == [*range(len(lengths))]
    assert len({frozenset(samples) for samples in steps}) == len(steps)
    losses = (PackedLoss(None, (np.empty(lengths[some].sum()),), lengths[some], (some,), longest) for some in steps)
    (shape,) = {loss.shape(size * lengths.mean(), size) for loss in losses}
    assert shape.rows < 1.07 * size * lengths.mean()


def test_a_layer_traces_as_one_graph(spec_of, gpu_route, monkeypatch):
    traced, plain = (loop_of(spec_of("player2vec-medium"), CPU) for _ in range(2))
    monkeypatch.setattr(graphs, "_compile", lambda function: torch.compile(function, fullgraph=True, backend="eager"))
    traced.graphs.compiles = True
    torch.testing.assert_close(losses_of(traced, 1), losses_of(plain, 1))
    assert traced.graphs.compiles and traced.graphs.is_on


@torch.no_grad()  # FlexAttention has no backward pass on a CPU
def test_one_compiled_flex_attention_layer_serves_every_depth_window_and_batch(gpu_route, monkeypatch):
    traced = []

    def backend(graph, inputs):
        traced.append("flex_attention" in graph.code)
        return graph

    compiled = torch.compile(Layer.forward, fullgraph=True, dynamic=False, backend=backend)
    monkeypatch.setattr(graphs, "_compile", lambda function: compiled)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    shape = LongformerShape(layers=4, heads=2, width=32, block=300, windows=(4, 8, 64), dropout=0.0, init_sd=0.2)
    model, rows = Longformer.build(shape, 30), torch.arange(0, 384, 3)
    for lengths in ([300, 80, 4], [100, 84, 200]):
        inputs = (torch.randint(30, (384,)), torch.tensor(lengths), rows)
        with wrapping([*model.layers], graphs._compiled):
            found = model(*inputs)
        torch.testing.assert_close(found, model(*inputs), atol=1e-4, rtol=1e-4)
    assert traced == [True, True]  # the last layer has fewer rows


def test_with_no_compiler_the_run_says_so_once_and_keeps_its_shape(spec_of, gpu_route, monkeypatch, caplog):
    def absent(graph, inputs):
        raise RuntimeError("no C compiler")

    failing, plain = (loop_of(spec_of("player2vec-medium"), CPU) for _ in range(2))
    monkeypatch.setattr(graphs, "_compile", lambda function: torch.compile(function, fullgraph=True, backend=absent))
    failing.graphs.compiles = True
    torch.testing.assert_close(losses_of(failing, 3), losses_of(plain, 3))
    assert caplog.text.count("could not be compiled") == 1 and failing.graphs.is_on


def test_a_model_that_needs_its_lengths_on_the_host_goes_on_eagerly(spec_of, gpu_route, caplog):
    failing, plain = loop_of(spec_of("MLP-Small"), CPU), loop_of(spec_of("MLP-Small"), CPU, is_fixed=False)
    failing.model.register_forward_pre_hook(lambda _, inputs: (*inputs[:2], inputs[2].astype(int)))
    torch.testing.assert_close(losses_of(failing, 3), losses_of(plain, 3))
    assert caplog.text.count("goes on eagerly") == 1


def test_a_step_that_runs_out_of_memory_frees_its_activations_before_the_next_try(spec_of, gpu_route):
    loop, outputs, alive = loop_of(spec_of("MLP-Small", batch=8), CPU), [], []

    def fail_once(model, inputs, output):
        alive.extend(earlier() is not None for earlier in outputs[:1])
        outputs.append(weakref.ref(output))
        if len(outputs) == 1:
            raise torch.OutOfMemoryError

    loop.model.register_forward_hook(fail_once)
    gc.disable()
    try:
        losses_of(loop, 1)
    finally:
        gc.enable()
    assert alive == [False, False] and not loop.graphs.is_on


def test_sessions_cut_to_one_event_leave_no_room_for_fillers_and_still_train(spec_of, gpu_route):
    spec = spec_of("Structformer-Small")
    assert losses_of(loop_of(replace(spec, model=replace(spec.model, positions=2)), CPU), 2).isfinite().all()


def test_a_users_own_loss_or_model_gets_no_fillers(spec_of, gpu_route):
    spec = spec_of("MLP-Small")
    loop, plain = loop_of(spec, CPU), loop_of(spec, CPU)
    (batch,) = loop.micro_batches(np.arange(8), 0)
    doubled = loop.step([replace(batch, loss=lambda: 2 * batch.loss())])
    torch.testing.assert_close(doubled, 2 * plain.step(plain.micro_batches(np.arange(8), 0)))

    class Mine(type(spec.model)): ...

    mine = loop_of(replace(spec, model=Mine(**vars(spec.model))), CPU)
    losses_of(mine, 1)
    assert not loop.graphs.tensors and not mine.graphs.tensors and plain.graphs.tensors


def test_a_method_that_a_cell_has_replaced_runs_at_every_step_and_gets_no_fillers(spec_of, gpu_route, monkeypatch):
    seen, forward = [], MLP.forward
    monkeypatch.setattr(MLP, "forward", lambda *inputs: seen.append(len(inputs[3])) or forward(*inputs))
    loop = loop_of(spec_of("MLP-Small"), CPU)
    loop.step(loop.micro_batches(np.arange(8), 0))
    assert seen == [8]


def test_a_player2vec_step_runs_through_four_files_of_models_and_training(spec_of):
    loop, files = loop_of(spec_of("player2vec-medium"), CPU), set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    try:
        losses_of(loop, 1)
    finally:
        sys.setprofile(None)
    ours = {file.name for file in files if file.parts[-3:-1] in (("paperkit", "models"), ("paperkit", "training"))}
    assert ours == {"loop.py", "masked_lm.py", "longformer.py", "muon.py"}


@needs_cuda
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("precision", "optimiser"),
    [("fp32", "muon"), ("fp32", "adamw"), ("auto", "muon"), ("fp16", "muon"), ("fp16", "adamw")],
)
def test_a_graph_trains_as_eager_steps_do(spec_of, model, precision, optimiser):
    spec = spec_of(model, optimiser=optimiser, most_steps=20, rate=2e-3, warmup=0.5, cooldown=0.5)
    replayed, eager = (loop_of(spec, CUDA, devices.pick_dtype(CUDA, precision), fixed) for fixed in (True, False))
    start, tolerance = weights(eager), 1e-3 if precision == "fp32" else 3e-2
    torch.testing.assert_close(losses_of(replayed, 20), losses_of(eager, 20), atol=tolerance, rtol=0)
    assert (
        replayed.graphs.graphs and (weights(replayed) - weights(eager)).norm() < 0.25 * (weights(eager) - start).norm()
    )


@needs_cuda
@pytest.mark.parametrize("dropout", [0.0, 1e-9], ids=["FlexAttention", "chunked SDPA"])
def test_a_graph_of_compiled_layers_trains_as_eager_steps_do(spec_of, dropout):
    spec = spec_of("player2vec-medium", batch=16, most_steps=12, rate=1e-3)
    spec = replace(spec, model=replace(spec.model, width=64, block=512, windows=(4, 512), dropout=dropout))
    replayed, eager = (loop_of(spec, CUDA, devices.pick_dtype(CUDA), fixed) for fixed in (True, False))
    replayed.graphs.compiles, start = True, weights(eager)
    torch.testing.assert_close(losses_of(replayed, 12), losses_of(eager, 12), atol=2e-2, rtol=0)
    assert replayed.graphs.compiles and replayed.graphs.graphs and replayed.graphs.mean_rows > 2048
    assert (weights(replayed) - weights(eager)).norm() < 0.25 * (weights(eager) - start).norm()


@needs_cuda
@pytest.mark.parametrize("model", MODELS)
def test_graphs_of_several_shapes_share_their_memory(spec_of, model):
    spec = spec_of(model, batch=8, most_steps=24, rate=1e-3)
    replayed, eager = (loop_of(spec, CUDA, is_fixed=fixed) for fixed in (True, False))
    replayed.graphs.mean_rows /= 8
    sizes = [8, 2, 4] * 8
    found, expected = (
        torch.stack([loop.step(loop.micro_batches(np.arange(size), 0)) for size in sizes]) for loop in (replayed, eager)
    )
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
    assert len(replayed.graphs.graphs) > 1


@needs_cuda
@pytest.mark.parametrize("model", MODELS[:2])
def test_each_replay_draws_new_dropout(spec_of, model):
    spec = spec_of(model, rate=0.0)
    loop = loop_of(replace(spec, model=replace(spec.model, dropout=0.3)), CUDA, devices.pick_dtype(CUDA))
    losses = [loop.step(loop.micro_batches(np.arange(4), 0)).item() for _ in range(8)]
    assert loop.graphs.graphs and len(set(losses)) == 8


@needs_cuda
def test_after_a_capture_fails_the_run_says_so_once_and_goes_on(spec_of, caplog):
    spec = spec_of("Structformer-Small", most_steps=8)
    spec = replace(spec, model=replace(spec.model, dropout=1e-9))  # a failed capture can leave the generator unusable
    failing, eager = loop_of(spec, CUDA), loop_of(spec, CUDA, is_fixed=False)
    failing.model.register_forward_hook(lambda _, __, output: output.sum().item() and None)
    torch.testing.assert_close(losses_of(failing, 8), losses_of(eager, 8), atol=1e-3, rtol=0)
    assert caplog.text.count("goes on eagerly") == 1
    torch.cuda.empty_cache()
    losses_of(later := loop_of(spec, CUDA), 4)
    assert later.graphs.graphs


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("model", MODELS[:2])
@pytest.mark.parametrize(("precision", "optimiser"), [("fp32", "adamw"), ("fp32", "muon"), ("fp16", "muon")])
def test_a_resumed_run_follows_its_schedule_to_the_same_weights(
    spec_of, gpu_route, monkeypatch, tmp_path, model, precision, optimiser, device
):
    def stop_early(share):
        if share > 0.3:
            raise KeyboardInterrupt

    monkeypatch.setenv("PAPERKIT_CHECKPOINT_SECONDS", "0")
    spec = spec_of(model, optimiser=optimiser, most_steps=16, rate=2e-3, warmup=0.25, cooldown=0.75, evaluations=1)
    unbroken, stopped, resumed = (loop_of(spec, device, devices._DTYPES[precision]) for _ in range(3))
    start, checkpoints = weights(unbroken), Checkpoints(tmp_path / "checkpoint.pt")
    unbroken.run(0, lambda share: None)
    with pytest.raises(KeyboardInterrupt):
        stopped.run(0, stop_early, checkpoints)
    history = resumed.run(0, lambda share: None, checkpoints)
    assert history["resumed_from"] == 4 and bool(history["graphs"]) == (device == CUDA)
    assert (weights(resumed) - weights(unbroken)).norm() <= (device == CUDA) * 0.1 * (weights(unbroken) - start).norm()
