"""The moment that each label is predicted from. A predictor sees nothing of a player from that moment on."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.events.log import EventLog
from paperkit.events.moments import INSTANT, spell_length, spell_moment
from paperkit.players.notices import notify

_ROUNDING = timedelta(minutes=1)  # a spreadsheet drops the seconds of a cutoff
_SILENCE = timedelta(days=1)  # after the log's end, from which on it is worth a word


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
            notes.append("The labels have no cutoff, so all of each player's events are read. None may give them away.")
        reasons = {"have no event before their cutoff": pl.col("first") >= pl.col("cutoff")}
        if log._until:
            reasons["have a cutoff after the time to predict from"] = pl.col("cutoff") > log._until + INSTANT
        rows = _in_log(labels, log, notes)
        for reason, is_out in reasons.items():
            if (count := rows.filter(is_out).height) == rows.height:
                raise PaperkitError(f"All labelled players {reason}. Check the cutoffs' year and zone.")
            notes += [f"{count:,} labelled players {reason}, and are left out."] * bool(count)
            rows = rows.filter(~is_out)
        if (window := _window(rows)) is not None:
            notes.append(
                f"Cutoffs lie {spell_length(window)} after the first event, so everyone is scored from that time."
            )
        if late := rows.filter(pl.col("cutoff") > end + max(_SILENCE, window or _SILENCE)).height:
            notes.append(f"{late:,} cutoffs lie after the log's end, {spell_moment(end)}. That time counts as absence.")
        return cls(rows, window, notes)

    def history(self, log: EventLog) -> EventLog:
        """All that an encoder may see. Players with no label are cut as they would be, or at the latest cutoff."""
        latest = pl.lit(self.rows["cutoff"].max())
        usual = pl.min_horizontal(pl.col("first") + self.window, latest) if self.window else latest
        cutoffs = log.spans().join(self.rows.select("player", "cutoff"), on="player", how="left")
        return log.before(cutoffs.with_columns(pl.col("cutoff").fill_null(usual)))


def _in_log(labels: pl.DataFrame, log: EventLog, notes: list[str]) -> pl.DataFrame:
    rows = labels.join(log.spans().drop("last"), on="player", maintain_order="left")
    if unknown := labels.join(rows, on="player", how="anti", maintain_order="left")["player"].to_list():
        where = f"the log before {spell_moment(log._until)}" if log._until else "the log"
        problem = f"{len(unknown):,} of the {labels.height:,} labelled ids are not in {where}: {listing(unknown, 3)}."
        if rows.is_empty():
            raise PaperkitError(
                f"{problem} The log's ids look like {listing(log.players['player'][:3])}. Check that both name the "
                "same players in the same way, with any leading zeros."
            )
        notes.append(f"{problem} They are left out.")
    return rows


def _window(rows: pl.DataFrame) -> timedelta | None:
    ages = (rows["cutoff"] - rows["first"]).sort()
    usual = ages[len(ages) // 2]
    alike = ages.filter((ages - usual).abs() <= min(_ROUNDING, usual / 20))
    return alike[-1] if rows["cutoff"].n_unique() > 1 and len(alike) >= 0.95 * len(ages) else None


def scoring_cutoffs(log: EventLog, window: timedelta | None, moment: datetime) -> pl.DataFrame:
    """A predictor that learnt from players' first days reads only those. `observed` is the share that has passed."""
    if moment > (end := log.end()) + _SILENCE:
        notify(f"The log ends at {spell_moment(end)}, so every player counts as absent until {spell_moment(moment)}.")
    if window is None:
        return log.players.select("player", cutoff=pl.lit(moment + INSTANT))
    observed = ((pl.lit(moment) - pl.col("first")) / window).clip(0, 1)
    return log.spans().select("player", cutoff=pl.col("first") + window, observed=observed)
