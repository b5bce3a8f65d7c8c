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
# # 3. player2vec: a masked language model of play
#
# **Can a language model learn the text of a game, and does a larger one learn it better?**
#
# player2vec treats a player's events as a text (notebook 02), and trains the model that BERT made standard: hide some
# words, and predict them from the rest. That needs no labels. To do it well the model must learn how people play, and
# notebook 04 then uses its hidden states as a description of each player.
#
# We first build each part by hand on a tiny model: its attention, a masked batch and one training step. Then we train
# three sizes, and look at what they learnt.
#
# Follows player2vec §3.3 and §4.1. Writes its Tables 1 and 2, and the loss curves. See
# [how long it takes](../docs/performance.md#run-times).

# %%
import os
from copy import deepcopy
from inspect import getsource

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.ticker import LogLocator
from torch.nn import functional as F

from paperkit.analysis.baselines import token_baselines
from paperkit.analysis.metrics import curves, final_metrics, has_collapsed, late_gain, model_sizes, over_seeds
from paperkit.errors import counted, require
from paperkit.models.attention import attention_mask, dense_attention
from paperkit.models.configs import LongformerShape
from paperkit.report.theme import shorten
from paperkit.study import Study
from paperkit.tokenizers.text import CLS, MASK, Role, with_cls
from paperkit.training.loop import Loop
from paperkit.training.masked_lm import mask_blocks
from paperkit.training.networks import build_task
from paperkit.training.runs import train_all
from paperkit.training.spec import Optimisation, RunSpec

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# A **study** is a data set and a profile, and a **profile** says how large the models are and how long they train. It
# holds a **recipe** for each paper. `prepare` splits the players, and turns each one's events into a document of token
# ids. There are three splits: `fit` trains the weights, `tune` chooses the checkpoint, and `validation` is only scored.
# In the text below, `[SEP]` ends an event, and a word such as `47..68` is a bin of numbers.

# %%
study = Study(data, profile, settings, notebook="03_player2vec")
recipe = study.profile.player2vec
documents = recipe.prepare(study.log("player2vec"))
tokens, vocabulary = documents.tokens, documents.tokenizer.tokenizer
study.say(study.source("player2vec"))


def spell(ids):
    return [shorten(vocabulary.id_to_token(int(each)), 24) for each in ids]


print(*spell(tokens["ids"][:40]), "…")

# %% [markdown]
# ## Sliding-window attention
#
# In a standard Transformer every token attends to every other, so $T$ tokens cost $T^2$. A player's document has
# thousands. The paper therefore uses a **Longformer**, in which a token attends only to a **sliding window** of $w$
# neighbours, half on each side. That costs $T w$. One extra token at the start, `[CLS]` (for "classification"), has
# **global attention**: it attends to all the others and they to it, which gives distant tokens a path to each other.
# Stacked layers widen the reach too.


