"""`PlayerModel`'s objectives, which need no labels: a contrastive one for style, and the next event for state.

Masked events are a third, which is off by default.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperkit.players.embedding.histories import Histories, HistoryTokenizer
from paperkit.players.embedding.network import EncoderShape, Events, PlayerEncoder
from paperkit.runtime.checkpoints import save_weights
from paperkit.runtime.devices import to_device
from paperkit.runtime.distributed import ProcessGroup
from paperkit.tokenizers.arrays import offsets_of, owners_of, spans
from paperkit.training.batching import fixed_subset
from paperkit.training.spec import RunSpec
from paperkit.training.task import Batch

WINDOWS = 64  # of a step's players, those whose next events are predicted
_MOST_TYPES, _WAITS = 64, 8
_SHARE, _MOST_VALUES, _WIDTH = 0.25, 512, 128  # of the masked objective


@dataclass(frozen=True, kw_only=True)
class Pretraining:
    """`PlayerModel`'s objectives, each with its weight in the loss."""

    contrastive: float = 1.0  # tell which two samples of events come from the two parts of one history
    next_event: float = 0.5  # predict the next event's type, and the wait for it
    masked: float = 0.0  # restore hidden events from those around them
    events: int = 32  # in one contrastive sample
    temperature: float = 0.06
    scored: int | None = 1024  # the most players that score a model

    def network(self, shape: EncoderShape, folder: Path) -> PlayerEncoder:
        return shape.build(HistoryTokenizer.load(folder))

    def task(self, spec: RunSpec, device: torch.device, group: ProcessGroup) -> "SelfSupervised":
        return SelfSupervised(Histories(spec.data), spec.model, self, spec.seed, device, group)


