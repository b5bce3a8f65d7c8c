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
# # 15. Your own model
#
# **How does a model of your own compare with the papers', on the same data, split and seeds?**
#
# This notebook is a template to edit. It defines a GRU in a cell and puts it in a copy of Structformer's Table 2. Then
# it sweeps the learning rate, trains on a new objective, and takes the trained networks into plain PyTorch and
# `transformers`. Nothing in the package has to change for any of that.
#
# Writes `yours_table2`, `yours_rates` and `yours_objective`. Run alone, it first trains what it needs of notebooks 03
# and 05. See [how long it takes](../docs/performance.md#run-times).

# %%
import os
from dataclasses import dataclass, replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F
from transformers import AutoModelForMaskedLM, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from paperkit.analysis.baselines import constant_baseline
from paperkit.analysis.metrics import final_metrics, has_collapsed, late_gain, model_sizes, over_seeds
from paperkit.analysis.run_scores import session_score
from paperkit.errors import counted, require
from paperkit.models.event_tokens import EventTokens
from paperkit.study import Study
from paperkit.tokenizers.arrays import spans
from paperkit.tokenizers.datasets import Sessions
from paperkit.training.batching import fixed_subset
from paperkit.training.engagement import features_of
from paperkit.training.runs import train, train_all
from paperkit.training.task import Batch

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# We start from notebook 05's recipe and sessions. `features` says how many categorical and numerical features the log's
# events have, which a network needs to size its first layer.

# %%
study = Study(data, profile, settings, notebook="15_your_model")
recipe, findings = study.profile.structformer, {}
sessions = recipe.prepare(study.log("structformer"))
features = features_of(sessions.tokenizer)
study.say(study.source("structformer"))

# %% [markdown]
# ## A new architecture
#
# A network is an ordinary `nn.Module`. Its `forward` gets a batch of $B$ sessions whose $N$ events lie end to end, and
# returns a row of logits for each session:
#
# | Argument | Shape | Holds |
# |---|---|---|
# | `categories` | (N, slots) | Each event's rows in the embedding tables |
# | `numbers` | (N, k) | Its numerical features |
# | `lengths` | (B,), a NumPy array | The number of events in each session |
#
# Ours keeps the paper's tokenizer, `EventTokens`, and reads the tokens with a GRU, a recurrent network. The state after
# a session's last event goes to a linear head.


# %%
class GRU(nn.Module):
    def __init__(self, shape, features, outputs):
        super().__init__()
        self.tokens = EventTokens(features, shape.category_width, shape.width)
        self.gru = nn.GRU(shape.width, shape.width, batch_first=True)
        self.head = nn.Linear(shape.width, outputs)

    def states(self, categories, numbers, lengths):
        each = self.tokens(categories, numbers).split(lengths.tolist())  # B times (length, D)
        padded = nn.utils.rnn.pad_sequence(each, batch_first=True)  # (B, T, D)
        return self.gru(padded)[0]  # (B, T, D): the state after each event

    def forward(self, categories, numbers, lengths):
        last = self.states(categories, numbers, lengths)[np.arange(len(lengths)), lengths - 1]  # (B, D)
        return self.head(last)  # (B, outputs)

    def hidden_matrices(self):
        """The hidden layers' weights, for Muon, as the papers' models have here. Without this, AdamW trains all."""
        return [self.gru.weight_ih_l0, self.gru.weight_hh_l0]


# %% [markdown]
# Its **shape** is a frozen dataclass with the hyperparameters and a `build` method. It must have `positions`, since a
# model reads a session's first `positions − 1` events. We copy that from Structformer-Small, so that both see the same
# events.
#
# To add another architecture, write its two classes in a cell like these, add it to `MINE`, and run the cells below.
# Keep the GRU there, since the second half of this notebook uses it. Padding does the GRU no harm, but a model that
# pools over time must mask it. `hidden_matrices` may return convolution kernels too, and no biases.


# %%
@dataclass(frozen=True)
class GRUShape:
    width: int
    positions: int
    category_width: int = 8

    def build(self, features, outputs):
        return GRU(self, features, outputs)

    def __str__(self):
        return f"1 layer × {self.width}"  # its size in the table


