"""Labels split at a moment: those whose answer was known by then, and those still to come."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from paperkit.errors import require
from paperkit.events.label_files import LabelSource, read_labels
from paperkit.events.log import EventLog
from paperkit.players.labels.cutoffs import Labelled
from paperkit.players.labels.outcomes import Outcome

_EARLIER, _FEWEST = 0.7, 30


@dataclass(frozen=True)
class Split:
    moment: datetime
    known: EventLog  # the log as it stood then
    earlier: pl.DataFrame
    later: pl.DataFrame


def split_in_time(log: EventLog, source: LabelSource) -> Split:
    """Labels made from the log are made again from the earlier log. A user's own are known only by their cutoffs."""
    labels, outcome = read_labels(source, log)[0], Outcome.of(source, log)
    require("cutoff" in labels.columns, "A backtest needs to know when each label was predicted from: add a cutoff.")
    rows = Labelled.of(labels, log).rows.drop("first")
    moment = rows["cutoff"].sort()[int(_EARLIER * rows.height)]
    known, later = log._before(moment), rows.filter(pl.col("cutoff") >= moment)
    earlier = rows.filter(pl.col("cutoff") < moment)
    if outcome and not known.players.is_empty():
        remade = read_labels(outcome.labels(known, quietly=True), log)[0]
        outcome.check_has_history(known, remade["cutoff"][0])
        earlier = remade.join(rows, on="player", how="semi") if outcome.observe else remade
    require(
        min(earlier.height, later.height) >= _FEWEST,
        f"A backtest needs {_FEWEST} labels on each side of a moment, and these have {earlier.height:,} before it and "
        f"{later.height:,} after. It takes a longer log, or cutoffs that differ.",
    )
    return Split(moment, known, earlier, later)
