"""Events as rows of category ids and numbers (Structformer §3.2). `models.event_tokens` makes them dense."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from paperkit import store
from paperkit.events.log import EventLog
from paperkit.tokenizers.arrays import Chunk, offsets_of
from paperkit.tokenizers.vocabulary import common_values, flat_values, places_among

MISSING = 0
GAP = "seconds since last event"
_MOST_ITEMS = 16


@dataclass(frozen=True)
class Categorical:
    """A feature's table: one row for unseen and rare values, then one a value. A list has several slots."""

    name: str
    values: list[str]
    slots: int = 1


@dataclass(frozen=True)
class Numerical:
    name: str
    mean: float = 0.0
    sd: float = 1.0


@dataclass(frozen=True)
class StructuredTokenizer:
    """All features share one concatenated embedding table, whose row 0 means missing.

    Two departures from the paper (docs/results.md): numbers are scaled, and one is the time since the last event.
    """

    categorical: list[Categorical]
    numerical: list[Numerical]
    raw_numbers: bool = False

    @classmethod
    def fit(cls, log: EventLog, values_per_field: int = 5000, raw_numbers: bool = False) -> Self:
        """Tables and scales from `log`, which should hold training players only."""
        events = log.scan()
        categorical = []
        for name in ("event", *log.names("category", "list")):
            longest = events.select(pl.col(name).list.len().max()).collect().item() if name in log.names("list") else 1
            values = common_values(events, pl.col(name), values_per_field)
            categorical.append(Categorical(name, values, min(longest or 1, _MOST_ITEMS)))
        names = [GAP, *log.names("number")]
        numerical = [Numerical(name) if raw_numbers else _standardise(events, name) for name in names]
        return cls(categorical, numerical, raw_numbers)

    @property
    def rows(self) -> int:
        return 1 + sum(1 + len(feature.values) for feature in self.categorical)

    def encode(self, events: pl.DataFrame) -> Chunk:
        """One sample a session, with `categories` (events, slots) and `numbers` (events, numerical features)."""
        categories = np.full((events.height, sum(feature.slots for feature in self.categorical)), MISSING, np.int32)
        slot, unseen = 0, MISSING + 1
        for feature in self.categorical:
            counts, values = flat_values(events[feature.name])
            rows = unseen + 1 + places_among(values, feature.values)
            firsts = offsets_of(counts)[:-1]
            for item in range(feature.slots):
                has_item = slice(None) if counts.min() > item else np.flatnonzero(counts > item)
                categories[has_item, slot + item] = rows[firsts[has_item] + item]
            slot, unseen = slot + feature.slots, unseen + 1 + len(feature.values)
        numbers = events.select(
            ((_number(f.name, self.raw_numbers) - f.mean) / f.sd).fill_null(0).cast(pl.Float32).alias(str(place))
            for place, f in enumerate(self.numerical)
        )
        sessions = events.group_by("player", "session", maintain_order=True).len("length")
        return sessions, {"categories": categories, "numbers": numbers.to_numpy(order="c")}

    def save(self, folder: Path) -> None:
        store.write_json(folder / "structured.json", asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = store.read_json(folder / "structured.json")
        categorical = [Categorical(**feature) for feature in stored["categorical"]]
        return cls(categorical, [Numerical(**feature) for feature in stored["numerical"]], stored["raw_numbers"])


def _number(name: str, raw: bool = False) -> pl.Expr:
    # The gap stays inside the session: a gap before its first event would reveal that there was an earlier one.
    gap = pl.col("time").diff().dt.total_microseconds() / 1e6
    same_session = (pl.col("player") == pl.col("player").shift()) & (pl.col("session").diff() == 0)
    number = pl.when(same_session).then(gap) if name == GAP else pl.col(name)
    return number if raw else number.sign() * number.abs().log1p()


def _standardise(events: pl.LazyFrame, name: str) -> Numerical:
    number = pl.col("number")
    moments = events.select(number=_number(name)).select(mean=number.mean(), sd=number.std()).collect().row(0)
    # Rounded, since a parallel sum differs in its last digits from run to run.
    mean, sd = (round(moment or 0.0, 6) for moment in moments)
    return Numerical(name, mean, sd) if sd else Numerical(name)  # centring a constant would make it look missing
