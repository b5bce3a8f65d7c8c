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
# # 1. Events and sessions
#
# **What does a game's event log look like?** Both papers start from one: a row for everything that a player does,
# with fields that differ from event to event.
#
# - Wang and others, *player2vec: A Language Modeling Approach to Understand Player Behavior in Games*
#   ([arXiv:2404.04234](https://arxiv.org/abs/2404.04234)). Notebooks 02 to 04 follow it.
# - Smirnov and Polisi, *Behavior Structformer: Learning Players Representations with Structured Tokenization*.
#   Notebooks 02 and 05 follow it.
#
# Notebook 06 tests both papers' claims, and 11 to 16 go beyond them. Each runs alone. Each has two files, `.ipynb` and
# `.py`: edit either, and `make` runs your edit. JupyterLab keeps the two in step.
#
# Follows player2vec §3.1. Writes its Figures 1 and 2. See [how long it takes](../docs/performance.md#run-times).

# %%
import json
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import seaborn as sns

from paperkit.analysis.disorder import clock_disorder
from paperkit.errors import counted, require
from paperkit.report.theme import COLOURS, card, shorten, wrap
from paperkit.study import Study

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## The log
#
# Every notebook opens a **study**: a data set, and a **profile** that says how much to compute. The papers' own logs
# are private, so the default data comes from our simulator of a mobile puzzle game. The cell above says how to use
# yours.
#
# The simulator gives each player a **persona**, a hidden style of play. It also ties how long they stay to their
# events' counts, values and order, so there is something to find. It makes a population for each paper, since their
# logs differ: fewer players with many sessions here, and many players with a few each for Structformer. A real log
# serves both.
#
# A log has a row for each event, with a player, a time, the event's type, and that type's fields. Displaying it shows
# what was read. Every row of the source is either kept or counted under a reason, and every field gets a kind. Numbers,
# categories and lists reach the models. A second clock, such as the phone's own, is kept only to check the order.

# %%
study = Study(data, profile, settings, notebook="01_events")
log = study.log("player2vec")
study.say(study.source("player2vec"))
log

# %% [markdown]
# ## Sessions
#
# Both papers group events into **sessions**, or sittings. A session ends when a player has been inactive for 15
# minutes, or as `settings = {"session_gap": "30m"}` says for a log of yours. To look at some, we pick a player with
# about three sessions of about 16 events.

# %%
sessions = log.sessions()
assert sessions["events"].sum() == log.players["events"].sum()

fit = (pl.col("sessions") - 3).abs() + (pl.col("events") / pl.col("sessions") / 16).log().abs()
player = log.players.sort(fit, "player")["player"][0]
history = log.select([player]).scan().filter(pl.col("session") < 3).collect()
shown = history.filter(pl.int_range(pl.len()).over("session") < 24)

# %% [markdown]
# Figure 1 draws those sessions, and opens the first session's fullest event to show its fields.

# %% jupyter={"source_hidden": true}
# Draw Figure 1
filled = shown.filter(session=0).select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
circled = len(filled) - 1 - filled.reverse().arg_max()
opened = shown.row(circled, named=True)
unshown = ("player", "row", "session")  # an id can be a phone number
record = {key: value for key, value in opened.items() if value is not None and key not in unshown}
record_lines = [shorten(json.dumps({k: v}, default=str, ensure_ascii=False)[1:-1], 100) for k, v in record.items()]

strip = shown.select("session", "event", pl.col("time").dt.strftime("%Y-%m-%d %H:%M:%S")).to_pandas()
strip["place"] = strip.groupby("session").cumcount() + 1
common = strip["event"].value_counts().index[:8]
palette = {**dict(zip(common, COLOURS, strict=False)), "other events": "0.75"}
strip["colour_by"] = strip["event"].where(strip["event"].isin(common), "other events")

with study.artifact("player2vec_fig1") as artifact:
    figure, (top, bottom) = plt.subplots(2, figsize=(9, 4.8), height_ratios=(3, 2))
    kinds = [kind for kind in palette if kind in set(strip["colour_by"])]
    by_kind = {"hue": "colour_by", "style": "colour_by", "hue_order": kinds, "style_order": kinds}
    sns.scatterplot(x="place", y="session", data=strip, palette=palette, s=170, ax=top, **by_kind)
    top.legend(top.get_lines()[-len(kinds) :], [shorten(k, 24) for k in kinds], loc=(1.01, 0), markerscale=0.7)
    spans = sessions.filter(pl.col("player") == player).head(3)
    labels = [f"Session {s + 1}\n{start:%d %b %H:%M}\n{counted(n, 'event')}" for _, s, start, _, n in spans.rows()]
    top.set_yticks(range(spans.height), labels)
    top.set(xlabel="Place in the session (up to 24 shown)", ylabel=None, ylim=(spans.height - 0.5, -0.6), xlim=(0, 25))
    top.scatter(circled + 1, 0, s=480, facecolors="none", edgecolors="black")
    card(bottom, f"The circled event: {shorten(opened['event'], 40)}", wrap(record_lines, 104, 11))
    gap = f"{log.description.gap.total_seconds() / 60:g} minutes"
    caption = f"One player's events, grouped into sessions by gaps of {gap}, with one event opened. Times are UTC."
    artifact.figure(figure, strip.drop(columns="colour_by").assign(session=strip["session"] + 1), caption)

