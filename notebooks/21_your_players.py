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
# # 21. Your players
#
# **Who plays, who stays, and who is about to leave?**
#
# Uses `PlayerModel`, the recipe that we recommend (docs/players.md), and follows neither paper. Writes
# `players/report.html` for a product manager, with a table of every player's segment and churn risk beside it. Takes
# 2 to 10 minutes on two cores. Run it with `make players DATA=...`.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score

import paperkit as pk
from paperkit.errors import Unsupported, require
from paperkit.events.display import as_overview
from paperkit.players.folders import MODEL, PREDICTOR, check_replaceable
from paperkit.players.outputs import check_same_kind
from paperkit.players.tasks import churn_task, retention_curve
from paperkit.report.page import Page
from paperkit.report.table_files import save_by_player
from paperkit.report.theme import COLOURS, MARKERS, shorten, style
from paperkit.study import Study

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}
churn = None  # the absence that counts as leaving, such as "7d"; None chooses it from the log
observe = None  # such as "5d", to predict from each player's first days
active = None  # churn is about players who were seen within this time; None is twice `churn`, or give "all"
segments = None  # their number; None chooses it by stability

# %%
study = Study(data, profile, settings, notebook="21_your_players")
log = study.log("players")
page = Page(study.folder, "Your players", study.source("players"))
out, files = study.folder / "players", {}

# %% [markdown]
# Whatever can stop the report is checked first. An earlier report's files are replaced at the end, when all the new
# ones are ready, and only if they are paperkit's own.

# %%
check_replaceable(out / "model", MODEL)
check_replaceable(out / "predictor", PREDICTOR)
for name, command in {"segments.csv": "segment", "churn.csv": "predict", "embeddings.parquet": "embed"}.items():
    check_same_kind(out / name, command)
is_asked = bool(churn or observe or active)
if is_asked:
    churn_task(log, churn, observe, active)

# %% [markdown]
# ## The data

# %%
with study.artifact("players_data") as artifact:
    overview = pd.DataFrame(as_overview(log), columns=["check", "found"])
    artifact.table(overview, "What was read from the log, and what was left out.")

summary, dropped = log.summary(), sum(log.report["dropped"].values())
kept = log.names("number", "category", "list")
finding = (
    f"{summary['players']:,} players and {summary['events']:,} events, from {summary['start'][:10]} to "
    f"{summary['end'][:10]}. {f'{dropped:,}' if dropped else 'None'} of {log.report['rows']:,} rows were left out."
)
fields = f"Fields that the model reads: {', '.join(kept[:30]) or 'none'}{' and more' * (len(kept) > 30)}."
page.section("The data", finding, [fields, *log.report["notes"]], ["players_data"])

# %% [markdown]
# ## Retention
#
# Day 0 is the 24 hours from a player's first event. A day counts only the players whom the log follows to its end.
# "Or later" counts only those whom it follows for long enough afterwards to see them return.

