"""A pretrained `PlayerEncoder`, trained on with labels."""

from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperkit.players.embedding.network import Events, PlayerEncoder
from paperkit.runtime.devices import threads, to_device
from paperkit.tokenizers.arrays import TokenArrays
from paperkit.training.loop import Loop
from paperkit.training.spec import Optimisation
from paperkit.training.task import Batch

_EVENTS = 48  # of a history, in one step
_STEP_EVENTS, _EXTRAS = 2500, 32
_STYLE = 0.2  # it has many features, and at full size they would overfit before the others were learnt


class FineTuned(nn.Module):
    """A mean over events cannot count them or see the clock run on, so `extras` has a few such measures."""

    def __init__(self, encoder: PlayerEncoder, extras: int, outputs: int) -> None:
        super().__init__()
        self.encoder = deepcopy(encoder)
        self.extras = nn.Sequential(nn.Linear(extras, _EXTRAS), nn.ReLU())
        self.head = nn.Linear(encoder.style_width + encoder.shape.state + _EXTRAS, outputs)
        nn.init.zeros_(self.head.weight)

    def forward(self, style: Tensor, state: Tensor, extras: np.ndarray) -> Tensor:
        features = torch.cat([_STYLE * style, state, self.extras(to_device(extras, style.device))], dim=1)
        return self.head(F.dropout(features, 0.1, self.training))

    @torch.no_grad()
    def of_events(self, tokens: TokenArrays) -> np.ndarray:
        """The head is linear, so the outputs are this plus `of_extras`. This part stays until the player comes back."""
        style, state = self.encoder.summarise(tokens)
        return F.linear(torch.cat([_STYLE * style, state], dim=1), self.head.weight[:, :-_EXTRAS]).cpu().numpy()

    @torch.no_grad()
    def of_extras(self, extras: np.ndarray) -> np.ndarray:
        hidden = self.extras(to_device(extras, self.head.weight.device))
        return F.linear(hidden, self.head.weight[:, -_EXTRAS:], self.head.bias).cpu().numpy()


class _Supervised:
    def __init__(
        self,
        model: FineTuned,
        tokens: TokenArrays,
        extras: np.ndarray,
        targets: np.ndarray,
        rows: np.ndarray,
        seed: int,
    ) -> None:
        self.model, self.tokens, self.extras, self.targets = model, tokens, extras, targets
        self.rows, self.samples, self.seed = rows, len(rows), seed

    def batch(self, samples: np.ndarray, epoch: int) -> Batch:
        rows, tokens, rng = self.rows[samples], self.tokens, np.random.default_rng([self.seed, epoch, samples[0]])
        drawn = Events.drawn(tokens, tokens.offsets[rows], tokens.lengths[rows], _EVENTS, rng)
        return Batch(len(rows), partial(self._loss, drawn, self.model.encoder.latest(tokens, rows), rows))

    def _loss(self, drawn: Events, latest: Events, rows: np.ndarray) -> Tensor:
        encoder = self.model.encoder
        encoder.norm.eval()  # its statistics are those of all players, labelled or not
        outputs = self.model(encoder.style(drawn), encoder.state(latest), self.extras[rows])
        targets = to_device(self.targets[rows], outputs.device)
        if targets.is_floating_point():
            return F.mse_loss(outputs[:, 0], targets.float(), reduction="sum")
        return F.cross_entropy(outputs, targets, reduction="sum")


def fine_tune(
    model: FineTuned,
    tokens: TokenArrays,
    extras: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    steps: int,
    seed: int,
) -> None:
    """Train on these `rows` of the samples. Whole-number targets are classes."""
    batch = int(np.clip(_STEP_EVENTS / tokens.lengths.clip(max=_EVENTS).mean(), 32, max(32, min(256, len(rows) / 12))))
    settings = Optimisation(
        rate=3e-3, decay=0.05, batch=batch, epochs=6, most_steps=steps, warmup=0.1, cooldown=0.7, evaluations=1
    )
    task = _Supervised(model, tokens, extras, targets, rows, seed)
    with threads(1):  # its steps are too small to share
        Loop(task, settings, model.head.weight.device, torch.float32).run(seed, lambda share: None)
