"""The moment that each label is predicted from. A predictor sees nothing of a player from that moment on."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import numpy as np
import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.events.log import EventLog
from paperkit.events.moments import INSTANT, format_duration, format_moment, latest_known
from paperkit.events.splits import draws

_ROUNDING = timedelta(minutes=1)  # a spreadsheet drops the seconds of a cutoff


@dataclass(frozen=True)
class Labelled:
    rows: pl.DataFrame  # `read_labels`' columns, with every `cutoff` and the player's `first` event
    window: timedelta | None  # from first event to cutoff, if that is the same for nearly all
    notes: list[str]

    @classmethod
    def of(cls, labels: pl.DataFrame, log: EventLog) -> Self:
        notes, end = [], log.end()
        if "cutoff" not in labels.columns:
            labels = labels.with_columns(cutoff=pl.lit(end + INSTANT))
            notes.append("The labels have no cutoff, so all of each player's events are read.")
        reasons = {"have no event before their cutoff": pl.col("first") >= pl.col("cutoff")}
        if log._until:
            reasons["have a cutoff after the time to predict from"] = pl.col("cutoff") > log._until + INSTANT
        reasons[f"have a cutoff after the log's end, {format_moment(end)}"] = pl.col("cutoff") > latest_known(log)
        rows = _in_log(labels, log, notes)
        for reason, is_out in reasons.items():
            if (count := rows.filter(is_out).height) == rows.height:
                raise PaperkitError(f"All labelled players {reason}. Check the cutoffs' year and zone.")
            notes += [f"{count:,} labelled players {reason}, and are left out."] * bool(count)
            rows = rows.filter(~is_out)
        if (window := _window(rows, log)) is not None:
            notes.append(
                f"Cutoffs lie {format_duration(window)} after the first event, so everyone is scored from that time."
            )
        return cls(rows, window, notes)

    def history(self, log: EventLog) -> EventLog:
        """All that an encoder may see."""
        return log.before(self.cutoffs(log))

    def cutoffs(self, log: EventLog) -> pl.DataFrame:
        """Of every player. Those with no label are cut as they would be, or at the latest cutoff."""
        latest = pl.lit(self.rows["cutoff"].max())
        usual = pl.min_horizontal(log.coverage.after(pl.col("first"), self.window), latest) if self.window else latest
        cutoffs = log.spans().join(self.rows.select("player", "cutoff"), on="player", how="left")
        return cutoffs.with_columns(pl.col("cutoff").fill_null(usual))


def _in_log(labels: pl.DataFrame, log: EventLog, notes: list[str]) -> pl.DataFrame:
    rows = labels.join(log.spans().drop("last"), on="player", maintain_order="left")
    if unknown := labels.join(rows, on="player", how="anti", maintain_order="left")["player"].to_list():
        where = f"the log before {format_moment(log._until)}" if log._until else "the log"
        problem = f"{len(unknown):,} of the {labels.height:,} labelled ids are not in {where}"
        if rows.is_empty():
            raise PaperkitError(
                f"{problem}: {listing(unknown, 3)}. The log's ids look like {listing(log.players['player'][:3])}. "
                "Check that both name the same players in the same way, with any leading zeros."
            )
        notes.append(f"{problem}, and are left out.")  # with no id, since a predictor saves its notes
    return rows


def _window(rows: pl.DataFrame, log: EventLog) -> timedelta | None:
    """By the calendar, or on the clock that stops in an outage."""
    covered = rows.select(log.coverage.between(pl.col("first"), pl.col("cutoff"))).to_series()
    found = (_usual(ages.sort()) for ages in (covered, rows["cutoff"] - rows["first"]))
    return next(filter(None, found), None) if rows["cutoff"].n_unique() > 1 else None


def _usual(ages: pl.Series) -> timedelta | None:
    usual = ages[len(ages) // 2]
    alike = ages.filter((ages - usual).abs() <= min(_ROUNDING, usual / 20))
    return alike[-1] if len(alike) >= 0.95 * len(ages) else None


def scoring_cutoffs(log: EventLog, window: timedelta | None, moment: datetime) -> pl.DataFrame:
    """A predictor that learnt from players' first days reads only those. `observed` is the share that has passed."""
    spans, first = log.spans(), pl.col("first")
    if window is None:  # a player whose clock is ahead of the log's end is scored after their own last event
        return spans.select("player", cutoff=pl.when(first > moment).then("last").otherwise(pl.lit(moment)) + INSTANT)
    observed = (log.coverage.between(first, pl.lit(moment)) / window).clip(0, 1)
    return spans.select("player", cutoff=log.coverage.after(first, window), observed=observed)


@dataclass(frozen=True)
class LeakageGuard:
    """The time of each training player's last event, to tell whether training saw past a cutoff. Ids are hashed."""

    players: np.ndarray
    microseconds: np.ndarray

    @classmethod
    def of(cls, log: EventLog) -> Self:
        spans = log.spans(passive=True)
        return cls(draws(spans["player"], "seen"), spans["last"].dt.epoch("us").to_numpy())

    def past(self, cutoffs: pl.DataFrame) -> bool:
        """Whether any player was seen at or after their own cutoff, or anyone at or after the latest."""
        limits = cutoffs["cutoff"].dt.epoch("us").to_numpy()
        _, ours, theirs = np.intersect1d(self.players, draws(cutoffs["player"], "seen"), return_indices=True)
        return bool((self.microseconds[ours] >= limits[theirs]).any() or self.microseconds.max() >= limits.max())
