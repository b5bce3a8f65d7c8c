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
# Both papers name these as future work, and Structformer §4.3 adds the collapse of its deepest model. Writes the
# `pretraining_*` figures and tables. Takes about 20 minutes at the `laptop` profile.

# %%
import os
from dataclasses import replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from torch.utils.flop_counter import FlopCounterMode

from paperkit.analysis.baselines import constant_baseline
from paperkit.analysis.embeddings import POOLINGS, embed_by_pooling
from paperkit.analysis.metrics import curves
from paperkit.analysis.run_scores import session_score
from paperkit.errors import counted
from paperkit.players.embedding.pretraining import Pretraining
from paperkit.players.encoders import StructuredEncoder, pretraining_spec
from paperkit.players.probes import probe
from paperkit.players.transfer import Transfer
from paperkit.report.theme import plot_intervals
from paperkit.study import Study
from paperkit.tokenizers.datasets import prepare_session_words
from paperkit.training.networks import build_task

# %% tags=["parameters"]
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or a log's path, or a public log's name
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke, laptop or paper
settings = {}  # for read_events, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## Text against structured tokens
#
# The two papers differ in nearly everything, so we change the tokens alone. One backbone, Structformer-Small, learns
# one task, engagement from a session, and reads the same events as player2vec's words or as one token each. Words take
# more arithmetic, which torch counts for us. To spend the same, they get smaller batches and fewer steps, in equal
# parts.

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

# %%
with study.artifact("pretraining_tokens", "structformer") as artifact:
    names, spent, specs = zip(*token_variants(), strict=True)
    groups = sweeps.train(specs)
    scores = [session_score(runs) for runs in groups]
    table = pd.DataFrame([score.columns("auroc") for score in scores]).assign(tokens=names, gflop=spent)
    table["sessions_seen"] = [spec.optimisation.batch * spec.optimisation.most_steps for spec in specs]
    figure, ax = plt.subplots(figsize=(5.5, 3.4))
    ax.set(xscale="log", xlabel="Arithmetic spent on training (GFLOP)", ylabel="AUROC")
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
# ## Tasks to transfer to
#
# From each player's events before a cutoff we predict whether they leave, and for those who stay, whether each of two
# measures of their later play is above the median. A third of the players are set aside. Everything, pretraining too,
# comes from the others' events before the cutoff. A score is the mean AUROC over the tasks.


# %%
@cache
def transfer():
    return Transfer.of(study.log("tasks"))


OBJECTIVES = {
    "Untrained": Pretraining(),  # at a rate of zero, which still fits the scale of its outputs
    "Masked events": Pretraining(masked=1.0, contrastive=0.0, next_event=0.0),
    "Next event": Pretraining(contrastive=0.0, next_event=1.0),
    "Contrastive": Pretraining(next_event=0.0),
    "Contrastive and next event": Pretraining(),  # what PlayerModel uses
}


# %%
@cache
def pretrained():
    specs = []
    for name, objective in OBJECTIVES.items():
        spec = pretraining_spec(transfer().histories, objective, 0, sweeps.minutes)
        idle = {"rate": 0.0, "most_steps": min(40, spec.optimisation.most_steps)} if name == "Untrained" else {}
        specs.append(replace(spec, optimisation=replace(spec.optimisation, cpu_threads=1, **idle)))
    return dict(zip(OBJECTIVES, sweeps.train(specs), strict=True))


# %%
def probed(vectors, count, seed, only_linear=True):
    """The set-aside players' chances in each task, from `count` labelled players' vectors."""
    labels, tested = transfer().labelled(count, seed), transfer().tested
    known = {task: answers.dropna().astype(int) for task, answers in labels.items()}
    return pd.DataFrame({task: probe(vectors, known[task], tested, seed, only_linear=only_linear) for task in known})


@cache
def frozen(name, seed):
    return transfer().embed(StructuredEncoder.of(pretrained()[name][sweeps.seeds.index(seed)]).network)


