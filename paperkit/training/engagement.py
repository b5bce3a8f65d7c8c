"""Structformer's objectives (§3.3): from one session, predict how many its player has.

`session_targets` makes the labels, and `Engagement.losses` is the loss. torch is imported where it is used, since the
trees share the labels and run in a process without it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import log_softmax

from paperkit.errors import PaperkitError
from paperkit.events.labels import Counting, classify, session_counts
from paperkit.events.splits import SPLITS
from paperkit.models.configs import Features
from paperkit.tokenizers.arrays import batches_of, chunks, offsets_of, spans
from paperkit.tokenizers.datasets import Sessions
from paperkit.tokenizers.structured import StructuredTokenizer
from paperkit.training.batching import fixed_subset, jittered
from paperkit.training.spec import RunSpec
from paperkit.training.task import Batch

if TYPE_CHECKING:
    import torch

    from paperkit.runtime.distributed import ProcessGroup

_SCORED_TOGETHER = 128  # sessions
_GAP = 0  # the column of the seconds since the previous event


@dataclass(frozen=True, kw_only=True)
class SessionCount:
    """Classification between `cuts`, or with no cuts the regression of log1p(count)."""

    cuts: tuple[int, ...] = ()
    counting: Counting = "all"
    scored: int | None = None  # the most sessions that score a finished model; None is all
    jitter: float = 0.0  # in training, events are shuffled among neighbours up to this many places away
    shuffled: bool = False  # a control: a network reads each session in random order, also when it is scored
    leaked: float = 0.0  # a control: this share of the validation players' sessions is trained on, and not scored

    def network(self, shape: Any, folder: Path) -> "torch.nn.Module":
        """Untrained, for the tokenizer in `folder`."""
        if not (hasattr(shape, "positions") and (folder / "structured.json").exists()):
            raise PaperkitError(
                f"SessionCount needs sessions, and a shape with a number of positions. It got {shape!r}."
            )
        return shape.build(features_of(StructuredTokenizer.load(folder)), outputs=len(self.cuts) + 1)

    def task(self, spec: RunSpec, device: "torch.device", group: "ProcessGroup") -> "Engagement":
        return Engagement(self, spec, device, group)


def features_of(tokenizer: StructuredTokenizer) -> Features:
    slots = tuple(feature.slots for feature in tokenizer.categorical)
    return Features(rows=tokenizer.rows, slots=slots, numbers=len(tokenizer.numerical))


def session_targets(sessions: Sessions, objective: SessionCount) -> np.ndarray:
    counts = session_counts(sessions.tokens.samples, objective.counting)
    return classify(counts, list(objective.cuts)) if objective.cuts else np.log1p(counts).astype(np.float32)


def session_splits(sessions: Sessions, objective: SessionCount) -> dict[str, np.ndarray]:
    """Each split's sessions."""
    splits = {split: sessions.tokens.in_split(split) for split in SPLITS}
    if objective.leaked:
        leaked = np.random.default_rng(1).random(len(splits["validation"])) < objective.leaked
        splits["fit"] = np.sort(np.append(splits["fit"], splits["validation"][leaked]))
        splits["validation"] = splits["validation"][~leaked]
    return splits


