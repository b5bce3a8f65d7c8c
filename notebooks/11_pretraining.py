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
# # 11. Tokens, pretraining and fine-tuning
#
# **Which tokens, objective and pooling serve a later task best, and when does pretraining pay?**
#
# Both papers end with plans that they did not carry out. Structformer wants to compare its tokens with text, and to
# train without labels. player2vec wants to fine-tune on one task and on several, against supervised baselines. We try
# each on the papers' own encoders, and then look into why Structformer's deepest model collapsed (its §4.3).
#
# Writes the `pretraining_*` figures and tables. It is the longest of the notebooks. See
# [how long it takes](../docs/performance.md#run-times).

# %%
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from paperkit.analysis.baselines import constant_baseline
from paperkit.analysis.embeddings import POOLINGS, embed_by_pooling
from paperkit.analysis.fine_tuning import RecentPlay
from paperkit.analysis.metrics import curves, late_gain
from paperkit.analysis.run_scores import session_score
from paperkit.errors import Unsupported, counted, require
from paperkit.players.probes import probe
from paperkit.players.transfer import Transfer
from paperkit.report.theme import plot_intervals
from paperkit.study import Study
from paperkit.tokenizers.arrays import owners_of, spans
from paperkit.tokenizers.datasets import Sessions, prepare_session_words
from paperkit.training.batching import fixed_subset
from paperkit.training.engagement import SessionCount, features_of
from paperkit.training.networks import build_task
from paperkit.training.task import Batch

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## Text against structured tokens
#
# The two papers differ in nearly everything, so we change the tokens alone. One backbone, Structformer-Small, learns
# one task, engagement from a session. It reads the same events either as player2vec's words or as one token each.
#
# An event is many words, so text costs more to train on. A fair comparison gives both the same compute, which we count
# in floating-point operations (FLOPs).

# %%
study = Study(data, profile, settings, notebook="11_pretraining")
sweeps, recipe = study.profile.sweeps, study.profile.structformer
sessions = recipe.prepare(study.log("structformer"))
fitted, findings = len(sessions.tokens.in_split("fit")), {}


def operations(spec):
    """To train on one session, forward and backward."""
    task = build_task(spec, torch.device("cpu"))
    some = np.random.default_rng(0).permutation(task.samples)[:128]
    with FlopCounterMode(display=False) as counter:
        task.batch(some, 0).loss().backward()
    return counter.get_total_flops() / len(some)


def in_words(spec):
    options = {"events": spec.model.positions - 1, "values_per_field": recipe.values_per_field}
    words = prepare_session_words(study.log("structformer"), recipe.validation, recipe.tune, **options)
    return replace(spec, data=words.name, model=replace(spec.model, positions=int(words.tokens.lengths.max()) + 1))


# %% [markdown]
# We try three budgets. To stay within each, the text model gets smaller batches and fewer steps, by the same factor.


# %%
def token_variants():
    """For each kind of token and each budget: the operations spent, and the spec."""
    structured = recipe.spec(sessions, recipe.objective(sessions, "binary"), "Structformer-Small", seed=0)
    text, batch = in_words(structured), structured.optimisation.batch
    costs = operations(structured), operations(text)
    smaller = max(1, round(batch * (costs[0] / costs[1]) ** 0.5))
    for name, spec, cost, size in (("Structured", structured, costs[0], batch), ("Text", text, costs[1], smaller)):
        for effort in (0.5, 1.5, 4):
            varied = sweeps.varied(spec, effort * batch * costs[0] / (size * cost), batch=size)
            yield name, cost * min(size, fitted) * varied.optimisation.most_steps / 1e9, varied


OVER = f"with 95% intervals over players and {counted(len(sweeps.seeds), 'seed')}"

# %% [markdown]
# Each point below is the mean of several seeds. Where a line still rises at its right end, more compute would help it.

