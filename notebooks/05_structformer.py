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
# # 5. Behavior Structformer: engagement from one session
#
# **Does one session tell how much a player plays, and do its fields and order help?**
#
# Follows Structformer §3.3, §4 and Appendix A. Writes its Figures 2 to 11, its Tables 1 to 3, and the regression table
# that it omits. Takes 12 to 23 minutes at the `laptop` profile on two cores, and under one once the runs are stored.

# %%
import os
from collections import Counter

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns

from paperkit.analysis.baselines import constant_baseline
from paperkit.analysis.metrics import curves, final_metrics, has_collapsed, late_gain, model_sizes, over_seeds
from paperkit.errors import Unsupported, counted, require
from paperkit.events.labels import class_names, classify, fit_cuts, session_counts
from paperkit.models.event_tokens import EventTokens
from paperkit.report.theme import COLOURS, shorten
from paperkit.study import Study
from paperkit.tokenizers.aggregates import event_counts
from paperkit.training.engagement import features_of
from paperkit.training.runs import train_all

# %% tags=["parameters"]
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or a log's path, or a public log's name
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke, laptop or paper
settings = {}  # for read_events, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## Samples and labels
#
# A sample is one session, and its label comes from its player's number of sessions. We split by **player**: a tenth for
# validation, and a tenth of the rest (`tune`) to choose checkpoints and LightGBM's settings.

# %%
study = Study(data, profile, settings, notebook="05_structformer")
recipe = study.profile.structformer
sessions = recipe.prepare(study.log("structformer"))
samples = sessions.tokens.samples.to_pandas().assign(count=session_counts(sessions.tokens.samples, recipe.counting))
assert samples.groupby("player")["split"].nunique().max() == 1
study.say(study.source("structformer"))
samples.groupby("split").agg(players=("player", "nunique"), sessions=("player", "size"), events=("length", "sum"))

# %% [markdown]
# The binary task cuts the count at its median, and the four-class task at its quartiles. Busy players own most of the
# sessions, so quantiles over *players* would give lopsided classes of sessions. We take them over training *sessions*.
# Counts are whole numbers: shares are never exact, and cuts that tie merge their classes.

# %%
training = samples[samples["split"] != "validation"]
by_player = training.groupby("player")["count"].max()
cuts = {task: list(recipe.cuts(sessions, task)) for task in ("binary", "multiclass")}
classes = {task: class_names(edges, lowest=samples["count"].min()) for task, edges in cuts.items()}


def shares(edges):
    return ", ".join(f"{share:.0%}" for share in np.bincount(classify(training["count"], edges)) / len(training))


study.say(
    *(
        f"The {task} classes are {', '.join(classes[task])} sessions, with {shares(cuts[task])} of the samples."
        for task in cuts
    ),
    f"The median over players would give {shares(fit_cuts(by_player.to_numpy(), (0.5,)))}.",
)

# %%
with study.artifact("structformer_fig2") as artifact:
    require(cuts["multiclass"], "Every training player has the same number of sessions.")
    limit = max(by_player.quantile(0.99), cuts["multiclass"][-1] + 1)
    weights = {"players": by_player, "sessions": training["count"]}
    spread = pd.DataFrame({name: counts.value_counts(normalize=True) for name, counts in weights.items()})
    spread = spread.sort_index().loc[:limit].fillna(0).rename_axis("session_count").reset_index()
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.3), sharey=True)
    for ax, name in zip(axes, weights, strict=True):
        ax.bar(spread["session_count"], spread[name], width=1, linewidth=0.2)
        quartiles = fit_cuts(weights[name].to_numpy(), (0.25, 0.5, 0.75))
        lines = [ax.axvline(cut + 0.5, color=COLOURS[4], linestyle="--") for cut in quartiles]
        ax.legend(lines[:1], [f"Quartile cuts after {', '.join(map(str, quartiles))}"], loc=(0, 1))
        ax.set(xlabel="Sessions of the player", ylabel=f"Share of {name}")
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.tick_params(labelleft=True)
    caption = (
        "Session counts of training players up to about the 99th percentile, weighted by player (left) and by session "
        f"(right). The labels use the cuts over {recipe.weighting}."
    )
    artifact.figure(figure, spread, caption)

# %% [markdown]
# Does the content of a session go with engagement at all? Figure 3 looks at the counts of the commonest event types.

# %%
types = sessions.tokenizer.categorical[0].values[:12]
by_type = event_counts(sessions.tokens, sessions.tokenizer, training.index.to_numpy())  # unseen types first
counts = pd.DataFrame(by_type[:, 1 : 1 + len(types)], columns=types)
counts = counts.loc[:, counts.std() > 0]
label = classify(training["count"], cuts["multiclass"])
TARGET = "Sessions of the player"