class Engagement:
    """The model takes (categories, numbers, lengths) of sessions that lie end to end, and returns a row a session."""

    held_out = ("tune", "validation")

    def __init__(self, objective: SessionCount, spec: RunSpec, device: "torch.device", group: "ProcessGroup") -> None:
        self.objective, self.device, self.group = objective, device, group
        self.sessions = sessions = Sessions(spec.data)
        self.model: Any = objective.network(spec.model, sessions.folder).to(device)
        self.targets, self.splits = session_targets(sessions, objective), session_splits(sessions, objective)
        self.longest = spec.model.positions - 1
        self.lengths = sessions.tokens.lengths.clip(max=self.longest)
        self.samples, self.sample_lengths = len(self.splits["fit"]), self.lengths[self.splits["fit"]]
        self.takes_fillers = spec.is_as_on_disk
        if not objective.cuts and (bias := getattr(getattr(self.model, "head", None), "bias", None)) is not None:
            bias.data.fill_(float(self.targets[self.splits["fit"]].mean()))  # start at the mean, as the trees do

    def batch(self, samples: np.ndarray, epoch: int) -> Batch:
        from paperkit.runtime.graphs import PackedLoss

        samples = self.splits["fit"][samples]
        categories, numbers, lengths = self._inputs(samples, self.objective.jitter, epoch)
        loss = PackedLoss(self.losses, (categories, numbers), lengths, (self.targets[samples],), self.longest)
        return Batch(len(samples), loss)

    def losses(self, categories: Any, numbers: Any, lengths: Any, targets: Any) -> "torch.Tensor":
        """Each session's cross-entropy, or its squared error in the regression, (B,)."""
        from torch.nn import functional as F

        from paperkit.runtime.devices import to_device

        outputs, targets = self._outputs(categories, numbers, lengths), to_device(targets, self.device)
        if self.objective.cuts:
            return F.cross_entropy(outputs, targets, reduction="none")
        return F.mse_loss(outputs[:, 0], targets, reduction="none")

    def score(self, split: str, most: int | None) -> dict[str, Any]:
        import torch

        from paperkit.runtime.devices import TOKENS_ON_A_GPU, is_accelerator
        from paperkit.runtime.memory import in_halves

        samples = fixed_subset(self.splits[split], most)
        order = self.lengths[samples].argsort(kind="stable")  # like lengths together make few, full attention groups
        if is_accelerator(self.device):
            batches = [order[some] for some in batches_of(self.lengths[samples[order]] + 1, TOKENS_ON_A_GPU)]
        else:
            batches = chunks(order, _SCORED_TOGETHER)
        shard = [samples[some] for some in batches[self.group.shard] if len(some)]
        parts = [part for some in shard for part in in_halves(lambda half: self._outputs(*self._inputs(half)), some)]
        none = torch.zeros(0, len(self.objective.cuts) + 1, device=self.device)  # a rank's shard can be empty
        found = torch.cat([none, *parts]).cpu().numpy()
        samples, outputs = self.group.gather(np.concatenate([samples[:0], *shard]), found)
        return {**score_outputs(outputs, self.targets[samples]), "outputs": outputs, "samples": samples}

    def save(self, folder: Path) -> None:
        from paperkit.runtime.checkpoints import save_weights

        save_weights(self.model, folder / "model.safetensors")
        self.sessions.tokenizer.save(folder)

    def _inputs(self, samples: np.ndarray, jitter: float = 0.0, epoch: int = 0) -> tuple[np.ndarray, ...]:
        tokens, lengths = self.sessions.tokens, self.lengths[samples]
        rows = spans(tokens.offsets[samples], lengths)
        if not (jitter or self.objective.shuffled):
            return tokens["categories"].take(rows, axis=0), tokens["numbers"].take(rows, axis=0), lengths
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

    def _outputs(self, categories: Any, numbers: Any, lengths: Any) -> "torch.Tensor":
        from paperkit.runtime.devices import to_device

        return self.model(to_device(categories, self.device), to_device(numbers, self.device), lengths).float()


def score_outputs(outputs: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
    """The mean loss, and for classes the confusion matrix (true by predicted), from which every metric follows."""
    outputs = outputs.astype(np.float64)
    classes = outputs.shape[1]
    if classes == 1:
        return {"loss": float(np.mean((outputs[:, 0] - targets) ** 2))}
    loss = -log_softmax(outputs, axis=1)[np.arange(len(targets)), targets].mean()
    confusion = np.bincount(targets * classes + outputs.argmax(axis=1), minlength=classes**2)
    return {"loss": float(loss), "confusion": confusion.reshape(classes, classes).tolist()}