# %%
def may_attend(length, window):
    """(T, T): whether the token of each row attends to the token of each column. [CLS] is token 0."""
    row, column = torch.arange(length)[:, None], torch.arange(length)
    return ((row - column).abs() <= window // 2) | (row == 0) | (column == 0)


figure, axes = plt.subplots(1, 3, figsize=(9, 3.2), sharey=True)
for ax, (title, window) in zip(
    axes, {"Full attention": 128, "Window of 32": 32, "Window of 4": 4}.items(), strict=True
):
    pattern = may_attend(64, window)
    ax.imshow(pattern, cmap="Blues", vmin=0, vmax=1.3)
    ax.set(title=f"{title}: {pattern.sum():,} pairs", xlabel="Attends to this token")
axes[0].set_ylabel("This token")
plt.show()

# %% [markdown]
# ## A masked batch
#
# Documents are cut into **blocks** of the model's context length, each with a `[CLS]` in front. We describe a tiny
# model by its **shape**, and a whole run by a **spec**: data, shape, objective and optimiser settings. From a spec,
# `build_task` makes the untrained network together with its training data.

# %%
shape = LongformerShape(layers=2, heads=2, width=32, block=64, windows=(32,), dropout=0.0)
adamw = Optimisation(rate=1e-3, decay=0.01, batch=32, epochs=1)  # learning rate, weight decay, and blocks in a step
lesson = RunSpec(name="Tiny", data=documents.name, model=shape, objective=recipe.objective, optimisation=adamw)
task = build_task(lesson, torch.device("cpu"))
print(f"{task.samples:,} training blocks, and {vocabulary.get_vocab_size():,} words in the vocabulary")

# %% [markdown]
# The objective is **masked language modelling**. It chooses 15% of the tokens to predict. Of those, 80% are replaced by
# `[MASK]`, 10% by a random word, and 10% stay as they are. The last two cases matter because there is no `[MASK]` when
# the model is used: it must learn a useful state for every token, and not only for the hidden ones.

# %%
chosen = np.arange(min(adamw.batch, task.samples))
batch = mask_blocks(documents, task.blocks[chosen], share=lesson.objective.share, seed=(0, 1))  # seed 0, first epoch
shown, truth = batch.input_ids[batch.mask], batch.original[batch.mask]
fate = pd.Series(np.select([shown == MASK, shown != truth], ["[MASK]", "random word"], "unchanged"))
print(f"{len(truth):,} tokens are chosen, of {np.sum(batch.roles != Role.SEPARATOR):,} that are not [SEP].")
print(*(f"{name}: {share:.0%}" for name, share in fate.value_counts(normalize=True).items()), sep=", ")
pd.DataFrame({"the model sees": spell(shown), "it must say": spell(truth)}).groupby(fate).head(3)

# %% [markdown]
# ## One training step
#
# The model reads the corrupted text $\tilde{x}$. At each chosen position $i \in \mathcal{M}$ it gives a score (a logit)
# to every word. The loss is the cross-entropy of the true words:
#
# $$\mathcal{L} = -\frac{1}{|\mathcal{M}|} \sum_{i \in \mathcal{M}} \log p(x_i \mid \tilde{x})$$
#
# Our blocks lie end to end in one flat array, with their lengths beside them, so that no padding is needed. An
# untrained model spreads its bets evenly, and its loss is near the logarithm of the vocabulary's size.

# %%
ids = torch.tensor(with_cls(batch.input_ids, batch.lengths))  # (N,): every block, with its [CLS]
positions = np.flatnonzero(with_cls(batch.mask, batch.lengths, False))  # (M,): where the chosen tokens are


def loss_of(model):
    logits = model(ids, batch.lengths + 1, positions)  # (M, vocabulary)
    return F.cross_entropy(logits, torch.tensor(truth), reduction="sum") / max(1, len(truth))


print(f"Loss {loss_of(task.model):.3f}; log of the vocabulary's size {np.log(vocabulary.get_vocab_size()):.3f}")

# %% [markdown]
# A step is the usual PyTorch: forward, backward, and an update by AdamW. We take it on a copy of the model.

# %%
by_hand = deepcopy(task.model)
optimiser = torch.optim.AdamW(by_hand.parameters(), lr=adamw.rate, weight_decay=adamw.decay)
before = loss_of(by_hand)
before.backward()
optimiser.step()
print(f"The loss on this batch falls from {before:.4f} to {loss_of(by_hand):.4f}")

# %% [markdown]
# The library's training loop does the same. Where a profile asks for them, it adds gradient accumulation, mixed
# precision, gradient clipping and a learning rate schedule. We check that it finds the same loss, and that its step
# leads to the same place.

# %%
again = build_task(lesson, torch.device("cpu"))  # the same seed, so the same first weights
reported = Loop(again, adamw, torch.device("cpu"), torch.float32).step([again.batch(chosen, epoch=0)])
torch.testing.assert_close(reported, before, atol=1e-4, rtol=0)
torch.testing.assert_close(loss_of(again.model), loss_of(by_hand), atol=1e-4, rtol=0)
print(f"The library's step: from {reported:.4f} to {loss_of(again.model):.4f}")

# %% [markdown]
# ## Training three sizes
#
# The `paper` profile trains just so, with windows of 512 and a learning rate of 0.00002, on a GPU. The smaller
# profiles have minutes. A small model trained that way would spend them on two plateaus: first it always guesses the
# commonest word, and then it knows which field comes next but cannot copy a value from a neighbouring event. So besides
# shrinking the models, those profiles make three changes:
#
# - **Narrow windows in the first layers,** so that a token has few neighbours to choose among.
# - **Mimetic initialisation.** The first weights imitate those of trained Transformers: each head of the first layer
#   looks at a token nearby, and passes on what it reads.
# - **The Muon optimiser** for the hidden weight matrices. It orthogonalises each update, so that rare patterns are
#   learnt along with common ones. AdamW trains the other weights.
#
# Every size gets the same number of steps and tokens. `rate` is the peak learning rate and `decay` the weight decay.
# The rate rises over the first `warmup` share of the steps, and falls to zero over the last `cooldown` share. Training
# ends after `epochs` passes over the data or `most_steps` steps of `batch` blocks, whichever comes first.

# %%
SHOWN = ["optimiser", "rate", "decay", "warmup", "cooldown", "batch", "epochs", "most_steps"]
pd.DataFrame({size: vars(recipe.spec(documents, size, seed=0).optimisation) for size in recipe.sizes}).T[SHOWN]

# %% [markdown]
# We make a spec for each size and seed. `train_all` returns a finished **run** for each. Runs are stored on disk under
# a hash of their spec, so it trains only those that it has not seen: run this cell again, and it returns at once.

# %%
specs = [recipe.spec(documents, size, seed) for size in recipe.sizes for seed in recipe.seeds]
runs = train_all(specs)
firsts = {run.spec.name: run for run in runs if run.spec.seed == recipe.seeds[0]}

# %% [markdown]
# Every size and seed is scored on the same masked tokens of validation players. A score means something only if there
# are enough of them, and they are not all one word.

# %%
scored = runs[0].predictions()["samples"]
assert all(np.array_equal(run.predictions()["samples"], scored) for run in runs)
masked, distinct = len(scored), len(np.unique(tokens["ids"][scored]))
can_score = masked >= 100 and distinct > 1
why_not = f"A score needs 100 masked validation tokens of at least two words, and there are {masked:,} of {distinct}."

# %% [markdown]
# Table 1 puts our sizes beside the paper's. `study.artifact` shows a result and saves it in the study's folder under
# `figures/`. If a log is too small for a result, `require` gives the reason, which is saved in its place.

# %% jupyter={"source_hidden": true}
# Table 1
with study.artifact("player2vec_table1", recipe) as artifact:
    shapes = pd.DataFrame([{"model": name, **vars(shape)} for name, shape in recipe.sizes.items()])
    shapes["windows"] = [
        ", ".join(map(str, s.windows[: s.layers])) if hasattr(s, "windows") else None for s in recipe.sizes.values()
    ]
    shapes["parameters"] = [run.record["parameters"] for run in firsts.values()]
    shapes["steps"] = [run.record["steps"] for run in firsts.values()]
    table = shapes[["model", "layers", "heads", "width", "block", "windows", "parameters", "steps"]]
    caption = (
        f"player2vec's sizes as trained here, with a vocabulary of {vocabulary.get_vocab_size():,} words, beside the "
        "paper's, whose parameter counts are rounded. A block is the context length, in tokens."
    )
    shown = ["model", "layers", "heads", "width", "block", "parameters"]
    artifact.table(study.beside_paper(table, "player2vec_table1"), caption, firsts.values(), columns=shown)

# %% [markdown]
# ## Loss curves
#
# The loss on validation players should fall with the training loss. If it turned upward, the model would be
# overfitting. The third panel scores only the tokens that are values of fields, for a reason that comes next.

# %% jupyter={"source_hidden": true}
# Draw the curves
with study.artifact("player2vec_curves", recipe) as artifact:
    history = curves(runs)[["model", "seed", "step", "train_loss", "val_loss", "value_accuracy"]]
    require(can_score, why_not)
    history = history.dropna(axis="columns", how="all")  # a log with no fields has no values
    figure, axes = plt.subplots(1, history.shape[1] - 3, figsize=(11, 3.3))
    labels = ("Training cross-entropy", "Validation cross-entropy", "Validation accuracy on values")
    for ax, metric, label in zip(axes, history.columns[3:], labels, strict=False):
        sns.lineplot(
            history, x="step", y=metric, hue="model", style="model", errorbar="sd", legend=ax is axes[0], ax=ax
        )
        ax.set(xlabel="Step", ylabel=label)
    axes[1].sharey(axes[0])
    axes[0].set_yscale("log")  # or the first steps would flatten all the rest
    axes[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes[0].yaxis.set_major_formatter("{x:g}")
    axes[0].minorticks_off()
    axes[0].legend(title=None)
    sizes = ", ".join(f"{name} is {shape}" for name, shape in recipe.sizes.items())
    caption = (
        "player2vec's masked language modelling during training: mean and standard deviation over "
        f"{counted(len(recipe.seeds), 'seed')}. Validation is on a fixed subset of masked tokens. Sizes: {sizes}."
    )
    artifact.figure(figure, history, caption, runs)

# %% [markdown]
# ## Table 2, and what accuracy hides
#
# A token has one of three roles: an event's name, a field's name, or a field's **value**. Names follow from the schema,
# since an event always has the same fields. So a model can score well without knowing anything about players, whose
# behaviour is in the values. We report accuracy by role, beside three baselines that only count. The strongest looks a
# token up from its two neighbours, and is even shown them where they are masked.
#
# The table's CSV adds the other roles, each size's late gain in the last fifth of training, and the perplexity. That is
# the exponential of the cross-entropy: the number of words that the model is in effect choosing among.

# %%
baselines = token_baselines(documents, recipe.objective)
scores = model_sizes(runs).merge(over_seeds(final_metrics(runs)))
scores["late_gain"] = [late_gain(run for run in runs if run.spec.name == size) for size in scores["model"]]
scores = pd.concat([scores, baselines], ignore_index=True)

# %% jupyter={"source_hidden": true}
# Table 2
with study.artifact("player2vec_table2", recipe) as artifact:
    require(can_score, why_not)
    diverged = sorted({run.spec.name for run in runs if has_collapsed(run)})
    caption = (
        f"player2vec and three baselines, on the same {masked:,} masked tokens of validation players: mean ± sd over "
        f"{counted(len(recipe.seeds), 'seed')}. Value accuracy leaves out the names of events and fields. In the last "
        f"fifth of training, a size's mean held-out loss still fell by up to {scores['late_gain'].max():z.3f}. The "
        "paper's values are for its own sizes and private data."
        + (f" Diverged: {', '.join(diverged)}." if diverged else "")
    )
    shown = ["model", "size", "accuracy", "cross_entropy", "value_accuracy"]
    artifact.table(study.beside_paper(scores, "player2vec_table2"), caption, runs, columns=shown)

# %% [markdown]
# ## What the model can know, and what it cannot
#
# No model can reach 100%. Some values follow from their context: the level is that of the rounds before and after.
# Others are mostly chance, like the exact score. To tell them apart we take the largest model's accuracy for each
# field, and compare it with always guessing that field's commonest value.

# %%
run = firsts[recipe.largest]
is_value, names = tokens["roles"][scored] == Role.VALUE, np.flatnonzero(tokens["roles"] == Role.FIELD)
values = pd.DataFrame({"row": scored, "word": tokens["ids"][scored], "right": run.predictions()["outputs"][:, 1]})
values = values[is_value].assign(field=spell(tokens["ids"][names[names.searchsorted(scored[is_value]) - 1]]))
fields = values.groupby("field").agg(
    masked=("row", "size"), model=("right", "mean"), commonest=("word", lambda w: w.value_counts().max() / len(w))
)
fields = fields.nlargest(12, "masked").assign(gain=lambda f: f["model"] - f["commonest"]).sort_values("gain")
fields[::-1].round(2)

# %% [markdown]
# Now we hide single values, and ask for the top three guesses before and after training. We take the field on which
# the model gains most, and the one on which it is least accurate. The examples are simply the first three of each.

# %%
trained, untrained = run.model().cpu(), build_task(run.spec, torch.device("cpu")).model.eval()


@torch.no_grad()
def top_guesses(model, row):
    """For the token in this row of the corpus, hidden in the middle of a block of its player's document."""
    player, reach = tokens.offsets.searchsorted(row, side="right") - 1, (model.block - 1) // 2
    start, end = max(tokens.offsets[player], row - reach), min(tokens.offsets[player + 1], row + max(1, reach))
    block, hidden = torch.tensor([CLS, *tokens["ids"][start:end]]), 1 + row - start
    block[hidden] = MASK
    top = model(block, np.array([len(block)]), np.array([hidden]))[0].softmax(dim=0).topk(3)
    return ", ".join(f"{word} ({chance:.0%})" for word, chance in zip(spell(top.indices), top.values, strict=True))


# %%
contrast = (
    {"Best known from its context": fields["gain"].idxmax(), "Hardest to know": fields["model"].idxmin()}
    if len(fields)
    else {}
)
for verdict, field in contrast.items():
    print(f"{verdict}: {field}, right {fields.loc[field, 'model']:.0%} of the time\n")
    for row, word in values[values["field"] == field].head(3)[["row", "word"]].to_numpy():
        print("  …", *spell(tokens["ids"][max(0, row - 14) : row]), "[MASK]")
        print(f"    truth:  {spell([word])[0]}\n    before: {top_guesses(untrained, row)}")
        print(f"    after:  {top_guesses(trained, row)}\n")

# %% [markdown]
# Where the context only narrows a value down, a good model spreads its probability over the likely ones, and its first
# guess is usually wrong. That is no fault, and it is why cross-entropy judges a model better than accuracy does. Where
# the gain above is near zero, the context does not help at all.
#
# ## What a head attends to
#
# A head turns each token's state $x$ into a query, a key and a value. A token's weights are the softmax of its query's
# products with the keys that it may see, and it reads the weighted mean of their values:
#
# $$\operatorname{Attention}(Q, K, V) = \operatorname{softmax}\left(\frac{Q K^\top}{\sqrt{d_\text{head}}}\right) V$$
#
# Our network is a stock `LongformerForMaskedLM` of the `transformers` library, with a faster forward pass. We run the
# stock one on the end of a validation player's document, check that ours agrees, and keep each layer's input.

# %%
windows, layers = trained.config.attention_window, trained.stock.longformer.encoder.layer
start, end = tokens.offsets[tokens.in_split("validation")[0] :][:2]
text = torch.tensor([CLS, *tokens["ids"][start:end][-(min(max(32, *windows), trained.block) - 1) :]])  # (T,)
with torch.no_grad():
    is_global = (torch.arange(len(text)) == 0)[None].long() * trained.global_attention
    states = trained.stock(text[None], global_attention_mask=is_global, output_hidden_states=True).hidden_states
    ours = trained.encode(text, np.array([len(text)]))  # (T, D)
torch.testing.assert_close(ours, states[-1][0], atol=1e-3, rtol=1e-3, equal_nan=True)

# %% [markdown]
# From those inputs we compute the attention weights by hand, with the pattern that we drew at the start. To be sure
# of them, we finish the layer and compare its output. `[CLS]` has projections of its own, so we leave out its row.


# %%
@torch.no_grad()
def attention_weights(depth):
    """(H, T, T), for the H heads of one layer."""
    layer, x, seen = layers[depth], states[depth][0], may_attend(len(text), windows[depth])  # x is (T, D)
    if not trained.global_attention:
        seen[windows[depth] // 2 + 1 :, 0] = False
    heads = layer.attention.self
    q, k, v = (f(x).view(len(x), heads.num_heads, -1).transpose(0, 1) for f in (heads.query, heads.key, heads.value))
    weights = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~seen, -torch.inf).softmax(dim=-1)
    x = layer.attention.output((weights @ v).transpose(0, 1).flatten(1), x)  # join the heads, add and normalise
    x = layer.output(layer.intermediate(x), x)  # the feed-forward network
    torch.testing.assert_close(x[1:], states[depth + 1][0, 1:], atol=1e-3, rtol=1e-3, equal_nan=True)
    return weights


first, last = attention_weights(0), attention_weights(len(layers) - 1)

# %% [markdown]
# The package states that equation once, with a dense mask. Its models call `attend`, which skips the masked pairs, and
# its tests hold `attend` to this function. Here it gives what our own weights give.

# %%
print(getsource(dense_attention))
heads = layers[0].attention.self
q, k, v = (f(states[0][0]).detach() for f in (heads.query, heads.key, heads.value))  # (T, D) each
mask = attention_mask(np.array([len(text)]), windows[0], trained.global_attention)  # (T, T)
ours = (first @ v.view(len(v), heads.num_heads, -1).transpose(0, 1)).transpose(0, 1).flatten(1)
theirs = dense_attention(q, k, v, mask, heads.num_heads)
torch.testing.assert_close(ours[1:], theirs[1:], atol=1e-3, rtol=1e-3, equal_nan=True)

# %% [markdown]
# Each row below shows where one token looks, and the grey line marks the token itself. A stripe beside that line is a
# head that reads a fixed neighbour, as mimetic initialisation sets the first layer up to do. A dark cell far from it is
# a token that fetches something from another event, as a level would from the event before.

# %% jupyter={"source_hidden": true}
# Draw one head of the first layer, and the head of the last layer that looks furthest
distances = (torch.arange(len(text))[:, None] - torch.arange(len(text))).abs()
head = int((last * distances)[:, 1:, 1:].sum(dim=(1, 2)).argmax())
figure, axes = plt.subplots(1, 2, figsize=(11, 5.8), sharey=True)
labels = spell(text[:32])
panels = {"Layer 1, head 1": first[0], f"Layer {len(layers)}, head {head + 1}": last[head]}
for ax, (title, weights) in zip(axes, panels.items(), strict=False):
    image = ax.imshow(weights[1:32, :32], cmap="Blues", vmin=0, vmax=1)
    ax.axline((1, 0), slope=1, color="0.5", linewidth=0.6)
    ax.set(title=title, xlabel="Attends to this token")
    ax.set_xticks(range(len(labels)), labels, rotation=90, fontsize=7)
    ax.set_yticks(range(len(labels) - 1), labels[1:], fontsize=7)
axes[0].set_ylabel("This token")
figure.colorbar(image, ax=axes, label="Attention weight", shrink=0.6)
plt.show()

# %% [markdown]
# ## Finding

# %%
by_model = scores.set_index("model")
on_values, lookup = by_model["value_accuracy"], by_model.loc["Neighbour lookup", "value_accuracy"]
ranking = by_model.loc[list(recipe.sizes), "cross_entropy"].sort_values()
order = ", ".join(f"{name} ({loss:.3f})" for name, loss in ranking.items())
if can_score and on_values.notna().all():
    study.say(
        f"By validation cross-entropy the order is {order}.",
        f"On values, {recipe.largest} is right {on_values[recipe.largest]:.1%} of the time, which is",
        f"{'above' if on_values[recipe.largest] > lookup else 'not above'} the neighbour lookup's {lookup:.1%}.",
        f"Over all tokens it scores {by_model.loc[recipe.largest, 'accuracy']:.1%}.",
    )
else:
    study.say("This run has too few scored values to rank the models.")

# %% [markdown]
# ## Things to try
#
# **1. Another width and learning rate.** `with_settings` changes the profile by the settings' paths. Paste this into a
# new cell. It trains one small model. (`rates` sets one model's learning rate, and `optimisation.rate` would set that
# of all. Sizes are kept in order of layers × width², so one that you widen enough becomes `recipe.largest`.)
#
# ```python
# changes = {"player2vec.sizes.player2vec-small.width": 64, "player2vec.rates.player2vec-small": 0.002}
# mine = study.with_settings(changes).profile.player2vec
# wider = train_all([mine.spec(documents, "player2vec-small", seed=0)])
# final_metrics([firsts["player2vec-small"], *wider])
# ```
#
# **2. Train more as the paper does,** with AdamW from random weights. How much of the accuracy on values is left?
#
# ```python
# changes = {"player2vec.optimisation.optimiser": "adamw", "player2vec.sizes.player2vec-small.mimetic": False}
# mine = study.with_settings(changes).profile.player2vec
# plain = train_all([mine.spec(documents, "player2vec-small", seed=0)])
# final_metrics([firsts["player2vec-small"], *plain])
# ```
#
# **3. A Table 2 of your own.** Does global attention matter? Replace the line that opens the study, near the top, and
# run all cells. Only the changed size trains again. The results go to a new folder, and their captions name the change.
#
# ```python
# study = Study(data, profile, settings, notebook="03_player2vec").with_settings(
#     {"player2vec.sizes.player2vec-small.global_attention": False}
# )
# ```
#
# Then compare its table with that of the unchanged profile, in a new cell:
#
# ```python
# study.side_by_side("player2vec_table2", profile)
# ```
#
# To keep such changes, put them in a file such as `mine.toml` beside the Makefile. Set `profile = "mine.toml"` here, or
# run `make reproduce PROFILE=mine.toml`. `study.profile` shows every setting, and
# `study.side_by_side("player2vec_table2", "laptop")` compares.
#
# ```toml
# base = "laptop"
#
# [player2vec]
# sizes.player2vec-small.width = 64
# rates.player2vec-small = 0.002
# optimisation.most_steps = 6000
# ```
