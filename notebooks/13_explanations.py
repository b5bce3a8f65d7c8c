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
# # 13. Explanations, uncertainty and drift
#
# **What does the model go by, how sure may it be, and would we notice if the game changed?**
#
# Structformer §5 plans attributions with Captum, and player2vec §5 names uncertainty and drift. Writes the
# `explanations_*` figures and tables. Run alone, it first trains what it needs of notebook 05. See
# [how long it takes](../docs/performance.md#run-times).

# %%
import os
from dataclasses import replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from sklearn.metrics import brier_score_loss

import paperkit as pk
from paperkit.analysis.attribution import TYPE, attribute_sessions, variance_shares
from paperkit.analysis.drift import EMBEDDING, two_periods
from paperkit.analysis.estimates import Population, Scored
from paperkit.analysis.intervals import auroc, by_decile, share
from paperkit.analysis.run_scores import session_predictions
from paperkit.analysis.session_networks import SessionReader
from paperkit.errors import counted, require
from paperkit.events.simulator import simulated_log
from paperkit.events.simulator.play import COUNT_DRIVERS, VALUE_DRIVERS
from paperkit.events.splits import split_players
from paperkit.report.theme import COLOURS, plot_intervals, shorten
from paperkit.study import Study
from paperkit.tokenizers.arrays import owners_of
from paperkit.training.batching import fixed_subset

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## Attributions
#
# An **attribution** shares a prediction out among the inputs. We explain notebook 05's Structformer-Small, on
# validation sessions of the binary task, with **integrated gradients**. That method fades the input in from a baseline
# $x'$ to the real session $x$, and adds up the gradient on the way. To this model a missing value is exactly zero, so
# the natural baseline is a session of empty events:
#
# $$a_i = (x_i - x'_i) \int_0^1 \frac{\partial f}{\partial x_i}\big(x' + \alpha (x - x')\big)\, d\alpha$$
#
# Here $f$ is the log-odds of high engagement, and the $a_i$ add up to $f(x) - f(x')$. Captum computes them.

# %%
study = Study(data, profile, settings, notebook="13_explanations")
sweeps, recipe, findings = study.profile.sweeps, study.profile.structformer, {}
sessions = recipe.prepare(study.log("structformer"))
explained = fixed_subset(sessions.tokens.in_split("validation"), sweeps.sessions)


@cache
def runs():
    return sweeps.train([recipe.spec(sessions, recipe.objective(sessions, "binary"), "Structformer-Small", seed=0)])[0]


@cache
def attributions():
    """A table for each seed, with a row for each value of each event."""
    require(not any(run.record["diverged"] for run in runs()), "A run diverged, and left nothing to explain.")
    return [attribute_sessions(SessionReader(run), explained) for run in runs()]


def importance(by):
    """Names by seeds."""
    shares = pd.concat([variance_shares(table, by) for table in attributions()], axis=1, keys=sweeps.seeds)
    return shares.loc[shares.mean(axis=1).sort_values(ascending=False).index]


# %% [markdown]
# A field that adds the same amount to every session explains no difference between them. So we measure a field's
# overall importance as its share of the **variance** of the prediction over sessions, and the same for each event type.
# The shares add up to 1.

# %% jupyter={"source_hidden": true}
# Draw the importances
with study.artifact("explanations_overall", recipe) as artifact:
    shares = {by: importance(by) for by in ("event", "field")}
    figure, axes = plt.subplots(1, 2, figsize=(10, 1.4 + 0.19 * min(22, max(map(len, shares.values())))))
    for ax, table, title in zip(axes, shares.values(), ("(a) By event type", "(b) By field"), strict=True):
        top = table.head(22)
        names = [shorten(name, 28) for name in top.index]
        ax.barh(range(len(top)), top.mean(axis=1), color=COLOURS[5], tick_label=names)
        ax.plot(top.to_numpy(), range(len(top)), ".", color="0.2", markersize=3)
        ax.set(title=title, xlabel="Share of the variance in log-odds", ylim=(max(len(top), 6) - 0.4, -0.6))
    numbers = pd.concat({by: table.stack() for by, table in shares.items()}, names=["by", "name", "seed"])
    caption = (
        f"What Structformer-Small ({runs()[0].spec.model}) goes by, in {len(explained):,} validation sessions. "
        "Bars are means and dots are seeds. An event type's share includes its fields."
    )
    artifact.figure(figure, numbers.rename("share").reset_index(), caption, runs())
    leading = (f"{name} ({value:.0%})" for name, value in shares["field"].mean(axis=1).head(3).items())
    findings[artifact.name] = f"The model goes most by {', '.join(leading)}."


