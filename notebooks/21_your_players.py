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
# **Who plays, who is about to leave, and what can be done about it?**
#
# Uses `PlayerModel`, the recipe that we recommend (docs/players.md), and follows neither paper. Writes
# `players/report.html` for a product manager, with a table of every player's segment and churn risk beside it. Run it
# with `make players DATA=...`. See [how long it takes](../docs/performance.md#run-times).

# %%
import os
import re
from datetime import timedelta

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import seaborn as sns
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.stats import binomtest
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score

import paperkit as pk
from paperkit.errors import Unsupported, counted, listing, require
from paperkit.events.display import as_overview
from paperkit.events.moments import format_duration, up_to
from paperkit.events.splits import draws
from paperkit.players.embedding.measures import format_measure
from paperkit.players.folders import MODEL, PREDICTOR, check_replaceable
from paperkit.players.outputs import check_same_kind
from paperkit.players.tasks import came_back, churn_task, retention_curve
from paperkit.report.page import Page
from paperkit.report.table_files import save_by_player
from paperkit.report.tables import percent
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
spend = None  # the field with what an event paid; None takes what `paperkit inspect` shows, or give "none"
fewest = 30  # players in a group that is shown by itself, such as a country
contacted, held_back = 0.2, 0.2  # the share of players to contact, and the share of those kept as a control group

# %%
study = Study(data, profile, settings, notebook="21_your_players")
log = study.log("players")
log = up_to(log.with_settings({"revenue": spend}) if spend else log, None)[
    0
]  # it stops where tracking broke, if it did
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
page.section("The data", finding, [fields, *log.report["notes"]], ["players_data"], "appendix")
if log.coverage.fault:
    page.section("Broken tracking", log.coverage.fault, [], [])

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
    ax.yaxis.set_major_formatter(lambda share, _: percent(share))
    ax.legend()
    caption = (
        f"Retention, of {curve['players'].min():,} to {curve['players'].max():,} players a day. The upper line counts "
        "only players who have had the time to come back, and ends where fewer than 30 have."
    )
    artifact.figure(figure, curve, caption)
    shown = curve[curve["day"].isin([1, 7, 30])].itertuples()
    finding = f"Players who come back: {', '.join(f'{percent(row.on_the_day)} on day {row.day}' for row in shown)}."

caveat = "A player counts as new at their first event in this log, even if they played before it starts."
if veterans := log.players.height - log.new_players().players.height:
    caveat = f"Left out: {counted(veterans, 'player')} who installed before the log began."
page.section("Retention", finding, [caveat], ["players_retention"], "body")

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
        "The segments. Stability is how much of a segment comes back when the players are drawn again: above 85% it "
        "is firm, and below 60% it is not to be relied on."
    )
    columns = ["name", "players", "share", "stability"]
    artifact.table(table[columns].reset_index(), caption, shares=columns[2:])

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
    cells = means.map(lambda mean: f"{mean:,.0f}" if abs(mean) >= 100 else f"{round(mean, 3):.3g}")
    is_share = means.index.str.contains(" share$| = ")
    cells.loc[is_share] = means[is_share].map(percent)
    cells = cells.where(means.notna(), "")
    figure, ax = plt.subplots(figsize=(4.5 + 0.65 * len(about), 1 + 0.32 * len(ranks)))
    bar = {"label": "Rank among all players", "format": PercentFormatter(1, decimals=0)}
    sns.heatmap(ranks, vmin=0, vmax=1, cmap="RdBu_r", annot=cells, fmt="", linewidths=1, cbar_kws=bar, ax=ax)
    ax.set_yticks(np.arange(len(ranks)) + 0.5, [shorten(name, 40) for name in ranks.index], rotation=0)
    ax.set(xlabel="Segment")
    numbers = pd.concat({"mean": means.stack(), "percentile": ranks.stack()}, axis=1)
    caption = "What sets the segments apart. A number is the segment's mean. Red is above most players, and blue below."
    artifact.figure(figure, numbers.reset_index(names=["measure", "segment"]), caption)

