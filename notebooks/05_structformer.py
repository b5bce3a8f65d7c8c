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
# Behavior Structformer is a supervised model. It reads one session as a sequence of dense tokens, one an event
# (notebook 02), and predicts that player's **engagement**: how many sessions they have in all. The paper compares it
# with two simpler models: an MLP that cannot see the order of the events, and gradient-boosted trees (LightGBM) that
# see only their counts.
#
# We make the labels, take one session through the model by hand, and take one training step. Then we train every model.
#
# Follows Structformer §3.2 to §4 and Appendix A. Writes its Figures 2 to 11, its Tables 1 to 3, and the regression
# table that it omits. See [how long it takes](../docs/performance.md#run-times).

# %%
import os
from collections import Counter
from copy import deepcopy

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from torch.nn import functional as F

from paperkit.analysis.baselines import constant_baseline
from paperkit.analysis.metrics import curves, final_metrics, has_collapsed, late_gain, model_sizes, over_seeds
from paperkit.errors import Unsupported, counted, require
from paperkit.events.labels import class_names, classify, fit_cuts, session_counts
from paperkit.models.configs import MLPShape, StructformerShape
from paperkit.models.event_tokens import EventTokens
from paperkit.report.theme import COLOURS, shorten
from paperkit.study import Study
from paperkit.tokenizers.aggregates import event_counts
from paperkit.tokenizers.arrays import spans
from paperkit.training.engagement import SessionCount, features_of
from paperkit.training.loop import Loop
from paperkit.training.networks import build_task
from paperkit.training.runs import train_all
from paperkit.training.spec import Optimisation, RunSpec

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## Samples and labels
#
# A **study** is a data set and a profile, and the profile's **recipe** holds this paper's models and settings. A sample
# is one session, and its label comes from its player's number of sessions. All of a player's sessions share that label,
# so we split by **player**: otherwise a model could score by recognising people. `fit` trains the weights, `tune`
# chooses checkpoints and LightGBM's hyperparameters, and `validation` is only scored.

# %%
study = Study(data, profile, settings, notebook="05_structformer")
recipe = study.profile.structformer
sessions = recipe.prepare(study.log("structformer"))
samples = sessions.tokens.samples.to_pandas().assign(count=session_counts(sessions.tokens.samples, recipe.counting))
assert samples.groupby("player")["split"].nunique().max() == 1
study.say(study.source("structformer"))
samples.groupby("split").agg(players=("player", "nunique"), sessions=("player", "size"), events=("length", "sum"))

# %% [markdown]
# The paper has three tasks. The binary one asks whether the count is above its median, the multi-class one asks for its
# quartile, and regression, whose results it does not print, asks for the count itself. Busy players own most of the
# sessions, so a median over *players* would put most samples in the high class. We take the quantiles over training
# *sessions*. Counts are whole numbers, so the classes are never exactly equal, and two cuts that tie merge their
# classes.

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

# %% [markdown]
# Figure 2 shows the two ways to take the quantiles. `study.artifact` shows a result and saves it in the study's folder
# under `figures/`. If a log is too small for a result, `require` gives the reason, which is saved in its place.

# %% jupyter={"source_hidden": true}
# Draw Figure 2
with study.artifact("structformer_fig2", recipe) as artifact:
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

# %% jupyter={"source_hidden": true}
# Draw Figure 3
with study.artifact("structformer_fig3", recipe) as artifact:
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
    plotted = pd.concat({"a": correlation.stack(), "b": percent.stack()}, names=["panel", "row", "column"])
    caption = (
        "(a) Correlations between a player's session count and the event counts of one session. (b) Each event type's "
        "mean count in a session, by class; equal parts mean no relation. Training players only."
    )
    artifact.figure(figure, plotted.rename("value").reset_index(), caption)

# %% [markdown]
# ## One session through the model
#
# We describe a tiny Structformer by its **shape**, and a whole run by a **spec**: data, shape, objective and optimiser
# settings. From a spec, `build_task` makes the untrained network together with its training data.

