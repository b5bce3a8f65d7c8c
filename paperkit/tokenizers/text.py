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
from paperkit.tokenizers.vocabulary import common_values, flat_values, places_among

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
        distinct, counts = values.rename("value").value_counts().sort("value").to_numpy().T
        if 0 < len(distinct) <= count:
            return cls([float(low + high) / 2 for low, high in pairwise(distinct)], _spell(distinct.tolist()))
        ranks = np.ceil(np.arange(1, count) / count * (len(values) - 1))  # a quantile between two values is the higher
        quantiles = distinct[counts.cumsum().searchsorted(ranks, side="right")] if len(values) else []
        # A value that fills the first bins, such as 0, ends at the next value up.
        edges = sorted({float(max(edge, distinct[1])) for edge in quantiles})
        return cls(edges, [f"{low}..{high}" for low, high in pairwise(["", *_spell(edges), ""])])

    def places(self, numbers: pl.Series) -> pl.Series:
        return pl.Series(self.edges, dtype=pl.Float64).search_sorted(numbers, side="right")

    def word(self, numbers: pl.Series) -> pl.Series:
        return pl.Series(numbers.name, self.words).gather(self.places(numbers)).set(numbers.is_null(), None)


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
        return events.with_columns(bins.word(events[name]) for name, bins in self.bins.items())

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
        values = {name: self._values(events[name], self.bins.get(name)) for name in self.kinds}
        sizes = np.full(events.height, 2)
        for counts, _ in values.values():
            sizes += counts + (counts > 0)
        offsets = offsets_of(sizes)
        ids, roles = np.full(offsets[-1], SEP, np.int32), np.full(offsets[-1], Role.VALUE, np.int8)
        ids[offsets[:-1]] = self._values(events["event"])[1]
        roles[offsets[:-1]], roles[offsets[1:] - 1] = Role.EVENT, Role.SEPARATOR
        cursor = offsets[:-1] + 1  # where each event's next field goes
        for (counts, tokens), field in zip(values.values(), self._ids(list(self.kinds)), strict=True):
            present = counts > 0
            places = cursor if present.all() else cursor[present]
            ids[places], roles[places] = field, Role.FIELD
            ids[places + 1 if len(places) == len(tokens) else spans(cursor + 1, counts)] = tokens
            cursor += counts + present
        documents = events.select("player", length=sizes).group_by("player", maintain_order=True).sum()
        return documents, {"ids": ids, "roles": roles}

    def _values(self, column: pl.Series, bins: Bins | None = None) -> tuple[np.ndarray, np.ndarray]:
        """How many values each event has in this column, and all their ids."""
        counts, values = flat_values(column)
        if bins:
            return counts, self._ids(bins.words)[bins.places(values).to_numpy()]
        distinct = values.unique().to_list()
        return counts, self._ids(distinct)[places_among(values, distinct)]

    def _ids(self, texts: list[str]) -> np.ndarray:
        ids = map(self.tokenizer.token_to_id, _words(texts))
        return np.array([UNK if found is None else found for found in ids], np.int32)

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


def with_cls(values: np.ndarray, lengths: np.ndarray, filler: int = CLS) -> np.ndarray:
    """Blocks that lie end to end, each given a first token."""
    return np.insert(values, offsets_of(lengths)[:-1], filler)
