"""Muon (Jordan et al., 2024): momentum, made nearly orthogonal, so that a matrix learns as fast in every direction.

`torch.optim.Muon` computes in bf16, one matrix at a time. On a CPU without bf16 that takes longer than all the rest
of a step, and on a GPU it launches some thirty kernels a matrix. This one takes all the matrices of a shape at once.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn

from paperkit.errors import PaperkitError
from paperkit.runtime.devices import pick_dtype

_MOMENTUM = 0.9
_ITERATIONS = 3  # the usual five train these small matrices no better
_QUINTIC = (3.4445, -4.775, 2.0315)


def add_muon(adamw: torch.optim.AdamW, matrices: list[nn.Parameter]) -> None:
    """Muon takes over these of AdamW's weights. They share its learning rate, weight decay and saved state."""
    if any(matrix.ndim < 2 for matrix in matrices):
        raise PaperkitError(
            "hidden_matrices() returned a vector, such as a bias. Muon trains only matrices and kernels."
        )
    gradients: dict[Tensor, Tensor] = {}

    def before(adamw: torch.optim.Optimizer, *_: object) -> None:  # its own argument, or a cycle keeps the weights
        gradients.update({matrix: matrix.grad for matrix in matrices if matrix.grad is not None})
        (group,) = adamw.param_groups
        _step(gradients, adamw.state, group["lr"], group["weight_decay"])
        for matrix in gradients:
            matrix.grad = None  # so that AdamW passes over it

    def after(*_: object) -> None:
        for matrix, gradient in gradients.items():
            matrix.grad = gradient
        gradients.clear()

    adamw.register_step_pre_hook(before)
    adamw.register_step_post_hook(after)
    adamw._step_supports_amp_scaling = False  # so `GradScaler` skips a step that overflowed, for both


@torch.no_grad()
def _step(gradients: dict[Tensor, Tensor], state: dict[Tensor, dict[str, Tensor]], rate: float, decay: float) -> None:
    if not gradients:
        return
    for matrix in (matrix for matrix in gradients if matrix not in state):
        # AdamW loads no state that lacks "step".
        state[matrix] = {"step": torch.zeros(()), "momentum": torch.zeros_like(matrix)}
    momenta = [state[matrix]["momentum"] for matrix in gradients]
    torch._foreach_lerp_(momenta, [*gradients.values()], 1 - _MOMENTUM)
    nesterov = torch._foreach_lerp([*gradients.values()], momenta, _MOMENTUM)
    torch._foreach_mul_([*gradients], 1 - rate * decay)

    by_shape: dict[tuple[int, ...], list[tuple[Tensor, Tensor]]] = defaultdict(list)
    for weight, update in zip(gradients, nesterov, strict=True):
        matrix = weight.view(len(weight), -1)  # a convolution's kernel, by its outputs
        by_shape[tuple(matrix.shape)].append((matrix, update.flatten(1)))
    for (rows, columns), pairs in by_shape.items():
        matrices, updates = zip(*pairs, strict=True)
        x = torch.stack(updates)
        x = orthogonalise(x.mT.contiguous()).mT.contiguous() if rows > columns else orthogonalise(x)
        # At this scale an update is as large as AdamW's, so one learning rate suits both (Liu et al., 2025).
        torch._foreach_sub_(matrices, x.unbind(), alpha=rate * 0.2 * max(rows, columns) ** 0.5)


def orthogonalise(x: Tensor) -> Tensor:
    """(B, rows, columns), with rows ≤ columns. Newton-Schulz iterations take the larger singular values to about 1."""
    a, b, c = _QUINTIC
    dtype, x = x.dtype, x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if x.is_cuda and pick_dtype(x.device) == torch.bfloat16:  # fp32 has no tensor cores
        x = x.bfloat16()
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(dtype)
