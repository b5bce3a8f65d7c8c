"""Counts the operators that launch work in an optimiser step at `paper`, on the route that CUDA takes.

As a script it prints them as JSON for whichever paperkit is on the path, so it uses only names that the release has.
It runs on the meta device, which has shapes and no values. docs/performance.md has the method.
"""

import json
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from unittest.mock import patch

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from paperkit.events.simulator import simulated_log
from paperkit.papers.profiles import PAPER
from paperkit.training.loop import Loop
from paperkit.training.networks import build_task

PLAYERS, STEPS = 400, 5
_DTYPES = {"fp16": torch.float16, "auto": torch.bfloat16}  # as on an H100
_ALLOCATING = ("empty", "new_empty", "_unsafe_view", "lift_fresh")
_NOT_ON_META = ("_amp_foreach_non_finite_check_and_unscale_", "_amp_update_scale_", "_fused_adamw_")
# Those that our models call, of https://pytorch.org/docs/stable/amp.html#cuda-op-specific-behavior
_TO_HALF = ("linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum", "scaled_dot_product_attention")
_TO_FLOAT = ("layer_norm", "cross_entropy", "mse_loss")
_RETURN_FLOAT = ("softmax", "sum")


class Counting(TorchDispatchMode):
    """Forward and backward, and copies to the device. Views, allocations and work on the host launch nothing.

    A `foreach` operator counts once, though it can launch several kernels.
    """

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, tensors = operator.overloadpacket.__name__, [x for x in tree_leaves(args) if torch.is_tensor(x)]
        is_left_out = name in _NOT_ON_META and tensors[0].is_meta
        result = None if is_left_out else operator(*args, **kwargs or {})
        tensors += [x for x in tree_leaves(result) if torch.is_tensor(x)]
        is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
        if not (is_view or name.startswith(_ALLOCATING)) and any(x.device.type != "cpu" for x in tensors):
            self.counts[name] += 1
        return result


class LikeCuda(TorchFunctionMode):
    """What CUDA does and the meta device does not: autocast's casts, and one kernel each for dropout and attention."""

    dtype = None

    @contextmanager
    def autocast(self, device_type, dtype=None, enabled=True):
        before = self.dtype
        self.dtype = before if device_type != "meta" else dtype if enabled else None
        try:
            yield
        finally:
            self.dtype = before

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if self.dtype and name in (*_TO_HALF, *_TO_FLOAT):
            dtype = self.dtype if name in _TO_HALF else torch.float32
            args = tree_map(lambda x: x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x, args)
        if self.dtype and name in _RETURN_FLOAT and args[0].is_meta and args[0].is_floating_point():
            kwargs = kwargs | {"dtype": torch.float32}
        if function is F.dropout and kwargs["training"] and kwargs["p"]:
            return torch.native_dropout(args[0], kwargs["p"], True)[0]
        if function is F.scaled_dot_product_attention:
            q, k, v, bias = args
            bias = bias.expand(*q.shape[:3], k.shape[2])
            return torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, **kwargs)[0]
        return function(*args, **kwargs)


@contextmanager
def like_cuda():
    with ExitStack() as stack:
        mode = stack.enter_context(LikeCuda())
        stand_ins = {
            "torch.autocast": mode.autocast,
            "torch.amp.is_autocast_available": lambda device_type: True,
            "torch.is_autocast_enabled": lambda device_type=None: device_type == "meta" and mode.dtype is not None,
            "torch.get_autocast_dtype": lambda device_type: mode.dtype,
            "torch.optim.adam._device_dtype_check_for_fused": lambda weight: None,
        }
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in, create=True))
        yield


def count(spec):
    """Each operator's mean count in a step of `Loop.run`. The first sets the optimiser up, and is left out."""
    counting, steps = Counting(), []

    def report(share):
        steps.append(counting.counts.copy())
        if len(steps) > STEPS:
            raise StopIteration

    with torch.device("meta") as device:
        task = build_task(spec, device)
    settings = replace(spec.optimisation, evaluations=1)
    with like_cuda(), counting, suppress(StopIteration):
        Loop(task, settings, device, _DTYPES[settings.precision]).run(0, report)
    return {name: total / STEPS for name, total in (steps[-1] - steps[0]).most_common()}


def paper_specs():
    """On a sample of each paper's simulated population."""
    text, structured = PAPER.player2vec, PAPER.structformer
    documents, sessions = (r.prepare(simulated_log(replace(r.population, players=PLAYERS))) for r in (text, structured))
    binary = structured.objective(sessions, "binary")
    specs = [text.spec(documents, size, 0) for size in text.sizes]
    return specs + [structured.spec(sessions, binary, name, 0) for name in structured.networks]


if __name__ == "__main__":
    print(json.dumps({spec.name.lower(): count(spec) for spec in paper_specs()}))
