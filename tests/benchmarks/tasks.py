"""`make bench ONLY=tasks` and `ONLY=segments`: PlayerModel's defaults, by its commands. See docs/player-model.md."""

import runpy
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from paperkit.events.simulator import simulated_truth
from paperkit.papers.profiles import LAPTOP
from tests.benchmarks.commands import paperkit
from tests.benchmarks.saving import save

SEEDS = (0, 1, 2)
TASKS = {"soccer-reid": "top-1", "soccer-role": "accuracy", "mud-churn": "AUROC", "herocoli-stay": "AUROC"}


def tasks(data, folder, names=TASKS):
    """A task's rows replace its earlier ones, and leave the others."""
    compare, rows = runpy.run_path(str(data / "tasks/score.py"))["compare"], []
    for name in names:
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as scratch:
                task, work = data / "tasks" / name, Path(scratch)
                fit = paperkit(work, "fit", task / "events.parquet", "--out", work / "model", "--seed", seed)
                found, uses = (_identify if (task / "queries.parquet").exists() else _predict)(task, work)
            costs = {"fit_s": fit["seconds"], "use_s": max(use["seconds"] for use in uses)}
            costs["gb"] = max(each["gb"] for each in (fit, *uses))
            for part, predictions in found.items():
                best = compare(task, predictions).iloc[0]
                rows.append({"task": name + part, "metric": TASKS[name], "seed": seed, **best, **costs})
                print(f"{name}{part}, seed {seed}: {best['ours']:.4f} against {best['peer']:.4f}", flush=True)
    earlier = pd.read_csv(folder / "tasks.csv").to_dict("records") if (folder / "tasks.csv").exists() else []
    rows += [row for row in earlier if not row["task"].startswith(tuple(names))]
    results = pd.DataFrame([row for name in TASKS for row in rows if row["task"].startswith(name)])
    by_task = results.groupby(["task", "metric"], sort=False)
    scores = {
        "best_peer": ("peer", "mean"),
        "ours": ("ours", "mean"),
        "ours_sd": ("ours", "std"),
        "lead": ("lead", "mean"),
    }
    table = by_task.agg(**scores, lead_low=("low", "mean"), lead_high=("high", "mean"))
    costs = by_task[["fit_s", "use_s", "gb"]].max()
    table["Fit"], table["Predict or embed"] = (costs[name].map("{:.0f} s".format) for name in ("fit_s", "use_s"))
    print(save("tasks", results, table.assign(memory=costs["gb"].map("{:.1f} GB".format)).reset_index(), folder))


def _predict(task, work):
    """Each fold from the labels of the other four."""
    labels, found, uses = pd.read_csv(task / "labels.csv", dtype=str), [], []
    for fold, tested in labels.groupby("fold"):
        labels.loc[labels["fold"] != fold, ["player", "label"]].to_csv(work / "labels.csv", index=False)
        files = ("--labels", work / "labels.csv", "--out", work / "out.csv")
        uses.append(paperkit(work, "predict", work / "model", task / "events.parquet", *files))
        found.append(pd.read_csv(work / "out.csv", dtype=str).set_index("player")["prediction"][tested["player"]])
    return {"": pd.concat(found)}, uses


def _identify(task, work):
    names = ("events.parquet", "queries.parquet")
    uses = [paperkit(work, "embed", work / "model", task / name, "--out", work / name) for name in names]
    known, asked = (pd.read_parquet(work / name).set_index("player") for name in names)

    def nearest(columns):
        cosines = normalize(asked.filter(regex=columns)) @ normalize(known.filter(regex=columns)).T
        return pd.Series(known.index[cosines.argmax(axis=1)], asked.index)

    return {"": nearest("."), ", encoder alone": nearest("^encoder_"), ", aggregates alone": nearest("^habits_")}, uses


def segments(data, folder):
    personas = simulated_truth(LAPTOP.player2vec.population).to_pandas().set_index("player")["persona"]
    roles = pd.read_csv(data / "logs/soccer_roles.csv", dtype=str)
    roles = roles.set_index(roles.columns[0]).iloc[:, 0]
    logs = {
        "simulated: personas": ("simulated", personas),
        "soccer, first 100 events: positions": (data / "tasks/soccer-role/events.parquet", roles),
    }
    rows = []
    for name, (log, truth) in logs.items():
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as scratch:
                work = Path(scratch)
                row = {"log": name, "seed": seed, "groups": truth.nunique()}
                row |= paperkit(work, "fit", log, "--out", work / "model", "--seed", seed)
                for column, count in {"ari": ("--segments", truth.nunique()), "chosen_ari": ()}.items():
                    paperkit(work, "segment", work / "model", log, "--out", work / "out.parquet", *count)
                    found = pd.read_parquet(work / "out.parquet").set_index("player")["segment"].rename(str)
                    both = found.index.intersection(truth.dropna().index)
                    row[column] = adjusted_rand_score(truth[both], found[both])
            rows.append(row | {"chosen": found.nunique()})
            print(f"{name}, seed {seed}: {row['ari']:.3f}", flush=True)
    results = pd.DataFrame(rows)
    columns = {"True groups": ("groups", "max"), "Number chosen": ("chosen", lambda each: ", ".join(map(str, each)))}
    for title, column in {"ARI with the true number": "ari", "ARI with the number chosen": "chosen_ari"}.items():
        columns |= {title: (column, "mean"), f"{title}_sd": (column, "std")}
    print(save("segments", results, results.groupby("log", sort=False).agg(**columns).reset_index(), folder))


SUITES = {"tasks": tasks, "segments": segments} | {name: partial(tasks, names=[name]) for name in TASKS}