# %% jupyter={"source_hidden": true}
# Train them, and draw AUROC against compute
with study.artifact("pretraining_tokens", recipe) as artifact:
    names, spent, specs = zip(*token_variants(), strict=True)
    groups = sweeps.train(specs)
    scores = [session_score(runs) for runs in groups]
    table = pd.DataFrame([score.columns("auroc") for score in scores]).assign(tokens=names, gflop=spent)
    table["sessions_seen"] = [spec.optimisation.batch * spec.optimisation.most_steps for spec in specs]
    figure, ax = plt.subplots(figsize=(5.5, 3.4))
    ax.set(xscale="log", xlabel="Training compute (GFLOP)", ylabel="AUROC")
    plot_intervals(ax, table, "gflop", "auroc", "tokens")
    budgets = spent[: len(spent) // 2]
    ax.set_xticks(budgets, [f"{budget:,.0f}" if budget >= 10 else f"{budget:.2g}" for budget in budgets])
    ax.minorticks_off()
    figure.legend(loc="outside upper center", ncols=2, title="Tokens")
    caption = (
        f"Engagement from one session, by one backbone ({specs[0].model}) on two kinds of token, {OVER}. Text rounds "
        "numbers into bins, and has no time between events."
    )
    artifact.figure(figure, table, caption, [run for runs in groups for run in runs])
    lead = (scores[len(scores) // 2 - 1] - scores[-1]).interval
    findings[artifact.name] = f"At the largest budget, structured tokens lead text by {lead:+.3f} AUROC."

# %% [markdown]
# ## Downstream tasks
#
# **Pretraining** is worth something only if it helps on a later, *downstream* task. We make such tasks from the log.
# From each player's events before a cutoff we predict whether they leave. For those who stay, we predict whether each
# of two measures of their later play is above the median. A score is the mean AUROC over the tasks.
#
# A third of the players are set aside for testing. Everything, pretraining too, comes from the other players' events
# before the cutoff, which `transfer().known` holds.


# %%
@cache
def transfer():
    return Transfer.of(study.log("tasks"))


# %% [markdown]
# ## Pretraining a Structformer without labels
#
# The paper trains it only on engagement. We add two **self-supervised** objectives, which make their own targets. Both
# are tasks for the one training loop, as in notebook 15, and differ only in their `loss`.


# %%
class SelfSupervised:
    held_out, is_divisible = ("tune",), False

    def __init__(self, spec, device):
        self.sessions, self.seed, self.device = Sessions(spec.data), spec.seed, device
        self.tokens, self.features = self.sessions.tokens, features_of(self.sessions.tokenizer)
        self.lengths, self.fit = self.tokens.lengths.clip(max=spec.model.positions - 1), self.tokens.in_split("fit")
        self.model, self.samples = spec.model.build(self.features, self.outputs()).to(device), len(self.fit)

    def events(self, starts, lengths):
        rows = spans(starts, lengths)
        return [torch.as_tensor(self.tokens[name][rows], device=self.device) for name in ("categories", "numbers")]

    def batch(self, samples, epoch):
        rng = np.random.default_rng([self.seed, epoch, samples[0]])
        return Batch(1, partial(self.loss, self.fit[samples], rng))

    def score(self, split, most):
        some = np.random.default_rng(0).permutation(fixed_subset(self.tokens.in_split(split), most))
        parts = np.array_split(some, -(-len(some) // 64))
        return {"loss": np.mean([self.loss(part, np.random.default_rng(0)).item() for part in parts])}


# %% [markdown]
# **Masked events** is player2vec's objective, for dense tokens. We blank a quarter of the events. From the state at
# each blank, the head predicts the event's categorical values by cross-entropy, and its numbers by squared error.


# %%
class MaskedEvents(SelfSupervised):
    def outputs(self):
        return self.features.rows + self.features.numbers

    def loss(self, chosen, rng):
        lengths = self.lengths[chosen]
        categories, numbers = self.events(self.tokens.offsets[chosen], lengths)  # (N, slots), (N, k)
        hidden = rng.permutation(len(numbers))[: -(-len(numbers) // 4)]
        is_shown = torch.as_tensor(~np.isin(np.arange(len(numbers)), hidden), device=self.device)[:, None]
        states = self.model.encode(categories * is_shown, numbers * is_shown, lengths)  # each session after its [CLS]
        outputs = self.model.head(states[hidden + owners_of(lengths)[hidden] + 1]).float()
        logits, guesses = outputs.split([self.features.rows, self.features.numbers], dim=1)
        values, amounts = categories[hidden].long(), numbers[hidden]  # 0 is a field that the event lacks
        cross_entropy = -(logits.log_softmax(dim=1).gather(1, values) * (values != 0)).sum()
        return (cross_entropy + ((guesses - amounts) ** 2 * (amounts != 0)).sum()) / len(hidden)


# %% [markdown]
# **Contrastive learning** takes two views of each player: each is a random stretch of a random session of theirs. The
# `[CLS]` vector of each view must be closer to its partner than to those of the batch's other players. This is the
# InfoNCE loss: a cross-entropy over cosine similarities.


# %%
class Contrastive(SelfSupervised):
    def outputs(self):
        return 32

    def loss(self, chosen, rng):
        players = self.tokens.samples["player"].rle_id().to_numpy()  # a player's sessions lie together
        own = np.unique(players[chosen])
        first, after = players.searchsorted(own), players.searchsorted(own, side="right")
        views = rng.integers(first, after, (2, len(own))).ravel()  # two sessions each, which can be the same one
        lengths = rng.integers(-(-self.lengths[views] // 2), self.lengths[views] + 1)
        starts = self.tokens.offsets[views] + rng.integers(self.tokens.lengths[views] - lengths + 1)
        a, b = F.normalize(self.model(*self.events(starts, lengths), lengths).float()).chunk(2)  # (B, 32) each
        return F.cross_entropy(a @ b.T / 0.1, torch.arange(len(own), device=self.device))


@dataclass(frozen=True)
class Pretext:
    """The objective in a spec, which chooses one of the two tasks."""

    is_masked: bool
    scored: int = 2000

    def task(self, spec, device, group):
        return (MaskedEvents if self.is_masked else Contrastive)(spec, device)


# %% [markdown]
# Structformer-Small trains on each objective for the same number of steps, which is more than it gets in notebook 05.
# The paper's own objective is the third, where the log supports it.


# %%
MASKED = "Masked events"


@cache
def pretrained():
    """Each objective's runs, one a seed."""
    known = replace(recipe, validation=0.02).prepare(transfer().known)  # the test players are set aside already
    require(len(known.tokens.in_split("tune")), "Too few players are left to choose a checkpoint.")
    spec = sweeps.varied(recipe.spec(known, SessionCount(), "Structformer-Small", seed=0), effort=4)
    objectives = {MASKED: Pretext(is_masked=True), "Contrastive": Pretext(is_masked=False)}
    with suppress(Unsupported):
        objectives["Engagement (the paper's)"] = recipe.objective(known, "binary")
    specs = [replace(spec, objective=objective) for objective in objectives.values()]
    return dict(zip(objectives, sweeps.train(specs), strict=True))


# %% [markdown]
# To judge an objective we freeze the encoder, and pool its last layer over each player's latest sessions. A **linear
# probe**, which is a logistic regression, then learns each task from those vectors. The control is the same encoder
# with its random initial weights, since even a random network can give useful features.


# %%
def encoder(run, trained):
    return run.model() if trained else build_task(run.spec, next(run.model().parameters()).device).model


@cache
def frozen(run, trained=True):
    return RecentPlay.of(run, transfer().history).embed(encoder(run, trained), transfer().labels.index)


def probed(vectors, count, seed, only_linear=True):
    """The test players' chances in each task, from the vectors of `count` labelled players."""
    labels, tested = transfer().labelled(count, seed), transfer().tested
    known = {task: answers.dropna().astype(int) for task, answers in labels.items()}
    return pd.DataFrame({task: probe(vectors, known[task], tested, seed, only_linear=only_linear) for task in known})


# %% jupyter={"source_hidden": true}
# The table of objectives
def compared(vectors, baseline):
    """A row for each list of the seeds' vectors: a linear probe's score on all labels, and its gain."""
    chances = {name: list(map(probed, each, [None] * len(each), sweeps.seeds)) for name, each in vectors.items()}
    scores = {name: transfer().score(found) for name, found in chances.items()}
    rows = []
    for name, score in scores.items():
        gain = {} if name == baseline else (score - scores[baseline]).columns("gain")
        by_task = {task: transfer().score([each[[task]] for each in chances[name]]).value for task in transfer().labels}
        rows.append({"model": name, **score.columns("auroc"), **gain, **by_task})
    return pd.DataFrame(rows).set_index("model")


with study.artifact("pretraining_objectives", "tasks") as artifact:
    vectors = {"Untrained": [frozen(run, trained=False) for run in pretrained()[MASKED]]}
    table = compared(vectors | {name: list(map(frozen, runs)) for name, runs in pretrained().items()}, "Untrained")
    table["late_gain"] = pd.Series({name: late_gain(runs) for name, runs in pretrained().items()})
    first = pretrained()[MASKED][0]
    caption = (
        f"Mean AUROC of a linear probe on a frozen Structformer-Small ({first.spec.model}) after "
        f"{first.record['steps']:,} steps, {OVER}. Gain is over the untrained encoder. Late gain is the fall in the "
        f"objective's own held-out loss over the last fifth of training. {transfer()}"
    )
    used = [run for runs in pretrained().values() for run in runs]
    artifact.table(table.reset_index(), caption, used, columns=["model", "auroc", "gain", "late_gain"])
    best = table.loc[table["gain"].idxmax()]
    findings[artifact.name] = (
        f"The best objective, {best.name.lower()}, gains {best['gain']:+.3f} over an untrained encoder "
        f"({best['gain_low']:+.3f} to {best['gain_high']:+.3f})."
    )

# %% [markdown]
# ## Pooling a player2vec
#
# player2vec is self-supervised already. What is open is how to turn its states into one vector. The paper takes the
# maximum over the tokens. The mean and the state of `[CLS]` are the usual alternatives, and the event mean is notebook
# 04's. We pretrain the smallest size, and again try each pooling on the untrained encoder too.


# %%
@cache
def language_models():
    text = replace(study.profile.player2vec, validation=0.02)
    spec = text.spec(text.prepare(transfer().known), next(iter(text.sizes)), seed=0)
    return sweeps.train([sweeps.varied(spec, effort=4)])[0]


# %% jupyter={"source_hidden": true}
# The table of poolings
with study.artifact("pretraining_pooling", "tasks") as artifact:
    runs, pooled = language_models(), {}
    for trained, ending in ((True, ""), (False, ", untrained")):
        found = [embed_by_pooling(run, transfer().history, trained) for run in runs]
        pooled |= {how + ending: [each[how] for each in found] for how in POOLINGS}
    table, shape = compared(pooled, "max"), runs[0].spec.model
    caption = (
        f"Mean AUROC of a linear probe on a frozen player2vec ({shape}) after {runs[0].record['steps']:,} steps, over "
        f"each player's last {shape.span or shape.block:,} tokens, {OVER}. Gain is over the paper's max pooling. "
        f"{transfer()}"
    )
    artifact.table(table.rename_axis("pooling").reset_index(), caption, runs, columns=["pooling", "auroc", "gain"])
    best = table.loc[list(POOLINGS), "auroc"].idxmax()
    findings[artifact.name] = (
        f"The best pooling, {best}, scores {table.loc[best, 'auroc']:.3f}, and before training "
        f"{table.loc[f'{best}, untrained', 'auroc']:.3f}."
    )

# %% [markdown]
# ## Fine-tuning: how many labels does it take?
#
# Pretraining should help most when labels are few. We vary their number, and use each paper's encoder in four ways:
#
# - **From scratch:** the encoder starts with random weights, and learns from the labels alone.
# - **Frozen:** the pretrained encoder stays as it is, under a linear probe.
# - **Fine-tuned, all tasks:** the pretrained encoder goes on training on the labels of all the tasks at once, as does
#   the one from scratch. Its head starts as a linear probe, and a fifth of the labels choose the checkpoint.
# - **Fine-tuned, one task:** the same, with a copy for each task. Text costs far more, so only Structformer gets this.
#
# Both encoders are pretrained by masking. The supervised baseline is a blend of linear, kernel and tree models on
# **aggregates**, such as counts and means. The encoders see no calendar, so every method also gets each player's
# numbers of events and sessions, and the days since their first and last event.


# %%
def tuned(run, count, trained=True, together=True):
    labels, play = transfer().labelled(count, run.spec.seed), RecentPlay.of(run, transfer().history)
    tasks = [labels] if together else [labels[[task]].dropna() for task in labels]
    more = transfer().clock, transfer().tested, sweeps.tuning, run.spec.seed
    return pd.concat([play.fine_tune(encoder(run, trained), some, *more) for some in tasks], axis=1)


METHODS = {
    "From scratch": partial(tuned, trained=False),
    "Frozen": lambda run, count: probed(frozen(run).join(transfer().clock), count, run.spec.seed),
    "Fine-tuned, all tasks": tuned,
    "Aggregates": lambda run, count: on_aggregates(count, run.spec.seed),
    "Fine-tuned, one task": partial(tuned, together=False),
}


@cache
def on_aggregates(count, seed):
    return probed(transfer().aggregates, count, seed, only_linear=False)


# %% [markdown]
# At each number of labels, we score every method on the same players, and subtract the score from scratch.


# %%
@cache
def with_labels(name, count):
    """A row for each method."""
    runs, rows = pretrained()[MASKED] if name == "Structformer" else language_models(), []
    methods = {method: how for method, how in METHODS.items() if name == "Structformer" or "one task" not in method}
    scores = {method: transfer().score([how(run, count) for run in runs]) for method, how in methods.items()}
    for method, score in scores.items():
        gain = {} if method == "From scratch" else (score - scores["From scratch"]).columns("gain")
        rows.append({"encoder": name, "method": method, "labels": count, **score.columns("auroc"), **gain})
    return rows


# %% [markdown]
# The upper panels show each method's score. The lower ones show its gain over training from scratch, whose intervals
# are paired and so narrower. Pretraining has paid where a pretrained method lies above zero.

# %% jupyter={"source_hidden": true}
# Draw the scores at each number of labels
with study.artifact("pretraining_labels", "tasks") as artifact:
    counts = sorted({len(transfer().labelled(count, 0)) for count in sweeps.labels})
    encoders = {"Structformer": pretrained()[MASKED], "player2vec": language_models()}
    table = pd.DataFrame([row for name in encoders for count in counts for row in with_labels(name, count)])
    figure, axes = plt.subplots(2, 2, figsize=(10, 6.4), sharex=True, sharey="row")
    for column, (name, rows) in zip(axes.T, table.groupby("encoder", sort=False), strict=True):
        for ax, metric in zip(column, ("auroc", "gain"), strict=True):
            ax.set_xscale("log")
            plot_intervals(ax, rows, "labels", metric, "method")
        column[0].set(title=f"{name} ({encoders[name][0].spec.model})", ylabel="Mean AUROC")
        column[1].set(xlabel="Labelled players", ylabel="Gain over training from scratch")
        column[1].axhline(0, color="0.4", linewidth=0.8)
    axes[1, 0].set_xticks(counts, [f"{count:,}" for count in counts])
    axes[1, 0].minorticks_off()
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    read = " and ".join(f"{name} their {RecentPlay.of(r[0], transfer().history)}" for name, r in encoders.items())
    caption = (
        f"Five ways to use labels, {OVER}. Each seed draws its own labelled players. Aggregates cover a player's whole "
        f"history, {read}. Fine-tuning has at most {sweeps.tuning} steps. {transfer()}"
    )
    artifact.figure(figure, table, caption, [run for runs in encoders.values() for run in runs])
    for name, gains in table[table["method"] == "Fine-tuned, all tasks"].groupby("encoder", sort=False):
        spelt = (f"{row.gain:+.3f} with {row.labels:,} labels" for row in gains.itertuples())
        findings[name] = f"For {name}, pretraining before fine-tuning adds {', '.join(spelt)}."

# %% [markdown]
# ## The collapse of a deep model
#
# The paper's largest Structformer collapsed early in training, and scored far below the smaller ones. The
# authors suspect the initialisation or the learning rate schedule. Its eight layers are **post-norm**, with the
# normalisation after each residual sum, and deep post-norm Transformers are known to be unstable at high learning
# rates.
#
# We train as the paper did, with AdamW, no warm-up, no gradient clipping and random position
# embeddings. We raise the learning rate to provoke the collapse, and try the two usual cures: **warm-up**, which raises
# the rate gradually from zero, and **pre-norm**, which normalises each branch's input instead.

# %%
CURES = {"Post-norm": (False, 0.0), "Post-norm, warm-up": (False, 0.3), "Pre-norm": (True, 0.0)}
AS_THE_PAPER = {"optimiser": "adamw", "beta2": 0.999, "decay": 0.0, "max_grad_norm": None}
AS_THE_PAPER |= {"schedule": "constant", "cooldown": 0.0}


def deep(factor, pre_norm, warmup):
    spec = recipe.spec(sessions, recipe.objective(sessions, "binary"), "Structformer-XLarge", seed=0)
    spec = sweeps.varied(spec, 0.6, rate=factor * spec.optimisation.rate, warmup=warmup, **AS_THE_PAPER)
    return replace(spec, model=replace(spec.model, pre_norm=pre_norm, sinusoidal=False))


def last_loss(run):
    """In training, over the last fifth of the steps."""
    losses = [point["train_loss"] for point in run.record["curve"]]
    return np.mean(losses[-max(1, len(losses) // 5) :])


def provoked():
    """Each trial's cure and spec, and each trial's runs."""
    trials = [(cure, deep(factor, *CURES[cure])) for factor in (1, 3) for cure in CURES]
    return trials, sweeps.train([spec for _, spec in trials])


# %% [markdown]
# The table counts the seeds that end no better than a constant guess.

# %% jupyter={"source_hidden": true}
# Train them, and make the table
with study.artifact("pretraining_collapse", recipe) as artifact:
    trials, groups = provoked()
    chance = 0.99 * constant_baseline(sessions, trials[0][1].objective)["train_loss"].item()
    rows = [
        {"model": cure, "rate": f"{spec.optimisation.rate:g}"}
        | {"seeds_at_chance": sum(not last_loss(run) < chance for run in runs)}
        | session_score(runs).columns("auroc")
        for (cure, spec), runs in zip(trials, groups, strict=True)
    ]
    collapse = pd.DataFrame(rows)
    caption = (
        f"Structformer-XLarge ({trials[0][1].model}) after {groups[0][0].record['steps']:,} steps of the binary task, "
        f"{OVER}. A seed is at chance if its last training loss is not 1% below that of a constant guess. AUROC is "
        "from the best checkpoint, which can come before a collapse."
    )
    artifact.table(collapse, caption, [run for runs in groups for run in runs])
    spelt = (f"{row.model.lower()} {row.seeds_at_chance}" for row in collapse.tail(len(CURES)).itertuples())
    findings[artifact.name] = (
        f"Seeds that end at chance at the higher rate, of {len(sweeps.seeds)}: {'; '.join(spelt)}."
    )

# %% [markdown]
# The curves show when that happens. A flat line near 0.69, which is log 2, is a model that only guesses.

# %% jupyter={"source_hidden": true}
# Draw the curves
with study.artifact("pretraining_collapse_curves", recipe) as artifact:
    trials, groups = provoked()
    history = pd.concat(
        curves(runs).assign(model=cure, rate=spec.optimisation.rate)
        for (cure, spec), runs in zip(trials, groups, strict=True)
    )[["model", "rate", "seed", "step", "val_loss"]]
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.3), sharey=True)
    for ax, (rate, rows) in zip(axes, history.groupby("rate"), strict=True):
        lines = {"hue": "model", "style": "model", "units": "seed", "estimator": None, "legend": ax is axes[0]}
        sns.lineplot(rows.reset_index(), x="step", y="val_loss", ax=ax, **lines)
        ax.set(title=f"Learning rate {rate:g}", xlabel="Step", ylabel="Validation cross-entropy")
    axes[0].legend(title=None)
    caption = "The deepest Structformer's loss with and without a cure for its collapse, with a line for each seed."
    artifact.figure(figure, history, caption, [run for runs in groups for run in runs])

# %% [markdown]
# ## Finding

# %%
study.say(*findings.values() or ["This log supports none of these comparisons."])