# %%
if model:
    names = (f"{number}. {about['name'][number]} ({percent(size / sizes.sum())})" for number, size in sizes.items())
    finding = f"{counted(len(about), 'segment')} of {sizes.sum():,} players: {'; '.join(names)}."
    text = ["Players are grouped by what they do, and a segment is named after what sets it apart."]
    text.append(about.attrs["verdict"])
    page.section("Who plays", finding, text, ["players_segments", "players_map", "players_profiles"])
    study.say(finding, about.attrs["verdict"])
    if (truth := study.truth("players")) is not None:
        personas = truth.to_pandas().set_index("player")["persona"][members.index]
        agreement = adjusted_rand_score(personas, members["segment"])
        study.say(f"Adjusted Rand index with the simulator's {personas.nunique()} personas: {agreement:.2f}.")
else:
    page.section("Who plays", why_not, [], [])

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
    files["predictor/"] = "scores a growing folder each morning, with paperkit daily"
    current = risk[risk["current"]]

with study.artifact("players_risk") as artifact:
    require(predictor, why_not)
    require(len(current), "No player's answer is still open at the log's end.")
    table = current.groupby("segment")["prediction"].agg(players="size", mean_risk="mean", expected_to_leave="sum")
    table = about[["name"]].join(table.round({"expected_to_leave": 0}).astype({"expected_to_leave": int}), how="inner")
    artifact.table(table.reset_index(), "The players who may still leave, by segment.", shares=["mean_risk"])


# %%
def dated(moment):
    """With the time of day, where the horizon is too short for dates."""
    hours = f" {moment:%H:%M} UTC" * (question.outcome.horizon < timedelta(days=2))
    return f"{moment:%a} {moment.day} {moment:%b %Y}{hours}"


if predictor:
    outcome, labels, (start, stop) = question.outcome, question.labels["label"], question.open_period(log)
    absence, who = format_duration(outcome.horizon), "players"
    if outcome.observe:
        who = "new players who have yet to come back"
        first_days = f"their first {format_duration(outcome.observe).removeprefix('1 ')}"
        meaning = f"play nothing in the {absence} after {first_days}"
        when = f"For each of them, that time runs out between {dated(start)} and {dated(stop)}."
    else:
        who += f" seen in the last {format_duration(outcome.active or 2 * outcome.horizon)}"
        meaning, when = f"play nothing in the {absence} from {dated(start)} to {dated(stop)}", ""

# %% [markdown]
# The range around the expected number allows for chance in who leaves, and in the rate that was learnt.

# %%
if predictor:
    chances, finding = current["prediction"], f"Nobody is left to score: the log has no {who}."
    if len(current):
        leaving = chances.sum()
        reach = 2 * np.sqrt(
            (chances * (1 - chances)).sum() + len(current) ** 2 * labels.var() / predictor.lift["players"].sum()
        )
        likely = f"{max(0, leaving - reach):,.0f} to {min(len(current), leaving + reach):,.0f}"
        count = f"about {leaving:,.0f}" if leaving >= 1 else "less than one"
        finding = (
            f"Of the {len(current):,} {who}, we expect {count} ({percent(chances.mean())}; likely {likely}) to leave, "
            f"that is, to {meaning}. {when}"
        )
        by_segment = chances.groupby(current["segment"]).sum()
        finding += f" Most of them are in segment {by_segment.idxmax()}." * bool(by_segment.max() > max(1, leaving / 2))

# %%
if predictor:
    others = (
        "have left, have come back already, or are not new"
        if outcome.observe
        else "have been away for longer, and have left"
    )
    left_out = [f"{count:,} ({reason})" for reason, count in question.labels.attrs["left_out"].items()]
    text = [
        f"The forecast is about the {len(current):,} {who} when the log ends, on {dated(log.end())}. The other "
        f"{log.players.height - len(current):,} players {others}."
        if len(current)
        else f"When the log ends, on {dated(log.end())}, all its {log.players.height:,} players {others}.",
        f"It is learnt from the past, where leaving means {question.meaning}. The log gives that answer for "
        f"{len(labels):,} players, of whom {percent(labels.mean())} left."
        + (f" Not learnt from: {'; '.join(left_out)}." if left_out else ""),
    ]
    page.section("Who will leave, and when", finding, text, ["players_risk"])
    study.say(finding, *text)
else:
    page.section("Who will leave, and when", why_not, [], [])

# %% [markdown]
# ## How far to trust it
#
# One measure, often the time since the last event, predicts churn nearly as well as anything. So we show the gain over
# the best such rule. The backtest then fits everything again at an earlier moment, and scores what came next.