# %% [markdown]
# ## How long, how often, and what
#
# The paper finds that session lengths and activity are roughly geometric, and that some events are far commoner than
# others. A geometric law is fixed by its mean $1/p$, with $P(X > k) = (1-p)^k$, so we can draw it over each histogram.
# It is what you get if a player stops after each event with the same chance $p$, however long they have played.


# %%
def histogram(values, panel):
    """Shares up to the 99th percentile, in whole-number bins, beside the geometric law of the same mean."""
    top = int(np.quantile(values, 0.99))
    edges = np.arange(0, top + (width := -(-top // 40)), width)
    observed = np.histogram(values, edges + 0.5)[0] / len(values)
    geometric = -np.diff((1 - 1 / values.mean()) ** edges)
    bins = {"panel": panel, "from": edges[:-1] + 1, "to": edges[1:]}
    return pd.DataFrame(bins | {"share": observed, "geometric": geometric})


lengths = histogram(sessions["events"].to_numpy(), "a")
activity = histogram(log.players["sessions"].to_numpy(), "b")
counts = log.scan().group_by("event").len().sort(["len", "event"], descending=[True, False]).collect().to_pandas()
mix = counts.assign(panel="c", share=counts["len"] / counts["len"].sum()).drop(columns="len")

# %% [markdown]
# Where the bars follow the line, the law fits. Notebook 06 puts a number on that. The imbalance in the third panel
# matters later, because a model can score well by predicting only the commonest events.

# %% jupyter={"source_hidden": true}
# Draw Figure 2
with study.artifact("player2vec_fig2") as artifact:
    require(log.players.height >= 10, "Distributions over fewer than 10 players would say little.")
    figure, (a, b, c) = plt.subplots(1, 3, figsize=(11, 3.4))
    for ax, bins in ((a, lengths), (b, activity)):
        centres = (bins["from"] + bins["to"]) / 2
        ax.bar(centres, bins["share"], width=bins["to"] - bins["from"] + 1, label="Observed")
        ax.plot(centres, bins["geometric"], ".-", color=COLOURS[1], label="Geometric, same mean")
        ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        ax.legend()
    a.set(title="(a) Session length", xlabel="Events in a session", ylabel="Share of sessions")
    b.set(title="(b) Player activity", xlabel="Sessions of a player", ylabel="Share of players")
    commonest = mix.head(15)
    c.barh(commonest.index, commonest["share"], tick_label=[shorten(name, 22) for name in commonest["event"]])
    c.set(title="(c) Event types", xlabel="Share of events", ylim=(max(len(commonest), 6) - 0.4, -0.6))
    if len(mix) == 1:
        c.text(0.5, 0.5, "This log has one event type.", ha="center", transform=c.transAxes)
    caption = (
        "(a) Events in a session and (b) sessions of a player, up to the 99th percentile, beside a geometric law. "
        f"(c) The commonest {len(commonest)} of {len(mix)} event types."
    )
    artifact.figure(figure, pd.concat([lengths, activity, mix]), caption)

# %% [markdown]
# ## Ordering noise
#
# A phone that is offline sends its events late, out of order or with no time. Both papers' models read events in order,
# so this is noise in their input. The paper keeps it, and so do we. Where a log has a second clock, we can measure how
# often that disagrees about the order of two neighbouring events. (The summary at the top counted something else: rows
# of the file that are not sorted by its own time.) Notebook 12 measures what the noise costs.

# %%
disorder = clock_disorder(log)
disorder

# %% [markdown]
# ## Finding

# %%
study.say(
    f"The {log.players.height:,} players have {log.players['sessions'].mean():.1f} sessions each, of",
    f"{sessions['events'].mean():.1f} events on average and {sessions['events'].median():.0f} at the median.",
    f"The commonest event type, {mix['event'].iloc[0]}, makes up {mix['share'].iloc[0]:.0%} of events.",
    f"{log.report['events_without_time']:,} events of the source had no time, and stand beside their neighbouring row.",
    *(
        f"By {row.clock}, {row.out_of_order:.1%} of neighbouring events are out of order."
        for row in disorder.itertuples()
    ),
)
