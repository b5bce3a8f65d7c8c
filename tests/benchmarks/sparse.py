"""`make bench ONLY=sparse`: re-identification from times and event types alone. See docs/player-model.md."""

import os
import tempfile
from datetime import timedelta
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
from scipy.spatial.distance import cdist

import paperkit as pk
from paperkit.analysis import intervals
from paperkit.events.simulator import Simulation, simulated_log
from paperkit.events.splits import draws
from tests.benchmarks.saving import save
from tests.benchmarks.tasks import SEEDS

COLUMNS, FORTNIGHT = ["player", "time", "event"], timedelta(days=14)
THREE = ["game_start", "social_action", "shop_open"]


def sparse(data, folder):
    rows = []
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, PAPERKIT_HOME=home):
        for name, (earlier, later) in _tasks(data).items():
            later = later.filter(pl.col("player").is_in(earlier["player"].implode()))
            baseline = max(_weighted_aggregates(earlier, later), key=np.mean)
            logs = [pk.read_events(events) for events in (earlier, later)]
            for seed in SEEDS:
                model = pk.PlayerModel(seed).fit(logs[0])
                known, asked = map(model.embed, logs)
                hits = {"ours": ".", "aggregates": "^habits_", "encoder": "^encoder_"}
                hits = {k: _hits(known.filter(regex=v), asked.filter(regex=v), "cosine") for k, v in hits.items()}
                scores = {k: intervals.share(v) for k, v in (hits | {"baseline": baseline}).items()}
                table = intervals.compare(scores, len(baseline), "baseline", "top_1")
                lead = table.loc["ours", ["gain", "gain_low", "gain_high"]].set_axis(["lead", "lead_low", "lead_high"])
                rows.append({"log": name, "seed": seed, "players": len(baseline), **table["top_1"], **lead})
                print(rows[-1], flush=True)
    results = pd.DataFrame(rows)
    groups = results.groupby(["log", "players"], sort=False)
    table = groups[["baseline", "ours", "lead", "lead_low", "lead_high", "aggregates", "encoder"]].mean()
    titles = {"baseline": "Weighted aggregates", "aggregates": "Our aggregates alone", "encoder": "Our encoder alone"}
    print(
        save("sparse", results, table.assign(ours_sd=groups["ours"].std()).rename(columns=titles).reset_index(), folder)
    )


def _tasks(data):
    """The defaults were chosen on another simulated population, soccer's earlier events, and the other mud players."""
    time = pl.col("time")
    game = simulated_log(Simulation(players=1000, days=28, sessions=24)).scan().select(COLUMNS).collect()
    is_early = time < game["time"].min() + FORTNIGHT
    three = game.filter(pl.col("event").is_in(THREE))
    soccer = [pl.read_parquet(data / f"tasks/soccer-reid/{name}.parquet")[COLUMNS] for name in ("events", "queries")]
    owners = pl.read_csv(data / "tasks/soccer-reid/labels.csv", infer_schema=False)
    soccer[1] = soccer[1].with_columns(pl.col("player").replace_strict(owners["player"], owners["label"]))
    mud = pk.read_events(data / "logs/dodge_the_mud.csv").scan().select(COLUMNS).collect()
    age = time - time.min().over("player")
    mud = mud.filter(draws(mud["player"], "develop") >= 0.5).filter(age < 2 * FORTNIGHT)
    mud = mud.filter((age >= FORTNIGHT).any().over("player"))
    return {
        "simulated, 3 event types": (three.filter(is_early), three.filter(~is_early)),
        "simulated, 12 event types": (game.filter(is_early), game.filter(~is_early)),
        "soccer-reid, no fields": soccer,
        "Dodge the Mud, times alone": (mud.filter(age < FORTNIGHT), mud.filter(age >= FORTNIGHT)),
    }


def _weighted_aggregates(earlier, later):
    """Standardised, and weighted by how well the two halves of the earlier period agree. In four variants."""
    types, time = sorted(earlier["event"].unique()), pl.col("time")
    is_late = time > (time.min() + (time.max() - time.min()) / 2).over("player")
    parts = (earlier, later, earlier.filter(~is_late), earlier.filter(is_late))
    known, asked, first, second = (_aggregates(events, types) for events in parts)
    with np.errstate(invalid="ignore", divide="ignore"):
        reliability = first.corrwith(second).fillna(0).clip(0, 0.95)
    standard = [((x - known.mean()) / known.std()).clip(-4, 4).fillna(0) for x in (known, asked)]
    for weights in (reliability, np.sqrt(reliability / (1 - reliability))):
        for metric in ("cosine", "euclidean"):
            yield _hits(*(x * weights for x in standard), metric)


def _aggregates(events, types):
    time, gap = pl.col("time"), pl.col("gap")
    events = events.sort("player", "time").with_columns(gap=time.diff().dt.total_milliseconds().over("player") / 1e3)
    opens, logs, days = (gap >= 900).fill_null(True), gap.log1p(), time.dt.date().n_unique()
    turn = 2 * np.pi * (time.dt.hour() + time.dt.minute() / 60) / 24
    measures = [pl.len().log1p(), opens.sum().log1p(), days.log1p(), (time.dt.weekday() > 5).mean()]
    measures += [(pl.len() / opens.sum()).log(), (pl.len() / days).log(), logs.mean(), logs.std()]
    measures += [logs.filter(opens).mean(), logs.filter(~opens).mean()]
    measures += [logs.quantile(share) for share in (0.1, 0.25, 0.5, 0.75, 0.9)]
    measures += [(pl.col("event") == name).sum().log1p() for name in types]
    for column, values in ((pl.col("event"), types), (time.dt.hour(), range(24)), (time.dt.weekday(), range(1, 8))):
        measures += [(column == value).mean().sqrt() for value in values]
    measures += [wave(times * turn).mean() for times in (1, 2) for wave in (pl.Expr.sin, pl.Expr.cos)]
    table = events.group_by("player").agg(each.cast(float).alias(str(place)) for place, each in enumerate(measures))
    return table.to_pandas().set_index("player")


def _hits(known, asked, metric):
    asked = asked.sort_index()
    return np.asarray(known.index[cdist(asked, known, metric).argmin(axis=1)] == asked.index)