# %%
curve, finding = retention_curve(log), None
with study.artifact("players_retention") as artifact:
    require(len(curve), "Retention needs players who were first seen at least two days before the log's end.")
    figure, ax = plt.subplots(figsize=(7, 3))
    later = curve[curve["followed"] >= 30]
    ax.plot(later["day"], later["then_or_later"], marker=MARKERS[1], color=COLOURS[1], label="On that day or later")
    ax.plot(curve["day"], curve["on_the_day"], marker=MARKERS[0], color=COLOURS[0], label="On that day")
    ax.set(xlabel="Days since the player's first event", ylabel="Players who come back", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    caption = (
        f"Retention, of {curve['players'].min():,} to {curve['players'].max():,} players a day. The upper line counts "
        "only players who have had the time to come back, and ends where fewer than 30 have."
    )
    artifact.figure(figure, curve, caption)
    shown = curve[curve["day"].isin([1, 7, 30])].itertuples()
    finding = f"Players who come back: {', '.join(f'{row.on_the_day:.1%} on day {row.day}' for row in shown)}."

caveat = "A player counts as new at their first event in this log, even if they played before it starts."
page.section("Retention", finding, [caveat], ["players_retention"])

# %% [markdown]
# ## Segments
#
# The model needs no labels. It learns what stays the same between the two halves of a player's history.

# %%
try:
    model, why_not = pk.PlayerModel(seed=0, minutes=study.profile.players.minutes, segments=segments).fit(log), ""
except Unsupported as reason:
    if is_asked or segments:
        raise
    model, why_not = None, str(reason)

# %%
if model:
    vectors, members, about = model.embed(log), model.segment(log), model.describe_segments()
    assert len(vectors) == len(members) == log.players.height
    files["segments.csv"] = "each player's segment, and how sure that is"
    files["embeddings.parquet"] = "each player's vector at the log's end; beside labels, use paperkit embed --cutoff"
    files["model/"] = "assigns the players of a later log to the same segments, with paperkit segment"
    sizes = members["segment"].value_counts().reindex(about.index, fill_value=0)

with study.artifact("players_segments") as artifact:
    require(model, why_not)
    table = about[["name", "stability"]].assign(players=sizes, share=sizes / sizes.sum())
    caption = (
        "The segments. Stability is how much of a segment comes back when the players are drawn again: above 0.85 it "
        "is firm, and below 0.6 it is not to be relied on."
    )
    artifact.table(table[["name", "players", "share", "stability"]].reset_index(), caption)

# %%
with study.artifact("players_map") as artifact:
    require(model, why_not)
    points = model.segment_space(log.sample(players=2000))
    start = "pca" if points.shape[1] > 1 and len(points.drop_duplicates()) > 2 else "random"
    plane = TSNE(perplexity=min(40, (len(points) - 1) / 3), init=start, random_state=0).fit_transform(points)
    drawn = pd.DataFrame({"segment": members["segment"][points.index], "x": plane[:, 0], "y": plane[:, 1]})
    figure, ax = plt.subplots(figsize=(9, 4.2))
    for number, group in drawn.groupby("segment"):
        label = f"{number}: " + ",\n    ".join(shorten(part, 44) for part in about["name"][number].split(", "))
        ax.scatter(group["x"], group["y"], s=10, linewidths=0, label=label, **style(number - 1))
    ax.set_axis_off()
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2, labelspacing=0.8)
    caption = f"A map (t-SNE) of {len(drawn):,} players. Neighbours play alike. Distances and gaps on it mean little."
    artifact.figure(figure, drawn, caption)

# %%
with study.artifact("players_profiles") as artifact:
    require(model, why_not)
    ranks = pd.DataFrame(about.attrs["percentiles"], about.index).T
    require(len(ranks), "No measure differs between the players.")
    means = about[ranks.index].T
    cells = means.map(
        lambda mean: "" if np.isnan(mean) else f"{mean:,.0f}" if abs(mean) >= 100 else f"{round(mean, 3):.3g}"
    )
    figure, ax = plt.subplots(figsize=(4.5 + 0.65 * len(about), 1 + 0.32 * len(ranks)))
    bar = {"label": "Rank among all players", "format": PercentFormatter(1)}
    sns.heatmap(ranks, vmin=0, vmax=1, cmap="RdBu_r", annot=cells, fmt="", linewidths=1, cbar_kws=bar, ax=ax)
    ax.set_yticks(np.arange(len(ranks)) + 0.5, [shorten(name, 40) for name in ranks.index], rotation=0)
    ax.set(xlabel="Segment")
    numbers = pd.concat({"mean": means.stack(), "percentile": ranks.stack()}, axis=1)
    caption = "What sets the segments apart. A number is the segment's mean. Red is above most players, and blue below."
    artifact.figure(figure, numbers.reset_index(names=["measure", "segment"]), caption)

