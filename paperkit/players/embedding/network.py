"""`PlayerModel`'s network. One token an event, as in Structformer, feeds two summaries of a history.

The style is the mean of a per-event MLP, and forgets order. The state is a GRU's over the latest events.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperkit.players.embedding.histories import DAY, HistoryTokenizer
from paperkit.runtime.devices import to_device
from paperkit.tokenizers.arrays import TokenArrays, offsets_of, owners_of, spans

_FREQUENCIES = np.pi * np.array([1, 2, 4], np.float32)  # of the Fourier features of a number's quantile
_TURNS_A_DAY = np.array([1, 1 / 7, 2, 3, 4, 6, 24, 48, 2 / 7, 3 / 7])
_JITTER, _HIDDEN = 0.04, 0.1  # in training: the noise on ranks, and the share of field values left out
_EVENTS_TOGETHER = 16_384


@dataclass(frozen=True, kw_only=True)
class EncoderShape:
    category_width: int = 32
    width: int = 96  # of an event's token
    pooled: int = 256
    contrasted: int = 64
    state: int = 48
    recent: int = 24  # the events that the state reads
    dropout: float = 0.1

    def build(self, features: HistoryTokenizer, outputs: int = 0) -> "PlayerEncoder":
        """It has no head: `Pretraining` and fine-tuning each add their own."""
        return PlayerEncoder(self, features)

    def __str__(self) -> str:
        return f"{self.width}-{self.pooled}, state {self.state}"


@dataclass(frozen=True)
class Events:
    """The N events of B samples, end to end, on the host."""

    lengths: np.ndarray
    categories: np.ndarray  # (N, slots)
    ranks: np.ndarray  # (N, numbers)
    opens: np.ndarray
    seconds: np.ndarray
    gates: Tensor | None = None  # (N, slots + numbers): each value, from missing at 0 to whole at 1

    @classmethod
    def at(cls, tokens: TokenArrays, rows: np.ndarray, lengths: np.ndarray) -> Self:
        return cls(lengths, *(tokens[name][rows] for name in ("categories", "ranks", "opens", "seconds")))

    @classmethod
    def ending(cls, tokens: TokenArrays, ends: np.ndarray, lengths: np.ndarray) -> Self:
        return cls.at(tokens, spans(ends - lengths, lengths), lengths)

    @classmethod
    def drawn(
        cls, tokens: TokenArrays, starts: np.ndarray, lengths: np.ndarray, most: int, rng: np.random.Generator
    ) -> Self:
        """Up to `most` events spread over each stretch, with noise, so that no player is learnt by heart."""
        taken = lengths.clip(max=most)
        places = (spans(np.zeros_like(taken), taken) + rng.random(taken.sum())) * np.repeat(lengths / taken, taken)
        events = cls.at(tokens, np.repeat(starts, taken) + places.astype(np.int64), taken)
        events.ranks[:] += _JITTER * rng.standard_normal(events.ranks.shape, np.float32)
        events.categories[:, 1:] *= rng.random(events.categories[:, 1:].shape, np.float32) > _HIDDEN
        return events

    def between(self, first: int, last: int) -> Self:
        """Those of the samples `first:last`."""
        rows = slice(*offsets_of(self.lengths)[[first, last]])
        return type(self)(
            self.lengths[first:last], self.categories[rows], self.ranks[rows], self.opens[rows], self.seconds[rows]
        )


class PlayerEncoder(nn.Module):
    def __init__(self, shape: EncoderShape, tokenizer: HistoryTokenizer) -> None:
        super().__init__()
        self.shape, self.style_width = shape, shape.pooled + 2 * len(_TURNS_A_DAY)
        self.tables = nn.EmbeddingBag(tokenizer.rows, shape.category_width, mode="sum")
        nn.init.normal_(self.tables.weight, std=0.3)
        numbers = len(tokenizer.scales) * (1 + 2 * len(_FREQUENCIES))
        self.token = nn.Linear(shape.category_width + numbers + 1, shape.width)
        self.lift = nn.Linear(shape.width, shape.pooled)
        self.norm = nn.BatchNorm1d(self.style_width)
        self.gru = nn.GRU(shape.width + 4, shape.state, batch_first=True)

    def style(self, events: Events) -> Tensor:
        """(B, style width)"""
        return self.norm(self.means(events))

    def means(self, events: Events) -> Tensor:
        """The style, before it is scaled by the statistics of all players."""
        return self._sums(events) / self._here(events.lengths)[:, None]

    def states(self, events: Events) -> Tensor:
        """(N, state): what the GRU holds after each event."""
        x = torch.cat([self._tokens(events), self._clock(events, frequencies=2)], dim=1)
        is_short = 4 * events.lengths <= events.lengths.max()
        if is_short.mean() < 0.5:
            return self._recur(x, events.lengths)
        # In a casual game most histories are a few events, and padding them to the longest would be most of the work.
        order = np.repeat(is_short, events.lengths).argsort(kind="stable")
        long, short = events.lengths[~is_short], events.lengths[is_short]
        parts = x.index_select(0, self._here(order)).split([int(long.sum()), int(short.sum())])
        return torch.cat([*map(self._recur, parts, (long, short))]).index_select(0, self._here(order.argsort()))

    def state(self, events: Events) -> Tensor:
        """(B, state)"""
        return self.states(events).index_select(0, self._here(offsets_of(events.lengths)[1:] - 1))

    def latest(self, tokens: TokenArrays, samples: np.ndarray) -> Events:
        return Events.ending(tokens, tokens.offsets[samples + 1], tokens.lengths[samples].clip(max=self.shape.recent))

    @torch.no_grad()
    def summarise(self, tokens: TokenArrays) -> tuple[Tensor, Tensor]:
        """Every sample's style over all its events, a chunk at a time, and its state."""
        self.eval()
        owners, count = owners_of(tokens.lengths), len(tokens.lengths)
        sums = self.lift.weight.new_zeros(count, self.style_width)
        for start in range(0, len(owners), _EVENTS_TOGETHER):
            chunk = owners[start : start + _EVENTS_TOGETHER]
            events = Events.at(tokens, start + np.arange(len(chunk)), np.bincount(chunk - chunk[0]))
            sums[chunk[0] : chunk[-1] + 1] += self._sums(events)
        alike = tokens.lengths.clip(max=self.shape.recent).argsort(kind="stable")  # so that little is padding
        states = [self.state(self.latest(tokens, some)) for some in np.array_split(alike, 1 + count // 1024)]
        return self.norm(sums / self._here(tokens.lengths)[:, None]), torch.cat(states)[self._here(alike.argsort())]

    def _recur(self, x: Tensor, lengths: np.ndarray) -> Tensor:
        B, T = len(lengths), int(lengths.max())
        places = self._here(spans(T * np.arange(B), lengths))
        padded = x.new_zeros(B * T, x.shape[1]).index_copy(0, places, x)  # padding follows, so it changes nothing
        return self.gru(padded.view(B, T, -1))[0].flatten(0, 1).index_select(0, places)

    def _sums(self, events: Events) -> Tensor:
        # The clock joins after the MLP. Inside it, dates let the network tell training players apart by rote.
        owners = self._here(owners_of(events.lengths))
        parts = (F.relu_(self.lift(self._tokens(events))), self._clock(events, len(_TURNS_A_DAY)))
        return torch.cat([x.new_zeros(len(events.lengths), x.shape[1]).index_add(0, owners, x) for x in parts], dim=1)

    def _tokens(self, events: Events) -> Tensor:
        """(N, width). A number enters as Fourier features of its quantile, and as zeros where it is missing."""
        filled, weights = events.categories > 0, None
        angles = self._here(events.ranks[:, :, None] * _FREQUENCIES)  # (N, numbers, frequencies)
        known = self._here(np.isfinite(events.ranks)[:, :, None]).float()
        numbers = [angles.sin().nan_to_num_(), angles.cos().nan_to_num_(), known]
        if events.gates is not None:
            of_slots, of_numbers = events.gates.split([filled.shape[1], events.ranks.shape[1]], dim=1)
            weights, numbers = of_slots[self._here(filled)], [x * of_numbers[:, :, None] for x in numbers]
        rows, firsts = self._here(events.categories[filled]).long(), self._here(offsets_of(filled.sum(1))[:-1])
        opens = self._here(events.opens[:, None]).float()
        return F.relu_(
            self.token(torch.cat([self.tables(rows, firsts, weights), *(x.flatten(1) for x in numbers), opens], 1))
        )

    def _clock(self, events: Events, frequencies: int) -> Tensor:
        turns = (events.seconds % (7 * DAY) / DAY).astype(np.float32)[:, None] * _TURNS_A_DAY[:frequencies].astype(
            np.float32
        )
        angles = 2 * torch.pi * self._here(turns)
        return torch.cat([angles.sin(), angles.cos()], dim=1)

    def _here(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.lift.weight.device)