# %%
shape = StructformerShape(width=32, layers=2, heads=2, feed_forward=128, positions=64, category_width=8, dropout=0.0)
adamw = Optimisation(rate=1e-3, decay=0.0, batch=32, epochs=1)  # learning rate, weight decay, and sessions in a step
two_classes = SessionCount(cuts=tuple(cuts["binary"]) or (1,))
lesson = RunSpec(name="Tiny", data=sessions.name, model=shape, objective=two_classes, optimisation=adamw)
task = build_task(lesson, torch.device("cpu"))
model = task.model
model

# %% [markdown]
# We follow a training session of about eight events. The tokenizer has already turned it into two arrays with a row an
# event. `categories` holds row numbers in the embedding tables, with 0 for a field that the event lacks. `numbers`
# holds the numerical fields, scaled, with 0 for a missing one.

# %%
tokens, tokenizer = sessions.tokens, sessions.tokenizer
openers = pd.Series(tokens["categories"][tokens.offsets[:-1], 0])  # an unusual one is a sign of order noise
one = ((training["length"].astype(int) - 8).abs() + (openers != openers.mode()[0])).idxmin()
n = min(int(tokens.lengths[one]), shape.positions - 1)
categories, numbers = (torch.tensor(tokens[name][tokens.offsets[one] :][:n]) for name in ("categories", "numbers"))
event_names = ["(rare)", *tokenizer.categorical[0].values]  # the event's type is the first categorical feature
events = [event_names[row - 1] for row in categories[:, 0]]
print(*events, sep=" → ")
print(f"categories {tuple(categories.shape)}, numbers {tuple(numbers.shape)}")

# %% [markdown]
# **Features to vectors (§3.2).** Categorical feature $j$ is looked up in its embedding table $M^{(j)}$, and a numerical
# feature is its own value. A missing feature is zeros. The vectors of one event, side by side, are a row of $A$:
#
# $$v_j = \begin{cases} M^{(j)}_{\text{cat}_j} \in \mathbb{R}^c \\ \text{num}_j \in \mathbb{R} \end{cases} \qquad
# A_i = [v_1, \dots, v_k] \in \mathbb{R}^m, \quad m = c\,k_\text{cat} + k_\text{num}$$
#
# We keep all the tables in one matrix. A field that holds a list has several slots, whose vectors are summed.

# %%
M = model.tokens.tables.weight.detach()  # (rows of all tables, c); row 0 is zeros
vectors = [M[slots].sum(dim=1) for slots in categories.split(model.tokens.slots, dim=1)]  # k_cat times (n, c)
A = torch.cat([*vectors, numbers], dim=1)  # (n, m)
print(
    f"A {tuple(A.shape)}: m = {M.shape[1]} × {len(vectors)} + {numbers.shape[1]}; {(A == 0).float().mean():.0%} zeros"
)

# %% [markdown]
# **One dense token an event.** Most of $A$ is zero, because each event has few of the fields. A learnt linear map
# mixes each row into a token of the model's width $d$. This is the paper's **structured tokenization**:
#
# $$T = A\,W \in \mathbb{R}^{n \times d}$$

# %%
T = A @ model.tokens.W.weight.T  # (n, d)
print(f"T {tuple(T.shape)}")

# %% [markdown]
# **The Transformer's input (§4.1).** A learnt `[CLS]` token goes first, and its final state will stand for the session.
# Attention by itself ignores order, so each position also gets a learnt embedding $P$:
#
# $$X_0 = [\,\texttt{CLS};\ T\,] + P \in \mathbb{R}^{(n + 1) \times d}$$

# %%
X0 = torch.cat([model.cls, T]) + model.positions.weight[: n + 1]  # (n + 1, d)
print(f"X0 {tuple(X0.shape)}")

