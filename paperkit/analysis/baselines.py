"""What a model has to beat: guesses made from counts over training players, scored on the models' own samples."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import polars as pl

from paperkit.analysis.metrics import class_metrics, count_metrics, language_metrics
from paperkit.events.labels import session_counts
from paperkit.tokenizers.arrays import batches_of, offsets_of
from paperkit.tokenizers.datasets import Documents, Sessions
from paperkit.tokenizers.text import CLS, MASK, SPECIALS, Role
from paperkit.training.batching import fixed_subset
from paperkit.training.engagement import SessionCount, score_outputs, session_targets
from paperkit.training.masked_lm import MaskedTokens, fixed_passages, mask_for_scoring, whole_documents

_CONTEXTS = (["left", "right"], ["left"], ["right"])  # the lookup backs off in this order
_TOKENS_TOGETHER = 2_000_000


def token_baselines(documents: Documents, objective: MaskedTokens) -> pd.DataFrame:
    """The most frequent token, the most frequent token of the right role, and a lookup from the two neighbours."""
    seen = _count_contexts(documents)
    asked = pl.concat(_questions(documents, objective))
    frequency = np.bincount(seen["token"], seen["count"], documents.tokenizer.tokenizer.get_vocab_size()) + 1
    commonest = int(frequency.argmax())
    unigram_loss = -np.log(frequency / frequency.sum())[asked["token"]].mean()
    rows = {
        "Most frequent token": _score(asked, np.full(asked.height, commonest), unigram_loss),
        "Most frequent of its role": _score(asked, _commonest(seen, asked, ["role"]).fill_null(commonest).to_numpy()),
        "Neighbour lookup": _score(asked, _look_up(seen, asked).fill_null(commonest).to_numpy()),
    }
    return pd.DataFrame([{"model": name, **metrics} for name, metrics in rows.items()])


def _questions(documents: Documents, objective: MaskedTokens) -> Iterator[pl.DataFrame]:
    passages = fixed_passages(documents, "validation", objective, objective.scored)
    for some in batches_of(passages.lengths, _TOKENS_TOGETHER):
        text = mask_for_scoring(documents, passages[some], objective)
        yield _contexts(text.original, text.roles, text.lengths).with_columns(shown=text.input_ids).filter(text.mask)


def _look_up(seen: pl.DataFrame, asked: pl.DataFrame) -> pl.Series:
    """Given every advantage: it reads the true neighbours even where they are masked.

    Like a model, it also sees the chosen tokens that were left as they are, and copies one that fits its context.
    """
    known = seen.select("left", shown="token", fits=True).unique()
    fits = asked.join(known, on=["left", "shown"], how="left", maintain_order="left")["fits"]
    copied = pl.when(fits & (asked["shown"] != MASK)).then(asked["shown"])
    return pl.select(pl.coalesce(copied, *(_commonest(seen, asked, context) for context in _CONTEXTS))).to_series()


def _commonest(seen: pl.DataFrame, asked: pl.DataFrame, context: list[str]) -> pl.Series:
    totals = seen.group_by(*context, "token").agg(pl.col("count").sum())
    best = totals.sort(["count", "token"], descending=[True, False]).unique(context, keep="first", maintain_order=True)
    return asked.select(context).join(best, on=context, how="left", maintain_order="left")["token"]


def _count_contexts(documents: Documents) -> pl.DataFrame:
    blocks, tokens, counts = whole_documents(documents, "fit"), documents.tokens, []
    for some in batches_of(blocks.lengths, _TOKENS_TOGETHER):
        rows = blocks[some].rows
        contexts = _contexts(tokens["ids"][rows].astype(np.int64), tokens["roles"][rows], blocks[some].lengths)
        counts.append(contexts.filter(pl.col("token") >= len(SPECIALS)).group_by(pl.all()).len("count"))
    return pl.concat(counts).group_by(pl.exclude("count")).sum()


def _contexts(ids: np.ndarray, roles: np.ndarray, lengths: np.ndarray) -> pl.DataFrame:
    left, right, offsets = np.roll(ids, 1), np.roll(ids, -1), offsets_of(lengths)
    left[offsets[:-1]] = right[offsets[1:] - 1] = CLS
    return pl.DataFrame({"left": left, "token": ids, "right": right, "role": roles})


def _score(asked: pl.DataFrame, guesses: np.ndarray, loss: float = np.nan) -> dict[str, float]:
    roles, right = asked["role"].to_numpy(), guesses == asked["token"].to_numpy()
    masked, correct = (np.bincount(roles, weights, len(Role)) for weights in (None, right))
    return language_metrics({"loss": loss, "masked": masked, "correct": correct})


def constant_baseline(sessions: Sessions, objective: SessionCount) -> pd.DataFrame:
    """The training classes' shares for every session, or in regression the training mean of log1p(count)."""
    targets, tokens = session_targets(sessions, objective), sessions.tokens
    fit, validation = (fixed_subset(tokens.in_split(split), objective.scored) for split in ("fit", "validation"))
    known = targets[tokens.in_split("fit")]
    classes = len(objective.cuts) + 1
    guess = np.log(np.bincount(known, minlength=classes) + 0.5) if objective.cuts else np.array([known.mean()])
    train, held_out = (score_outputs(np.tile(guess, (len(rows), 1)), targets[rows]) for rows in (fit, validation))
    if objective.cuts:
        name, metrics = "Majority class", class_metrics(held_out["confusion"])
    else:
        counts = session_counts(tokens.samples, objective.counting)[validation]
        name, metrics = "Constant", count_metrics(np.full(len(counts), guess[0]), counts)
    return pd.DataFrame([{"model": name, **metrics, "train_loss": train["loss"], "val_loss": held_out["loss"]}])