# %%
with study.artifact("players_candidates") as artifact:
    require(predictor, why_not)
    caption = (
        "The predictor's candidates, on held-out players, with 95% intervals. AUROC is the chance that a player who "
        "left got a higher risk than one who stayed: 0.5 is a coin toss. Gain is over the one rule."
    )
    artifact.table(predictor.candidates.drop(columns="loss").reset_index(), caption)

# %%
backtest = None
with study.artifact("players_backtest") as artifact:
    require(predictor, why_not)
    backtest = predictor.backtest(log, question.labels)
    caption = (
        "The predictor's candidates, forward in time: fitted on {trained:,} labels known at {moment}, and scored on "
        "{tested:,} later ones, with 95% intervals. Gain is over the one rule."
    )
    artifact.table(backtest.reset_index(), caption.format(**backtest.attrs))

# %% [markdown]
# Held-out scores are slightly optimistic, so we advise acting on a ranking only if its whole interval lies above 0.55,
# and the backtest does not speak against it.


# %%
def judge(table):
    ours = table[table["kept"]].iloc[0]
    if not ours["auroc_low"] > 0.5:
        return CHANCE
    return "better than" if ours["gain_low"] > 0 else "worse than" if ours["gain_high"] < 0 else "about as good as"


CHANCE, WEAK, is_useful = "no better than chance", "too close to chance to act on", False
if predictor:
    verdict, forward = judge(predictor.candidates), None if backtest is None else judge(backtest)
    is_clear = predictor.candidates.loc[predictor.kept, "auroc_low"] > 0.55
    is_useful = bool(is_clear and (backtest is None or not backtest[backtest["kept"]]["auroc_high"].iloc[0] < 0.55))
    verdict = verdict if is_clear or verdict == CHANCE else WEAK
    text = [f"The one rule ranks players by a single measure: {predictor.rule}."]
    for where, table, said in (
        ("On held-out players", predictor.candidates, verdict),
        ("Forward in time", backtest, forward),
    ):
        if table is not None:
            auroc = table[table["kept"]]["auroc"].iloc[0]
            text.append(
                f"{where} its AUROC is {auroc:.3f}, which is {said}{' one rule' * (said not in (CHANCE, WEAK))}."
            )
    page.section("The predictor against one rule", None, text, ["players_candidates", "players_backtest"], "appendix")

# %% [markdown]
# ## Why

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
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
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
    ax.bar(lift.index, lift["observed"], color=COLOURS[5], label="Left in fact")
    ax.plot(lift.index, lift["predicted"], "o", color=COLOURS[6], label="Predicted to leave")
    ax.set(xlabel="Tenth of the players, highest risk first", xticks=lift.index)
    ax.set(ylabel="Share of players", ylim=(0, 1.04))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    caption = "How far the risk can be trusted: predicted and real churn, for players who were held out from learning."
    artifact.figure(figure, lift.reset_index(), caption)

# %%
if is_useful:
    spelt = drivers[["where_high", "where_low"]].apply(
        lambda row: row.map(lambda x: format_measure(row.name, x)), axis=1
    )
    differing = spelt[spelt["where_high"] != spelt["where_low"]].head(3)
    differing = differing.rename(lambda name: re.sub("^days (?=since|from)", "time ", name))  # a value has its unit
    signs = [f"{name} (typically {high} against {low})" for name, (high, low) in differing.iterrows()]
    finding = f"The risk follows {listing(drivers.index[:3])} most closely."
    if signs:
        finding = f"Players at high risk differ from those at low risk in: {'; '.join(signs)}."
    finding += f" All of that is measured in {first_days}." if outcome.observe else ""
    finding += " These are warning signs, and need not be causes."
    text = ["High and low risk are the top and bottom quarters of past players. churn.csv has each player's reasons."]
    page.section("Why", finding, text, ["players_drivers"])

