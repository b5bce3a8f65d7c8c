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
# Follows player2vec §3.3 and §4.1. Writes its Tables 1 and 2, and the loss curves. Takes 12 to 21 minutes at the
# `laptop` profile on two cores, and seconds once the runs are in the store.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.ticker import LogLocator
from transformers import AutoTokenizer

from paperkit.analysis.baselines import token_baselines
from paperkit.analysis.metrics import curves, final_metrics, has_collapsed, late_gain, model_sizes, over_seeds
from paperkit.errors import counted, require
from paperkit.study import Study
from paperkit.tokenizers.text import MASK, Role
from paperkit.training.runs import train_all

# %% tags=["parameters"]
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or a log's path, or a public log's name
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke, laptop or paper
settings = {}  # for read_events, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %%
study = Study(data, profile, settings, notebook="03_player2vec")
recipe = study.profile.player2vec
documents = recipe.prepare(study.log("player2vec"))
study.say(study.source("player2vec"))

# %% [markdown]
# ## The model and its objective
#
# A player's document runs to thousands of tokens, and full attention costs their square. In a Longformer a token
# attends only to a window around it and to `[CLS]`, which in turn attends to everything.
#
# Training hides 15% of the tokens, $\mathcal{M}$, and asks for them back:
#
# $$\mathcal{L} = -\frac{1}{|\mathcal{M}|} \sum_{i \in \mathcal{M}} \log p(x_i \mid \tilde{x})$$
#
# The `paper` profile trains as the paper does, with AdamW from random weights. The smaller profiles have minutes where
# it had days, and a small model trained that way spends them on two plateaus: first it guesses the commonest token, and
# then it knows the schema but cannot copy a value from a neighbouring event. Three things get it past both:
#
# - **Narrow first windows,** so that a token has few neighbours to choose among.
# - **A mimetic start:** first weights that already look at the neighbours and pass on what they read.
# - **Muon,** which makes each matrix's update nearly orthogonal, so that rare patterns are not learnt last.
#
# Every size gets the same steps and tokens. A tenth of the training players (`tune`) picks the checkpoint, which
# matters on a log small enough to overfit. `docs/choices.md` has the settings.

# %%
pd.Series(vars(recipe.spec(documents, recipe.largest, seed=0).optimisation), name=recipe.largest).to_frame().T

# %% [markdown]
# A run is a spec. `train_all` trains the specs that the store lacks, and returns them all.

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
masked, distinct = len(scored), len(np.unique(documents.tokens["ids"][scored]))
can_score = masked >= 100 and distinct > 1
why_not = f"A score needs 100 masked validation tokens of at least two words, and there are {masked:,} of {distinct}."

# %%
with study.artifact("player2vec_table1") as artifact:
    shapes = pd.DataFrame([{"model": name, **vars(shape)} for name, shape in recipe.sizes.items()])
    shapes["windows"] = [
        ", ".join(map(str, s.windows[: s.layers])) if hasattr(s, "windows") else None for s in recipe.sizes.values()
    ]
    shapes["parameters"] = [run.record["parameters"] for run in firsts.values()]
    shapes["steps"] = [run.record["steps"] for run in firsts.values()]
    table = shapes[["model", "layers", "heads", "width", "block", "windows", "parameters", "steps"]]
    caption = (
        f"The models as trained, with a vocabulary of {documents.tokenizer.tokenizer.get_vocab_size():,} words, beside "
        "the paper's, whose parameter counts are rounded. Windows go by layer, and the last one repeats."
    )
    artifact.table(study.beside_paper(table, "player2vec_table1"), caption, firsts.values())

# %% [markdown]
# ## It is still a stock Longformer
#
# Our forward pass skips padding and unmasked positions, but the modules and the saved folder are those of
# `transformers`. Here the stock forward pass and ours fill in the same masked value.

# %%
run = firsts[recipe.largest]
model, words = run.model().cpu(), AutoTokenizer.from_pretrained(run.folder)
first = documents.tokens.offsets[documents.tokens.in_split("validation")[0]]
span = slice(first, first + recipe.sizes[recipe.largest].windows[-1] - 1)  # with [CLS], one window
ids = torch.tensor([words.cls_token_id, *documents.tokens["ids"][span]])
hidden = 1 + int(np.argmax(documents.tokens["roles"][span] == Role.VALUE))
truth, ids[hidden] = words.decode(ids[hidden]), MASK

# %%
with torch.no_grad():
    ours = model(ids, np.array([len(ids)]), np.array([hidden]))[0]
    on_cls = (torch.arange(len(ids)) == 0)[None] * model.global_attention
    stock = model.stock(ids[None], global_attention_mask=on_cls.long()).logits[0, hidden]
torch.testing.assert_close(ours, stock, atol=1e-3, rtol=1e-3, equal_nan=True)
print(words.decode(ids[: hidden + 10]), f"\nHidden: {truth}. Both guess: {words.decode(ours.argmax())}.")

# %% [markdown]
# ## Loss curves

# %%
with study.artifact("player2vec_curves") as artifact:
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
        "Masked language modelling during training: mean and standard deviation over "
        f"{counted(len(recipe.seeds), 'seed')}. Validation is a fixed subset of the tokens in Table 2. Sizes: {sizes}."
    )
    artifact.figure(figure, history, caption, runs)

# %% [markdown]
# ## Table 2, and what accuracy hides
#
# Event and field names follow from the schema, so a model can score well without knowing anything about players. The
# behaviour is in the **values**. We report accuracy by role, beside three guesses made by counting. The strongest looks
# a token up from its two neighbours, and is even shown them where they are masked.

# %%
baselines = token_baselines(documents, recipe.objective)
scores = model_sizes(runs).merge(over_seeds(final_metrics(runs)))
scores["late_gain"] = [late_gain(run for run in runs if run.spec.name == size) for size in scores["model"]]
scores = pd.concat([scores, baselines], ignore_index=True)

# %%
with study.artifact("player2vec_table2") as artifact:
    require(can_score, why_not)
    diverged = sorted({run.spec.name for run in runs if has_collapsed(run)})
    caption = (
        f"Masked language modelling on the same {masked:,} masked tokens of validation players: mean ± sd over "
        f"{counted(len(recipe.seeds), 'seed')}. Late gain is the fall in held-out cross-entropy over the last fifth "
        "of training. The paper's values are for its own sizes and private data."
        + (f" Diverged: {', '.join(diverged)}." if diverged else "")
    )
    artifact.table(study.beside_paper(scores, "player2vec_table2"), caption, runs)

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
