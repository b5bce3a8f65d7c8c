# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#     notebook_metadata_filter: -jupytext.text_representation.jupytext_version
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 12. Order noise
#
# **How much of a log is out of order, what does that cost, and what helps?**
#
# player2vec §3.2 expects ordering noise to hinder a language model, and its §6 leaves measuring and mitigating it to
# future work. Writes the `order_*` figures and tables. See [how long it takes](../docs/performance.md#run-times).

# %%
import os
from contextlib import suppress
from dataclasses import replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
from sklearn.decomposition import PCA

from paperkit.analysis.disorder import clock_disorder, event_clock
from paperkit.analysis.embeddings import embed_players
from paperkit.analysis.estimates import Population, Scored
from paperkit.analysis.intervals import rand_index
from paperkit.analysis.run_scores import session_score, token_score
from paperkit.analysis.stability import find_centres, nearest
from paperkit.errors import Unsupported, counted, require
from paperkit.events.reordering import CLIENT, disturbed, repaired
from paperkit.report.theme import plot_intervals
from paperkit.study import Study
from paperkit.tokenizers.text import Role

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## The disorder that is there
#
# A log is sorted by its time column, and that order can be wrong: a phone that was offline uploads its events later,
# in a batch. Only a second clock, such as the phone's own, can prove it. Three other signs hint at it: events with no
# time, events with the same time, and rows that arrived late.

# %%
study = Study(data, profile, settings, notebook="12_order_noise")
sweeps, text, structured = study.profile.sweeps, study.profile.player2vec, study.profile.structformer
log, clock = study.log("player2vec"), event_clock(study.log("player2vec"))

# %% jupyter={"source_hidden": true}
# The table of signs
with study.artifact("order_disorder", "player2vec") as artifact:
    is_tied = pl.col("time").diff().over("player").dt.total_microseconds() == 0
    tied = log.scan().select(is_tied.mean()).collect().item()
    signs = {
        "Events with no time": log.report["events_without_time"] / sum(log.report["event_counts"].values()),
        "Events at the same time as the player's previous one": tied,
        "Rows of the source that are earlier than the player's previous row": log.report["out_of_order"],
    }
    for row in clock_disorder(log).itertuples():
        signs[f"Neighbours that {row.clock} puts the other way round"] = row.out_of_order
    caption = "Signs that the log's events are out of order, as shares of all events."
    caption += "" if clock else " The log has no second clock that follows its events."
    artifact.table(pd.DataFrame({"sign": signs.keys(), "share": np.array([*signs.values()], float)}), caption)

# %% [markdown]
# ## Adding noise, and two cures
#
# To measure what disorder costs, we add more of it. We make a share of the sessions behave as if offline: their events
# arrive eight at a time, in random order. Each model trains and is scored on the same disturbed log, as it would be in
# a studio. On the worst case we then try two cures. The table below shows how much disorder each log has.
#
# - **Repaired** sorts each session by the client's clock, which a tenth of the offline events lack. If the log has no
#   such clock, we use its times from before we added noise, which is the best case for a repair.
# - **Shuffled training** is a data augmentation. It leaves the log alone, and in training swaps events with neighbours
#   up to three places away, so that the model learns not to rely on exact order.


# %%
@cache
def noisy(paper, share, repair):
    own = study.log(paper)
    log = disturbed(own, share, event_clock(own))
    return repaired(log, CLIENT) if repair else log


CURES = {"None": (False, 0.0), "Repaired": (True, 0.0), "Shuffled training": (False, 3.0)}
trials = [("None", share) for share in sweeps.noise] + [(cure, sweeps.noise[-1]) for cure in list(CURES)[1:]]
disorder = {
    (cure, share): clock_disorder(noisy("player2vec", share, CURES[cure][0]))
    .set_index("clock")["out_of_order"]
    .get(CLIENT)
    for cure, share in trials
}
pd.Series(disorder, dtype=float).unstack().rename_axis(index="Neighbours out of order", columns="Sessions offline")


# %% [markdown]
# On each of those logs we train both papers' models: the smallest player2vec, and Structformer-Small on the binary
# task.


# %%
def language_model(cure, share):
    (repair, jitter), size = CURES[cure], next(iter(text.sizes))
    spec = text.spec(text.prepare(noisy("player2vec", share, repair)), size, seed=0)
    # With all its steps, since its seeds disagree until it has left the plateau.
    spec = replace(spec, optimisation=replace(spec.optimisation, evaluations=1))
    return replace(spec, objective=replace(spec.objective, jitter=jitter))


def classifier(cure, share):
    repair, jitter = CURES[cure]
    sessions = structured.prepare(noisy("structformer", share, repair))
    objective = replace(structured.objective(sessions, "binary"), jitter=jitter)
    # With all its steps, since order is the last thing that it learns.
    return structured.spec(sessions, objective, "Structformer-Small", seed=0)


@cache
def trained(model):
    return dict(zip(trials, sweeps.train(model(*trial) for trial in trials), strict=True))