# %%
if predictor:
    highest, lowest = (percent(lift["observed"].iloc[place]) for place in (0, -1))
    doubt = "did not hold in a test from an earlier date" if is_clear else f"is {verdict}, in a test on past players"
    finding = f"The ranking of players {doubt}. Rely only on how many leave, and not on who."
    if is_useful:
        again = "The log is too short to repeat that test at an earlier date."
        if forward:
            again = f"A test from an earlier date {'was inconclusive' if forward == CHANCE else 'also beat chance'}."
        finding = (
            f"In a test on {lift['players'].sum():,} past players, {percent(labels.mean())} left: {highest} of the "
            f"tenth rated riskiest, and {lowest} of the tenth rated safest. "
            f"That is {verdict} ranking by “{predictor.rule}” alone. {again}"
        )
    text = [
        "Each past player was scored without their own answer. Where dots and bars agree, a risk means what it says."
    ]
    page.section("How far to trust it", finding, text, ["players_lift"])

# %% [markdown]
# ## Money
#
# Revenue is what the description or the tool's layout declares, or what a table leaves no doubt about
# (docs/reading.md). Otherwise the report has none, and says why.

# %%
money = None
with study.artifact("players_revenue") as artifact:
    require(model, why_not)
    paid, currency = log.payments(), log.report["revenue"]["currency"]
    is_recent = pl.col("time") > log.end() - timedelta(days=28)
    money = paid.group_by("player").agg(revenue=pl.sum("amount"), recent=pl.col("amount").filter(is_recent).sum())
    money = money.to_pandas().set_index("player").reindex(members.index, fill_value=0.0)
    groups = money["revenue"].groupby(members["segment"])
    table = about[["name"]].assign(
        players=sizes, paying=groups.agg(lambda paid: (paid > 0).mean()), revenue=groups.sum()
    )
    table = table.assign(
        share=table["revenue"] / table["revenue"].sum(), per_player=groups.mean().map("{:,.2f}".format)
    )
    source = f"the sum of {log.report['revenue_note']}, over the whole log{f', in {currency}' * bool(currency)}"
    shown = table.assign(revenue=table["revenue"].fillna(0).round().astype(int)).reset_index()
    artifact.table(shown, f"Revenue by segment: {source}.", shares=["paying", "share"])
    top = table["share"].fillna(0).idxmax()
    of_players, of_revenue = percent(sizes[top] / sizes.sum()), percent(table["share"][top])
    finding = f"Segment {top} has {of_players} of the players and {of_revenue} of the revenue."
    page.section("Revenue", finding, [f"Revenue is {source}."], ["players_revenue"], "body")

if model and money is None and spend != "none":
    page.section("Revenue", f"Not shown: {log.report['revenue_note']}", [], [], "appendix")

# %% [markdown]
# ## What to do
#
# The control group is drawn among the chosen players, so that both groups have the same risk. It follows from each
# player's id, so a player is on the same side tomorrow. The smallest effect that the comparison can show is that of
# a two-sided test at 5% with a power of 80%.

# %%
if predictor:
    reached = np.interp(contacted, np.arange(11) / 10, [0, *lift["captured"]])
    is_selective = reached > 1.25 * contacted  # where nearly all leave, no ranking can hold many more than its share
    rows = np.ceil(contacted * len(current)) if is_selective else len(current)
    is_chosen = risk["current"] & (np.arange(len(risk)) < rows) & is_useful
    is_control = is_chosen & (draws(risk.index, "control") < held_back)
    risk["action"] = np.select([is_control, is_chosen], ["control", "contact"], "")
    contacts, controls = (is_chosen & ~is_control).sum(), is_control.sum()
    if money is not None:  # a refund is no value to lose
        risk["recent_spend"] = money["recent"].clip(lower=0)
        risk["value_at_risk"] = (risk["prediction"] * risk["recent_spend"]).where(risk["current"])
        risk["value_rank"] = risk["value_at_risk"].rank(ascending=False, method="first").astype("Int64")

# %%
if predictor and is_chosen.any():
    part = percent(contacted)
    past = f"the {part} at highest risk held {percent(reached)} of those who left, where a random {part} holds {part}"
    finding = f"Start with the highest risks: in the past, {past}."
    finding = finding if is_selective else f"So many leave that picking the riskiest barely helps: in the past, {past}."
    finding += (
        f" Take {'the riskiest' if is_selective else 'all'} {is_chosen.sum():,}, which are the top rows of churn.csv. "
        "Send an offer or a message "
        f"to the {contacts:,} marked “contact”, and leave the {controls:,} marked “control” alone. Keep a copy of the "
        f"file, and after {dated(stop)} compare the share of each that came back."
    )