BASELINE = "Structformer-Small"
small = recipe.networks[BASELINE]
MINE = {"GRU": GRUShape(width=2 * small.width, positions=small.positions, category_width=small.category_width)}

# %% [markdown]
# ## In Table 2
#
# We add our models to a copy of the recipe, and train its binary task over all the seeds. The papers' models are stored
# already, so only ours train. A run is stored under a hash of its settings and of the code of your classes: edit the
# GRU, and it trains again and replaces its row.
#
# A difference of a point in accuracy can be luck. So we add AUROC, the chance that a model ranks a session of the high
# class above one of the low. The last column gives each model's gain in it over Structformer-Small, with a 95%
# interval. It is *paired*: both models are scored on the same bootstrap resamples of the players. The interval also
# covers the spread over seeds. If it holds zero, this experiment cannot tell the two apart.

# %%
extended = replace(recipe, networks=recipe.networks | MINE)
otherwise = replace(extended, networks=recipe.networks)  # any other change sends the results to a folder of their own

with study.artifact("yours_table2", otherwise) as artifact:
    runs = train_all(extended.specs(sessions, "binary"))
    by_model = {name: [run for run in runs if run.spec.name == name] for name in extended.models("binary")}
    aurocs = {name: session_score(own) for name, own in by_model.items()}
    table = model_sizes(runs).merge(over_seeds(final_metrics(runs)))
    table["parameters"] = pd.array([own[0].record.get("parameters") for own in by_model.values()], "Int64")
    table["late_gain"] = [late_gain(own) for own in by_model.values()]
    table["collapsed_seeds"] = pd.array([sum(map(has_collapsed, own)) for own in by_model.values()], "Int64")
    table["auroc"] = [score.value for score in aurocs.values()]
    gains = {name: score - aurocs[BASELINE] for name, score in aurocs.items() if name != BASELINE}
    table = table.join(pd.DataFrame({name: gain.columns("AUROC gain") for name, gain in gains.items()}).T, on="model")
    table = pd.concat([constant_baseline(sessions, runs[0].spec.objective), table])[table.columns]
    added = ", ".join(f"{name} (learning rate {by_model[name][0].spec.optimisation.rate:g})" for name in MINE)
    caption = (
        f"Predicting high or low engagement from one session, with {added}: mean ± sd over "
        f"{counted(len(recipe.seeds), 'seed')}. AUROC gain is over {BASELINE}, with a 95% interval over players and "
        "seeds."
    )
    shown = ["model", "size", "accuracy", "val_loss", "auroc", "AUROC gain", "parameters"]
    artifact.table(table, caption, runs, columns=shown + ["collapsed_seeds"] * bool(table["collapsed_seeds"].any()))
    findings |= {name: f"{name} gains {gains[name].interval:+.3f} AUROC over {BASELINE}." for name in MINE}

# %% [markdown]
# ## A sweep of learning rates
#
# Our models took the recipe's general learning rate, which was chosen for the narrow Structformers. The other networks
# have rates of their own (notebook 05). A new architecture deserves its own search. A spec is a frozen dataclass too,
# so `replace` makes the variants. We judge them by the loss on the `tune` players: choosing by the validation players
# would flatter the score that we report on them.


# %%
RATES = [factor * recipe.optimisation.rate for factor in (1 / 9, 1 / 3, 1, 3, 9)]


def sweep(name):
    spec = extended.spec(sessions, extended.objective(sessions, "binary"), name, seed=0)
    varied = [replace(spec, optimisation=replace(spec.optimisation, rate=rate)) for rate in RATES]
    return train_all(replace(each, seed=seed) for each in varied for seed in recipe.seeds[:2])


def tune_loss(run):
    """At the checkpoint that was kept."""
    return min(point.get("tune_loss", np.inf) for point in run.record["curve"])


# %% [markdown]
# The best rate should lie inside the range. If it lies at an end, add to `RATES`. To use it in the table above, add
# `rates=recipe.rates | {"GRU": 0.01}`, with your value, to the `replace` that makes `extended`.

