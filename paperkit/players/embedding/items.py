"""Fields with many values, such as item ids, as TF-IDF vectors: by topic, and hashed so that every value counts."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from paperkit.players.embedding.habits import value_counts
from paperkit.players.embedding.histories import HistoryTokenizer, Table, labels_of
from paperkit.tokenizers.arrays import TokenArrays, owners_of
from paperkit.tokenizers.vocabulary import places_among

_MANY = 100
_TOPICS, _BUCKETS = 128, 1024


def item_tables(tokenizer: HistoryTokenizer) -> list[Table]:
    return [table for table in tokenizer.tables if len(table.values) >= _MANY]


@dataclass(frozen=True)
class Items:
    rarity: np.ndarray  # (rows,) the inverse document frequency, and 0 outside the item tables
    topics: np.ndarray  # (rows, topics)

    @classmethod
    def fit(cls, tokens: TokenArrays, tokenizer: HistoryTokenizer, players: np.ndarray) -> Self:
        counts = value_counts(tokens, tokenizer)[players]
        holders, rarity = (counts > 0).sum(axis=0), np.zeros(tokenizer.rows, np.float32)
        for table in item_tables(tokenizer):
            holders[table.first] = 0  # it pools the values that at most one player has
            rows = slice(table.first, table.first + 1 + len(table.values))
            rarity[rows] = np.log((len(players) + 2) / (holders[rows] + 1))
        weighted = _weighted(counts, _known_only(rarity, tokenizer))
        topics = randomized_svd(weighted, min(_TOPICS, *weighted.shape), random_state=0)[2]
        return cls(rarity, np.ascontiguousarray(topics.T, np.float32))

    def by_topic(self, tokens: TokenArrays, tokenizer: HistoryTokenizer) -> np.ndarray:
        weighted = _weighted(value_counts(tokens, tokenizer), _known_only(self.rarity, tokenizer))
        return np.asarray(normalize(weighted @ self.topics))

    def hashed(self, events: pl.DataFrame, lengths: np.ndarray, tokenizer: HistoryTokenizer) -> np.ndarray:
        """A count sketch, which keeps cosines. It includes values that training never saw: they tell the most."""
        sketch = np.zeros((len(lengths), _BUCKETS), np.float32)
        for table in (table for table in item_tables(tokenizer) if table.name in events.columns):
            counts, values = labels_of(events[table.name])
            held = pl.DataFrame({"owner": np.repeat(owners_of(lengths), counts), "value": values})
            held = held.group_by("owner", "value", maintain_order=True).len()
            distinct = held["value"].unique().to_list()
            hashes = np.array(
                [zlib.crc32(f"{table.name}={value.removesuffix('.0')}".encode()) for value in distinct], np.int64
            )
            hashes = (hashes * 2654435761 % 2**32 >> 16)[places_among(held["value"], distinct)]  # CRCs are linear
            rarity = self.rarity[table.first + 1 + table.places(held["value"])]
            weights = np.log1p(held["len"].to_numpy()) * rarity * (hashes // _BUCKETS % 2 * 2 - 1)
            np.add.at(sketch, (held["owner"].to_numpy(), hashes % _BUCKETS), weights)
        return sketch


def _known_only(rarity: np.ndarray, tokenizer: HistoryTokenizer) -> np.ndarray:
    known = rarity.copy()
    known[[table.first for table in tokenizer.tables]] = 0
    return known


def _weighted(counts: sparse.csr_array, rarity: np.ndarray) -> sparse.csr_array:
    return normalize(sparse.csr_array(counts.log1p().multiply(rarity)))
