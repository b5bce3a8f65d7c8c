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
# # 14. Two tasks from any log
#
# **On this log, what do the papers' models, `PlayerModel` and plain baselines know about a player?**
#
# Neither paper tests its vectors on a later task. We build two from the log itself: who leaves, and whose later events
# these are. Writes `tasks_churn`, `tasks_reidentification` and `tasks_summary`. See
# [how long it takes](../docs/performance.md#run-times).

# %%
import os
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import paperkit as pk
from paperkit.analysis import intervals
from paperkit.analysis.embeddings import embed_by_pooling, embed_log
from paperkit.analysis.segments import event_counts
from paperkit.errors import Unsupported, require
from paperkit.events.splits import split_players
from paperkit.players import probes
from paperkit.players.tasks import churn_task, earlier_and_later
from paperkit.report.theme import COLOURS
from paperkit.study import Study
from paperkit.training.runs import train_all

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## The models
#
# Each paper's model trains on its own objective, at the profile's size: player2vec on masked tokens, and Structformer
# on whether a session's player has many sessions. Its weights are then frozen, and it gives an embedding for any
# player. player2vec gives two: by the paper's max pooling, and by the event mean of notebook 04. `PlayerModel` is our
# own model for studios. It joins a small encoder to aggregates, such as counts and means.

# %%
study = Study(data, profile, settings, notebook="14_real_logs")
log = study.log("tasks")
text, structured = (replace(r, validation=0.1) for r in (study.profile.player2vec, study.profile.structformer))


def train_papers(known):
    specs = [text.spec(text.prepare(known), "player2vec-medium", seed=0)]
    with suppress(Unsupported):  # Structformer has no objective where all players have as many sessions
        sessions = structured.prepare(known)
        specs.append(structured.spec(sessions, structured.objective(sessions, "binary"), "Structformer-Small", seed=0))
    return train_all(specs)


def embedders(runs):
    """By name, the functions from a log to its players' vectors."""
    language_model, pooled = runs[0].spec.name, cache(partial(embed_by_pooling, runs[0]))
    return {
        language_model: lambda part: pooled(part)["max"],
        f"{language_model}, event mean": lambda part: pooled(part)["event mean"],
    } | {run.spec.name: cache(partial(embed_log, run)) for run in runs[1:]}


def recommended(known):
    return pk.PlayerModel(seed=0, minutes=study.profile.tasks.minutes).fit(known)


def sizes(runs):
    absent = " Structformer cannot train here, since the players' numbers of sessions hardly differ." * (len(runs) < 2)
    return f"{'; '.join(f'{run.spec.name} is {run.spec.model}' for run in runs)}. One seed.{absent}"


# %% [markdown]
# ## Who leaves?
#
# This is **churn prediction**: from a player's events before a cutoff, say whether they will be absent after it. A
# third of the players are set aside for testing. Every model, vocabulary and hyperparameter comes from the other
# players' events before the cutoff.
#
# To be fair to the papers, their embeddings go to the same kinds of classifier as `PlayerModel`'s own. Their models see
# no calendar, so each is tried a second time with four measures of activity added: the numbers of events and sessions,
# and the days since the first and the last event.


# %%
def our_risks(question, known, tested):
    predictor = recommended(known).fit_predictor(known, question.labels[~question.labels["player"].isin(tested)])
    assert not predictor.refitted  # it has seen nothing from after a cutoff
    moment = None if question.is_of_newcomers else question.labels["cutoff"].iloc[0]
    return predictor, predictor.predict_candidates(log.select(tested), as_of=moment)


def papers_risks(runs, question, taught, tested):
    history = log.before(question.labels)
    for name, embed in embedders(runs).items():
        vectors = embed(history)
        yield name, probes.probe(vectors, taught, tested)
        vectors = vectors.join(probes.clock_measures(history, question.labels))
        yield f"{name} + activity", probes.probe(vectors, taught, tested)


# %% [markdown]
# The baselines are the best rule on a single measure, a classifier on event counts, and one on all the aggregates. The
# score is AUROC, where 0.5 is guessing.

# %%
results = {}
with study.artifact("tasks_churn") as artifact:
    question = churn_task(log)
    labels, history = question.labels.set_index("player")["label"], log.before(question.labels)
    is_tested = (split_players(history.players["player"], 1 / 3)["split"] == "validation").to_numpy()
    taught, tested = labels[~is_tested], labels[is_tested]
    require(tested.nunique() == 2, "All the players who were set aside have the same label.")
    known = history.select(taught.index)
    (predictor, ours), runs = our_risks(question, known, tested.index), train_papers(known)
    scores = {"One rule": ours["one rule"], "Event counts": ours["counts"], "Aggregates": ours["aggregates"]}
    scores |= dict(papers_risks(runs, question, taught, tested.index))
    scores |= {"PlayerModel, embedding alone": ours["embeddings"], "PlayerModel": ours[predictor.kept]}
    metrics = {
        name: intervals.auroc(tested.to_numpy(), score[tested.index].to_numpy()) for name, score in scores.items()
    }
    results["Who leaves? (AUROC)"] = table = intervals.compare(metrics, len(tested), "One rule", "auroc")
    caption = (
        f"Predicting churn, which is {question.meaning}. Learnt from {len(taught):,} players and scored on "
        f"{len(tested):,} others, of whom {tested.mean():.0%} left, with 95% intervals over players. Gain is over "
        f"one rule: {predictor.rule}. {sizes(runs)}"
    )
    artifact.table(table.reset_index(), caption, runs)

