"""Structformer's objectives: from one session, predict how many its player has."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from paperkit.models.configs import Features, MLPShape, StructformerShape
from paperkit.models.mlp import MLP
from paperkit.models.packing import to_device
from paperkit.models.structformer import Structformer
from paperkit.tokenizers.arrays import offsets_of, spans
from paperkit.tokenizers.datasets import Sessions
from paperkit.tokenizers.structured import StructuredTokenizer
from paperkit.training.batching import chunks, fixed_subset, jittered
from paperkit.training.spec import SessionCount
from paperkit.training.targets import score_outputs, session_splits, session_targets
from paperkit.training.task import Batch
from paperkit.training.teams import Team
from paperkit.training.weights import save_weights

_SCORED_TOGETHER = 128  # sessions
_GAP = 0  # the column of the seconds since the previous event


def features_of(tokenizer: StructuredTokenizer) -> Features:
    slots = tuple(feature.slots for feature in tokenizer.categorical)
    return Features(rows=tokenizer.rows, slots=slots, numbers=len(tokenizer.numerical))


def build_network(shape: StructformerShape | MLPShape, features: Features, outputs: int) -> Structformer | MLP:
    return MLP(shape, features, outputs) if isinstance(shape, MLPShape) else Structformer(shape, features, outputs)


class Engagement:
    held_out = ("tune", "validation")

    def __init__(
        self,
        sessions: Sessions,
        shape: StructformerShape | MLPShape,
        objective: SessionCount,
        device: torch.device,
        team: Team,
    ) -> None:
        self.sessions, self.objective, self.device, self.team = sessions, objective, device, team
        self.targets, self.splits = session_targets(sessions, objective), session_splits(sessions, objective)
        self.lengths = sessions.tokens.lengths.clip(max=shape.positions - 1)
        self.fit = self.splits["fit"]
        self.samples = len(self.fit)
        self.model = build_network(shape, features_of(sessions.tokenizer), len(objective.cuts) + 1).to(device)
        if not objective.cuts:  # start at the mean, as the trees do
            torch.nn.init.constant_(self.model.head.bias, float(self.targets[self.fit].mean()))

    def batch(self, samples: np.ndarray, epoch: int) -> Batch:
        samples = self.fit[samples]
        inputs = self._inputs(samples, self.objective.jitter, epoch)
        return Batch(len(samples), partial(self._loss, inputs, self.targets[samples]))

    def score(self, split: str, most: int | None) -> dict[str, Any]:
        samples = fixed_subset(self.splits[split], most)
        order = self.lengths[samples].argsort(kind="stable")  # like lengths together make few, full attention groups
        mine = chunks(samples[order], _SCORED_TOGETHER)[self.team.mine]
        none = torch.zeros(0, len(self.objective.cuts) + 1, device=self.device)  # a member's share can be empty
        found = torch.cat([none, *(self._predict(*self._inputs(some)) for some in mine)]).cpu().numpy()
        samples, outputs = self.team.joined(np.concatenate([samples[:0], *mine]), found)
        return {**score_outputs(outputs, self.targets[samples]), "outputs": outputs, "samples": samples}

    def _loss(self, inputs: tuple[np.ndarray, ...], labels: np.ndarray) -> Tensor:
        outputs, targets = self._predict(*inputs), to_device(labels, self.device)
        if targets.is_floating_point():
            return F.mse_loss(outputs[:, 0], targets, reduction="sum")
        return F.cross_entropy(outputs, targets, reduction="sum")

    def _inputs(self, samples: np.ndarray, jitter: float = 0.0, epoch: int = 0) -> tuple[np.ndarray, ...]:
        tokens, lengths = self.sessions.tokens, self.lengths[samples]
        rows = spans(tokens.offsets[samples], lengths)
        if not (jitter or self.objective.shuffled):
            return tokens["categories"][rows], tokens["numbers"][rows], lengths
        rng = np.random.default_rng([epoch, samples[0]])
        moved = rows[jittered(lengths, np.inf if self.objective.shuffled else jitter, rng)]  # the same events
        numbers = tokens["numbers"][moved]
        if self.objective.shuffled:
            # An event's own gap tells what came before it, and the first event has none. So the gaps are shuffled
            # apart from the events, and the missing one stays first.
            firsts = offsets_of(lengths)[:-1]
            later = np.delete(rows, firsts)[jittered(lengths - 1, np.inf, rng)]
            numbers[:, _GAP] = tokens["numbers"][np.insert(later, firsts - np.arange(len(firsts)), rows[firsts]), _GAP]
        return tokens["categories"][moved], numbers, lengths

    def _predict(self, categories: np.ndarray, numbers: np.ndarray, lengths: np.ndarray) -> Tensor:
        return self.model(to_device(categories, self.device), to_device(numbers, self.device), lengths).float()

    def save(self, folder: Path) -> None:
        save_weights(self.model, folder / "model.safetensors")
        self.sessions.tokenizer.save(folder)
