"""Whether a predictor has aged: its scores against the labels that have since come due, and drift in what it reads."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from paperkit import store
from paperkit.analysis import drift, intervals
from paperkit.errors import PaperkitError, listing, require
from paperkit.events.label_files import LabelSource, read_labels
from paperkit.events.log import EventLog
from paperkit.events.moments import INSTANT, format_duration, format_moment
from paperkit.players.labels.cutoffs import Labelled
from paperkit.players.prediction.state import PredictorState, read_features

_FEWEST, _MOST, _MOST_EVENTS = 30, 5000, 1_000_000  # players who are checked
_NOTABLE_GAP, _NOTABLE_DROP = 0.05, 0.03  # in a share, and in AUROC, accuracy or Spearman's correlation
_ERRORS = 3  # standard errors, since a check that runs every day has many chances of a false alarm
_PERIOD, _KEPT = timedelta(days=7), ["prediction", "probability"]
_METRICS = {"auroc": "AUROC", "accuracy": "accuracy", "spearman": "Spearman's correlation"}


@dataclass(frozen=True)
class Finding:
    has_aged: bool
    text: str


def calibration(state: PredictorState, rows: pd.DataFrame) -> Finding:
    """`rows` has each player's `prediction`, `label` and `cutoff`, and for classes the `probability`."""
    require(
        len(rows) >= _FEWEST, f"{len(rows)} labels have come due since the predictor learnt, and it takes {_FEWEST}."
    )
    kind, metric = state.target.kind, state.target.metric
    if kind == "classes":
        expected, real = rows["probability"].to_numpy(), (rows["prediction"] == rows["label"]).to_numpy(float)
        score = intervals.share(real)
    else:
        expected, real = rows["prediction"].to_numpy(float), rows["label"].to_numpy(float)
        score = (intervals.auroc if kind == "binary" else intervals.spearman)(real, expected)
    then, now = state.tables["candidates"].loc[state.kept], score(np.ones(len(rows)))
    noise = pd.Series([score(weights) for weights in intervals.resamples(len(rows))]).std()
    noise = np.hypot(noise, (then[f"{metric}_high"] - then[f"{metric}_low"]) / 4)
    errors, unit = real - expected, state.target.sd  # which is 1 for shares
    chance = errors.std() * (1 / len(rows) + 1 / state.tables["lift"]["players"].sum()) ** 0.5  # in both sets of labels
    is_off = abs(errors.mean()) > max(_NOTABLE_GAP * unit, _ERRORS * chance)
    is_weaker = then[metric] - now > max(_NOTABLE_DROP, _ERRORS * noise)
    spell = "{:,.3g}".format if kind == "number" else "{:.1%}".format
    cutoffs = " to ".join(dict.fromkeys(map(format_moment, (rows["cutoff"].min(), rows["cutoff"].max()))))
    return Finding(
        bool(is_off or is_weaker),
        f"of {len(rows):,} players scored at {cutoffs}, it predicted {spell(expected.mean())} and the labels show "
        f"{spell(real.mean())}{', which is too far off' * bool(is_off)}. Its {_METRICS[metric]} is "
        f"{'undefined' if np.isnan(now) else f'{now:.3f}'}, and was {then[metric]:.3f}"
        f"{', which is a real drop' * bool(is_weaker)}.",
    )


def given_labels(state: PredictorState, log: EventLog, labels: LabelSource) -> pd.DataFrame:
    """A user's labels with later cutoffs than those that were learnt, each with its score at that cutoff."""
    rows = read_labels(labels, log)[0]
    if "cutoff" not in rows.columns:
        raise PaperkitError("Labels that check a predictor need a cutoff: the moment that each is predicted from.")
    rows = Labelled.of(rows, log).rows.filter(pl.col("cutoff") > _learnt_until(state))
    require(
        rows.height, f"no label has a cutoff after {format_moment(_learnt_until(state))}, the last that was learnt."
    )
    table, rows = _scored(state, log, rows)
    truth = state.target.truth(rows)
    label = np.array([*state.target.classes, None], object)[truth] if state.target.classes else truth
    if state.target.kind == "binary" and (truth < 0).any():
        raise PaperkitError(f"The predictor learnt 0 and 1, and the labels have {listing(rows['text'].unique(), 5)}.")
    return table.assign(label=label, cutoff=rows["cutoff"].to_list())