# %%
def compared(vectors, baseline):
    """A row for each function from a seed to vectors: a linear probe's score on all labels, and its gain."""
    chances = {name: [probed(of(seed), None, seed) for seed in sweeps.seeds] for name, of in vectors.items()}
    scores = {name: transfer().score(found) for name, found in chances.items()}
    rows = []
    for name, score in scores.items():
        gain = {} if name == baseline else (score - scores[baseline]).columns("gain")
        by_task = {task: transfer().score([each[[task]] for each in chances[name]]).value for task in transfer().labels}
        rows.append({"model": name, **score.columns("auroc"), **gain, **by_task})
    return pd.DataFrame(rows).set_index("model")


# %% [markdown]
# ## Objectives
#
# `PlayerModel`'s encoder trains for the same number of steps on each objective, and is then frozen. **Masked** restores
# hidden events, **next event** predicts the next type and the wait for it, and **contrastive** matches the two parts of
# one history. A linear probe reads the vectors alone.

# %%
with study.artifact("pretraining_objectives", "tasks") as artifact:
    table = compared({name: lambda seed, name=name: frozen(name, seed) for name in OBJECTIVES}, "Untrained")
    first = pretrained()["Contrastive"][0]
    caption = (
        f"A linear probe on the frozen encoder ({first.spec.model}) after {first.record['steps']:,} steps, {OVER}. "
        f"Gain is over the untrained encoder. {transfer()}"
    )
    artifact.table(table.reset_index(), caption, [run for runs in pretrained().values() for run in runs])
    best = table.loc[table["gain"].idxmax()]
    findings[artifact.name] = (
        f"The best objective, {best.name.lower()}, gains {best['gain']:+.3f} over an untrained encoder "
        f"({best['gain_low']:+.3f} to {best['gain_high']:+.3f})."
    )

# %% [markdown]
# ## Pooling
#
# player2vec takes the maximum of its last layer over the positions. The mean and the `[CLS]` position are the usual
# alternatives, and the event mean is notebook 04's. Each is also tried on the encoder as it was before training.

# %%
with study.artifact("pretraining_pooling", "tasks") as artifact:
    text = replace(study.profile.player2vec, validation=0.1)
    documents = text.prepare(transfer().known)
    (runs,) = sweeps.train([sweeps.varied(text.spec(documents, "player2vec-medium", seed=0), evaluations=1)])
    pooled = {}
    for trained, ending in ((True, ""), (False, ", untrained")):
        found = {run.spec.seed: embed_by_pooling(run, transfer().history, trained) for run in runs}
        pooled |= {how + ending: {seed: each[how] for seed, each in found.items()}.get for how in POOLINGS}
    table = compared(pooled, "max")
    caption = (
        f"A linear probe on a frozen player2vec ({runs[0].spec.model}) over each player's last "
        f"{runs[0].spec.model.span or runs[0].spec.model.block:,} tokens, {OVER}. Gain is over the paper's max "
        f"pooling. {transfer()}"
    )
    artifact.table(table.reset_index().rename(columns={"model": "pooling"}), caption, runs)
    best = table.loc[list(POOLINGS), "auroc"].idxmax()
    findings[artifact.name] = (
        f"The best pooling, {best}, scores {table.loc[best, 'auroc']:.3f}, and before training "
        f"{table.loc[f'{best}, untrained', 'auroc']:.3f}."
    )

# %% [markdown]
# ## How many labels does it take?
#
# The same network is trained from scratch, frozen under a linear probe, fine-tuned on each task alone, and fine-tuned
# on all tasks at once. The supervised baseline is linear, kernel and tree models on aggregates. All five also get each
# player's numbers of events and sessions, and the days since their first and last event, as `PlayerModel`'s do.