class SelfSupervised:
    held_out = ("tune",)
    is_divisible = False  # each player is contrasted with all the others of the batch

    def __init__(
        self,
        histories: Histories,
        shape: EncoderShape,
        objective: Pretraining,
        seed: int,
        device: torch.device,
        group: ProcessGroup,
    ) -> None:
        self.histories, self.objective, self.seed, self.device, self.group = histories, objective, seed, device, group
        self.encoder = PlayerEncoder(shape, histories.tokenizer)
        self.types = min(len(histories.tokenizer.tables[0].values), _MOST_TYPES) + 1
        self.project = nn.Sequential(nn.Dropout(shape.dropout), nn.Linear(self.encoder.style_width, shape.contrasted))
        self.next_event_head = nn.Linear(shape.state, self.types + _WAITS + 1)
        self.masked_heads = [MaskedEventHead(self.encoder, histories.tokenizer)] if objective.masked else []
        self.model = nn.ModuleList([self.encoder, self.project, self.next_event_head, *self.masked_heads]).to(device)
        self.fit = with_two_events(histories, "fit")
        self.samples = len(self.fit)

    def batch(self, samples: np.ndarray, epoch: int) -> Batch:
        windows = WINDOWS if self.objective.contrastive else len(samples)  # they get the work that it would take
        return self._batch(self.fit[samples], np.random.default_rng([self.seed, epoch, samples[0]]), windows)

    def score(self, split: str, most: int | None) -> dict[str, Any]:
        players = fixed_subset(with_two_events(self.histories, split), most)
        batch = self._batch(players, np.random.default_rng(0), windows=len(players))
        return {"loss": self.group.all_reduce(batch.loss()).item() / self.group.world_size / len(players)}

    def save(self, folder: Path) -> None:
        save_weights(self.encoder, folder / "model.safetensors")
        self.histories.tokenizer.save(folder)

    def _batch(self, players: np.ndarray, rng: np.random.Generator, windows: int) -> Batch:
        tokens = self.histories.tokens
        starts, lengths = tokens.offsets[players], tokens.offsets[players + 1] - tokens.offsets[players]
        cuts = (lengths * rng.uniform(0.3, 0.7, len(players))).round().astype(np.int64).clip(1, lengths - 1)
        parts = Events.drawn(
            tokens, np.append(starts, starts + cuts), np.append(cuts, lengths - cuts), self.objective.events, rng
        )
        starts, lengths = starts[:windows], lengths[:windows]
        sizes = (lengths - 1).clip(max=self.encoder.shape.recent)
        starts = starts + rng.integers(lengths - sizes)
        window, following = (Events.at(tokens, spans(starts + ahead, sizes), sizes) for ahead in (0, 1))
        hidden = choose_masked(sizes, rng) if self.objective.masked else None
        return Batch(len(players), partial(self._loss, parts, window, following, hidden))

    def _loss(self, parts: Events, window: Events, following: Events, hidden: np.ndarray | None) -> Tensor:
        weights = self.objective
        # With no weight it still runs, since the style is scaled by the statistics of these samples.
        with nullcontext() if weights.contrastive else torch.no_grad():
            loss = weights.contrastive * self._contrastive(parts)
        if weights.next_event:
            loss = loss + weights.next_event * self._next_event(window, following)
        for masked_heads in self.masked_heads:
            loss = loss + weights.masked * masked_heads(self.encoder, window, hidden)
        return len(parts.lengths) // 2 * loss

    def _contrastive(self, parts: Events) -> Tensor:
        """InfoNCE. Row i and row i + B are the earlier and the later part of one history."""
        z = F.normalize(self.project(self.encoder.norm(self._means(parts))).float(), dim=1)
        scores = (z @ z.T / self.objective.temperature).fill_diagonal_(-1e4)
        return F.cross_entropy(scores, torch.arange(len(z), device=self.device).roll(len(z) // 2))

    def _means(self, parts: Events) -> Tensor:
        """Each rank computes its own rows. Their gradient is scaled up, since the ranks will average it."""
        first, last = self._share(parts)
        local = self.encoder.means(parts.between(first, last))
        if last - first == len(parts.lengths):
            return local
        local = F.pad(local, (0, 0, first, len(parts.lengths) - last))
        return self.group.all_reduce(local.detach().clone()) + self.group.world_size * (local - local.detach())

    def _share(self, events: Events) -> tuple[int, int]:
        """This rank's first and last sample: all of them, if there are too few to go round."""
        count, rank, size = len(events.lengths), self.group.rank, self.group.world_size
        return (0, count) if count < size else (count * rank // size, count * (rank + 1) // size)

    def _next_event(self, window: Events, following: Events) -> Tensor:
        """Weighted so that the mean over the ranks is the mean over all the events."""
        first, last = self._share(window)
        local = self._next_event_loss(window.between(first, last), following.between(first, last))
        if last - first == len(window.lengths):
            return local
        return local * float(self.group.world_size * window.lengths[first:last].sum() / window.lengths.sum())

    def _next_event_loss(self, window: Events, following: Events) -> Tensor:
        kind = following.categories[:, 0].astype(np.int64) - self.histories.tokenizer.tables[0].first
        wait = np.where(following.opens, _WAITS, (following.ranks[:, 0] * _WAITS).astype(np.int64).clip(max=_WAITS - 1))
        logits = self.next_event_head(self.encoder.states(window)).float().split([self.types, _WAITS + 1], dim=1)
        truths = (to_device(truth, self.device) for truth in (np.where(kind < self.types, kind, 0), wait))
        return torch.stack([F.cross_entropy(*pair) for pair in zip(logits, truths, strict=True)]).sum()


def with_two_events(histories: Histories, split: str) -> np.ndarray:
    """Only they have two parts to match, and a next event."""
    players = histories.tokens.in_split(split)
    return players[histories.tokens.lengths[players] > 1]


def choose_masked(lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows to hide: at least one."""
    lots = rng.random(lengths.sum())
    return np.flatnonzero(lots <= max(_SHARE, lots.min()))


class MaskedEventHead(nn.Module):
    """A masked event has no values. This restores them from the window's style, and the states at and after it."""

    def __init__(self, encoder: PlayerEncoder, tokenizer: HistoryTokenizer) -> None:
        super().__init__()
        rows = tokenizer.commonest_rows(_MOST_VALUES)
        self.values, self.columns = len(rows), np.full(tokenizer.rows, len(rows))  # the last column takes the rest
        self.columns[rows] = np.arange(len(rows))
        inputs, outputs = encoder.style_width + 2 * encoder.shape.state, len(rows) + len(tokenizer.scales)
        self.head = nn.Sequential(nn.Linear(inputs, _WIDTH), nn.ReLU(), last := nn.Linear(_WIDTH, outputs))
        nn.init.constant_(last.bias[: len(rows)], -3.0)  # most values are absent from most events

    def forward(self, encoder: PlayerEncoder, window: Events, hidden: np.ndarray) -> Tensor:
        """The mean loss of a hidden event: cross-entropy on which values it has, and squared error on its numbers."""
        shown = replace(window, categories=window.categories.copy(), ranks=window.ranks.copy())
        shown.categories[hidden], shown.ranks[hidden] = 0, np.nan
        style, states, owners = encoder.means(shown), encoder.states(shown), owners_of(window.lengths)[hidden]
        after = np.minimum(hidden + 1, offsets_of(window.lengths)[owners + 1] - 1)
        sources = ((F.layer_norm(style, style.shape[1:]), owners), (states, hidden), (states, after))
        outputs = self.head(torch.cat([x.index_select(0, to_device(at, x.device)) for x, at in sources], 1)).float()

        present = np.zeros((len(hidden), self.values + 1), np.float32)
        np.put_along_axis(present, self.columns[window.categories[hidden]], 1, axis=1)
        truth, ranks = (to_device(array, style.device) for array in (present[:, :-1], window.ranks[hidden]))
        errors = (outputs[:, self.values :] - 12**0.5 * (ranks.nan_to_num() - 0.5)) * ranks.isfinite()  # variance 1
        loss = F.binary_cross_entropy_with_logits(outputs[:, : self.values], truth, reduction="sum")
        return (loss + errors.square().sum() / 2) / len(hidden)