def due_labels(state: PredictorState, log: EventLog, scores: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """The latest labels that the log has come to hold, each with the score that it had then.

    `scores` are today's. At a calendar cutoff they are kept in `folder` until their horizon has passed.
    """
    outcome, end = state.outcome, log.end() + INSTANT
    require(outcome, "this predictor does not know how labels follow from the log. Pass later ones with --labels.")
    assert outcome
    if outcome.observe:  # a score from the first days stays the same
        labels = outcome.labels(log, quietly=True).set_index("player")
        later = labels[labels["cutoff"] > _learnt_until(state)].sort_values("cutoff", kind="stable")
        is_recent = later["cutoff"] > later["cutoff"].max() - max(outcome.horizon, _PERIOD)
        return later.tail(max(int(is_recent.sum()), 10 * _FEWEST)).join(scores.filter(_KEPT), how="inner")
    _keep(scores, folder, end)
    latest = log.coverage.earlier(log.end(), outcome.horizon)
    fresh = _learnt_until(state) + outcome.horizon  # earlier windows overlap the one that was learnt
    require(latest >= fresh, f"new labels come due once the log reaches {format_moment(fresh + outcome.horizon)}.")
    kept = {datetime.fromtimestamp(int(path.stem) / 1e6, UTC): path for path in folder.glob("[0-9]*.parquet")}
    cutoff = max((when for when in kept if max(fresh, latest - outcome.horizon) <= when <= latest), default=latest)
    labels = outcome.labels(log, cutoff, quietly=True)
    if cutoff not in kept:
        rows = pl.from_pandas(labels[["player", "cutoff"]])
        kept[cutoff] = _keep(_scored(state, log, rows)[0], folder, cutoff)
    for path in (path for when, path in kept.items() if when < cutoff):
        path.unlink()
    return labels.set_index("player").join(pd.read_parquet(kept[cutoff]), how="inner")


def input_drift(state: PredictorState, log: EventLog) -> Finding:
    """The log's last week against the last that was learnt from. Whole histories grow, and would always differ."""
    then, now = _learnt_until(state), log.end() + INSTANT
    length = min(_PERIOD, state.history.span)
    # Until the log goes beyond the one that was learnt from, learning again would change nothing.
    due = then + (state.outcome.horizon + state.outcome.delay + length / 2 if state.outcome else length)
    require(now >= max(due, then + length), f"it needs play until {format_moment(max(due, then + length))}.")
    start = log.coverage.earlier(then, length)
    is_there = log.spans()["first"].min() <= log.coverage.earlier(start, length / 2)  # type: ignore[operator]
    require(is_there, f"the log lacks some of the {format_duration(2 * length)} before {format_moment(then)}.")
    earlier, *periods = [log.since(log.coverage.earlier(end, length))._before(end) for end in (start, then, now)]
    for period in (earlier, *periods):
        period.fields = [field for field in log.fields if field.column in state.model._fitted.schema.kinds]
    table = drift.input_drift(*drift.drift_samples(*periods), (earlier.sample(players=_MOST), (now - then) / length))
    moved = [f"{name} ({row.before:.3g} to {row.after:.3g})" for name, row in table[table["drifted"]].iterrows()]
    compared = f"between the {format_duration(length)} up to {format_moment(then)} and the log's last"
    more = f", and {len(moved) - 5} more" * (len(moved) > 5)
    return Finding(
        bool(moved),
        f"{len(moved)} of {len(table)} measures differ {compared}"
        + (f": {'; '.join(moved[:5])}{more}." if moved else "."),
    )


def _learnt_until(state: PredictorState) -> datetime:
    return state.last_cutoff or datetime.fromtimestamp(state.history.end + state.history.step, UTC)


def _scored(state: PredictorState, log: EventLog, rows: pl.DataFrame) -> tuple[pd.DataFrame, pl.DataFrame]:
    features, rows = read_features(state.model, log, rows, _MOST_EVENTS, _MOST)
    columns = state.target.columns(state.outputs(features, [state.kept])[state.kept])
    return pd.DataFrame(columns, features.measures.index), rows


def _keep(scores: pd.DataFrame, folder: Path, moment: datetime) -> Path:
    with store.replacing(path := folder / f"{round(moment.timestamp() * 1e6)}.parquet") as scratch:
        scores.filter(_KEPT).to_parquet(scratch)
    return path
