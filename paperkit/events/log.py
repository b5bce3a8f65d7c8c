"""The EventLog: a lazy view of sorted Parquet in the store, partitioned by player."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import polars as pl

from paperkit import store
from paperkit.errors import PaperkitError, listing, require
from paperkit.events import display
from paperkit.events.coverage import Coverage
from paperkit.events.label_files import read_labels
from paperkit.events.moments import Moment, as_moment
from paperkit.events.partitions import PLAYERS, PartitionIndex
from paperkit.events.revenue import PAYMENTS
from paperkit.events.splits import draws
from paperkit.events.stages import is_activity
from paperkit.readers.attributes import ATTRIBUTES, in_one_case
from paperkit.readers.containers.frames import as_polars
from paperkit.readers.description import Description
from paperkit.readers.fields import MODELLED, Field, kinds_among
from paperkit.readers.hindsight import never_changing
from paperkit.readers.installs import INSTALLS
from paperkit.readers.times import TIME

if TYPE_CHECKING:
    import pandas as pd

Cutoff: TypeAlias = "Moment | pl.DataFrame | pd.DataFrame"  # one for all, or a frame of `player` and `cutoff`
UNDATED = "one value a player, which may date from after the cutoff"


class EventLog:
    """Events with the columns `player`, `session`, `time`, `event` and `row`, then one a field.

    Made by `read_events`. `players` has each player's numbers of events and sessions. `report` says what was read
    from the whole source, also in a view of some players.
    """

    def __init__(self, folder: Path, reread: Callable[[dict[str, Any]], "EventLog"] | None = None) -> None:
        stored = store.read_json(folder / "log.json")
        self.fingerprint: str = stored["fingerprint"]
        self.report: dict[str, Any] = stored["report"]
        self.description = Description(**stored["description"])
        self.fields = [Field(**field) for field in stored["fields"]]
        self.coverage = Coverage.from_dict(self.report["coverage"])
        self.has_integer_ids: bool = self.report["integer_ids"]
        self.passive: list[str] = self.report["passive_events"]  # events that are not play, such as an uninstall
        self._stored = self.fields  # a view of earlier events can leave some of them out
        self._earlier_kinds: dict[str, str] = {}  # and read others as another kind
        players = pl.read_parquet(folder / PLAYERS, glob=False)
        self.players = players.drop("partition")
        self._source = PartitionIndex(folder, players.select("player", "partition"))
        self._index = self._source  # a sample can have one of its own
        self._folder, self._reread = folder, reread
        self._cutoffs: pl.DataFrame | None = None
        self._starts: pl.DataFrame | None = None
        self._until: datetime | None = None
        self._only_play = False
        self.is_view = False

    def __repr__(self) -> str:
        return f"<EventLog of {self.players['events'].sum():,} events by {self.players.height:,} players>"

    def __str__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)

    def names(self, *kinds: str) -> list[str]:
        """The fields of these kinds, in the source's order."""
        return [field.name for field in self.fields if field.kind in kinds]

    def scan(self) -> pl.LazyFrame:
        return pl.concat(self._parts())

    def partitions(self, which: slice = slice(None)) -> Iterator[pl.DataFrame]:
        """Frames that each fit in memory and hold whole players, sorted by player and time."""
        return (frame for part in self._parts()[which] if (frame := part.collect()).height)

    def raw_sample(self) -> pl.DataFrame:
        """A few players' first rows before any preprocessing, less their ids and the values that are left out."""
        return pl.read_parquet(self._folder / "raw_sample.parquet", glob=False)

    def attributes(self) -> "pd.DataFrame":
        """By player, as text: the table of attributes, and their first country, platform and the like in the log."""
        table = pl.read_parquet(self._folder / ATTRIBUTES, glob=False)
        table = table.with_columns(in_one_case(table[name]) for name in table.columns[1:])
        table = self.players.select("player").join(table, on="player", how="left", maintain_order="left")
        return self.own_ids(table.to_pandas().set_index("player"))

    def payments(self) -> pl.DataFrame:
        """The `player`, `time`, `event` and `amount` of the players' payments, and below 0 of their refunds."""
        require(self.report["revenue"], f"There is no revenue: {self.report['revenue_note']}")
        paid = pl.read_parquet(self._folder / PAYMENTS, glob=False).join(self.players, on="player", how="semi")
        for limits, is_inside in ((self._cutoffs, pl.Expr.lt), (self._starts, pl.Expr.ge)):
            if limits is not None:
                paid = paid.join(limits, on="player").filter(is_inside(pl.col("time"), pl.col("cutoff"))).drop("cutoff")
        return paid.sort("player", "time")

    def new_players(self) -> Self:
        """A view without the players who installed before the log began, if the log says when they installed."""
        installs = pl.read_parquet(self._folder / INSTALLS, glob=False)
        if installs.is_empty():
            return self
        first = pl.col("first")
        start = first.quantile(0.01, "lower")  # past stray early rows
        spans = EventLog(self._folder).spans().with_columns(start=start)
        earliest = pl.min_horizontal("start", first - timedelta(minutes=1))
        veterans = spans.join(installs, on="player").filter(pl.col("installed") < earliest)
        return self.select(self.players.join(veterans, on="player", how="anti")["player"])

    def select(self, players: Iterable[str | int]) -> Self:
        """A view of these players."""
        view = copy.copy(self)
        view.players = self.players.filter(pl.col("player").is_in([*map(str, players)]))
        view.fingerprint = store.digest(self.fingerprint, view.players["player"].to_list())
        view.is_view = True
        return view

    def before(self, cutoff: Cutoff) -> "EventLog":
        """A view of the events before a moment, or before each `player`'s own `cutoff`. Players with none are gone.

        Its fields have the kinds that those events show, as in a file that ended there. A field that never changes for
        a player, such as a status, may have been joined on at export, and is left out unless the description names it.
        """
        view, whole = self._before(cutoff), EventLog(self._folder)
        limits = cutoff if self._cutoffs is None or view._cutoffs is None else view._cutoffs
        # A number whose other cells were read as missing might be a category, in the events that have most of them.
        mixed = {f.column: "category" for f in self._stored if f.reason.startswith("numbers;") and f.item is None}
        if mixed and self._reread:
            whole = self._reread({"kinds": self._earlier_kinds | self.description.kinds | mixed})
        earlier = whole._before(limits)  # of all the players, since a few of them show little
        if view.players.is_empty() or earlier.players.equals(whole.players):
            return view
        found = {f.name: f for f in whole.fields} | kinds_among(earlier.scan(), whole.fields, self.description)
        changed = {f.name: found[f.name] for f in self._stored if found[f.name].kind != f.kind}
        if retyped := {name: field.kind for name, field in changed.items() if field.kind != "ignore"}:
            view._earlier_kinds = self._earlier_kinds | retyped
            view = view.with_settings({})
        unused = {name: field for name, field in changed.items() if field.kind == "ignore"}
        inferred = {f.name: f for f in self._stored if f.kind in MODELLED and f.item is None and f.name not in unused}
        names = [name for name in inferred if name not in self.description.asked_for]
        unused |= {n: replace(inferred[n], kind="ignore", reason=UNDATED) for n in never_changing(whole.scan(), names)}
        if unused:
            view.fields = [unused.get(field.column, field) for field in view.fields]
            view.fingerprint = store.digest(view.fingerprint, sorted(unused))
        return view

    def _before(self, cutoff: Cutoff) -> Self:
        """With the kinds as they are, for a model that has fixed them."""
        view = copy.copy(self)
        if not hasattr(cutoff, "columns"):
            cutoff = self._moment(cutoff)
            view._until = min(cutoff, self._until or cutoff)
        cutoffs = self._by_player(cutoff).join(self.players, on="player", how="semi")
        if self._cutoffs is not None:
            cutoffs = pl.concat([cutoffs, self._cutoffs.join(cutoffs, on="player", how="semi")])
        view._cutoffs = cutoffs.group_by("player").min().sort("player")
        return view._recounted("before")

    def since(self, cutoffs: Cutoff) -> Self:
        """A view of the events at or after a moment, or each `player`'s own `cutoff`. Players with none are gone."""
        view, starts = copy.copy(self), self._by_player(cutoffs)
        if self._starts is not None:
            starts = pl.concat([starts, self._starts.join(starts, on="player", how="semi")])
        view._starts = starts.group_by("player").max().sort("player")
        return view._recounted("since")

    def played(self) -> Self:
        """A view without the `passive` events. Players who have no others are gone."""
        if self._only_play or not self.passive:
            return self
        view = copy.copy(self)
        view._only_play = True
        return view._recounted("played")

    def with_settings(self, settings: dict[str, Any]) -> "EventLog":
        """The same view of the source, read again with these settings of a description in place of its own."""
        described = self.description.updated(settings)
        whole = (
            self._reread(settings | {"kinds": self._earlier_kinds | described.kinds})
            if self._reread
            else copy.copy(self)
        )
        whole.description, whole._earlier_kinds = replace(whole.description, kinds=described.kinds), self._earlier_kinds
        whole.has_integer_ids &= self.has_integer_ids or not self.report["integer_ids"]
        view = whole.select(self.players["player"]) if self.is_view else whole
        view = view if self._cutoffs is None else view._before(self._cutoffs)
        view = view if self._starts is None else view.since(self._starts)
        view._until = self._until
        return view.played() if self._only_play else view

    def own_ids(self, table: "pd.DataFrame") -> "pd.DataFrame":
        """A result by `player`, with whole numbers for ids if the source has those, so that it joins to the source."""
        if not self.has_integer_ids:
            return table
        if "player" in table.columns:
            return table.astype({"player": "int64"})
        return table.rename(index=int, level="player" if table.index.nlevels > 1 else None).sort_index()

    @property
    def is_play(self) -> pl.Expr:
        return ~pl.col("event").is_in(self.passive)

    def spans(self, passive: bool = False) -> pl.DataFrame:
        """One row a player: `player`, and the times of their `first` and `last` play, or with `passive` of any event.

        For one who has not played, both are the time of their first event.
        """
        time = pl.col("time")
        ends = {"first": time.min(), "last": time.max()}
        if self.passive and not passive:
            played = time.filter(self.is_play)
            ends = {"first": played.min().fill_null(time.min()), "last": played.max().fill_null(time.min())}
        return pl.concat(part.group_by("player").agg(**ends).collect() for part in self._parts()).sort("player")

    def end(self) -> datetime:
        """Up to when the log tells what happened: its last play with a sound clock, or where a view stops."""
        events = pl.concat(self._source.files())
        last: datetime = (
            (events.filter(self.is_play) if self.passive else events).select(pl.col("time").max()).collect().item()
        )
        last = min(last, self.coverage.end or last)
        is_known = (
            self._until and self._until <= last + self.coverage.silence and not self.coverage.is_broken_at(self._until)
        )
        return self._until if self._until and is_known else last

    def sample(self, *, events: int | None = None, players: int | None = None) -> Self:
        """A view of randomly drawn whole players, up to the one who reaches either limit. Every call draws the same."""
        drawn = self.players[draws(self.players["player"], "sample").argsort()][:players]
        if events is not None:
            drawn = drawn.filter(~pl.col("player").is_in(self.outsized(events)))
            drawn = drawn.filter(pl.col("events").cum_sum() - pl.col("events") < events)
        if drawn.height == self.players.height:
            return self
        view = self.select(drawn["player"])
        if view._index.is_too_wide_for(drawn.height):
            view._index = view._index.compacted(view.fingerprint, view.partitions())
        return view

    def outsized(self, events: int) -> list[str]:
        """Players who would crowd the others out of a sample of this many events, as a bot or a shared id does."""
        own = pl.col("events")
        crowding = (own.sum() > events) & (own > events / 10) & (own > 100 * own.median())
        return self.players.filter(crowding)["player"].to_list()

    def sessions(self) -> pl.DataFrame:
        """One row a session, in the order of the events: `player`, `session`, `start`, `end` and `events`."""
        time = pl.col("time").filter(is_activity(self.passive)) if self.passive else pl.col("time")
        measures = {"start": time.min(), "end": time.max(), "events": pl.len()}
        grouped = (part.group_by("player", "session").agg(**measures) for part in self._parts())
        return pl.concat(part.sort("player", "session").collect() for part in grouped)

    def summary(self) -> dict[str, Any]:
        time = pl.col("time")
        spans = self.scan().select(types=pl.col("event").n_unique(), start=time.min(), end=time.max())
        types, start, end = spans.collect().row(0)
        end = end if self.coverage.fault else end and max(start, min(end, self.coverage.end or end))
        return {
            "events": int(self.players["events"].sum()),
            "players": self.players.height,
            "event_types": types,
            "sessions": int(self.players["sessions"].sum()),
            "start": start and start.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "end": end and end.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }

    def _everyone(self) -> pl.LazyFrame:
        """The source's events in this view's period, also of players who were not selected."""
        events = pl.concat(self._source.files()) if self._starts is None else self.scan()
        return events.filter(pl.col("time") <= self.end())

    def _moment(self, value: Any) -> datetime:
        is_exact = isinstance(value, datetime) and value.tzinfo
        return value if is_exact else as_moment(value, self, "cutoff")

    def _by_player(self, cutoff: Any) -> pl.DataFrame:
        """`player` and `cutoff`, in UTC."""
        if not hasattr(cutoff, "columns"):
            return self.players.select("player", cutoff=pl.lit(self._moment(cutoff)).dt.convert_time_zone("UTC"))
        if not {"player", "cutoff"} <= set(cutoff.columns):
            raise PaperkitError(f"A frame of cutoffs needs player and cutoff, and has {listing(cutoff.columns)}.")
        table = as_polars(cutoff[["player", "cutoff"]])
        is_typed = getattr(table.schema["cutoff"], "time_zone", None) and not table.schema["player"].is_float()
        if not is_typed or table["cutoff"].has_nulls() or table["player"].is_duplicated().any():
            table = read_labels(table.with_columns(label=1), self)[0]  # read, or refused, as a label's cutoff is
            if "cutoff" not in table.columns:
                raise PaperkitError("The column cutoff is empty. Give each player a time, or give no cutoffs.")
        return table.select(pl.col("player").cast(pl.String), pl.col("cutoff").dt.convert_time_zone("UTC").cast(TIME))

    def _recounted(self, cut: str) -> Self:
        self.is_view = True
        counts = {"events": pl.len().cast(pl.Int64), "sessions": pl.col("session").n_unique().cast(pl.Int64)}
        self.players = pl.concat(p.group_by("player").agg(**counts).collect() for p in self._parts()).sort("player")
        self.fingerprint = store.digest(self.fingerprint, cut, self.players.select("player", "events").rows())
        return self

    def _parts(self) -> list[pl.LazyFrame]:
        if not self.is_view:
            return self._index.files()
        wanted, player, parts = self.players.select("player"), pl.col("player"), []
        limits = {name: cut for name, cut in (("before", self._cutoffs), ("since", self._starts)) if cut is not None}
        for name, cutoffs in limits.items():
            wanted = wanted.join(cutoffs.rename({"cutoff": name}), on="player")
        for part, own in self._index.holding(wanted):
            part = part.filter(player.is_in(own["player"].implode()))
            for name in limits:
                limit = player.replace_strict(own["player"], own[name], default=None)
                part = part.filter(pl.col("time") < limit if name == "before" else pl.col("time") >= limit)
            parts.append(part.filter(self.is_play) if self._only_play else part)
        return parts or [self._index.files()[0].clear()]
