"""A player's whole history as one sample of structured events, with their times. `PlayerModel` reads these."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from paperkit import store
from paperkit.events.log import EventLog
from paperkit.readers.fields import MODELLED
from paperkit.tokenizers.arrays import Chunk, owners_of, spans
from paperkit.tokenizers.datasets import Dataset, prepare_tokens
from paperkit.tokenizers.structured import MISSING
from paperkit.tokenizers.vocabulary import common_values, flat_values, places_among

GAP, INTO_SESSION = "seconds between events", "seconds into the session"
HOUR, DAY = 3600, 86400
_MOST_ROWS = 40_000  # in all tables together
_MOST_SLOTS = 32  # values of one event
_MOST_NUMBERS = 32
_QUANTILES = 64


@dataclass(frozen=True)
class Table:
    """A field's common values, commonest first. Row `first` stands for every other value, and theirs follow."""

    name: str
    values: list[str]
    counts: list[int]
    first: int

    def places(self, values: pl.Series) -> np.ndarray:
        """-1 for an unknown value. Whether 2.0 is read as "2" depends on the rest of its file, so both match."""
        places = np.array(places_among(values, self.values))
        for respell in (lambda text: text + ".0", lambda text: text.str.strip_suffix(".0")):
            if len(unknown := np.flatnonzero(places < 0)):
                places[unknown] = places_among(respell(values.gather(unknown)), self.values)
        return places


@dataclass(frozen=True)
class Scale:
    """A number's quantiles, and the share of values below each."""

    name: str
    knots: list[float]
    ranks: list[float]

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> Self:
        values = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
        knots = np.unique(values[np.linspace(0, len(values) - 1, _QUANTILES + 1).astype(int)])
        ranks = (values.searchsorted(knots) + values.searchsorted(knots, side="right")) / 2 / len(values)
        return cls(name, knots.tolist(), ranks.tolist())

    def rank(self, values: np.ndarray) -> np.ndarray:
        """In (0, 1), so that no outlier and no unit matters. A missing value stays NaN."""
        return np.where(np.isnan(values), np.nan, np.interp(values, self.knots, self.ranks))


