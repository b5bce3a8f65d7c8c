"""How long a profile will train on this machine, from its arithmetic and the machine's matrix-product speed."""

import time

import torch

from paperkit.models.configs import StructformerShape
from paperkit.papers.player2vec import Player2Vec
from paperkit.papers.structformer import BehaviorStructformer
from paperkit.runtime.devices import pick_device, pick_dtype

_SHARE_OF_PEAK = 0.3  # assumed: training also normalises, gathers, evaluates and waits
_TRAINING = 6  # operations for each weight and token, forward and backward


def player2vec_seconds(recipe: Player2Vec, tokens: float) -> float:
    # A layer has 12 D² weights in use, and its attention costs as much as 2 D for each key in the window.
    weights = sum(s.layers * s.width * (12 * s.width + 2 * s.windows[-1]) for s in recipe.sizes.values())
    passes = len(recipe.seeds) * (recipe.optimisation.epochs or 1)
    return _TRAINING * weights * tokens * (1 - recipe.validation) * passes / _speed(recipe.optimisation.precision)


def structformer_seconds(recipe: BehaviorStructformer, events: float) -> float:
    # The last layer computes [CLS] alone, which leaves W: about D² an event. The MLPs are negligible beside these.
    shapes = (shape for shape in recipe.networks.values() if isinstance(shape, StructformerShape))
    weights = sum(s.width * ((s.layers - 1) * (4 * s.width + 2 * s.feed_forward) + s.width) for s in shapes)
    passes = 3 * len(recipe.seeds) * (recipe.optimisation.epochs or 1)  # three objectives
    fitted = events * (1 - recipe.validation) * (1 - recipe.tune)
    return _TRAINING * weights * fitted * passes / _speed(recipe.optimisation.precision)


def _speed(precision: str) -> float:
    """Operations a second."""
    device = pick_device()
    size = 8192 if device.type == "cuda" else 1024
    matrix = torch.rand(size, size, device=device, dtype=pick_dtype(device, precision))
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()  # waits for the device
        seconds.append(time.perf_counter() - started)
    return _SHARE_OF_PEAK * 2 * size**3 / min(seconds)
