"""Events as text (player2vec §3.2): a player is a document, and a word is a token."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from paperkit import store
from paperkit.events.log import EventLog
from paperkit.tokenizers.arrays import Chunk, offsets_of, spans
from paperkit.tokenizers.vocabulary import common_values

SPECIALS = ("[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]")  # Longformer expects padding at 1
CLS, PAD, SEP, UNK, MASK = range(len(SPECIALS))


class Role(IntEnum):
    """What a token stands for. Event and field names follow from the schema; values are the behaviour."""

    EVENT = 0
    FIELD = 1
    VALUE = 2
    SEPARATOR = 3


def as_word(text: pl.Expr) -> pl.Expr:
    """One ordinary token, whatever the text: spaces become `_`, and `[MASK]` is escaped."""
    return text.str.replace_all(r"\s+", "_").str.replace_all(r"\[(CLS|PAD|SEP|UNK|MASK)\]", r"\[$1\]")


@dataclass(frozen=True)
class Bins:
    """A number's words, and the edges between them. A value on an edge belongs to the bin above."""

    edges: list[float]
    words: list[str]

    @classmethod
    def fit(cls, values: pl.Series, count: int) -> Self:
        """A word for each value if there are few, and otherwise quantile bins such as `120..245`."""
        distinct = values.unique().sort().to_list()
        if 0 < len(distinct) <= count:
            return cls([(low + high) / 2 for low, high in pairwise(distinct)], _spell(distinct))
        quantiles = np.quantile(values, np.arange(1, count) / count, method="higher") if distinct else np.zeros(0)
        # A value that fills the first bins, such as 0, ends at the next value up.
        edges = sorted({max(float(edge), distinct[1]) for edge in quantiles})
        return cls(edges, [f"{low}..{high}" for low, high in pairwise(["", *_spell(edges), ""])])

    def word(self, number: pl.Expr) -> pl.Expr:
        place = pl.lit(pl.Series(self.edges, dtype=pl.Float64)).search_sorted(number, side="right")
        return pl.when(number.is_not_null()).then(pl.lit(pl.Series(self.words)).gather(place))


def _spell(numbers: list[float]) -> list[str]:
    """The shortest spellings that keep the numbers apart."""
    spellings = (
        [np.format_float_positional(number, digits, fractional=False, trim="-") for number in numbers]
        for digits in range(6, 18)
    )
    return next(words for words in spellings if len(set(words)) == len(words))


@dataclass(frozen=True)
class TextTokenizer:
    """An event reads: its name, each field that it has followed by that field's value, then `[SEP]`."""

    kinds: dict[str, str]
    bins: dict[str, Bins]
    tokenizer: Tokenizer

    @classmethod
    def fit(cls, log: EventLog, bins: int = 16, values_per_field: int = 5000) -> Self:
        """Bins and vocabulary from `log`, which should hold training players only."""
        events = log.scan()
        kinds = {field.name: field.kind for field in log.fields if field.kind in ("number", "category", "list")}
        fitted = {
            name: Bins.fit(events.select(name).drop_nulls().collect().to_series(), bins) for name in log.names("number")
        }
        words = common_values(events, pl.col("event"), values_per_field) + list(kinds)
        for name in kinds:
            words += fitted[name].words if name in fitted else common_values(events, pl.col(name), values_per_field)
        vocabulary = dict.fromkeys([*SPECIALS, *_words(words)])
        tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(vocabulary)}, unk_token="[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()  # Whitespace would cut 1.5 in three
        tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", CLS)])
        tokenizer.add_special_tokens(list(SPECIALS))
        return cls(kinds, fitted, tokenizer)

    def bin_numbers(self, events: pl.DataFrame) -> pl.DataFrame:
        return events.with_columns(bins.word(pl.col(name)).alias(name) for name, bins in self.bins.items())

    def join_events(self, events: pl.DataFrame) -> pl.DataFrame:
        """Stage five of Figure 3: the columns `player` and `text`. For reading; `encode` never builds the text."""
        phrases = [as_word(pl.col("event"))]
        for name, word in zip(self.kinds, _words(list(self.kinds)), strict=True):
            value = pl.col(name)
            value = (
                value.list.eval(as_word(pl.element())).list.join(" ") if self.kinds[name] == "list" else as_word(value)
            )
            phrases.append(pl.when(value != "").then(pl.lit(f"{word} ") + value))
        text = pl.concat_str([*phrases, pl.lit("[SEP]")], separator=" ", ignore_nulls=True)
        sentences = self.bin_numbers(events).select("player", text=text)
        return sentences.group_by("player", maintain_order=True).agg(pl.col("text").str.join(" "))

    def encode(self, events: pl.DataFrame) -> Chunk:
        """The ids that `tokenizer` gives for `join_events`, without `[CLS]`, and each token's role."""
        events = self.bin_numbers(events)
        values = {name: self._values(events[name]) for name in self.kinds}
        sizes = sum((counts + (counts > 0) for counts, _ in values.values()), np.full(events.height, 2))
        offsets = offsets_of(sizes)
        ids, roles = np.full(offsets[-1], SEP, np.int32), np.full(offsets[-1], Role.SEPARATOR, np.int8)
        cursor = offsets[:-1].copy()

        def write(counts: np.ndarray, tokens: np.ndarray, role: Role) -> None:
            places = spans(cursor, counts)
            ids[places], roles[places] = tokens, role
            cursor[:] += counts

        write(*self._values(events["event"]), Role.EVENT)
        for name, (counts, tokens) in values.items():
            write(counts.clip(max=1), self._ids(pl.Series([name])), Role.FIELD)
            write(counts, tokens, Role.VALUE)
        documents = events.select("player", length=sizes).group_by("player", maintain_order=True).sum()
        return documents, {"ids": ids, "roles": roles}

    def _values(self, column: pl.Series) -> tuple[np.ndarray, np.ndarray]:
        """How many values each event has in this column, and all their ids."""
        if column.dtype == pl.List:
            return column.list.len().fill_null(0).cast(pl.Int64).to_numpy(), self._ids(column.explode().drop_nulls())
        return column.is_not_null().cast(pl.Int64).to_numpy(), self._ids(column.drop_nulls())

    def _ids(self, values: pl.Series) -> np.ndarray:
        distinct = values.unique()
        vocabulary = self.tokenizer.get_vocab()
        ids = [vocabulary.get(word, UNK) for word in _words(distinct.to_list())]
        return values.replace_strict(distinct, ids, return_dtype=pl.Int32).to_numpy() if ids else np.zeros(0, np.int32)

    def save(self, folder: Path) -> None:
        self.tokenizer.save(str(folder / "tokenizer.json"))
        bins = {name: vars(bins) for name, bins in self.bins.items()}
        store.write_json(folder / "text.json", {"kinds": self.kinds, "bins": bins})

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = store.read_json(folder / "text.json")
        bins = {name: Bins(**bins) for name, bins in stored["bins"].items()}
        return cls(stored["kinds"], bins, Tokenizer.from_file(str(folder / "tokenizer.json")))


def _words(texts: list[str]) -> list[str]:
    return pl.select(as_word(pl.lit(pl.Series(texts, dtype=pl.String)))).to_series().to_list()
