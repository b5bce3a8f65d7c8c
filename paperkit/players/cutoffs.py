"""The moment that each label is predicted from. A predictor sees nothing of a player from that moment on."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import polars as pl

from paperkit.errors import PaperkitError, listing
from paperkit.events.log import EventLog
from paperkit.events.moments import INSTANT

_ROUNDING = timedelta(seconds=1)  # a spreadsheet drops the fractions of a cutoff


@dataclass(frozen=True)
class Labelled:
    rows: pl.DataFrame  # `read_labels`' columns, with every `cutoff` and the player's `first` event
    window: timedelta | None  # from first event to cutoff, if that is the same for all
    notes: list[str]

    @classmethod
    def of(cls, labels: pl.DataFrame, log: EventLog) -> Self:
        """Labels with no cutoff are about the whole log."""
        if "cutoff" not in labels.columns:
            labels = labels.with_columns(cutoff=pl.lit(log.end() + INSTANT))
        rows, notes = labels.join(log.spans().drop("last"), on="player", maintain_order="left"), []
        if unknown := labels.join(rows, on="player", how="anti", maintain_order="left")["player"].to_list():
            problem = (
                f"{len(unknown):,} of the {labels.height:,} labelled ids are not in the log: {listing(unknown, 3)}."
            )
            if rows.is_empty():
                raise PaperkitError(
                    f"{problem} The log's ids look like {listing(log.players['player'][:3])}. Check that both name "
                    "the same players in the same way, with any leading zeros."
                )
            notes.append(f"{problem} They are left out.")
        if late := rows.filter(pl.col("first") >= pl.col("cutoff")).height:
            notes.append(f"{late:,} labelled players have no event before their cutoff, and are left out.")
        if late == rows.height:
            raise PaperkitError(
                "No labelled player has an event before their cutoff. Check the cutoffs' year and zone."
            )
        rows = rows.filter(pl.col("first") < pl.col("cutoff"))
        ages = rows.select(age=pl.col("cutoff") - pl.col("first")).sort("age")["age"]
        is_window = rows["cutoff"].n_unique() > 1 and ages[-1] - ages[0] <= _ROUNDING
        return cls(rows, ages[-1] if is_window else None, notes)

    def history(self, log: EventLog) -> EventLog:
        """All that an encoder may see. Players with no label are cut as they would be, or at the latest cutoff."""
        latest = pl.lit(self.rows["cutoff"].max())
        usual = pl.min_horizontal(pl.col("first") + self.window, latest) if self.window else latest
        cutoffs = log.spans().join(self.rows.select("player", "cutoff"), on="player", how="left")
        return log.before(cutoffs.with_columns(pl.col("cutoff").fill_null(usual)))


def scoring_cutoffs(log: EventLog, window: timedelta | None, moment: datetime) -> pl.DataFrame:
    """A predictor that learnt from players' first days reads only those. `observed` is the share that has passed."""
    if window is None:
        return log.players.select("player", cutoff=pl.lit(moment + INSTANT))
    observed = ((pl.lit(moment) - pl.col("first")) / window).clip(0, 1)
    return log.spans().select("player", cutoff=pl.col("first") + window, observed=observed)
