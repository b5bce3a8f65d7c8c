"""Histories as rows of shares and means. None grows with the number of events, so a part looks like the whole."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from paperkit.players.embedding.histories import DAY, HOUR, HistoryTokenizer, weekday_of
from paperkit.tokenizers.arrays import TokenArrays, owners_of

_MOST_VALUES, _MOST_CONTEXTS, _MOST_PAIRED = 400, 40, 12
_PRIOR = 3  # imagined typical events, which keep a mean of few from being extreme


def value_counts(tokens: TokenArrays, tokenizer: HistoryTokenizer) -> sparse.csr_array:
    """(players, rows): how often each value of each table occurs."""
    return by_player(tokens) @ by_event(tokens, tokenizer)


def habits(tokens: TokenArrays, tokenizer: HistoryTokenizer) -> np.ndarray:
    """(players, features)"""
    parts = [*_values(tokens, tokenizer), *_order(tokens, tokenizer), *_hours(tokens), *_rhythm(tokens)]
    return np.hstack(parts, dtype=np.float32)


def _values(tokens: TokenArrays, tokenizer: HistoryTokenizer) -> Iterator[np.ndarray]:
    total, marks, events = by_player(tokens), by_event(tokens, tokenizer), tokens.lengths[:, None]
    known, centred = np.isfinite(tokens["ranks"]), np.nan_to_num(tokens["ranks"] - 0.5)
    yield np.sqrt((total @ marks[:, tokenizer.commonest_rows(_MOST_VALUES)]).toarray() / events)
    yield from (_shares(tokens, 10 * rank + 5, 10, has) for rank, has in zip(centred.T, known.T, strict=True))
    yield from ((total @ power) / (total @ known + 1) for power in (centred, centred**2 - known / np.float32(12)))
    # A number's mean in each context, and how the numbers of one event go together.
    contexts = marks[:, tokenizer.commonest_rows(_MOST_CONTEXTS)]
    for place, number in enumerate(centred.T[:_MOST_PAIRED]):
        sums, counts = ((total @ contexts.multiply(each[:, None])).toarray() for each in (number, known[:, place]))
        yield sums / (counts + _PRIOR)
        yield total @ (number[:, None] * centred[:, :place]) / events


def _order(tokens: TokenArrays, tokenizer: HistoryTokenizer) -> Iterator[np.ndarray]:
    types = min(len(tokenizer.tables[0].values), _MOST_PAIRED) + 1
    kind = tokens["categories"][:, 0] - tokenizer.tables[0].first
    kind = np.where(kind < types, kind, 0)  # rare types go with the unseen ones
    yield _shares(tokens, kind * types + np.roll(kind, 1), types**2, ~tokens["opens"])
    yield _shares(tokens, kind, types, tokens["opens"])


def _hours(tokens: TokenArrays) -> Iterator[np.ndarray]:
    seconds, opens = tokens["seconds"], tokens["opens"]
    hour, weekday = seconds % DAY / HOUR, weekday_of(seconds)
    for among in (np.ones_like(opens), opens):
        yield from (_shares(tokens, hour, 24, among), _shares(tokens, weekday, 7, among))
        yield _shares(tokens, hour // 4 + 6 * (weekday >= 5), 12, among)
    yield _shares(tokens, seconds % HOUR / 300, 12, opens)
    turns = 2 * np.pi * hour[:, None] / 24 * np.arange(1, 4)
    yield from (by_player(tokens) @ wave(turns) / tokens.lengths[:, None] for wave in (np.sin, np.cos))


def _rhythm(tokens: TokenArrays) -> Iterator[np.ndarray]:
    seconds, opens, follows = tokens["seconds"], tokens["opens"], np.isfinite(tokens["ranks"][:, 0])
    octaves = np.log2(np.diff(seconds, prepend=seconds[:1]).clip(min=0) + 1)
    yield _shares(tokens, octaves * 1.5, 36, follows)
    yield _shares(tokens, opens, 2, follows)
    quarter = (4 * np.nan_to_num(tokens["ranks"][:, 0])).astype(int).clip(max=3)
    yield _shares(tokens, 4 * quarter + np.roll(quarter, 1), 16, follows & np.roll(follows, 1))
    for begins in (opens, opens_day(tokens)):  # the events in a session, and a day
        stretch = begins.cumsum() - 1
        yield _shares(tokens, np.log2(np.bincount(stretch)[stretch]), 10, begins)


def _shares(tokens: TokenArrays, classes: np.ndarray, count: int, among: np.ndarray) -> np.ndarray:
    """(players, count). The square root gives rare and common classes a like amount of noise."""
    cells = owners_of(tokens.lengths)[among] * count + classes[among].astype(np.int64).clip(0, count - 1)
    counts = np.bincount(cells, minlength=len(tokens.lengths) * count).reshape(-1, count).astype(np.float32)
    return np.sqrt(counts / counts.sum(axis=1, keepdims=True).clip(min=1))


def opens_day(tokens: TokenArrays) -> np.ndarray:
    """Whether each event is its player's first of a UTC day."""
    return np.asarray(np.isnan(tokens["ranks"][:, 0]) | (np.diff(tokens["seconds"] // DAY, prepend=0) != 0))


def by_player(tokens: TokenArrays) -> sparse.csr_array:
    """(players, events): multiplying by it sums over each player's events."""
    events = int(tokens.offsets[-1])
    return sparse.csr_array((np.ones(events, np.float32), np.arange(events), tokens.offsets))


def by_event(tokens: TokenArrays, tokenizer: HistoryTokenizer) -> sparse.csr_array:
    """(events, rows)"""
    categories = tokens["categories"]
    filled = categories > 0
    starts = np.append(0, filled.sum(axis=1).cumsum())
    return sparse.csr_array(
        (np.ones(starts[-1], np.float32), categories[filled], starts), (len(filled), tokenizer.rows)
    )