# %%
with study.artifact("yours_rates", otherwise) as artifact:
    swept = [run for name in MINE for run in sweep(name)]
    rows = [(run.spec.name, run.spec.optimisation.rate, run.spec.seed, tune_loss(run)) for run in swept]
    losses = pd.DataFrame(rows, columns=["model", "rate", "seed", "tune_loss"])
    figure, ax = plt.subplots(figsize=(5.5, 3.4))
    sns.lineplot(losses, x="rate", y="tune_loss", hue="model", errorbar=None, ax=ax)
    sns.scatterplot(losses, x="rate", y="tune_loss", hue="model", legend=False, ax=ax)
    ax.set(xscale="log", xlabel="Peak learning rate", ylabel="Cross-entropy on tune players")
    ax.set_xticks(tried := losses["rate"].unique(), [f"{rate:.2g}" for rate in tried])
    ax.minorticks_off()
    ax.legend(title=None)
    caption = "Held-out loss on high or low engagement, by learning rate. Dots are seeds, and a line joins their means."
    artifact.figure(figure, losses, caption, swept)
    for name, own in losses.groupby("model"):
        best = own.groupby("rate")["tune_loss"].mean().idxmin()
        advice = ", at an end of the range, so widen that" * (best in (own["rate"].min(), own["rate"].max()))
        findings[f"{name} rate"] = f"The best learning rate for {name} is {best:.2g}{advice}."

# %% [markdown]
# ## A new objective
#
# The same GRU can learn without labels, by predicting the type of each next event. For that we write a **task**, which
# gives the training loop what it needs:
#
# | Member | Is |
# |---|---|
# | `model` | The network |
# | `samples` | The number of training samples |
# | `batch(samples, epoch)` | The number of targets, and a function that returns the *sum* of their losses |
# | `held_out` | The splits to score during training. `tune` chooses the checkpoint |
# | `score(split, most)` | The mean `loss` on up to `most` samples, and any other metrics |


# %%
class NextEventTask:
    held_out = ("tune", "validation")

    def __init__(self, spec, device):
        own = Sessions(spec.data)
        self.tokens, self.fit, self.device = own.tokens, own.tokens.in_split("fit"), device
        self.lengths, self.samples = own.tokens.lengths.clip(max=spec.model.positions - 1), len(self.fit)
        types = 1 + len(own.tokenizer.categorical[0].values)  # class 0 is for rare ones
        self.model = spec.model.build(features_of(own.tokenizer), outputs=types).to(device)

    def predict(self, chosen):
        """The logits after each event that has a next one, and that next event's type."""
        lengths = self.lengths[chosen]
        rows = spans(self.tokens.offsets[chosen], lengths)  # of these sessions' events
        inputs = [torch.as_tensor(self.tokens[name][rows], device=self.device) for name in ("categories", "numbers")]
        has_next = np.arange(lengths.max()) < lengths[:, None] - 1  # (B, T)
        following = self.tokens["categories"][spans(self.tokens.offsets[chosen] + 1, lengths - 1), 0] - 1
        logits = self.model.head(self.model.states(*inputs, lengths)[has_next]).float()
        return logits, torch.as_tensor(following, device=self.device).long()

    def batch(self, samples, epoch):
        chosen = self.fit[samples]
        targets = int((self.lengths[chosen] - 1).sum())
        return Batch(targets, lambda: F.cross_entropy(*self.predict(chosen), reduction="sum"))

    def score(self, split, most):
        logits, truth = self.predict(fixed_subset(self.tokens.in_split(split), min(most or 2000, 2000)))
        return {"loss": F.cross_entropy(logits, truth), "accuracy": (logits.argmax(dim=1) == truth).float().mean()}


# %% [markdown]
# The **objective** is the frozen dataclass that stands in a spec and makes the task. The loop adds the optimiser, the
# schedule, checkpoints and the store.


# %%
@dataclass(frozen=True)
class NextEvent:
    def task(self, spec, device, group):
        return NextEventTask(spec, device)


next_event_runs = train_all(extended.spec(sessions, NextEvent(), "GRU", seed) for seed in recipe.seeds)

