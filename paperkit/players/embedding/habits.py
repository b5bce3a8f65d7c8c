"""Histories as rows of shares, rates and means. None grows with a history's length, so a part looks like the whole."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import sparse

from paperkit.players.embedding.histories import DAY, HOUR, HistoryTokenizer, weekday_of
from paperkit.tokenizers.arrays import TokenArrays, owners_of

_MOST_VALUES, _MOST_CONTEXTS, _MOST_PAIRED, _MOST_CROSSED = 400, 40, 12, 6
_PRIOR = 3  # imagined typical events, which keep a mean of few from being extreme


def value_counts(tokens: TokenArrays, tokenizer: HistoryTokenizer) -> sparse.csr_array:
    """(players, rows): how often each value of each table occurs."""
    return by_player(tokens) @ by_event(tokens, tokenizer)


def habits(tokens: TokenArrays, tokenizer: HistoryTokenizer) -> np.ndarray:
    """(players, features). A new feature goes last: a saved projection reads the columns that it was fitted on."""
    parts = [*_values(tokens, tokenizer), *_order(tokens, tokenizer), *_hours(tokens), *_rhythm(tokens)]
    parts += [*_rates(tokens, tokenizer), *_smooth_hours(tokens), *_crossed(tokens)]
    return np.hstack(parts, dtype=np.float32)


def common_shares(habits: np.ndarray, tokenizer: HistoryTokenizer, most: int = 80) -> np.ndarray:
    """The columns of `habits` for the commonest event types and values."""
    return habits[:, : len(tokenizer.commonest_rows(most))]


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


def _rates(tokens: TokenArrays, tokenizer: HistoryTokenizer) -> Iterator[np.ndarray]:
    """How much and how fast someone plays, which shares lose. As logarithms, so that a ratio is a difference."""
    total, seconds, opens = by_player(tokens), tokens["seconds"], tokens["opens"]
    events, sessions, days = tokens.lengths, total @ opens, total @ opens_day(tokens)
    span = 1 + (seconds[tokens.offsets[1:] - 1] - seconds[tokens.offsets[:-1]]) / DAY
    yield np.log(np.column_stack([more / less for more, less in combinations((events, sessions, days, span), 2)]))
    first, types = tokenizer.tables[0].first + 1, min(len(tokenizer.tables[0].values), _MOST_PAIRED)
    counts = (total @ (tokens["categories"][:, :1] == first + np.arange(types))) + 0.5
    yield from (np.log(counts / whole[:, None]) for whole in (events + 1, span))
    follows, gaps = np.isfinite(tokens["ranks"][:, 0]), np.log1p(np.diff(seconds, prepend=seconds[:1]).clip(min=0))
    for among, imagined in ((follows & ~opens, 3), (follows & opens, 10)):  # one gap of 20 seconds, or 6 hours
        count = total @ among + 1
        mean, square = (total @ (gaps * among) + imagined) / count, total @ (gaps**2 * among) + imagined**2 + 1
        yield np.column_stack([mean, np.sqrt((square / count - mean**2).clip(min=0))])


def _smooth_hours(tokens: TokenArrays) -> Iterator[np.ndarray]:
    """A kernel density, since with few sessions most hours are empty. A session counts by the root of its size."""
    session = tokens["opens"].cumsum() - 1
    cells = owners_of(tokens.lengths) * 48 + (tokens["seconds"] % DAY // (HOUR / 2)).astype(np.int64)
    counts = np.bincount(cells, np.bincount(session)[session] ** -0.5, len(tokens.lengths) * 48).reshape(-1, 48)
    for concentration, step in ((16, 1), (4, 2)):  # von Mises kernels, about an hour and two hours wide
        hours_apart = np.arange(0.25, 24, 0.5)[:, None] - np.arange(0, 24, step)
        density = counts @ np.exp(concentration * (np.cos(2 * np.pi * hours_apart / 24) - 1))
        yield np.sqrt(density / density.sum(axis=1, keepdims=True) / step)


def _crossed(tokens: TokenArrays) -> Iterator[np.ndarray]:
    """The joint histogram of each two common numbers, by quartile, as of the two coordinates of a place."""
    for one, other in combinations(tokens["ranks"].T[2 : 2 + _MOST_CROSSED], 2):
        row, column = ((4 * np.nan_to_num(ranks)).astype(int).clip(max=3) for ranks in (one, other))
        cell = np.where(np.isfinite(one + other), 4 * row + column, 16)  # of all events, so that a rare pair is quiet
        yield _shares(tokens, cell, 17, np.ones(len(cell), bool))[:, :16]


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