# %% [markdown]
# **The layers** are those of the original Transformer. In self-attention each token reads a weighted mean of all the
# tokens' values, in each of $H$ heads. A feed-forward network then works on each token alone. The heads' outputs are
# joined before $W_O$. Each of the two parts is added to its input and normalised:
#
# $$X' = \operatorname{LayerNorm}\big(X + \operatorname{softmax}(Q K^\top / \sqrt{d / H})\,V\,W_O\big)$$
#
# $$X'' = \operatorname{LayerNorm}\big(X' + \operatorname{GELU}(X' W_1)\,W_2\big)$$

# %%
X = X0
for layer in model.layers:
    projected = (layer.query(X), *layer.key_value(X).chunk(2, dim=1))  # three times (n + 1, d)
    Q, K, V = (part.view(n + 1, shape.heads, -1).transpose(0, 1) for part in projected)  # (H, n + 1, d / H)
    weights = (Q @ K.mT / Q.shape[-1] ** 0.5).softmax(dim=-1)  # (H, n + 1, n + 1)
    X = layer.norm1(X + layer.out((weights @ V).transpose(0, 1).flatten(1)))  # (n + 1, d)
    X = layer.norm2(X + layer.down(F.gelu(layer.up(X))))
print(f"attention weights {tuple(weights.shape)}, X {tuple(X.shape)}")

# %% [markdown]
# **The prediction.** A linear head reads the final state of `[CLS]`, and gives a logit for each class. The library's
# forward pass takes many sessions end to end, with their lengths. On this one it must give what we found.

# %%
logits = model.head(X[0])  # (classes,)
torch.testing.assert_close(logits, model(categories, numbers, np.array([n]))[0], atol=1e-4, rtol=1e-4)
print(f"Untrained, it gives high engagement a chance of {logits.softmax(dim=0)[1]:.0%}.")

# %% [markdown]
# ## What each model sees of that session
#
# **LightGBM** gets one row of numbers: how often each type of event occurred. The fields and the order are gone.

# %%
seen = pd.Series(event_counts(tokens, tokenizer, np.array([one]))[0], event_names, name="count").astype(int)
seen[seen > 0].to_frame().T

# %% [markdown]
# **The MLP** has the same tokenizer as the Structformer, but averages the tokens into one vector before its hidden
# layers. So it sees the fields, and not the order. Nor does it see the length, since a session played twice over has
# the same mean. (A trace of order stays in one feature, the seconds since the previous event.) We test both claims by
# measuring how far each untrained network's output moves.

# %%
torch.manual_seed(0)
mlp = MLPShape(hidden=(32,), width=32, category_width=8).build(features_of(tokenizer), outputs=2)


def output(network, rows):
    return network(categories[rows], numbers[rows], np.array([len(rows)])).detach()


order = list(range(min(n, 30)))
edits = {"events reversed": order[::-1], "events repeated": order + order}
moved = {
    name: {edit: (output(network, rows) - output(network, order)).abs().max().item() for edit, rows in edits.items()}
    for name, network in {"MLP": mlp, "Structformer": model}.items()
}
assert max(moved["MLP"].values()) < 1e-4
pd.DataFrame(moved).round(5)

# %% [markdown]
# **The Structformer** gets every row of $T$ with its position, so its output moves, and training can enlarge that.
#
# | | Event counts | Length | Fields | Order |
# |---|---|---|---|---|
# | LightGBM | yes | as their sum | no | no |
# | MLP | as shares | no | yes | no |
# | Structformer | yes | yes | yes | yes |
#
# Any two of these differ in more than one column, so the tables below cannot say *why* one wins. Notebook 06 adds the
# controls that can.
#
# ## One training step
#
# The loss is the cross-entropy of the true classes $y$ over a batch of $B$ sessions:
#
# $$\mathcal{L} = -\frac{1}{B} \sum_{b=1}^{B} \log \operatorname{softmax}(\text{logits}_b)_{y_b}$$