@dataclass(frozen=True)
class HistoryTokenizer:
    """The first table is the event type's. The first two scales are those of `GAP` and `INTO_SESSION`."""

    tables: list[Table]
    scales: list[Scale]
    slots: int
    session_gap: float  # seconds

    @classmethod
    def fit(cls, log: EventLog) -> Self:
        """From `log`, which should hold training players only. A field with no value there is left out."""
        events, gap = log.scan(), log.description.gap.total_seconds()
        filled = events.select(pl.col("event", *log.names(*MODELLED)).count()).collect()
        present = {column.name: column.item() for column in filled if column.item()}
        numbers = sorted((name for name in log.names("number") if name in present), key=lambda name: -present[name])
        numbers = numbers[:_MOST_NUMBERS]
        labels = [name for name in log.names("category", "list") if name in present]
        tables = _fit_tables(events, ["event", *labels, *(name for name in numbers if _are_codes(events, name))])
        timing = np.concatenate([timing_of(part, gap)[0] for part in log.partitions()])
        scales = [Scale.fit(name, column) for name, column in zip((GAP, INTO_SESSION), timing.T, strict=True)]
        scales += [Scale.fit(name, events.select(name).drop_nulls().collect().to_numpy()[:, 0]) for name in numbers]
        sizes = (np.sum([flat_values(part[table.name])[0] for table in tables], axis=0) for part in log.partitions())
        return cls(tables, scales, min(max(int(size.max()) for size in sizes), _MOST_SLOTS), gap)

    @property
    def rows(self) -> int:
        return self.tables[-1].first + 1 + len(self.tables[-1].values)

    def commonest_rows(self, most: int, first_table: int = 0) -> np.ndarray:
        counts = np.zeros(self.rows, np.int64)
        for table in self.tables[first_table:]:
            counts[table.first + 1 : table.first + 1 + len(table.values)] = table.counts
        return np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))]

    def meaning(self, row: int) -> tuple[str, str]:
        """The field and the value that a row stands for."""
        table = next(table for table in reversed(self.tables) if table.first < row)
        return table.name, table.values[row - table.first - 1]

    def encode(self, events: pl.DataFrame) -> Chunk:
        """One sample a player. A field that `events` lacks is missing in each of them.

        `categories` (events, slots) has the rows of an event's values, its type first. `ranks` is (events, scales),
        `seconds` is the time, and `opens` marks each session's first event.
        """
        categories = np.full((events.height, self.slots), MISSING, np.int32)
        used = np.zeros(events.height, np.int64)
        for table in (table for table in self.tables if table.name in events.columns):
            counts, values = labels_of(events[table.name])
            event, slot = owners_of(counts), spans(used, counts)
            fits = slot < self.slots
            categories[event[fits], slot[fits]] = (table.first + 1 + table.places(values))[fits]
            used += counts
        timing, opens = timing_of(events, self.session_gap)
        columns = [*timing.T, *(number_of(events, scale.name) for scale in self.scales[2:])]
        ranks = np.stack([s.rank(c).astype(np.float32) for s, c in zip(self.scales, columns, strict=True)], axis=1)
        players = events.group_by("player", maintain_order=True).len("length")
        return players, {"categories": categories, "ranks": ranks, "seconds": seconds_of(events), "opens": opens}

    def save(self, folder: Path) -> None:
        store.write_json(folder / "histories.json", asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = store.read_json(folder / "histories.json")
        tables, scales = [Table(**table) for table in stored["tables"]], [Scale(**scale) for scale in stored["scales"]]
        return cls(tables, scales, stored["slots"], stored["session_gap"])


def seconds_of(events: pl.DataFrame) -> np.ndarray:
    return events["time"].dt.epoch("us").to_numpy() / 1e6


def weekday_of(seconds: np.ndarray) -> np.ndarray:
    """Monday is 0."""
    return np.asarray((seconds // DAY + 3) % 7)


def timing_of(events: pl.DataFrame, session_gap: float) -> tuple[np.ndarray, np.ndarray]:
    """(events, 2): the seconds since the player's last event and since the session began. And where sessions begin.

    Nothing is taken from the column `session`, so that a part of a history reads as if it were the whole.
    """
    micros = events["time"].dt.epoch("us").to_numpy()
    is_first = events["player"].ne_missing(events["player"].shift()).to_numpy()
    gaps = np.where(is_first, np.nan, np.diff(micros, prepend=micros[:1]) / 1e6)
    opens = is_first | (gaps >= session_gap)
    return np.column_stack([gaps, (micros - micros[opens][opens.cumsum() - 1]) / 1e6]), opens


def number_of(events: pl.DataFrame, name: str) -> np.ndarray:
    return events[name].to_numpy().astype(np.float64) if name in events.columns else np.full(events.height, np.nan)


def labels_of(column: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """As `flat_values`, with a number's values as text."""
    counts, values = flat_values(column)
    return counts.astype(np.int64), values.cast(pl.String)


def _fit_tables(events: pl.LazyFrame, names: list[str]) -> list[Table]:
    schema = events.collect_schema()
    labels = {name: pl.col(name) if schema[name] == pl.List else pl.col(name).cast(pl.String) for name in names}
    common = {name: common_values(events, label, _MOST_ROWS) for name, label in labels.items()}
    most = _MOST_ROWS
    while sum(min(len(values), most) for values in common.values()) > _MOST_ROWS:
        most = int(most * 0.8)
    tables, first = [], MISSING + 1
    for name in names:
        values = common[name][:most]
        places = places_among(labels_of(events.select(name).collect().to_series())[1], values)
        tables.append(Table(name, values, np.bincount(places + 1, minlength=len(values) + 1)[1:].tolist(), first))
        first += 1 + len(values)
    return tables


def _are_codes(events: pl.LazyFrame, name: str) -> bool:
    """Whether a number is also a label, like an item's id: some values are popular, and their neighbours are not."""
    distinct = events.select(value=pl.col(name)).drop_nulls().group_by("value").len().sort("value")
    values, counts = distinct.collect().to_numpy().T
    if len(values) < 300 or (values % 1).any() or counts.var() < 3 * counts.mean():
        return False
    return bool(np.corrcoef(np.log(counts[1:]), np.log(counts[:-1]))[0, 1] < 0.6)


class Histories(Dataset):
    """One sequence of structured events a player."""

    @cached_property
    def tokenizer(self) -> HistoryTokenizer:
        return HistoryTokenizer.load(self.folder)


def prepare_histories(log: EventLog, tune: float) -> Histories:
    return Histories(prepare_tokens(log, HistoryTokenizer.fit, 0.0, tune, {}))