# %%
if predictor and is_chosen.any():
    text = [
        "The control group is drawn at random, so a difference between the two groups is the effect of what you sent.",
        "The players at highest risk need not be the easiest to win back. Only the comparison tells.",
    ]
    rate = risk["prediction"][is_chosen].mean().clip(0.05, 0.95)
    effect = 2.8 * np.sqrt(rate * (1 - rate) * (1 / max(contacts, 1) + 1 / max(controls, 1)))
    if controls < fewest:
        finding += " These are too few to judge by, so repeat it with later players and add up the rounds."
    else:
        finding += f" A gain of under {100 * effect:.0f} percentage points will show only over several rounds."
    if outcome.observe:
        text.append(f"Your list also raises a risk for the time away since {first_days}. The test does not cover that.")

# %%
if predictor:
    if not len(current):
        finding, text = "Nobody needs contacting. Run this again when the log has new days.", []
    elif not is_useful:
        finding = "Do not choose players by this risk. Try an offer on a random half, and compare who comes back."
        text = []
    if money is not None and is_useful and is_selective and (at_risk := risk["value_at_risk"].sum()) > 0:
        held = risk["value_at_risk"].nlargest(is_chosen.sum()).sum() / at_risk
        finding += (
            f" For a campaign to protect revenue, the first {is_chosen.sum():,} by value_rank hold {percent(held)} of "
            f"the spend that is at risk, which is {at_risk:,.0f} in 28 days. It needs a control group of its own."
        )
        text.append("Value at risk is a player's risk times what they paid in the log's last 28 days.")
    page.section("What to do next", finding, text, [])
    study.say(finding)

# %% [markdown]
# ## Who the players are
#
# Attributes come from the table that the setting `attributes` names, and from the log's own columns for a country, a
# platform, an install source or a test group. The model does not read them. Each share has Wilson's 95% interval, and
# is left out where it would rest on fewer than `fewest` players.

# %%
attributes = {}
for name, values in log.attributes().items():
    common = (counts := values.value_counts())[counts >= fewest].index[:8]
    values = values.where(values.isin(common), "(others)").where(values.notna(), "(unknown)")
    if len(common) and (values.value_counts() >= fewest).sum() > 1:
        attributes[name] = values


def break_down(answers):
    """A row for each large group of each attribute. Each of the `answers` is a truth or a chance by player."""
    for attribute, values in attributes.items():
        for group, size in values.value_counts().loc[lambda sizes: sizes >= fewest].items():
            row = {"attribute": attribute, "group": group, "players": size}
            for column, by_player in answers.items():
                own = by_player[values[by_player.index] == group]
                test = binomtest(round(own.sum()), len(own)) if len(own) >= fewest else None
                ends = (own.mean(), *test.proportion_ci(method="wilson")) if test else [np.nan] * 3
                row |= dict(zip((column, f"{column}_low", f"{column}_high"), ends, strict=True))
            yield row


# %%
no_groups = f"No attribute has two groups of {fewest} players. Add a table of them with ATTRIBUTES=."
with study.artifact("players_groups") as artifact:
    require(attributes, no_groups)
    answers = {f"back on day {day}": came_back(log, day) for day in (1, 7)}
    answers |= {"left in the past": question.labels.set_index("player")["label"]} if predictor else {}
    answers |= {"expected to leave": current["prediction"]} if predictor else {}
    table = pd.DataFrame(break_down(answers))
    caption = f"Retention and risk by group, with 95% intervals. A dash stands for fewer than {fewest} players."
    artifact.table(table, caption, shares=answers)

with study.artifact("players_groups_segments") as artifact:
    require(attributes and model, no_groups if model else why_not)
    answers = {f"segment {number}": members["segment"] == number for number in about.index}
    caption = "The share of each group in each segment, with 95% intervals."
    artifact.table(pd.DataFrame(break_down(answers)).drop(columns="players"), caption, shares=answers)

if attributes:
    text = ["Where two intervals overlap widely, the groups may not differ. Smaller groups are pooled as “(others)”."]
    page.section("Groups of players", None, text, ["players_groups", "players_groups_segments"], "body")
elif len(names := log.attributes().columns):
    page.section("Groups of players", f"Of {listing(names)}, none has two groups of {fewest} players.", [], [], "body")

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
study.say(*(section["finding"] for section in page.sections if section["finding"] and not section["place"]))
