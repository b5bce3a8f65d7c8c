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
# # 2. Two ways to tokenize events
#
# **How does an event become something that a Transformer can read?** player2vec writes it out as words. Behavior
# Structformer turns it into one dense vector.
#
# Follows §3.2 of each paper. Writes player2vec's Figure 3 and Structformer's Figure 1. See
# [how long it takes](../docs/performance.md#run-times).

# %%
import json
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import seaborn as sns
import torch
from matplotlib.colors import ListedColormap

from paperkit.events import stages
from paperkit.models.event_tokens import EventTokens
from paperkit.report.theme import card, shorten, wrap
from paperkit.study import Study
from paperkit.tokenizers.text import UNK, Role
from paperkit.training.engagement import features_of

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## Events as text
#
# player2vec writes each player's events as one document, so that a standard language model can read them. The players
# are split first, with a third for validation. The vocabulary and the bins for numbers are fitted on the others alone.

# %%
study = Study(data, profile, settings, notebook="02_tokenization")
log = study.log("player2vec")
text_recipe = study.profile.player2vec
documents = text_recipe.prepare(log)
text_tokenizer, description = documents.tokenizer, log.description
by_split = documents.tokens.samples.group_by("split").agg(players=pl.len(), tokens=pl.col("length").sum())
by_split.sort("split").to_pandas()

# %% [markdown]
# The whole log went through the five stages below. To watch them, we take four raw rows of one player, as varied as we
# can find: different events, and one that will be removed if the log has such events. The player's id is replaced, and
# the values of fields that will be dropped are hidden.

# %% jupyter={"source_hidden": true}
# Choose four raw rows
sample = log.raw_sample().select("player", "row", "event").sort("player", "row").with_row_index("place")
windows = sample.rolling("place", period="4i", offset="-1i", group_by="player").agg(
    "row",
    kept=pl.col("event").is_in(description.events or sample["event"].implode()).sum(),
    kinds=pl.col("event").n_unique(),
)
best = windows.sort((pl.col("kept") - (3 if description.events else 4)).abs(), -pl.col("kinds").cast(int), "place")
raw = log.raw_sample().filter(pl.col("row").is_in(best["row"][0].implode()))

# %% [markdown]
# 1. **Retain relevant events.** An optional `.toml` file that describes the log lists them. Otherwise all stay.
# 2. **Drop uninformative fields,** such as the device's internals.
# 3. **Convert values.** Ids become words where that file names them, as `101` becomes `hammer`. Numbers become
#    quantile bins: `47..68` is one word, for a range that holds about a sixteenth of the values.
# 4. **Group** by player and session, **and sort** by time. The text gets no mark between sessions.
# 5. **Join** the events into one document. The player's id stays out of it, or it would enter the embedding.

# %%
retained = stages.retain_events(raw.lazy(), description.events).collect()
slim = stages.drop_fields(retained.lazy(), log.fields).collect()
typed = stages.convert_values(slim.lazy(), log.fields, description.dictionary).collect()
grouped = stages.group_and_sort(typed, description.gap)
text = " ".join(text_tokenizer.join_events(grouped)["text"])
print(text)

# %% [markdown]
# Figure 3 shows the same rows after each stage.


# %% jupyter={"source_hidden": true}
# Draw Figure 3
def as_line(row):
    """An event as JSON, with as many of its fields as fit."""
    name = json.dumps(row.pop("event"), ensure_ascii=False)
    pairs = [json.dumps({k: v}, default=str, ensure_ascii=False)[1:-1] for k, v in row.items() if v is not None]
    pairs = [shorten(pair, 56) for pair in pairs]
    fit = int(np.searchsorted(np.cumsum([len(pair) + 2 for pair in pairs]), 195))
    more = [f"… and {len(pairs) - fit} more"] if fit < len(pairs) else []
    return f"{{{shorten(name, 40)}: {{{', '.join(pairs[:fit] + more)}}}}}"


def as_lines(frame, hide=()):
    rows = frame.drop("row", *hide).with_columns(pl.col(pl.Datetime).dt.strftime("%H:%M:%S"))
    return [as_line(row) for row in rows.to_dicts()]