# %% [markdown]
# For segments we cluster the players' embeddings by k-means, and ask how well the clusters agree with those of a model
# with **another seed** on the log as it came. So the value at no noise is what a change of seed alone leaves. The
# `smoke` profile has only one seed, so there it is 1.

# %%
players = log.sample(players=sweeps.players).players["player"].to_list()


@cache
def segments(run):
    vectors = embed_players(run, players).fillna(0)
    k = min(text.clusters, len(vectors.round(4).drop_duplicates()) // 10)
    require(k >= 2, "Clusters need at least 20 players whose embeddings differ.")
    components = PCA(min(text.components, *vectors.shape), svd_solver="full").fit_transform(vectors)
    return nearest(components, find_centres(components, k, seed=0))


def agreement(runs):
    clean = trained(language_model)[trials[0]]
    pairs = zip(runs, [*clean[1:], clean[0]], strict=True)
    scores = (rand_index(segments(run), segments(other)) for run, other in pairs)
    return Population(players).estimate((Scored(np.arange(len(players)), score) for score in scores), most=1)


# %% [markdown]
# That gives four scores for each log. Event names are scored apart, since they are the tokens that depend most on
# order. This cell does the training.

# %%
MEASURES = {
    "Masked tokens (accuracy)": (language_model, lambda runs: token_score(runs, "accuracy")),
    "Masked event names (accuracy)": (language_model, lambda runs: token_score(runs, "accuracy", Role.EVENT)),
    "Segments (adjusted Rand index)": (language_model, agreement),
    "Engagement (AUROC)": (classifier, session_score),
}
scores, runs = {}, {}
for measure, (model, score) in MEASURES.items():
    with suppress(Unsupported):
        scores[measure] = {trial: score(seeds) for trial, seeds in trained(model).items()}
        runs[model] = [run for seeds in trained(model).values() for run in seeds]

# %% [markdown]
# A line that falls from left to right is a score that the noise harms. A cure works if its point lies above the line's
# end.

# %% jupyter={"source_hidden": true}
# Draw the four scores
WHY_NOT = "The log has too few players, or too little variety, for any of the scores."
method = (
    f"Intervals are 95%, over players and {counted(len(sweeps.seeds), 'seed')}. "
    + "".join(
        f"{used[0].spec.name} is {used[0].spec.model}, with {used[0].record['steps']:,} steps. "
        for used in runs.values()
    )
    + (f"The repair uses {clock}." if clock else "The repair uses the times from before the noise, its best case.")
    + "".join(f" This log cannot support: {measure.lower()}." for measure in MEASURES if measure not in scores)
)
used = [run for group in runs.values() for run in group]

with study.artifact("order_damage", "player2vec", "structformer") as artifact:
    require(scores, WHY_NOT)
    table = pd.DataFrame(
        {"measure": measure, "cure": cure, "offline": share, "disorder": disorder[cure, share]} | score.columns("score")
        for measure, found in scores.items()
        for (cure, share), score in found.items()
    )
    figure, axes = plt.subplots(1, len(scores), figsize=(max(5, 2.9 * len(scores)), 3.4), squeeze=False)
    for ax, (measure, rows) in zip(axes.flat, table.groupby("measure", sort=False), strict=True):
        plot_intervals(ax, rows, "offline", "score", "cure")
        ax.set(title=measure, xlabel="Share of sessions sent offline", xticks=sweeps.noise, xlim=(-0.1, 1.1))
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3, title="Cure")
    caption = f"Scores as more sessions arrive out of order, with and without a cure. Higher is better. {method}"
    artifact.figure(figure, table, caption, used)

# %% [markdown]
# Seeds differ, and that widens the bars above. Runs with the same seed start from the same weights, so their difference
# is more precise. The table gives those paired differences.

# %% jupyter={"source_hidden": true}
# The table of differences
with study.artifact("order_cures", "player2vec", "structformer") as artifact:
    require(scores, WHY_NOT)
    least, most = sweeps.noise[0], sweeps.noise[-1]
    changes = {
        measure: {
            "noise": found["None", most].paired_minus(found["None", least]),
            "repair": found["Repaired", most].paired_minus(found["None", most]),
            "shuffled_training": found["Shuffled training", most].paired_minus(found["None", most]),
        }
        for measure, found in scores.items()
    }
    rows = [
        {"measure": measure}
        | {key: value for name, change in found.items() for key, value in change.columns(name).items()}
        for measure, found in changes.items()
    ]
    caption = (
        f"What sending {most:.0%} of sessions offline does to each score, and what each cure then adds, paired by "
        f"seed. {method}"
    )
    artifact.table(pd.DataFrame(rows), caption, used)

# %% [markdown]
# ## Finding

# %%
if not scores:
    study.say(WHY_NOT)
for measure, found in changes.items() if scores else ():
    study.say(
        f"{measure}: the noise changes it by {found['noise'].interval:+.3f}. The repair then adds",
        f"{found['repair'].interval:+.3f}, and shuffled training {found['shuffled_training'].interval:+.3f}.",
    )