# %%
chosen = np.random.default_rng(0).permutation(task.samples)[: adamw.batch]
batch = tokens.in_split("fit")[chosen]  # B sessions
lengths = tokens.lengths[batch].clip(max=shape.positions - 1)  # a long session is cut after its first events
inputs = [torch.tensor(tokens[name][spans(tokens.offsets[batch], lengths)]) for name in ("categories", "numbers")]
labels = torch.tensor(classify(samples["count"].to_numpy()[batch], list(two_classes.cuts)))  # (B,)


def loss_of(network):
    return F.cross_entropy(network(*inputs, lengths), labels)


# %% [markdown]
# A step is the usual PyTorch: forward, backward, and an update by AdamW. The gradient reaches the embedding tables and
# $W$, so the tokenizer is learnt with the rest. We take the step on a copy of the model.

# %%
by_hand = deepcopy(model)
optimiser = torch.optim.AdamW(by_hand.parameters(), lr=adamw.rate, weight_decay=adamw.decay)
before = loss_of(by_hand)
before.backward()
optimiser.step()
print(f"The loss on this batch goes from {before:.4f} to {loss_of(by_hand):.4f}")

# %% [markdown]
# The library's training loop must find the same loss, and its step must lead to the same place.

# %%
again = build_task(lesson, torch.device("cpu"))  # the same seed, so the same first weights
reported = Loop(again, adamw, torch.device("cpu"), torch.float32).step([again.batch(chosen, epoch=0)])
torch.testing.assert_close(reported, before, atol=1e-4, rtol=0)
torch.testing.assert_close(loss_of(again.model), loss_of(by_hand), atol=1e-4, rtol=0)
print(f"The library's step: from {reported:.4f} to {loss_of(again.model):.4f}")

# %% [markdown]
# ## Training every model
#
# The recipe has the paper's three MLPs and five Structformers. The smaller profiles keep their depths and shrink their
# widths, as Table 1 shows. The *backbone* is all of a network but its embedding tables.


# %% jupyter={"source_hidden": true}
# Table 1
def describe(name, shape):
    network = shape.build(features_of(sessions.tokenizer), outputs=2)
    total = sum(p.numel() for p in network.parameters())
    tables = sum(part.tables.weight.numel() for part in network.modules() if isinstance(part, EventTokens))
    row = {"model": name, **{key: getattr(shape, key, None) for key in ("width", "layers", "heads", "feed_forward")}}
    neurons = str(shape) if hasattr(shape, "hidden") else None
    return {**row, "neurons": neurons, "parameters": total, "in_tables": tables, "in_backbone": total - tables}


with study.artifact("structformer_table1", recipe) as artifact:
    table = pd.DataFrame([describe(name, shape) for name, shape in recipe.networks.items()]).convert_dtypes()
    first = next(iter(recipe.networks.values()))
    caption = (
        "Structformer's and the MLP's sizes as trained here, beside the paper's, whose parameter counts are rounded. "
        f"Ours read a session's first {first.positions - 1} events, with {first.category_width} columns a category."
    )
    shown = ["model", "width", "layers", "neurons", "parameters"]
    artifact.table(study.beside_paper(table, "structformer_table1"), caption, columns=shown)

# %% [markdown]
# At the `paper` profile, every network trains as above, and the learning rate is cut when the `tune` loss stalls. The
# smaller profiles have minutes, so they use notebook 03's optimiser (Muon, with warm-up and cool-down), and initialise
# the position embeddings as sinusoids, without which order is learnt last or never. They also give each family the
# learning rate and batch size that suit it. LightGBM gets a random search instead, in which a *trial* is one set of
# hyperparameters.

# %%
optimisations = {name: vars(recipe.spec(sessions, two_classes, name, seed=0).optimisation) for name in recipe.networks}
pd.DataFrame(optimisations).T[["optimiser", "rate", "batch", "epochs", "most_steps"]]

