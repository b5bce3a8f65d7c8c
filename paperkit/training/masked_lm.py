"""player2vec's objective: predict masked tokens."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from transformers import PreTrainedTokenizerFast

from paperkit.models.configs import LongformerShape
from paperkit.models.longformer import Longformer
from paperkit.models.packing import to_device
from paperkit.tokenizers.datasets import Documents
from paperkit.tokenizers.text import SPECIALS, Role
from paperkit.training.batching import Blocks, chunks, with_cls
from paperkit.training.masking import (
    MaskedText,
    fixed_passages,
    jitter_events,
    mask_blocks,
    mask_for_scoring,
    whole_documents,
)
from paperkit.training.spec import MaskedTokens
from paperkit.training.task import Batch
from paperkit.training.teams import Team

_SCORED_TOGETHER = 4096  # tokens


class MaskedLM:
    def __init__(
        self,
        documents: Documents,
        shape: LongformerShape,
        objective: MaskedTokens,
        seed: int,
        device: torch.device,
        team: Team,
    ) -> None:
        self.documents, self.objective, self.seed, self.device, self.team = documents, objective, seed, device, team
        self.model = Longformer.build(shape, documents.tokenizer.tokenizer.get_vocab_size()).to(device)
        self.blocks = whole_documents(documents, "fit").cut(shape.block - 1)
        self.samples = len(self.blocks)
        # The paper has no tune players, and keeps the last weights.
        self.held_out = ("tune", "validation") if len(documents.tokens.in_split("tune")) else ("validation",)

    def batch(self, samples: np.ndarray, epoch: int) -> Batch:
        text = mask_blocks(self.documents, self.blocks[samples], self.objective.share, (self.seed, epoch + 1))
        if self.objective.jitter:
            text = jitter_events(text, self.objective.jitter, np.random.default_rng([self.seed, epoch, samples[0]]))
        ids, lengths, masked, truth = self._inputs(text)
        device = self.device
        return Batch(
            len(truth), lambda: self.model.loss(to_device(ids, device), lengths, masked, to_device(truth, device))
        )

    def score(self, split: str, most: int | None) -> dict[str, Any]:
        passages = fixed_passages(self.documents, split, self.objective, most)
        samples, scores = [np.zeros(0, np.int64)], [np.zeros((0, 2), np.float32)]
        together = max(1, int(_SCORED_TOGETHER / passages.lengths.mean()))
        for some in chunks(np.arange(len(passages)), together)[self.team.mine]:
            text = mask_for_scoring(self.documents, passages[some], self.objective)
            ids, lengths, masked_rows, hidden = self._inputs(text)
            logits = self.model(to_device(ids, self.device), lengths, masked_rows).float()
            truth = to_device(hidden, self.device)
            losses, correct = F.cross_entropy(logits, truth, reduction="none"), logits.argmax(dim=1) == truth
            samples.append(passages[some].rows[text.chosen])
            scores.append(torch.stack([losses, correct], dim=1).cpu().numpy())
        rows, outputs = self.team.joined(np.concatenate(samples), np.concatenate(scores))
        roles, loss = self.documents.tokens["roles"][rows], outputs[:, 0].sum(dtype=float) / max(len(rows), 1)
        masked, right = (np.bincount(roles, weights, len(Role)).tolist() for weights in (None, outputs[:, 1]))
        return {"loss": float(loss), "masked": masked, "correct": right, "samples": rows, "outputs": outputs}

    def _inputs(self, text: MaskedText) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The ids and lengths of blocks with [CLS], the masked rows, and what they hide."""
        lengths = Blocks(text.lengths, text.lengths).cut(self.model.block - 1).lengths
        masked = np.flatnonzero(with_cls(text.chosen, lengths, False))
        return with_cls(text.shown, lengths), lengths + 1, masked, text.truth[text.chosen]

    def save(self, folder: Path) -> None:
        """A folder that `AutoModelForMaskedLM` and `AutoTokenizer` open."""
        self.model.save(folder)
        self.documents.tokenizer.save(folder)
        specials = {f"{token.strip('[]').lower()}_token": token for token in SPECIALS}
        words = self.documents.tokenizer.tokenizer
        PreTrainedTokenizerFast(tokenizer_object=words, model_max_length=self.model.block, **specials).save_pretrained(
            folder
        )