clocks = log.names("clock")
steps = {
    "Raw events": as_lines(raw),
    "1. Retain relevant events": as_lines(retained),
    "2. Drop uninformative fields": as_lines(slim, hide=clocks),
    "3. Convert values": as_lines(text_tokenizer.bin_numbers(typed), hide=clocks),
    "4. Group by player and session, sort by time": as_lines(text_tokenizer.bin_numbers(grouped), hide=clocks),
    "5. Join events": [text],
}

with study.artifact("player2vec_fig3", text_recipe) as artifact:
    texts = {title: wrap(lines, 138, 12) for title, lines in steps.items()}
    heights = [0.14 * body.count("\n") + 0.32 for body in texts.values()]
    figure, axes = plt.subplots(len(texts), figsize=(9.6, sum(heights) + 0.3 * len(texts)), height_ratios=heights)
    for ax, (title, body) in zip(axes, texts.items(), strict=True):
        card(ax, title, body, colour="#DCECF6" if ax is axes[-1] else "#F1F1F1")
    per_event = log.report["fields_per_event"]
    caption = (
        "player2vec's preprocessing, on a few rows of one player. Over the whole source, it "
        f"takes the fields of an event from {per_event['raw']:.1f} to {per_event['kept']:.1f} on average."
    )
    artifact.figure(figure, pd.DataFrame({"stage": steps.keys(), "line": steps.values()}).explode("line"), caption)

# %% [markdown]
# A word-level tokenizer from the `tokenizers` library splits the text at spaces and looks each word up. For training we
# skip the text and look up each distinct value once, which is far faster. Both routes give the same ids.

# %%
encoding = text_tokenizer.tokenizer.encode(text, add_special_tokens=False)
if grouped.height:
    _, direct = text_tokenizer.encode(grouped)
    assert direct["ids"].tolist() == encoding.ids
pd.DataFrame({"word": encoding.tokens, "id": encoding.ids}).head(12).T

# %% [markdown]
# ## Events as dense tokens
#
# Structformer keeps an event in one piece. Each categorical feature $j$ is a row of a table $M^{(j)}$ with $c$ columns,
# each numerical feature is its own value, and a feature that the event lacks is zeros. Side by side they make a row of
# $A \in \mathbb{R}^{n \times m}$, with $m = c\,k_{cat} + k_{num}$. One linear map gives the tokens:
#
# $$T = A\,W \in \mathbb{R}^{n \times d}$$
#
# We depart from the paper in two ways. Each number is put on a log scale and standardised, so that a score in the
# thousands cannot drown the rest. And one numerical feature is ours: the seconds since the session's previous event.
# From here on, simulated data comes from Structformer's own population.

# %%
recipe = study.profile.structformer
sessions = recipe.prepare(study.log("structformer"))
structured, shape = (
    sessions.tokenizer,
    recipe.networks.get("Structformer-Small") or next(iter(recipe.networks.values())),
)
torch.manual_seed(0)
layer = EventTokens(features_of(structured), shape.category_width, shape.width).requires_grad_(False)

# %% [markdown]
# We take a session of about a dozen events, and multiply the matrices ourselves. The layer must agree.

# %%
session = sessions.tokens.samples.sort((pl.col("length").cast(int) - 12).abs(), "player", "session").row(0, named=True)
history = study.log("structformer").select([session["player"]]).scan()
events = history.filter(session=session["session"]).head(12).collect()
_, arrays = structured.encode(events)
A = layer.matrix(torch.tensor(arrays["categories"]), torch.tensor(arrays["numbers"])).numpy()
W = layer.W.weight.T.numpy()
T = A @ W
assert np.allclose(T, layer(torch.tensor(arrays["categories"]), torch.tensor(arrays["numbers"])), atol=1e-4)

# %% [markdown]
# Figure 1 shows these three matrices for one session, before any training. In $A$, one cell stands for all $c$ columns
# of a categorical feature.