# %%
if model:
    largest, text = sizes.idxmax(), [about.attrs["verdict"]]
    finding = f"{len(about)} segments. The largest ({sizes.max() / sizes.sum():.0%}) has {about['name'][largest]}."
    if (truth := study.truth("players")) is not None:
        personas = truth.to_pandas().set_index("player")["persona"][members.index]
        agreement = adjusted_rand_score(personas, members["segment"])
        text.append(
            f"Agreement with the simulator's {personas.nunique()} personas (adjusted Rand index): {agreement:.2f}."
        )
    page.section("Segments", finding, text, ["players_segments", "players_map", "players_profiles"])
    study.say(finding, *text)
else:
    page.section("Segments", why_not, [], [])

# %% [markdown]
# ## Churn
#
# The log answers the question for an earlier moment, and a predictor learns from those answers. The model above has
# seen what came after that moment, so `fit_predictor` fits another on the history alone.

# %%
try:
    require(model, why_not)
    question = churn_task(log, churn, observe, active)
    predictor = model.fit_predictor(log, question.labels)
except Unsupported as reason:
    if is_asked:
        raise
    predictor, why_not = None, str(reason)

# %%
if predictor:
    # What was learnt from recent players says nothing of those who left long ago.
    risk = predictor.explain(log if question.is_of_newcomers else log.select(question.current or log.players["player"]))
    risk = question.risk_now(log, risk)
    risk = risk.assign(current=risk.index.isin(question.current), segment=members["segment"])
    assert risk["prediction"].between(0, 1).all()
    risk = risk.sort_values(["current", "prediction"], ascending=False, kind="stable")
    files["churn.csv"] = "each player's chance of leaving and its three main reasons; current players come first"
    files["predictor/"] = "scores the log again as it grows, with no training, with paperkit predict"
    current = risk[risk["current"]]

with study.artifact("players_risk") as artifact:
    require(predictor, why_not)
    require(len(current), "No player's answer is still open at the log's end.")
    table = current.groupby("segment")["prediction"].agg(
        current_players="size", mean_risk="mean", expected_to_leave="sum"
    )
    table = about[["name"]].join(table.round({"expected_to_leave": 0}).astype({"expected_to_leave": int}), how="inner")
    artifact.table(table.reset_index(), "The risk of current players, by segment.")