# %% [markdown]
# We make a spec for each task, model and seed. `train_all` returns a finished **run** for each. Runs are stored on disk
# under a hash of their spec, so it trains only those that it has not seen. Each network keeps the checkpoint with the
# lowest `tune` loss. A log that cannot support a task skips it, and its tables and figures say why.

# %%
specs, skipped = {}, {}
for name in ("binary", "multiclass", "regression"):
    try:
        objective = recipe.objective(sessions, name)
        specs[name] = [recipe.spec(sessions, objective, m, seed) for m in recipe.models(name) for seed in recipe.seeds]
    except Unsupported as reason:
        skipped[name] = str(reason)

train_all(spec for group in specs.values() for spec in group)  # together, for one progress bar
runs = {name: train_all(group) for name, group in specs.items()}

# %% [markdown]
# ## Results
#
# Each table opens with a baseline that ignores the session, and always answers with the commonest class in training.
# F1, precision and recall are averaged over the classes (macro averages), and both losses come from the kept
# checkpoint. Read the gaps between the three families first, and then ask whether size matters within one. The paper's
# columns are as it prints them, with deviations rounded to one decimal. A table's CSV adds precision, recall, the
# training loss, and the late gain: how far the held-out loss fell in the last fifth of training.
#
# On simulated data this is no replication. The simulator plants signal in counts, in field values and in order, so it
# shapes the ranking. It was never fitted to the paper's numbers, and a score that lands near one is chance.


# %% jupyter={"source_hidden": true}
# The rows of a task's table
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
        f"{scored.nunique():,} validation players. In the last fifth of training, no model's mean held-out loss fell "
        f"by more than {table['late_gain'].max():z.3f}."
    )
    for name, count in collapsed.items():
        method += f" {name} diverged or gave a single answer in {counted(count, 'seed')}."
    return pd.concat([constant, table], ignore_index=True)[table.columns], method


THEIRS = "The paper's values are for its own sizes and private data."
SHOWN = ["model", "size", "accuracy", "f1", "val_loss"]  # the CSV has the rest

# %%
with study.artifact("structformer_table2", recipe) as artifact:
    binary, method = results("binary")
    low, high = classes["binary"]
    caption = (
        f"Predicting from one session whether its player has {low} or {high} sessions ({shares(cuts['binary'])} of "
        f"training samples). {method} {THEIRS}"
    )
    artifact.table(study.beside_paper(binary, "structformer_table2"), caption, runs["binary"], columns=SHOWN)

# %% [markdown]
# Four classes are harder, since neighbouring quartiles differ by only a few sessions. Chance is about a quarter.

# %% jupyter={"source_hidden": true}
# Table 3
with study.artifact("structformer_table3", recipe) as artifact:
    table, method = results("multiclass")
    merged = f" Tied quartiles leave {len(classes['multiclass'])} classes of 4." * (len(classes["multiclass"]) < 4)
    caption = (
        f"Predicting from one session whether its player has {', '.join(classes['multiclass'])} sessions "
        f"({shares(cuts['multiclass'])} of training samples).{merged} {method} {THEIRS} Its MLP rows are quoted as "
        "printed, though their F1 exceeds both its precision and recall; the columns may be permuted."
    )
    artifact.table(study.beside_paper(table, "structformer_table3"), caption, runs["multiclass"], columns=SHOWN)

# %% [markdown]
# The paper announces a third objective, regression, and does not report it. Counts have a long tail, so we fit the
# squared error of $\log(1 + \text{count})$.

# %%
with study.artifact("structformer_regression", recipe) as artifact:
    table, method = results("regression")
    caption = (
        "Predicting a player's number of sessions from one of them. MAE and RMSE are in sessions, and the loss is the "
        f"squared error of log(1 + count). {method} The paper prints no values."
    )
    artifact.table(table, caption, runs["regression"], columns=["model", "size", "mae", "rmse", "spearman", "val_loss"])

