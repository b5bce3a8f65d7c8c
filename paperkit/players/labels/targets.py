"""What kind of thing a label is, and how models' outputs turn into predictions of it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import log_softmax, softmax
from scipy.stats import skew

from paperkit.analysis import intervals
from paperkit.errors import PaperkitError, Unsupported, listing

KINDS = ("binary", "classes", "number")
FOLDS = 5
_FEWEST_LABELS, _MOST_CODES, _MOST_CLASSES = 30, 10, 50
_TRUTHS = ({"false": 0, "true": 1}, {"no": 0, "yes": 1})


@dataclass(frozen=True)
class Target:
    """Models give (players, classes) logits, or for a number one standardised column.

    A number that is skewed and never negative, like spend, is learnt as a logarithm and predicted as a mean.
    """

    kind: str
    classes: list[Any]
    highest: float = 0.0
    mean: float = 0.0
    sd: float = 1.0
    is_skewed: bool = False

    @classmethod
    def of(cls, labels: pl.DataFrame, kind: str | None) -> Self:
        if kind not in (None, *KINDS):
            raise PaperkitError(f"There is no kind of label {kind!r}. Choose one of {listing(KINDS)}.")
        if labels.height < _FEWEST_LABELS:
            raise Unsupported(
                f"Too few players to learn from: {labels.height} have a label, of {_FEWEST_LABELS} needed."
            )
        values = _values(labels, kind)
        counts = values.value_counts().sort_index()
        if len(counts) == 1:
            raise Unsupported(
                f"The labels have a single class: all {len(values):,} players have {counts.index.tolist()[0]!r}, so "
                "there is nothing to tell apart. Add players with another label, or choose another cutoff or horizon."
            )
        kind = kind or _kind(values, counts)
        if kind == "number":
            is_skewed = bool(values.min() >= 0 and skew(values) > 2)
            return cls(kind, [], float(values.max()), float(values.mean()), float(values.std()), is_skewed)
        _check_classes(counts, kind)
        return cls(kind, counts.index.tolist())

    @property
    def width(self) -> int:
        return len(self.classes) or 1

    @property
    def metric(self) -> str:
        return {"binary": "auroc", "classes": "accuracy", "number": "spearman"}[self.kind]

    def truth(self, labels: pl.DataFrame) -> np.ndarray:
        """Each class's place, which is -1 for a new one, or the number."""
        values = _values(labels, self.kind)
        return np.asarray(pd.Index(self.classes).get_indexer(values) if self.classes else values.astype(float))

    def describe(self, labels: pl.DataFrame) -> str:
        """The base rate, without which no score can be judged."""
        values = _values(labels, self.kind)
        if self.kind == "classes":
            return f"{len(values):,} labels: {values.value_counts(normalize=True).max():.1%} are of the commonest class"
        about = f"{values.mean():.1%} are 1" if self.classes else f"their mean is {values.mean():,.3g}"
        return f"{len(values):,} labels: {about}"

    def learnt(self, truth: np.ndarray) -> np.ndarray:
        """What each model is trained on."""
        if self.classes:
            return truth
        values = np.log1p(truth / self.mean) if self.is_skewed else truth
        return np.asarray(((values - values.mean()) / values.std()).clip(-6, 6), np.float32)

    def losses(self, outputs: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each player's cross-entropy, Poisson deviance or squared error, and its slope in the outputs."""
        if self.classes:
            logs, is_true = log_softmax(outputs, axis=1), np.eye(self.width)[truth]
            return -(logs * is_true).sum(axis=1), np.exp(logs) - is_true
        if self.is_skewed:
            ratio, mean = truth[:, None] / self.mean, np.exp(outputs.clip(max=30))
            return (mean - ratio + ratio * (np.log(ratio.clip(min=1e-12)) - outputs))[:, 0], mean - ratio
        errors = outputs - (truth[:, None] - self.mean) / self.sd
        return errors[:, 0] ** 2 / 2, errors

    def expected(self, outputs: np.ndarray) -> np.ndarray:
        """The probability of 1, the number, or (players, classes) probabilities."""
        if self.classes:
            return np.asarray(softmax(outputs, axis=1)[:, 1 if self.kind == "binary" else slice(None)])
        if self.is_skewed:
            return np.asarray((self.mean * np.exp(outputs[:, 0].clip(max=30))).clip(max=self.highest))
        return np.asarray(self.mean + self.sd * outputs[:, 0])

    def columns(self, outputs: np.ndarray) -> dict[str, Any]:
        expected = self.expected(outputs)
        if self.kind != "classes":
            return {"prediction": expected}
        each = {f"probability_{name}": column for name, column in zip(self.classes, expected.T, strict=True)}
        return {
            "prediction": np.array(self.classes)[expected.argmax(axis=1)],
            "probability": expected.max(axis=1),
            **each,
        }

    def score(self, outputs: np.ndarray, truth: np.ndarray) -> intervals.Weighted:
        if self.kind == "classes":
            return intervals.share(outputs.argmax(axis=1) == truth)
        return (intervals.auroc if self.classes else intervals.spearman)(truth, self.expected(outputs))

    def deciles(self, outputs: np.ndarray, truth: np.ndarray) -> pd.DataFrame:
        """For classes, of how sure the prediction is and whether it was right."""
        if self.kind == "classes":
            return intervals.by_decile(outputs.argmax(axis=1) == truth, self.expected(outputs).max(axis=1))
        return intervals.by_decile(truth, self.expected(outputs))


def _values(labels: pl.DataFrame, kind: str | None) -> pd.Series:
    text, number = labels["text"], labels["number"]
    for truths in _TRUTHS:
        if text.str.to_lowercase().is_in(list(truths)).all():
            return text.str.to_lowercase().replace_strict(truths).to_pandas()
    words = text.filter(number.is_null())
    mostly_numbers = len(words) < 0.1 * len(text) and kind != "classes"
    if len(words) and (kind in ("binary", "number") or mostly_numbers):
        raise PaperkitError(
            f"Among the labels, {listing(words.unique(maintain_order=True), 3)} cannot be read as a number. Mend or "
            'empty those cells, or if every label is the name of a class, say so: kind="classes" (--kind classes).'
        )
    if len(words):
        return text.to_pandas()
    are_whole = ((number % 1 == 0) & (number.abs() < 2**53)).all()
    return (number.cast(pl.Int64) if are_whole else number).to_pandas()


def _kind(values: pd.Series, counts: pd.Series) -> str:
    """A few whole numbers that are all common are taken for the codes of classes."""
    if set(counts.index) == {0, 1}:
        return "binary"
    are_codes = (
        values.dtype.kind == "i" and len(counts) <= _MOST_CODES and counts.min() >= max(FOLDS, len(values) / 100)
    )
    return "number" if values.dtype.kind in "if" and not are_codes else "classes"


def _check_classes(counts: pd.Series, kind: str) -> None:
    if kind == "binary" and set(counts.index) != {0, 1}:
        raise PaperkitError(f"Binary labels are 0 and 1, and these are {listing(counts.index.tolist(), 5)}.")
    if len(counts) > _MOST_CLASSES:
        raise PaperkitError(
            f"The labels have {len(counts):,} classes, such as {listing(counts.index.tolist(), 3)}, and a predictor "
            f"takes up to {_MOST_CLASSES}. Merge the rare ones."
        )
    if (counts >= FOLDS).sum() < 2:
        sizes = ", ".join(f"{count:,} of {name!r}" for name, count in counts.nlargest(5).to_dict().items())
        raise Unsupported(f"Too few players to learn from: two classes need {FOLDS} each, and the labels have {sizes}.")
