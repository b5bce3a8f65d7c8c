"""player2vec's objective (§3.3): masked language modelling. `mask_blocks` masks, and `MaskedLM.losses` is the loss.

torch is imported where it is used, since profiles name this objective in processes that have no need of torch.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from paperkit.errors import PaperkitError
from paperkit.models.configs import Features
from paperkit.tokenizers.arrays import Blocks, chunks, offsets_of, spans
from paperkit.tokenizers.datasets import Documents
from paperkit.tokenizers.text import MASK, SPECIALS, Role, TextTokenizer, with_cls
from paperkit.training.batching import fixed_subset, jittered
from paperkit.training.spec import RunSpec
from paperkit.training.task import Batch

if TYPE_CHECKING:
    import torch

    from paperkit.runtime.distributed import ProcessGroup

_VALIDATION_SEED = (0,)
_SCORED_TOGETHER = 2**12  # tokens


@dataclass(frozen=True, kw_only=True)
class MaskedTokens:
    """Validation is masked once, in passages that every model size cuts into its own blocks."""

    share: float = 0.15  # the masking probability
    passage: int  # tokens that are masked together for scoring
    scored: int | None = None  # a limit on the tokens that score a model, in passages; None is all
    jitter: float = 0.0  # in training, events are shuffled among neighbours up to this many places away

    def network(self, shape: Any, folder: Path) -> "torch.nn.Module":
        """Untrained, for the tokenizer in `folder`. A token is one categorical feature, and each word is a class."""
        if not (hasattr(shape, "block") and (folder / "text.json").exists()):
            raise PaperkitError(f"MaskedTokens needs documents, and a shape with a block length. It got {shape!r}.")
        words = TextTokenizer.load(folder).tokenizer.get_vocab_size()
        return shape.build(Features(rows=words, slots=(1,), numbers=0), outputs=words)

    def task(self, spec: RunSpec, device: "torch.device", group: "ProcessGroup") -> "MaskedLM":
        return MaskedLM(self, spec, device, group)


@dataclass(frozen=True)
class MaskedText:
    """Blocks end to end, without [CLS]."""

    lengths: np.ndarray
    original: np.ndarray  # the ids before masking
    input_ids: np.ndarray
    mask: np.ndarray  # the positions to predict
    roles: np.ndarray


def mask_blocks(documents: Documents, blocks: Blocks, share: float, seed: tuple[int, ...]) -> MaskedText:
    """Of the chosen tokens, 80% become [MASK], 10% a random word, and 10% stay.

    A block's mask depends on the seed and its place in the corpus, never on which blocks share its batch.
    """
    rows = blocks.rows
    original = documents.tokens["ids"][rows].astype(np.int64)
    draws = [
        np.random.default_rng([start, *seed]).random((3, n))
        for start, n in zip(blocks.starts, blocks.lengths, strict=True)
    ]
    choice, action, substitute = np.concatenate(draws, axis=1)
    choice[original < len(SPECIALS)] = np.inf  # [SEP] and [UNK] are never masked
    lowest = np.repeat(np.minimum.reduceat(choice, offsets_of(blocks.lengths)[:-1]), blocks.lengths)
    mask = np.isfinite(choice) & ((choice < share) | (choice == lowest))  # at least one a block
    words = documents.tokenizer.tokenizer.get_vocab_size() - len(SPECIALS)
    random_word = len(SPECIALS) + (substitute * words).astype(np.int64)
    input_ids = np.select([mask & (action < 0.8), mask & (action < 0.9)], [MASK, random_word], original)
    return MaskedText(blocks.lengths, original, input_ids, mask, documents.tokens["roles"][rows])


class MaskedLM:
    """The model takes (ids, lengths, masked rows), and returns the logits at those rows."""

    def __init__(self, objective: MaskedTokens, spec: RunSpec, device: "torch.device", group: "ProcessGroup") -> None:
        self.objective, self.spec, self.seed, self.device, self.group = objective, spec, spec.seed, device, group
        self.documents = Documents(spec.data)
        self.model: Any = objective.network(spec.model, self.documents.folder).to(device)
        self.block: int = spec.model.block
        self.blocks = whole_documents(self.documents, "fit").cut(self.block - 1)
        self.samples, self.sample_lengths = len(self.blocks), self.blocks.lengths + 1
        self.takes_fillers = spec.is_as_on_disk
        # The paper has no tune players, and keeps the last weights.
        self.held_out = ("tune", "validation") if len(self.documents.tokens.in_split("tune")) else ("validation",)

    def batch(self, samples: np.ndarray, epoch: int) -> Batch:
        from paperkit.runtime.graphs import PackedLoss

        text = mask_blocks(self.documents, self.blocks[samples], self.objective.share, (self.seed, epoch + 1))
        if self.objective.jitter:
            text = jitter_events(text, self.objective.jitter, np.random.default_rng([self.seed, epoch, samples[0]]))
        ids, lengths, masked, labels = self._inputs(text)
        loss = PackedLoss(self.losses, (ids,), lengths, (masked, labels), self.block, self.objective.share)
        return Batch(len(labels), loss)

    def losses(self, ids: Any, lengths: Any, masked: Any, labels: Any) -> "torch.Tensor":
        """The cross-entropy of each masked token, (M,)."""
        from torch.nn import functional as F

        from paperkit.runtime.devices import to_device

        logits = self.model(to_device(ids, self.device), lengths, masked).float()
        return F.cross_entropy(logits, to_device(labels, self.device), reduction="none")

    def score(self, split: str, most: int | None) -> dict[str, Any]:
        import torch

        from paperkit.runtime.devices import TOKENS_ON_A_GPU, is_accelerator, to_device
        from paperkit.runtime.memory import in_halves

        def scored(some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            text = mask_for_scoring(self.documents, passages[some], self.objective)
            input_ids, lengths, masked_rows, labels = self._inputs(text)
            ids, targets = to_device(input_ids, self.device), to_device(labels, self.device)
            logits = self.model(ids, lengths, masked_rows).float()
            losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
            scores = torch.stack([losses, logits.argmax(dim=1) == targets], dim=1)
            return passages[some].rows[text.mask], scores.cpu().numpy()

        passages = fixed_passages(self.documents, split, self.objective, most)
        tokens = TOKENS_ON_A_GPU if is_accelerator(self.device) else _SCORED_TOGETHER
        found = [(np.zeros(0, np.int64), np.zeros((0, 2), np.float32))]  # a rank's shard can be empty
        for some in chunks(np.arange(len(passages)), max(1, int(tokens / passages.lengths.mean())))[self.group.shard]:
            found += in_halves(scored, some)
        rows, outputs = self.group.gather(*map(np.concatenate, zip(*found, strict=True)))
        roles, loss = self.documents.tokens["roles"][rows], outputs[:, 0].sum(dtype=float) / max(len(rows), 1)
        masked, right = (np.bincount(roles, weights, len(Role)).tolist() for weights in (None, outputs[:, 1]))
        return {"loss": float(loss), "masked": masked, "correct": right, "samples": rows, "outputs": outputs}

    def save(self, folder: Path) -> None:
        """A Longformer's folder opens with `AutoModelForMaskedLM` and `AutoTokenizer`."""
        from transformers import PreTrainedTokenizerFast

        from paperkit.runtime.checkpoints import save_weights

        if self.spec.has_own_format:
            self.model.save(folder)
        else:
            save_weights(self.model, folder / "model.safetensors")
        self.documents.tokenizer.save(folder)
        specials = {f"{token.strip('[]').lower()}_token": token for token in SPECIALS}
        words = self.documents.tokenizer.tokenizer
        PreTrainedTokenizerFast(tokenizer_object=words, model_max_length=self.block, **specials).save_pretrained(folder)

    def _inputs(self, text: MaskedText) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The ids and lengths of blocks with [CLS], the masked rows, and their labels."""
        lengths = Blocks(text.lengths, text.lengths).cut(self.block - 1).lengths
        masked = np.flatnonzero(with_cls(text.mask, lengths, False))
        return with_cls(text.input_ids, lengths), lengths + 1, masked, text.original[text.mask]


def whole_documents(documents: Documents, split: str) -> Blocks:
    tokens = documents.tokens
    return Blocks(tokens.offsets[:-1], tokens.lengths)[tokens.in_split(split)]


def fixed_passages(documents: Documents, split: str, objective: MaskedTokens, most: int | None) -> Blocks:
    """As many tokens as `most` full passages hold, so that a log of short documents is scored as precisely."""
    passages = whole_documents(documents, split).cut(objective.passage)
    most = most and round(most * objective.passage / passages.lengths.mean())
    return passages[fixed_subset(np.arange(len(passages)), most)]


def mask_for_scoring(documents: Documents, passages: Blocks, objective: MaskedTokens) -> MaskedText:
    """Every size, seed and baseline is scored on these same tokens."""
    return mask_blocks(documents, passages, objective.share, _VALIDATION_SEED)


def jitter_events(text: MaskedText, reach: float, rng: np.random.Generator) -> MaskedText:
    """An augmentation: whole events change places with their neighbours, each with its tokens and their masks."""
    opens = text.roles == Role.EVENT
    opens[offsets_of(text.lengths)[:-1]] = True
    starts = np.flatnonzero(opens)
    order = jittered(np.diff(starts.searchsorted(offsets_of(text.lengths))), reach, rng)
    rows = spans(starts[order], np.diff(starts, append=len(opens))[order])
    return MaskedText(text.lengths, text.original[rows], text.input_ids[rows], text.mask[rows], text.roles[rows])