# %% [markdown]
# ## Whose later events are these?
#
# This is **re-identification**, a test of whether an embedding captures what is personal about someone's play. Each
# history is cut in two at a long pause, and the models train on the earlier parts. We embed both parts. For each later
# part we rank all the earlier ones by cosine similarity, and hope to find the same player first.
#
# `PlayerModel` ends with a linear discriminant analysis (LDA), which keeps the directions in which two halves of one
# history agree. That could help any embedding, so we also show every other one with the same projection.
#
# A field that never changes for a player, such as their phone's model, makes this task easy. Leave such fields out in a
# description to test behaviour alone.


# %%
def event_shares(types, part):
    counts = event_counts(part, most=10_000).reindex(columns=types, fill_value=0)
    return np.sqrt(counts.div(counts.sum(axis=1).clip(lower=1), axis=0)).assign(total=np.log1p(counts.sum(axis=1)))


def other_vectors(runs, earlier, later):
    counts = {"Event counts": partial(event_shares, event_counts(earlier).columns)}
    for name, embed in (counts | embedders(runs)).items():
        yield name, [*map(probes.standardised(embed, earlier), (earlier, later))]
        with suppress(Unsupported):  # the earlier parts may be too short to halve again
            yield f"{name}, projected", [*map(probes.lda_projected(embed, earlier), (earlier, later))]


def our_vectors(model, earlier, later):
    both = [model.embed(earlier), model.embed(later)]
    yield "Aggregates, projected", [part.filter(regex="^(habits|topics|items)_") for part in both]
    yield "PlayerModel, encoder alone", [part.filter(regex="^encoder_") for part in both]
    yield "PlayerModel", both


# %% [markdown]
# The score is **top-1 accuracy**: the share of players whose own earlier part comes first.

# %%
with study.artifact("tasks_reidentification") as artifact:
    earlier, later = earlier_and_later(log)
    model, runs = recommended(earlier), train_papers(earlier)
    pairs = [*other_vectors(runs, earlier, later), *our_vectors(model, earlier, later)]
    ranks = pd.DataFrame({name: probes.retrieval_ranks(*pair) for name, pair in pairs})
    metrics = {name: intervals.share((rank == 1).to_numpy()) for name, rank in ranks.items()}
    table = intervals.compare(metrics, len(ranks), "Aggregates, projected", "top_1").assign(top_10=(ranks <= 10).mean())
    results["Whose later events? (top-1)"] = table
    caption = (
        f"The share of {len(ranks):,} players whose later events find their own earlier ones first, or among the first "
        f"ten, with 95% intervals over players. Gain is over the projected aggregates. {sizes(runs)}"
    )
    artifact.table(table.reset_index(), caption, runs)

# %% [markdown]
# ## Side by side
#
# The same scores as a figure. Where two intervals overlap, the tables' paired gains are the sharper comparison.

# %% jupyter={"source_hidden": true}
# Draw both tasks
with study.artifact("tasks_summary") as artifact:
    require(results, "Neither task can be built.")
    figure, axes = plt.subplots(1, len(results), figsize=(5.5 * len(results), 3.8), squeeze=False)
    numbers = {task: table.iloc[:, :3].set_axis(["score", "low", "high"], axis=1) for task, table in results.items()}
    for ax, (task, table) in zip(axes.flat, numbers.items(), strict=True):
        is_papers = table.index.str.match("player2vec|Structformer")
        colours = np.select([table.index.str.startswith("PlayerModel"), is_papers], COLOURS[:2], COLOURS[6])
        ax.hlines(table.index, table["low"], table["high"], colors=colours)
        ax.scatter(table["score"], table.index, color=colours, zorder=3)
        ax.set(xlabel=task, ylim=(len(table) - 0.5, -0.5))
        ax.grid(axis="x", color="0.92")
    caption = (
        "Predicting who leaves, and matching later events to their player, with 95% intervals. Higher is better. "
        "Baselines are black, the papers' models orange and PlayerModel blue."
    )
    artifact.figure(figure, pd.concat(numbers, names=["task"]).reset_index(), caption)

# %% [markdown]
# ## Finding

# %%
for task, table in results.items():
    scores, ours = table.iloc[:, 0], table.loc["PlayerModel"]
    papers = scores[scores.index.str.match("player2vec|Structformer")]
    study.say(
        f"{task}: PlayerModel scores {scores['PlayerModel']:.3f}, a gain of {ours['gain']:+.3f} over the baseline",
        f"({ours['gain_low']:+.3f} to {ours['gain_high']:+.3f}). The best of the papers' models is {papers.idxmax()},",
        f"with {papers.max():.3f}.",
    )