# %% [markdown]
# A score needs a baseline. Ours is a **bigram** model, which counts how often each type follows each other type among
# the training players. It is scored on the same events as the GRU.


# %%
def pairs(chosen):
    """The types of each two neighbouring events in these sessions."""
    rows = spans(sessions.tokens.offsets[chosen], sessions.tokens.lengths[chosen].clip(max=small.positions - 1) - 1)
    return sessions.tokens["categories"][rows, 0] - 1, sessions.tokens["categories"][rows + 1, 0] - 1


event_names = ["(rare)", *sessions.tokenizer.categorical[0].values]
bigrams = np.full((len(event_names), len(event_names)), 0.1)  # smoothed, so that no pair is impossible
np.add.at(bigrams, pairs(sessions.tokens.in_split("fit")), 1)
bigrams /= bigrams.sum(axis=1, keepdims=True)

# %%
with study.artifact("yours_objective", otherwise) as artifact:
    this, following = pairs(fixed_subset(sessions.tokens.in_split("validation"), 2000))
    require(len(following) >= 100 and np.ptp(following), "A score needs 100 next events, of at least two types.")
    hits, loss = np.mean(bigrams.argmax(axis=1)[this] == following), -np.log(bigrams[this, following]).mean()
    table = over_seeds(final_metrics(next_event_runs).drop(columns="train_loss"))
    table = pd.concat([table, pd.DataFrame([{"model": "Bigram counts", "accuracy": hits, "val_loss": loss}])])
    caption = (
        f"Predicting the type of {len(following):,} next events of validation players: mean ± sd over "
        f"{counted(len(recipe.seeds), 'seed')}."
    )
    artifact.table(table, caption, next_event_runs)
    findings["next"] = f"The GRU names {table['accuracy'].iloc[0]:.1%} of next events, and bigram counts {hits:.1%}."

# %% [markdown]
# ## Taking a network with you
#
# `run.model()` returns any trained network as an `nn.Module`. You can also do without paperkit's runs: the weights are
# an ordinary `state_dict`, in a `safetensors` file in the run's folder. Here we load them into a new GRU, give it the
# start of a session, and ask what comes next.

# %%
run = next_event_runs[0]
network = GRU(run.spec.model, features, outputs=len(event_names))
network.load_state_dict(load_file(run.folder / "model.safetensors"))

length = min(5, sessions.tokens.lengths[0])
categories, numbers = (torch.tensor(sessions.tokens[name][:length]) for name in ("categories", "numbers"))
with torch.no_grad():
    chances = network.eval()(categories, numbers, np.array([length]))[0].softmax(dim=0)
print(*(event_names[row - 1] for row in categories[:, 0]), "?", sep=" → ")
pd.Series(chances.numpy(), event_names, name="chance").nlargest(3).to_frame().round(2)

# %% [markdown]
# A player2vec run's folder is a standard Hugging Face checkpoint, so `transformers` opens it with no code of ours. The
# one thing to remember is the global attention on `[CLS]`, which the model was trained with.

# %%
disable_progress_bar()
text = study.profile.player2vec
documents = text.prepare(study.log("player2vec"))
folder = train(text.spec(documents, next(iter(text.sizes)), text.seeds[0])).folder
words, longformer = AutoTokenizer.from_pretrained(folder), AutoModelForMaskedLM.from_pretrained(folder)

sentence = words.convert_ids_to_tokens(documents.tokens["ids"][: min(31, documents.tokens.lengths[0])].tolist())
hidden = len(sentence) // 2
ids = words(" ".join([*sentence[:hidden], "[MASK]", *sentence[hidden + 1 :]]), return_tensors="pt")["input_ids"]
with torch.no_grad():
    logits = longformer(ids, global_attention_mask=(ids == words.cls_token_id).long()).logits[0, hidden + 1]
print(
    words.decode(ids[0]),
    f"\n\nThe hidden word is {sentence[hidden]}, and the model says {words.decode(logits.argmax())}.",
)

# %% [markdown]
# ## Finding

# %%
study.say(*findings.values() or ["This log is too small to score a model."])