# %%
def tuned(name, count, seed, together=False):
    encoder = StructuredEncoder.of(pretrained()[name][sweeps.seeds.index(seed)]).network
    labels = transfer().labelled(count, seed)
    tasks = [labels] if together else [labels[[task]].dropna() for task in labels]
    return pd.concat([transfer().fine_tuned(encoder, some, sweeps.tuning, seed) for some in tasks], axis=1)


OURS = "Contrastive and next event"
METHODS = {
    "From scratch": lambda count, seed: tuned("Untrained", count, seed),
    "Frozen": lambda count, seed: probed(frozen(OURS, seed).join(transfer().clock), count, seed),
    "Fine-tuned, one task": lambda count, seed: tuned(OURS, count, seed),
    "Fine-tuned, all tasks": lambda count, seed: tuned(OURS, count, seed, together=True),
    "Aggregates": lambda count, seed: probed(transfer().aggregates, count, seed, only_linear=False),
}


# %%
@cache
def with_labels(count):
    """A row for each method."""
    scores, rows = {name: transfer().score([how(count, s) for s in sweeps.seeds]) for name, how in METHODS.items()}, []
    for name, score in scores.items():
        gain = {} if name == "From scratch" else (score - scores["From scratch"]).columns("gain")
        rows.append({"method": name, "labels": count, **score.columns("auroc"), **gain})
    return rows


# %%
with study.artifact("pretraining_labels", "tasks") as artifact:
    counts = sorted({len(transfer().labelled(count, 0)) for count in sweeps.labels})
    table = pd.DataFrame([row for count in counts for row in with_labels(count)])
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6))
    panels = {"auroc": "Mean AUROC", "gain": "Gain over training from scratch"}
    for ax, (metric, label) in zip(axes, panels.items(), strict=True):
        ax.set(xscale="log", xlabel="Labelled players", ylabel=label)
        plot_intervals(ax, table, "labels", metric, "method")
        ax.set_xticks(counts, [f"{count:,}" for count in counts])
        ax.minorticks_off()
    axes[1].axhline(0, color="0.4", linewidth=0.8)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    caption = f"Five ways to use labels, {OVER}. Each seed draws its own labelled players. {transfer()}"
    artifact.figure(figure, table, caption, [*pretrained()["Untrained"], *pretrained()[OURS]])
    gains = table[table["method"] == "Fine-tuned, one task"]
    spelt = (f"{row.gain:+.3f} with {row.labels:,} labels" for row in gains.itertuples())
    findings[artifact.name] = f"Pretraining before fine-tuning adds {', '.join(spelt)}."

# %% [markdown]
# ## The collapse of a deep model
#
# The paper's XLarge, eight post-norm layers with no warm-up, collapsed early, and it suspects the initialisation or the
# schedule. We train as it did, with AdamW at a constant learning rate, no clipping and random positions. We raise the
# rate to provoke the collapse, and try the two usual cures.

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


# %%
with study.artifact("pretraining_collapse", "structformer") as artifact:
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

# %%
with study.artifact("pretraining_collapse_curves", "structformer") as artifact:
    trials, groups = provoked()
    history = pd.concat(
        curves(runs).assign(model=cure, rate=spec.optimisation.rate)
        for (cure, spec), runs in zip(trials, groups, strict=True)
    )[["model", "rate", "seed", "step", "val_loss"]]
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.3), sharey=True)
    for ax, (rate, rows) in zip(axes, history.groupby("rate"), strict=True):
        lines = {"hue": "model", "style": "model", "units": "seed", "estimator": None, "legend": ax is axes[0]}
        sns.lineplot(rows.reset_index(), x="step", y="val_loss", ax=ax, **lines)
        ax.set(title=f"Rate {rate:g}", xlabel="Step", ylabel="Validation cross-entropy")
    axes[0].legend(title=None)
    caption = "The same runs, with a line for each seed."
    artifact.figure(figure, history, caption, [run for runs in groups for run in runs])

# %% [markdown]
# ## Finding

# %%
study.say(*findings.values() or ["This log supports none of these comparisons."])