# %% jupyter={"source_hidden": true}
# Draw Figure 1
c, k_cat = shape.category_width, len(structured.categorical)
names = [feature.name for feature in (*structured.categorical, *structured.numerical)]
filled = np.hstack([(A[:, : c * k_cat] != 0).reshape(len(A), k_cat, c).any(axis=2), A[:, c * k_cat :] != 0])
drawn = np.sort(np.argsort(~filled.any(axis=0), kind="stable")[:32])  # a wide log shows the features in use first
kind = filled * np.where(np.arange(len(names)) < k_cat, 1, 2)
entries = [pd.DataFrame(M).stack().rename_axis(["row", "column"]).rename("value") for M in (A, W, T)]
matrices = pd.concat(entries, keys=["A", "W", "T"], names=["matrix"]).reset_index()

with study.artifact("structformer_fig1", recipe) as artifact:
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 4.6), width_ratios=(4, 1.3, 1.6))
    ticks = {
        "xticklabels": [shorten(names[j], 24) for j in drawn],
        "yticklabels": [shorten(e, 20) for e in events["event"]],
    }
    colours = ListedColormap(["#F1F1F1", "#009E73", "#E69F00"])
    sns.heatmap(kind[:, drawn], cmap=colours, vmin=0, vmax=2, linewidths=1, cbar=False, ax=left, **ticks)
    left.set(title=f"A ({len(A)} × {A.shape[1]}): green is categorical, orange numerical, grey zero")
    left.set(xlabel="Feature", ylabel="Event")
    left.tick_params(axis="x", rotation=90)
    left.tick_params(axis="y", rotation=0)
    for ax, matrix, title, rows in ((middle, W, "×  W", "Column of A"), (right, T, "=  T", "Event")):
        sns.heatmap(matrix, cmap="vlag", center=0, xticklabels=False, yticklabels=False, rasterized=True, ax=ax)
        ax.set(title=f"{title} ({matrix.shape[0]} × {matrix.shape[1]})", xlabel="Token dimension", ylabel=rows)
    caption = (
        "Structured tokenization of one session: its sparse features A, times the untrained weights W, give one token "
        f"an event, T. A has {k_cat} categorical features of {c} columns each, and {len(names) - k_cat} numerical ones."
        + f" {len(drawn)} features are drawn."
        * (len(drawn) < len(names))
    )
    artifact.figure(figure, matrices, caption)

# %% [markdown]
# ## Finding

# %%
ids, roles = documents.tokens["ids"], documents.tokens["roles"]
study.say(
    f"As text, an event takes {len(ids) / log.players['events'].sum():.1f} tokens from a vocabulary of",
    f"{text_tokenizer.tokenizer.get_vocab_size():,} words; structured, it takes one.",
    f"Only {np.mean(roles == Role.VALUE):.0%} of the text tokens are values, and the rest are names and separators.",
    f"{np.mean(ids == UNK):.1%} are too rare for the vocabulary.",
)

# %% [markdown]
# ## Things to try
#
# **1. Coarser numbers.** Paste this into a new cell. With 4 bins in place of 16 the vocabulary shrinks, and the same
# events read differently.
#
# ```python
# from paperkit.tokenizers.datasets import prepare_documents
#
# coarse = prepare_documents(log, validation=0.33, bins=4).tokenizer
# print(coarse.tokenizer.get_vocab_size(), "words:", *coarse.join_events(grouped)["text"])
# ```
#
# **2. A small vocabulary.** Keep only the five commonest values of each field. What share of the text becomes `[UNK]`?
#
# ```python
# few = study.with_settings({"player2vec.values_per_field": 5}).profile.player2vec.prepare(log)
# np.mean(few.tokens["ids"] == UNK)
# ```
#
# **3. Wider embedding tables.** With $c = 32$, as in the paper, $A$ grows and the tokens keep their size.
#
# ```python
# wide = EventTokens(features_of(structured), category_width=32, width=shape.width)
# inputs = torch.tensor(arrays["categories"]), torch.tensor(arrays["numbers"])
# wide.matrix(*inputs).shape, wide(*inputs).shape
# ```
