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
# # 16. Is the budget enough?
#
# **How much more would the models of notebooks 03 and 05 learn in four times as long?**
#
# A ranking of models that are still learning tells which one learns fastest, and not which is best. Writes
# `convergence_gains` and `convergence_curves`. See [how long it takes](../docs/performance.md#run-times).

# %%
import os
from contextlib import suppress
from dataclasses import replace

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns

from paperkit.analysis.metrics import curves, late_gain
from paperkit.analysis.run_scores import session_loss, token_score
from paperkit.errors import Unsupported, require
from paperkit.papers.sweeps import Sweeps
from paperkit.study import Study
from paperkit.training.runs import train_all

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## Each family, twice
#
# We take the first seed of each family's model as it is, and train it again from the same first weights with its
# whole schedule stretched fourfold. Trees stop by themselves, so they get four times the trials of their search. They
# are given the fields, as in notebook 06.

# %%
study = Study(data, profile, settings, notebook="16_convergence")
text, structured = study.profile.player2vec, study.profile.structformer
documents, sessions = text.prepare(study.log("player2vec")), structured.prepare(study.log("structformer"))
specs = [text.spec(documents, size, seed=0) for size in list(text.sizes)[:2]]
with suppress(Unsupported):
    recipe = replace(structured, trees=replace(structured.trees, fields=True))
    binary = recipe.objective(sessions, "binary")
    specs += [recipe.spec(sessions, binary, model, seed=0) for model in ("Structformer-Small", "MLP-Small", "LightGBM")]


def longer(spec):
    if spec.optimisation is None:
        return replace(spec, model=replace(spec.model, trials=4 * spec.model.trials))
    return Sweeps().varied(spec, effort=4)


runs = train_all([*specs, *map(longer, specs)])
pairs = list(zip(runs[: len(specs)], runs[len(specs) :], strict=True))

# %% [markdown]
# ## What the longer runs gain
#
# The gain is how far the validation loss falls with the longer run. The last column, the late gain, is how far the loss
# fell in the last fifth of the shorter run. Notebook 06 uses that as a cheap sign that a model is still improving.


# %%
def row(short, long):
    is_text, steps = short.spec.name in text.sizes, short.record.get("steps")
    before, after = (token_score([run], "loss") if is_text else session_loss([run]) for run in (short, long))
    return {
        "model": short.spec.name + ", fields" * (steps is None),
        "budget": f"{steps:,} steps" if steps else f"{short.spec.model.trials} trials",
        "loss": before.value,
        "loss_after_four_times": after.value,
        **(before - after).columns("gain"),
        "late_gain": late_gain([short]),
    }


rows = []
for pair in pairs:
    with suppress(Unsupported):  # too few validation players or tokens to score it
        rows.append(row(*pair))

# %% jupyter={"source_hidden": true}
# The table of gains
with study.artifact("convergence_gains", text, structured) as artifact:
    require(rows, "The log has too few validation players to score any model.")
    caption = (
        "Validation cross-entropy with the profile's budget and with four times that: on masked tokens for player2vec, "
        "and on engagement for the rest. A lower loss is better. One seed, with 95% intervals over players. Late gain "
        "is the fall in the held-out loss over the last fifth of the shorter run."
    )
    artifact.table(pd.DataFrame(rows), caption, runs)

# %% [markdown]
# Each curve drops at its end because the learning rate cools down there, so compare the two ends.

# %% jupyter={"source_hidden": true}
# Draw the curves
with study.artifact("convergence_curves", text, structured) as artifact:
    require(rows, "The log has too few validation players to score any model.")
    networks = [pair for pair in pairs if pair[0].spec.optimisation]
    history = pd.concat(
        curves([run])[["model", "step", "val_loss"]].assign(budget=budget)
        for pair in networks
        for run, budget in zip(pair, ("The profile's", "Four times that"), strict=True)
    )
    figure, axes = plt.subplots(1, len(networks), figsize=(2.8 * len(networks), 3.2))
    for ax, (name, own) in zip(axes, history.groupby("model", sort=False), strict=True):
        sns.lineplot(own.reset_index(), x="step", y="val_loss", hue="budget", style="budget", ax=ax)
        if (lowest := own["val_loss"].min()) > 0:
            ax.set_ylim(0.98 * lowest, min(1.6 * lowest, 1.02 * own["val_loss"].max()))
        ax.set(title=name, xlabel="Step", ylabel="Validation cross-entropy" if ax is axes[0] else None)
        ax.get_legend().remove()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2, title="Budget")
    caption = "Validation loss with the profile's budget and with four times that. The highest losses are cut off."
    artifact.figure(figure, history, caption, runs)

# %% [markdown]
# ## Finding

# %%
gains = ", ".join(f"{found['gain']:z.3f} for {found['model']}" for found in rows)
study.say(f"Four times the budget lowers the loss by {gains}." if rows else "This log is too small to tell.")