# %%
with study.artifact("structformer_fig3") as artifact:
    require(cuts["multiclass"] and len(counts.columns), "Session counts, or the counts of events in them, never vary.")
    correlation = pd.concat([training["count"].reset_index(drop=True).rename(TARGET), counts], axis=1).corr()
    means = counts.groupby(label).mean().rename(index=dict(enumerate(classes["multiclass"])))
    percent = (100 * means / means.sum()).T
    figure, (a, b) = plt.subplots(1, 2, figsize=(11, 3 + 0.2 * len(percent)), width_ratios=(3, 2))
    ticks = [shorten(name, 22) for name in correlation]
    style = {"annot": True, "fmt": "z.2f", "annot_kws": {"size": 6.5}, "cbar_kws": {"label": "Pearson correlation"}}
    sns.heatmap(correlation, vmin=-1, vmax=1, cmap="vlag", xticklabels=ticks, yticklabels=ticks, ax=a, **style)
    a.tick_params(axis="y", rotation=0)
    a.set_title("(a) Engagement and event counts")
    percent.plot.barh(stacked=True, color=sns.color_palette("cividis", percent.shape[1]), width=0.8, ax=b)
    b.set_yticks(range(len(percent)), ticks[1:])
    b.set(title="(b) Mean counts by engagement", xlabel="Percent of the classes' summed means", xlim=(0, 100))
    b.invert_yaxis()
    b.legend(title="Sessions", loc="upper left", bbox_to_anchor=(1, 1))
    numbers = pd.concat({"a": correlation.stack(), "b": percent.stack()}, names=["panel", "row", "column"])
    caption = (
        "(a) Correlations between a player's session count and the event counts of one session. (b) Each event type's "
        "mean count in a session, by class; equal parts mean no relation. Training players only."
    )
    artifact.figure(figure, numbers.rename("value").reset_index(), caption)

# %% [markdown]
# ## Three kinds of model
#
# | | Sees event counts | Sees length | Sees fields | Sees order |
# |---|---|---|---|---|
# | LightGBM, on counts | yes | as their sum | no | no |
# | MLP, on the mean of the event tokens | as shares | no | yes | no |
# | Structformer, a Transformer over `[CLS]` and the tokens | yes | yes | yes | yes |
#
# No two rows differ in one column alone, so notebook 06 adds the models that do.


# %%
def describe(name, shape):
    network = shape.build(features_of(sessions.tokenizer), outputs=2)
    total = sum(p.numel() for p in network.parameters())
    tables = sum(part.tables.weight.numel() for part in network.modules() if isinstance(part, EventTokens))
    row = {"model": name, **{key: getattr(shape, key, None) for key in ("width", "layers", "heads", "feed_forward")}}
    neurons = str(shape) if hasattr(shape, "hidden") else None
    return {**row, "neurons": neurons, "parameters": total, "in_tables": tables, "in_backbone": total - tables}


with study.artifact("structformer_table1") as artifact:
    table = pd.DataFrame([describe(name, shape) for name, shape in recipe.networks.items()]).convert_dtypes()
    shape = next(iter(recipe.networks.values()))
    caption = (
        f"The networks as trained, with c = {shape.category_width} and a session's first {shape.positions - 1} events, "
        "beside the paper's, whose parameter counts are rounded. Tables are the categorical features' embeddings."
    )
    artifact.table(study.beside_paper(table, "structformer_table1"), caption)

# %% [markdown]
# ## Training
#
# Every model, objective and seed is a spec. At the `paper` profile, networks train with AdamW and cut their learning
# rate when the `tune` loss stalls. The smaller profiles use notebook 03's recipe, and start the Transformers' positions
# as sinusoids, without which order is learnt last or never. Each network keeps its best checkpoint on `tune`.
#
# A log that cannot support an objective skips it, and its tables and figures say why.

# %%
specs, skipped = {}, {}
for task in ("binary", "multiclass", "regression"):
    try:
        objective = recipe.objective(sessions, task)
        specs[task] = [recipe.spec(sessions, objective, m, seed) for m in recipe.models(task) for seed in recipe.seeds]
    except Unsupported as reason:
        skipped[task] = str(reason)

train_all(spec for group in specs.values() for spec in group)  # together, for one progress bar
runs = {task: train_all(group) for task, group in specs.items()}

# %% [markdown]
# ## Results
#
# Each table opens with the guess that ignores the session. F1, precision and recall are macro averages, and both losses
# come from the kept checkpoint.


# %%
def results(task):
    """The table's rows, and the end of its caption."""
    require(task in runs, skipped.get(task))
    table = model_sizes(runs[task]).merge(over_seeds(final_metrics(runs[task])))
    table["late_gain"] = [late_gain(run for run in runs[task] if run.spec.name == name) for name in table["model"]]
    collapsed = Counter(run.spec.name for run in runs[task] if has_collapsed(run))
    table["collapsed_seeds"] = table["model"].map(collapsed).astype("Int64")
    constant = constant_baseline(sessions, runs[task][0].spec.objective)
    scored = samples["player"][runs[task][-1].predictions()["samples"]]
    method = (
        f"Mean ± sd over {counted(len(recipe.seeds), 'seed')}, on {len(scored):,} sessions of "
        f"{scored.nunique():,} validation players. A seed has collapsed if it diverged or predicts only one class. "
        "Late gain is the fall in the tune loss over the last fifth of training."
    )
    return pd.concat([constant, table], ignore_index=True)[table.columns], method


