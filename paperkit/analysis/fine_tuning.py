"""A paper's encoder as a model of whole players: frozen, or fine-tuned on yes-or-no labels."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch import Tensor, nn
from torch.nn import functional as F

from paperkit.errors import PaperkitError, listing
from paperkit.events.log import EventLog
from paperkit.runtime.devices import pick_device, threads, to_device
from paperkit.tokenizers.arrays import Blocks, TokenArrays, chunks, offsets_of, owners_of, spans
from paperkit.tokenizers.datasets import Documents, Sessions
from paperkit.tokenizers.text import with_cls
from paperkit.training.loop import Loop
from paperkit.training.masked_lm import MaskedTokens
from paperkit.training.runs import Run
from paperkit.training.spec import Optimisation
from paperkit.training.task import Batch

_SESSIONS, _WORDS = 6, 1024  # the latest of a player's that are read
_PLAYERS_TOGETHER = 16
_TUNING = Optimisation(
    rate=3e-4,
    decay=0.01,
    batch=12,
    epochs=8,
    optimiser="muon",
    max_grad_norm=1.0,
    warmup=0.1,
    cooldown=0.6,
    evaluations=5,
)


@dataclass(frozen=True)
class RecentPlay:
    """Each player's latest sessions for a Structformer, or latest blocks of text for a player2vec."""

    tokens: TokenArrays
    pieces: Blocks  # the sessions or blocks, player by player
    counts: pd.Series  # of pieces, by player

    @classmethod
    def of(cls, run: Run, log: EventLog) -> Self:
        """In the tokens of this run."""
        is_text = isinstance(run.spec.objective, MaskedTokens)
        tokenizer = (Documents if is_text else Sessions)(run.spec.data).tokenizer
        tokens = TokenArrays.of(*map(tokenizer.encode, (log if is_text else log.played()).partitions()))
        pieces, owners = Blocks(tokens.offsets[:-1], tokens.lengths), tokens.samples["player"].to_pandas()
        if is_text:
            size = run.spec.model.block - 1
            pieces = pieces.last(size * max(1, _WORDS // size))
            return cls(tokens, pieces.cut(size), pd.Series(-(-pieces.lengths // size), owners))
        latest = np.flatnonzero(owners.groupby(owners).cumcount(ascending=False) < _SESSIONS)
        pieces = replace(pieces, lengths=pieces.lengths.clip(max=run.spec.model.positions - 1))[latest]
        return cls(tokens, pieces, owners[latest].value_counts(sort=False))

    def __str__(self) -> str:
        return f"last {_WORDS:,} tokens or so" if "ids" in self.tokens.arrays else f"last {_SESSIONS} sessions"

    def pooled(self, encoder: Any, players: pd.Index) -> Tensor:
        """(B, 2 D): the mean of the last layer at [CLS], and its mean at all other tokens."""
        device, places = next(encoder.parameters()).device, self.counts.index.get_indexer(players)
        if (places < 0).any():
            raise PaperkitError(
                f"The log has no play by {listing(players[places < 0], 5)}, so there is nothing to pool."
            )
        counts = self.counts.to_numpy()[places]
        pieces = self.pieces[spans(offsets_of(self.counts.to_numpy())[places], counts)]
        if "ids" in self.tokens.arrays:
            ids = with_cls(self.tokens["ids"][pieces.rows].astype(np.int64), pieces.lengths)
            states = encoder.encode(to_device(ids, device), pieces.lengths + 1)
        else:
            inputs = (to_device(self.tokens[name][pieces.rows], device) for name in ("categories", "numbers"))
            states = encoder.encode(*inputs, pieces.lengths)
        is_event = with_cls(np.ones(pieces.lengths.sum(), np.int64), pieces.lengths, 0)
        groups = 2 * np.repeat(owners_of(counts), pieces.lengths + 1) + is_event
        sums = states.new_zeros(2 * len(players), states.shape[1]).index_add(0, to_device(groups, device), states)
        return (sums / to_device(np.bincount(groups), device)[:, None]).view(len(players), -1)

    @torch.no_grad()
    def embed(self, encoder: nn.Module, players: pd.Index) -> pd.DataFrame:
        encoder.eval()
        with threads(1):  # these batches are too small to share
            some = (self.pooled(encoder, players[part]) for part in chunks(np.arange(len(players)), _PLAYERS_TOGETHER))
            return pd.DataFrame(torch.cat(list(some)).cpu().numpy(), players)

    def fine_tune(
        self, encoder: nn.Module, labels: pd.DataFrame, extras: pd.DataFrame, asked: pd.Index, steps: int, seed: int
    ) -> pd.DataFrame:
        """The `asked` players' log-odds, from a copy of the encoder with an output for each column of `labels`.

        A label may be NaN. `extras` are counts and lengths of time by player, which join the pooled vector.
        """
        task = _FineTuning(self, deepcopy(encoder), labels, np.log1p(extras.clip(lower=0)), seed)
        start, start_loss = deepcopy(task.model.state_dict()), task.score("tune", None)["loss"]
        with threads(1):
            loop = Loop(task, replace(_TUNING, most_steps=steps), pick_device(), torch.float32)
            curve = loop.run(seed, lambda share: None)["curve"]
        if not any(point["tune_loss"] < start_loss for point in curve):  # the first weights are a checkpoint too
            task.model.load_state_dict(start)
        return pd.DataFrame(task.predict(asked).cpu().numpy(), asked, labels.columns)


class _Classifier(nn.Module):
    def __init__(self, encoder: Any, features: np.ndarray, tasks: int) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(features.shape[1], tasks)
        self.hidden_matrices = encoder.hidden_matrices
        self.mean, self.sd = (nn.Buffer(torch.tensor(m)) for m in (features.mean(axis=0), features.std(axis=0) + 0.01))

    def forward(self, features: Tensor) -> Tensor:
        return self.head((features - self.mean) / self.sd)


class _FineTuning:
    """The head starts as a linear probe, so that its first gradients do not wreck the encoder (Kumar et al., 2022).

    A fifth of the labelled players choose the probe's penalty, and the checkpoint.
    """

    held_out = ("tune",)

    def __init__(self, play: RecentPlay, encoder: Any, labels: pd.DataFrame, extras: pd.DataFrame, seed: int) -> None:
        self.play, self.labels, self.extras = play, labels, extras.astype(np.float32)
        order = labels.sample(frac=1, random_state=seed).sort_values(list(labels), kind="stable").index
        self.tune = order[2::5]  # sorted by label, so both sides of each task are there
        self.fit = order.difference(self.tune)
        self.samples = len(self.fit)
        features = play.embed(encoder, labels.index).join(self.extras)
        self.model = model = _Classifier(encoder, features.to_numpy(), labels.shape[1])
        scaled = (features - model.mean.numpy()) / model.sd.numpy()
        for place, task in enumerate(labels):
            probe = self._probe(scaled, labels[task].dropna())
            model.head.weight.data[place] = torch.tensor(probe.coef_[0])
            model.head.bias.data[place] = probe.intercept_.item()
        model.to(pick_device())

    def _probe(self, features: pd.DataFrame, known: pd.Series) -> LogisticRegression:
        fit, tune = (
            (features.loc[own].to_numpy(), known[own])
            for own in (known.index.intersection(part) for part in (self.fit, self.tune))
        )
        probes = [LogisticRegression(C=C, max_iter=1000).fit(*fit) for C in (0.003, 0.01, 0.03, 0.1, 0.3, 1)]
        return min(probes, key=lambda probe: log_loss(tune[1], probe.predict_proba(tune[0]), labels=[0, 1]))

    def batch(self, samples: np.ndarray, epoch: int) -> Batch:
        players = self.fit[samples]
        return Batch(len(players), lambda: self._loss(self._forward(players), players))

    def score(self, split: str, most: int | None) -> dict[str, Any]:
        return {"loss": self._loss(self.predict(self.tune), self.tune) / len(self.tune)}

    @torch.no_grad()
    def predict(self, players: pd.Index) -> Tensor:
        features = self.play.embed(self.model.encoder, players).join(self.extras)
        return self.model(to_device(features.to_numpy(copy=True), self.model.mean.device))

    def _forward(self, players: pd.Index) -> Tensor:
        pooled = self.play.pooled(self.model.encoder, players)
        extras = to_device(self.extras.loc[players].to_numpy(copy=True), pooled.device)
        return self.model(torch.cat([pooled, extras], dim=1))

    def _loss(self, outputs: Tensor, players: pd.Index) -> Tensor:
        targets = to_device(self.labels.loc[players].to_numpy(np.float32, copy=True), outputs.device)
        losses = F.binary_cross_entropy_with_logits(outputs, targets.nan_to_num(), reduction="none")
        return (losses * targets.isfinite()).sum()