# %% [markdown]
# ### One session
#
# Attributions also explain single predictions. Among sessions of about 16 events, we take the one whose prediction lies
# furthest from the median. Each cell of the figure is one field of one event.


# %% jupyter={"source_hidden": true}
# Draw that session's attributions
def most_unusual(table):
    each = table.groupby("sample").agg(total=("attribution", "sum"), events=("place", "nunique"))
    each = each.assign(misfit=(each["events"] - 16).abs() // 6, usual=-(each["total"] - each["total"].median()).abs())
    return each.sort_values(["misfit", "usual"]).index[0]


with study.artifact("explanations_session", recipe) as artifact:
    sample = most_unusual(table := attributions()[0])
    one = table[(table["sample"] == sample) & (table["place"] < 30)].drop(columns="sample")
    grid = one.pivot_table("attribution", ["place", "event"], "field", aggfunc="sum", sort=False).iloc[:, :24]
    reader, reach = SessionReader(runs()[0]), max(1e-6, np.nanmax(np.abs(grid)))
    chance = reader.log_odds(*reader.rows(np.array([sample]))).sigmoid().item()
    figure, ax = plt.subplots(figsize=(max(6, 3 + 0.36 * grid.shape[1]), 2.2 + 0.2 * len(grid)))
    ticks = {
        "xticklabels": [shorten(name, 26) for name in grid.columns],
        "yticklabels": [f"{place + 1}. {shorten(event, 24)}" for place, event in grid.index],
    }
    style = {"cmap": "vlag", "linewidths": 0.5, "cbar_kws": {"label": "Log-odds of high engagement"}}
    sns.heatmap(grid, vmin=-reach, vmax=reach, ax=ax, **ticks, **style)
    ax.set(xlabel=None, ylabel=None, facecolor="0.8")
    ax.tick_params(axis="y", rotation=0)
    caption = (
        f"Integrated gradients for one session, to which Structformer gives a {chance:.0%} chance of high engagement. "
        "Red raises it, blue lowers it, and grey is a field that the event lacks. At most 30 events and 24 fields are "
        "drawn."
    )
    artifact.figure(figure, one, caption, runs()[:1])

# %% [markdown]
# ### Are they true?
#
# On the simulator we know the answer: it ties six fields' values and five event types' counts to engagement. Those
# fields should rank above the others, and those event types should push the prediction the way that they were planted.
# For an event type we take only the attribution of the type itself, without its fields, relative to that of the average
# event.

# %% jupyter={"source_hidden": true}
# The table of planted drivers
with study.artifact("explanations_drivers", recipe) as artifact:
    require(study.is_simulated, "Only the simulator knows what truly drives engagement.")
    fields = importance("field").mean(axis=1).drop(TYPE)
    is_driver = fields.index.isin(VALUE_DRIVERS)
    ranked = auroc(is_driver.astype(int), fields.to_numpy())(np.ones(len(fields)))
    types = pd.concat(attributions()).query("field == @TYPE")
    pushes = types.groupby("event")["attribution"].mean() - types["attribution"].mean()
    rows = [
        (f"Field {name}", "a driver", f"rank {rank} of {len(fields)}", value, rank <= is_driver.sum())
        for rank, (name, value) in enumerate(fields.items(), start=1)
        if name in VALUE_DRIVERS
    ]
    for name, sign in COUNT_DRIVERS.items():
        planted, found = ("raises" if way > 0 else "lowers" for way in (sign, pushes[name]))
        rows.append((f"Event {name}", planted, found, pushes[name], planted == found))
    checked = pd.DataFrame(rows, columns=["name", "planted", "found", "value", "agrees"])
    caption = (
        "Whether integrated gradients find the drivers of engagement that the simulator plants. A field's value is its "
        f"share of the variance, and it agrees if it is among the first {is_driver.sum()}. An event's is its push in "
        f"log-odds. The ranking tells drivers from other fields with an AUROC of {ranked:.2f}."
    )
    artifact.table(checked.assign(agrees=np.where(checked["agrees"], "yes", "no")), caption, runs())
    findings[artifact.name] = f"Of {len(checked)} planted drivers, the attributions find {checked['agrees'].sum()}."


# %% [markdown]
# A real log has no such answer, but allows a **deletion test**. We remove the events with the highest attribution for
# the predicted class. If the attributions are right, the model's confidence should fall faster than when we remove
# random events, and should rise when we remove those with the lowest.


# %%
@torch.no_grad()
def falls(run, table, order, removed):
    """For each session, how far the log-odds of its predicted class fall. One event always stays."""
    reader = SessionReader(run)
    (rows, lengths), by_event = reader.rows(explained), table.groupby(["sample", "place"])["attribution"].sum()
    before, owners = reader.log_odds(rows, lengths).cpu().numpy(), owners_of(lengths)
    support = np.sign(before)[owners] * by_event.to_numpy()
    keys = {
        "Most for": -support,
        "Random": np.random.default_rng(run.spec.seed).random(len(rows)),
        "Most against": support,
    }
    gone = np.minimum(np.ceil(removed * lengths), lengths - 1).astype(int)
    is_kept = pd.Series(keys[order]).groupby(owners).rank(method="first").to_numpy() > gone[owners]
    return np.sign(before) * (before - reader.log_odds(rows[is_kept], lengths - gone).cpu().numpy())


def deletion(order, removed):
    owners = sessions.tokens.samples["player"].gather(explained)
    population = Population(owners.unique().sort())
    seeds = (falls(*pair, order, removed) for pair in zip(runs(), attributions(), strict=True))
    return population.estimate(Scored(population.places(owners), share(fall)) for fall in seeds)


# %% jupyter={"source_hidden": true}
# Draw the deletion curves
with study.artifact("explanations_deletion", recipe) as artifact:
    orders = ("Most for", "Random", "Most against")
    found = {(order, r): deletion(order, r) for order in orders for r in (0.1, 0.25, 0.5)}
    table = pd.DataFrame({"events": order, "removed": r, **fall.columns("fall")} for (order, r), fall in found.items())
    figure, ax = plt.subplots(figsize=(5.5, 3.4))
    plot_intervals(ax, table, "removed", "fall", "events")
    ax.set(xlabel="Share of a session's events removed", ylabel="Fall in the predicted class's log-odds")
    ax.legend(title="Events removed")
    caption = (
        "How far Structformer's prediction falls when the events that speak most for it, or against it, are deleted. "
        f"Intervals are 95%, over players and {counted(len(runs()), 'seed')}."
    )
    artifact.figure(figure, table, caption, runs())
    lead = (found["Most for", 0.1] - found["Random", 0.1]).interval
    findings[artifact.name] = (
        f"Deleting the top tenth of events costs {lead:+.2f} more log-odds than deleting a random tenth."
    )

# %% [markdown]
# ## Calibration and uncertainty
#
# A model is calibrated if, of the sessions that it gives 70%, about 70% are of the higher class. Where the seeds
# disagree, the model's own uncertainty is high; we check whether it is also more often wrong there. Part of
# that is only because seeds disagree most where the chance is near a half.

# %% jupyter={"source_hidden": true}
# Draw calibration and disagreement
with study.artifact("explanations_calibration", recipe) as artifact:
    truth = session_predictions(runs()[0])[1]
    chances = pd.DataFrame({f"Seed {run.spec.seed}": session_predictions(run)[2][:, 1] for run in runs()})
    spread, chances["Mean of the seeds"] = chances.std(axis=1).fillna(0), chances.mean(axis=1)
    deciles = pd.concat({name: by_decile(truth, chances[name].to_numpy()) for name in chances}, names=["model"])
    doubts = by_decile(((chances.iloc[:, -1] > 0.5) != truth).to_numpy(), spread.to_numpy())
    figure, (a, b) = plt.subplots(1, 2, figsize=(9, 3.8))
    a.axline((0.5, 0.5), slope=1, color="0.7", linewidth=0.8)
    sns.lineplot(deciles, x="predicted", y="observed", hue="model", style="model", markers=True, errorbar=None, ax=a)
    a.set(title="(a) Calibration", xlabel="Predicted chance of high engagement", ylabel="Observed share")
    a.legend(title=None)
    b.plot(doubts["predicted"], doubts["observed"], "o-", color=COLOURS[len(runs()) % len(COLOURS)])
    b.set(title="(b) Disagreement", xlabel="Standard deviation of the seeds' chances")
    b.set(ylabel="Error rate of their mean", ylim=(0, None))
    numbers = pd.concat([deciles.reset_index().assign(panel="a"), doubts.reset_index().assign(panel="b")])
    numbers = numbers.rename(columns={"players": "sessions"})[["panel", "model", "sessions", "predicted", "observed"]]
    caption = (
        f"Structformer on {len(truth):,} validation sessions, in tenths: (a) the true share of high engagement by the "
        "predicted chance, and (b) the error rate by how much the seeds disagree."
    )
    artifact.figure(figure, numbers, caption, runs())

# %% [markdown]
# Two numbers sum this up, and lower is better for both. The **Brier score** is the mean squared error of the predicted
# chance. The **calibration error** is the mean distance from the diagonal above.

# %% jupyter={"source_hidden": true}
# The table of scores
with study.artifact("explanations_uncertainty", recipe) as artifact:
    runs()  # where the log cannot support them, this says why
    gaps = (deciles["predicted"] - deciles["observed"]).abs() * deciles["players"] / len(truth)
    table = pd.DataFrame(
        {
            "Brier score": {name: brier_score_loss(truth, chance) for name, chance in chances.items()},
            "calibration error": gaps.groupby("model").sum(),
        },
        index=chances.columns.rename("model"),
    )
    caption = (
        "How well Structformer's chances are calibrated. The Brier score is their squared error, and the calibration "
        "error the mean gap between predicted and observed over ten bins. "
        + f"For the median session, the seeds' chances have a standard deviation of {spread.median():.3f}."
        * (len(runs()) > 1)
    )
    artifact.table(table.reset_index(), caption, runs())
    findings[artifact.name] = (
        f"The mean of the seeds is off by {table['calibration error'].iloc[-1]:.3f} in calibration."
    )

# %% [markdown]
# ## Drift
#
# **Drift** is a change in the data after a model was trained, as when a game is updated. `PlayerModel`, our own model
# for studios, compares two periods in two ways: by the distribution of each behaviour measure, and by how well a linear
# classifier tells the periods' embeddings apart. We fit it on the earlier period of a third of the players, and compare
# the others.
#
# An alarm needs two checks. Two random halves of the players in one period should not set it off. A real change should:
# on the simulator we play the same game with an update halfway, which raises scores and shows news in place of ads.


# %%
def drifts():
    log = study.log("tasks")
    before, after = two_periods(log)
    splits = split_players(log.players["player"], 2 / 3).to_pandas().set_index("player")["split"]
    fitting, others = splits.index[splits == "fit"], splits.index[splits != "fit"]
    model = pk.PlayerModel(seed=0, minutes=sweeps.minutes).fit(before.select(fitting))
    yield "Two halves of the players", model.drift(before.select(others[::2]), before.select(others[1::2]))
    yield "Two periods", model.drift(before.select(others), after.select(others))
    if study.is_simulated:
        before, after = two_periods(simulated_log(replace(study.profile.tasks.population, update=1.0)))
        yield "Two periods, with an update", model.drift(before.select(others), after.select(others))


# %% jupyter={"source_hidden": true}
# The table of alarms
with study.artifact("explanations_drift", "tasks") as artifact:
    compared = dict(drifts())
    rows = [
        {
            "compared": name,
            "embedding_distance": table.loc[EMBEDDING, "distance"],
            "its_limit": table.loc[EMBEDDING, "limit"],
            "largest_input_distance": table["distance"].iloc[1],
            "their_limit": table["limit"].iloc[1],
            "drifted": ", ".join(table.index[table["drifted"]]) or "nothing",
        }
        for name, table in compared.items()
    ]
    caption = (
        "Drift in the embedding (2 AUROC − 1 of telling the sides apart) and in the behaviour measures "
        "(Kolmogorov–Smirnov distance over players). A distance has drifted if it is both notable and beyond chance."
    )
    artifact.table(pd.DataFrame(rows), caption)
    alarms = (f"{name.lower()}, {table['drifted'].sum()}" for name, table in compared.items())
    findings[artifact.name] = f"Drift alarms: {'; '.join(alarms)}."

# %% [markdown]
# ## Finding

# %%
study.say(*findings.values() or ["This log supports none of these results."])