# %%
with study.artifact("players_drivers") as artifact:
    require(predictor, why_not)
    drivers = predictor.drivers.head(10)
    require(len(drivers), "No measure changes the risk.")
    ways = {"More of it, more risk": COLOURS[4], "More of it, less risk": COLOURS[0], "Mixed": "0.6"}
    way = np.select([drivers["direction"] > 0.3, drivers["direction"] < -0.3], list(ways)[:2], "Mixed")
    figure, ax = plt.subplots(figsize=(8, 0.9 + 0.27 * len(drivers)))
    for name in (name for name in ways if name in way):
        ax.barh(np.flatnonzero(way == name), drivers["importance"][way == name], color=ways[name], label=name)
    ax.set_yticks(range(len(drivers)), [shorten(name, 56) for name in drivers.index])
    ax.set(xlabel="Share of the effect on the risk", ylim=(len(drivers) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    caption = (
        f"What the risk depends on. Named measures account for {max(predictor.fidelity, 0):.0%} of its variation. "
        "They go with leaving, which does not show that they cause it."
    )
    artifact.figure(figure, drivers.reset_index(), caption)

# %%
with study.artifact("players_lift") as artifact:
    require(predictor, why_not)
    lift = predictor.lift
    figure, ax = plt.subplots(figsize=(7, 3))
    ax.bar(lift.index, lift["observed"], color=COLOURS[5], label="Left")
    ax.plot(lift.index, lift["predicted"], "o", color=COLOURS[6], label="Predicted to")
    ax.set(xlabel="Tenth of the players, highest risk first", xticks=lift.index)
    ax.set(ylabel="Share of players", ylim=(0, 1.04))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    caption = "How far the risk can be trusted: predicted and real churn, for players who were held out from learning."
    artifact.figure(figure, lift.reset_index(), caption)

# %%
if predictor:
    labels, who = question.labels["label"], "new players" if question.is_of_newcomers else "recently active players"
    leaving = current["prediction"].sum()
    finding = f"Among the {who} at the log's end, we expect to lose about {leaving:,.0f} of {len(current):,}."
    finding = finding if len(current) else f"Nobody is left to score: the log has the answer for all {who}."
    left_out = [f"{count:,} ({reason})" for reason, count in question.labels.attrs["left_out"].items()]
    text = [
        f"Leaving means {question.meaning}. The log gives that answer for {len(labels):,} players, of whom "
        f"{labels.mean():.0%} left." + (f" Not counted: {'; '.join(left_out)}." if left_out else ""),
        f"Of the tenth with the highest risk, {lift['observed'].iloc[0]:.0%} left, and of the tenth with the lowest, "
        f"{lift['observed'].iloc[-1]:.0%}.",
    ]
    page.section("Churn risk", finding, text, ["players_risk", "players_drivers", "players_lift"])
    study.say(finding, *text)
else:
    page.section("Churn risk", why_not, [], [])

# %% [markdown]
# ## What the model adds over one rule
#
# One measure, often the time since the last event, predicts churn nearly as well as anything. So we show the gain over
# the best such rule. The backtest then fits everything again at an earlier moment, and scores what came next.

# %%
with study.artifact("players_candidates") as artifact:
    require(predictor, why_not)
    caption = (
        "The candidates, on held-out players, with 95% intervals. AUROC is the chance that a player who left got a "
        "higher risk than one who stayed: 0.5 is a coin toss. Gain is over the one rule."
    )
    artifact.table(predictor.candidates.drop(columns="loss").reset_index(), caption)

# %%
backtest = None
with study.artifact("players_backtest") as artifact:
    require(predictor, why_not)
    backtest = predictor.backtest(log, question.labels)
    caption = "Forward in time: fitted on {trained:,} labels known at {moment}, and scored on {tested:,} later ones."
    artifact.table(backtest.reset_index(), caption.format(**backtest.attrs))


# %%
def judge(table):
    ours, rule = table[table["kept"]].iloc[0], table.loc["one rule", "auroc"]
    if ours["auroc_low"] <= 0.5:
        return f"no better than chance (AUROC {ours['auroc']:.3f}, where 0.5 is a coin toss)"
    verdict = "better than" if ours["gain_low"] > 0 else "worse than" if ours["gain_high"] < 0 else "level with"
    return f"{verdict} one rule (AUROC {ours['auroc']:.3f} against {rule:.3f})"


if predictor:
    finding = f"On held-out players the predictor is {judge(predictor.candidates)}."
    finding += f" Forward in time it is {judge(backtest)}." if backtest is not None else ""
    text = [
        f"The rule ranks players by one measure: {predictor.rule}. “Level” means that chance could explain the gap."
    ]
    page.section("What the model adds", finding, text, ["players_candidates", "players_backtest"])

# %% [markdown]
# ## Finding

# %%
if model:
    model.save(out / "model")
    save_by_player(members, out / "segments.csv")
    ids = vectors.index.astype("int64") if log.report["integer_ids"] else vectors.index
    save_by_player(vectors.set_axis(ids), out / "embeddings.parquet")
if predictor:
    predictor.save(out / "predictor")
    save_by_player(risk, out / "churn.csv")
for name in ("segments.csv", "embeddings.parquet", "model/", "churn.csv", "predictor/"):
    if name not in files and (out / name).exists():
        files[name] = "from an earlier report, and not from this log as it now stands"
page.write(out / "report.html", files)
study.say(*(section["finding"] for section in page.sections if section["finding"]))
