"""A log, split by player and tokenized, as an entry in the store that any process can open by name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from paperkit import store
from paperkit.code_keys import Code
from paperkit.events.log import EventLog
from paperkit.events.partitions import overlapped
from paperkit.events.splits import split_players, training_players
from paperkit.tokenizers.arrays import Chunk, TokenArrays, open_arrays, write_arrays
from paperkit.tokenizers.session_words import SessionWords
from paperkit.tokenizers.structured import StructuredTokenizer
from paperkit.tokenizers.text import TextTokenizer

_MOST_FITTED = 10_000_000  # events; exact quantiles need all their values at once


class Tokenizer(Protocol):
    def encode(self, events: pl.DataFrame) -> Chunk: ...

    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class Dataset:
    name: str

    @property
    def folder(self) -> Path:
        return store.locate(self.name)

    @cached_property
    def tokens(self) -> TokenArrays:
        return open_arrays(self.folder)


class Documents(Dataset):
    """One text document a player."""

    @cached_property
    def tokenizer(self) -> TextTokenizer:
        return TextTokenizer.load(self.folder)


class Sessions(Dataset):
    """One sequence of structured events a session."""

    @cached_property
    def tokenizer(self) -> StructuredTokenizer:
        return StructuredTokenizer.load(self.folder)


def prepare_documents(log: EventLog, validation: float, tune: float = 0.0, **options: Any) -> Documents:
    return Documents(prepare_tokens(log, TextTokenizer.fit, validation, tune, options))


def prepare_sessions(log: EventLog, validation: float, tune: float, **options: Any) -> Sessions:
    """Of play alone. An uninstall days later would tell a session that it was the last."""
    return Sessions(prepare_tokens(log.played(), StructuredTokenizer.fit, validation, tune, options))


def prepare_session_words(log: EventLog, validation: float, tune: float, **options: Any) -> Sessions:
    return Sessions(prepare_tokens(log.played(), SessionWords.fit, validation, tune, options))


def prepare_tokens(
    log: EventLog,
    fit: Callable[..., Tokenizer],
    validation: float,
    tune: float,
    options: dict[str, Any],
) -> str:
    """The entry's name. `fit` makes the tokenizer, and sees training players only."""

    def build(folder: Path) -> None:
        splits = split_players(log.players["player"], validation, tune)
        tokenizer = fit(log.select(training_players(splits)).sample(events=_MOST_FITTED), **options)
        tokenizer.save(folder)
        write_arrays(folder, _chunks(log, tokenizer, splits))

    code = Code(("paperkit.events.reading", __name__, fit.__module__)).key()
    name = f"cache/tokens/{store.digest(log.fingerprint, fit.__qualname__, validation, tune, options, code)}"
    store.entry(name, build)
    return name


def _chunks(log: EventLog, tokenizer: Tokenizer, splits: pl.DataFrame) -> Iterator[Chunk]:
    for samples, arrays in overlapped(tokenizer.encode, log.partitions()):
        yield samples.join(splits, on="player", maintain_order="left"), arrays
