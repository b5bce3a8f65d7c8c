"""Muon (Jordan et al., 2024): momentum, made nearly orthogonal, so that a matrix learns as fast in every direction.

`torch.optim.Muon` computes in bf16, one matrix at a time. On a CPU without bf16 that takes longer than all the rest
of a step, and on a GPU it launches some thirty kernels a matrix. This one takes all the matrices of a shape at once.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from paperkit.errors import PaperkitError
from paperkit.runtime.devices import pick_dtype

_MOMENTUM = 0.9
_ITERATIONS = 3  # the usual five train these small matrices no better
_QUINTIC = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """Muon on `matrices`, and AdamW on the other weights, with one learning rate and one weight decay."""

    _step_supports_amp_scaling = True  # so `GradScaler` reports an overflow in `found_inf`, and waits for no GPU

    def __init__(self, weights: Iterable[Tensor], matrices: list[Any], lr: Tensor, betas: Any, decay: float) -> None:
        if any(matrix.ndim < 2 for matrix in matrices):
            raise PaperkitError("hidden_matrices() has a vector, such as a bias. Muon takes only matrices and kernels.")
        hidden = dict.fromkeys(matrices)
        groups = [{"params": [*hidden]}, {"params": [weight for weight in weights if weight not in hidden]}]
        # With `fused`, loading a state puts AdamW's step counts on the weights' device.
        super().__init__(groups, {"lr": lr, "betas": betas, "weight_decay": decay, "fused": True})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """The gradients must be unscaled already. A step that overflowed changes nothing."""
        for update, group in zip((self._muon, self._adamw), self.param_groups, strict=True):
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                update(weights, [weight.grad for weight in weights], group, getattr(self, "found_inf", None))

    def _muon(self, weights: list[Tensor], gradients: list[Tensor], group: Any, overflow: Tensor | None) -> None:
        momenta, rate = self._state(weights, "momentum"), group["lr"]
        if overflow is not None:
            gradients = [torch.where(overflow > 0, *pair) for pair in zip(momenta, gradients, strict=True)]
            rate = rate * (overflow == 0)
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        nesterov = torch._foreach_lerp(gradients, momenta, _MOMENTUM)
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])

        by_shape: dict[tuple[int, ...], list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight, update in zip(weights, nesterov, strict=True):
            matrix = weight.view(len(weight), -1)  # a convolution's kernel, by its outputs
            by_shape[tuple(matrix.shape)].append((matrix, update.flatten(1)))
        for shape, pairs in by_shape.items():
            matrices, updates = zip(*pairs, strict=True)
            # At this scale an update is as large as AdamW's, so one learning rate suits both (Liu et al., 2025).
            steps = orthogonalise(torch.stack(updates)) * (rate * (0.2 * max(shape) ** 0.5)).view(1, 1, 1)
            torch._foreach_sub_(matrices, steps.unbind())

    def _adamw(self, weights: list[Tensor], gradients: list[Tensor], group: Any, overflow: Tensor | None) -> None:
        means, squares, steps = (self._state(weights, name) for name in ("exp_avg", "exp_avg_sq", "step"))
        (beta1, beta2), shared = group["betas"], {name: group[name] for name in ("lr", "weight_decay")}
        settings = {"beta1": beta1, "beta2": beta2, "eps": 1e-8, "amsgrad": False, "maximize": False, **shared}
        adamw(weights, gradients, means, squares, [], steps, fused=True, found_inf=overflow, **settings)

    def _state(self, weights: list[Tensor], name: str) -> list[Tensor]:
        """Each weight's tensor of this name, which starts at zero."""
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = weight.new_zeros(() if name == "step" else weight.shape)
        return [self.state[weight][name] for weight in weights]


def orthogonalise(x: Tensor) -> Tensor:
    """(B, rows, columns). Newton-Schulz iterations take each matrix's larger singular values to about 1."""
    a, b, c = _QUINTIC
    if x.is_cuda and pick_dtype(x.device) == torch.bfloat16:  # fp32 has no tensor cores
        x = x.bfloat16()
    x, is_tall = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12), x.shape[1] > x.shape[2]
    for _ in range(_ITERATIONS):
        gram = x.mT @ x if is_tall else x @ x.mT  # the smaller of the two
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, x, polynomial, beta=a) if is_tall else torch.baddbmm(x, polynomial, x, beta=a)
    return x