# %% [markdown]
# ## Appendix A: the curves
#
# Figures 4 to 7 show losses and Figures 8 to 11 metrics, each for one family of networks and one task. A
# validation loss that still falls at the end means that the model would gain from longer training.

# %% jupyter={"source_hidden": true}
# Draw Figures 4 to 11
LOSSES = {"train_loss": "Training loss", "val_loss": "Validation loss"}
METRICS = {"accuracy": "Accuracy", "f1": "Macro F1", "precision": "Macro precision", "recall": "Macro recall"}
TASKS = {"binary": "binary", "multiclass": "multi-class"}
appendix = [
    (panels, task, family) for panels in (LOSSES, METRICS) for task in TASKS for family in ("Structformer", "MLP")
]


def family_of(run):
    """By the class of its shape, so that a renamed or resized model stays with its family."""
    return type(run.spec.model).__name__.removesuffix("Shape")


for number, (panels, name, family) in enumerate(appendix, start=4):
    with study.artifact(f"structformer_fig{number}", recipe) as artifact:
        require(name in runs, skipped.get(name))
        drawn = [run for run in runs[name] if family_of(run) == family]
        require(drawn, f"The recipe has no {family}.")
        history = curves(drawn)[["model", "seed", "step", *panels]]
        figure, axes = plt.subplots(len(panels) // 2, 2, figsize=(9, 0.7 + 1.3 * len(panels)), sharey=panels is LOSSES)
        for ax, (metric, title) in zip(axes.flat, panels.items(), strict=True):
            sns.lineplot(history, x="step", y=metric, hue="model", style="model", errorbar="sd", ax=ax)
            ax.set(title=title, xlabel="Step", ylabel="Cross-entropy" if panels is LOSSES else "Validation score")
            ax.get_legend().remove()
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=5)
        caption = (
            f"{'Losses' if panels is LOSSES else 'Scores'} of each {family} while it learns {TASKS[name]} engagement "
            f"from one session: mean and standard deviation over {counted(len(recipe.seeds), 'seed')}, on up to "
            f"{recipe.optimisation.curve_samples:,} validation sessions."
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

# %% [markdown]
# ## Things to try
#
# **1. Another width and learning rate.** `with_settings` changes the profile by the settings' paths. Paste this into a
# new cell. It trains one small model. (`rates` sets one model's learning rate, and `optimisation.rate` would set that
# of all.)
#
# ```python
# changes = {"structformer.networks.Structformer-Small.width": 48, "structformer.rates.Structformer-Small": 0.002}
# both = (recipe, study.with_settings(changes).profile.structformer)
# binary_task = recipe.objective(sessions, "binary")
# final_metrics(train_all(each.spec(sessions, binary_task, "Structformer-Small", seed=0) for each in both))
# ```
#
# **2. How much of a session is needed?** Add a model that reads only the first 8 events to every table. Replace the
# line that opens the study, near the top, and run all cells. Only the new model trains. The results go to a new
# folder, and their captions name the change.
#
# ```python
# study = Study(data, profile, settings, notebook="05_structformer").with_settings(
#     {"structformer.networks.First-8": {"base": "Structformer-Small", "positions": 9}}
# )
# ```
#
# Then compare its table with that of the unchanged profile, in a new cell:
#
# ```python
# study.side_by_side("structformer_table2", profile)
# ```
#
# To keep such changes, put them in a file such as `mine.toml` beside the Makefile. Set `profile = "mine.toml"` here, or
# run `make reproduce PROFILE=mine.toml`. `study.profile` shows every setting, and
# `study.side_by_side("structformer_table2", "laptop")` compares.
#
# ```toml
# base = "laptop"
#
# [structformer]
# networks.Structformer-Small.width = 48
# rates.Structformer-Small = 0.002
# ```
#
# **3. Your own architecture.** Notebook 15 writes a GRU in a cell, and puts it in Table 2.
