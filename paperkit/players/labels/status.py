"""Whose answer is still open. The log already shows that some players have left, or have come back."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

import pandas as pd
import polars as pl

from paperkit.events.log import EventLog
from paperkit.events.moments import INSTANT
from paperkit.players.labels.cutoffs import Labelled
from paperkit.players.labels.outcomes import Outcome

ACTIVE, RETURNED, LEFT = "active", "returned", "left"
_FEWEST = 20  # players who had been away for longer than any labelled one


@dataclass(frozen=True)
class Status:
    """Times are in seconds. With `observe`, the horizon follows a player's first days. Otherwise absence decides."""

    horizon: float
    observe: float | None = None
    of_those_who_left: float | None = None  # their mean label at the cutoff, if the predictor did not learn from them

    @classmethod
    def of(cls, outcome: Outcome | None, labelled: Labelled, log: EventLog) -> Self | None:
        if outcome and outcome.observe:
            return cls.of_outcome(outcome) if outcome.measure == "churn" else None
        if labelled.rows["cutoff"].n_unique() > 1:
            return None
        cutoff: datetime = labelled.rows["cutoff"][0]
        away = _away(log._before(cutoff), cutoff)
        if outcome is None:  # a user's labels of recent players
            longest = away.join(labelled.rows, on="player").select(pl.max("away")).item()
            return (
                cls(longest.total_seconds()) if (away["away"] > longest).sum() >= max(_FEWEST, len(away) / 20) else None
            )
        if outcome.active is None:
            return cls.of_outcome(outcome)
        everyone = replace(outcome, active=None).labels(log, cutoff, quietly=True).set_index("player")["label"]
        gone = everyone[away.filter(pl.col("away") > outcome.active)["player"].to_list()]
        return cls(outcome.active.total_seconds(), None, float(gone.mean()) if len(gone) >= _FEWEST else None)

    @classmethod
    def of_outcome(cls, outcome: Outcome) -> Self:
        if outcome.observe:
            return cls(outcome.horizon.total_seconds(), outcome.observe.total_seconds())
        return cls((outcome.active or 2 * outcome.horizon).total_seconds())

    def at(self, log: EventLog, moment: datetime) -> pd.DataFrame:
        """By player: the `status`, and the time `away`, which for a new player counts from their cutoff."""
        horizon, known = timedelta(seconds=self.horizon), log._before(moment + INSTANT)
        if self.observe is None:
            status: Any = pl.when(pl.col("away") > horizon).then(pl.lit(LEFT))
            table = _away(known, moment)
        else:
            table = first_returns(known, timedelta(seconds=self.observe))
            table = table.with_columns(away=log.coverage.between(pl.col("cutoff"), pl.lit(moment)))
            has_left = pl.col("away") >= horizon
            status = pl.when(pl.col("wait") < horizon).then(pl.lit(RETURNED)).when(has_left).then(pl.lit(LEFT))
        has_played = pl.col("player").is_in(known.played().players["player"].implode())
        final = pl.when(has_played).then(status.otherwise(pl.lit(ACTIVE))).otherwise(pl.lit(LEFT))
        return table.select("player", "away", status=final).to_pandas().set_index("player")

    def marked(self, table: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
        """The predictions with their `status`. What was learnt from recent players says nothing of those long gone."""
        found = found.reindex(table.index).fillna({"status": ACTIVE})
        table, is_gone = table.assign(status=found["status"]), found["status"] == LEFT
        if self.observe is None and is_gone.any():
            if self.of_those_who_left is not None:
                table["prediction"] = table["prediction"].mask(is_gone, self.of_those_who_left)
            if "reason_1" in table:
                days = found["away"][is_gone] / pd.Timedelta(days=1)
                table.loc[is_gone, "reason_1"] = days.map("already left: no event for {:,.1f} days".format)
                table.loc[is_gone, ["reason_2", "reason_3"]] = ""
        return table


def first_returns(log: EventLog, observe: timedelta) -> pl.DataFrame:
    """Each `player`, the `cutoff` after their first days, and the `wait` from there to their next event, if any."""
    time, cutoff = pl.col("time"), pl.col("cutoff")
    starts = log.spans().select("player", cutoff=log.coverage.after(pl.col("first"), observe))
    returns = pl.concat(
        events.select("player", "time").join(starts, on="player").filter(time >= cutoff).group_by("player").min()
        for events in log.played().partitions()
    )
    waits = returns.select("player", wait=log.coverage.between(cutoff, time))
    return starts.join(waits, on="player", how="left", maintain_order="left")


def _away(log: EventLog, moment: datetime) -> pl.DataFrame:
    return log.spans().select("player", away=log.coverage.between(pl.col("last"), pl.lit(moment)))
