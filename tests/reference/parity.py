"""What "the same" means for a network and its plain version."""

import torch


def gradients(model, outputs, probe):
    weights = dict(model.named_parameters())
    return dict(
        zip(weights, torch.autograd.grad(outputs, [*weights.values()], probe, materialize_grads=True), strict=True)
    )


def assert_same_outputs_and_gradients(model, ours, theirs, stock=None):
    """`stock` is the plain version, where it has weights of its own: it gives `model`'s names to its gradients."""
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    probe = torch.randn_like(ours)
    expected = stock.renamed(gradients(stock, theirs, probe)) if stock else gradients(model, theirs, probe)
    torch.testing.assert_close(gradients(model, ours, probe), expected, atol=2e-3, rtol=1e-3)