THEIRS = "The paper's values are for its own sizes and private data."

# %%
with study.artifact("structformer_table2") as artifact:
    binary, method = results("binary")
    low, high = classes["binary"]
    caption = f"Binary classification: {low} or {high} sessions ({shares(cuts['binary'])} of training samples)."
    artifact.table(study.beside_paper(binary, "structformer_table2"), f"{caption} {method} {THEIRS}", runs["binary"])

# %%
with study.artifact("structformer_table3") as artifact:
    table, method = results("multiclass")
    merged = f" Tied quartiles leave {len(classes['multiclass'])} classes of 4." * (len(classes["multiclass"]) < 4)
    caption = (
        f"Multi-class classification: {', '.join(classes['multiclass'])} sessions ({shares(cuts['multiclass'])} of "
        f"training samples).{merged} {method} {THEIRS} Its MLP rows are quoted as printed, with F1 above "
        "both precision and recall; the columns may be permuted."
    )
    artifact.table(study.beside_paper(table, "structformer_table3"), caption, runs["multiclass"])

# %% [markdown]
# The paper announces a third objective, regression, and does not report it. Counts have a long tail, so we fit the
# squared error of $\log(1 + \text{count})$.

# %%
with study.artifact("structformer_regression") as artifact:
    table, method = results("regression")
    caption = (
        "Regression of the session count. MAE and RMSE are in sessions; losses are squared errors of log(1 + count)."
    )
    artifact.table(table, f"{caption} {method} The paper prints no values.", runs["regression"])

# %% [markdown]
# ## Appendix A: the curves
#
# Figures 4 to 7 show losses and Figures 8 to 11 metrics, each for one family of networks and one task.

# %%
LOSSES = {"train_loss": "Training loss", "val_loss": "Validation loss"}
METRICS = {"accuracy": "Accuracy", "f1": "Macro F1", "precision": "Macro precision", "recall": "Macro recall"}
TASKS = {"binary": "binary", "multiclass": "multi-class"}
appendix = [
    (panels, task, family) for panels in (LOSSES, METRICS) for task in TASKS for family in ("Structformer", "MLP")
]


def family_of(run):
    """By the class of its shape, so that a renamed or resized model stays with its family."""
    return type(run.spec.model).__name__.removesuffix("Shape")


# %%
for number, (panels, task, family) in enumerate(appendix, start=4):
    with study.artifact(f"structformer_fig{number}") as artifact:
        require(task in runs, skipped.get(task))
        drawn = [run for run in runs[task] if family_of(run) == family]
        require(drawn, f"The recipe has no {family}.")
        history = curves(drawn)[["model", "seed", "step", *panels]]
        figure, axes = plt.subplots(len(panels) // 2, 2, figsize=(9, 0.7 + 1.3 * len(panels)), sharey=panels is LOSSES)
        for ax, (metric, title) in zip(axes.flat, panels.items(), strict=True):
            sns.lineplot(history, x="step", y=metric, hue="model", style="model", errorbar="sd", ax=ax)
            ax.set(title=title, xlabel="Step", ylabel="Cross-entropy" if panels is LOSSES else "Validation score")
            ax.get_legend().remove()
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=5)
        caption = (
            f"{family}, {TASKS[task]} classification: {'loss' if panels is LOSSES else 'metric'} curves, with mean and "
            f"standard deviation over {counted(len(recipe.seeds), 'seed')}, "
            f"on up to {recipe.optimisation.curve_samples:,} validation sessions."
        )
        artifact.figure(figure, history, caption, drawn)

# %% [markdown]
# ## Finding

# %%
if "binary" in runs:
    accuracy = binary.set_index("model")["accuracy"]
    families = {run.spec.name: family_of(run) for run in runs["binary"] if run.spec.is_network}
    ranges = dict(list(accuracy.groupby(families, sort=False)))
    collapsed = sorted({run.spec.name for run in runs["binary"] if has_collapsed(run)})
    study.say(
        f"On the binary task, the majority class scores {accuracy['Majority class']:.3f}",
        f"and LightGBM {accuracy['LightGBM']:.3f}.",
        *(f"The {family}s score {scores.min():.3f} to {scores.max():.3f}." for family, scores in ranges.items()),
        f"The highest is {accuracy.idxmax()}.",
        f"Some seeds of {', '.join(collapsed)} collapsed." if collapsed else "No run collapsed.",
    )
else:
    study.say(skipped["binary"])
