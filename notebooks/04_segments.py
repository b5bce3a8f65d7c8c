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
# # 4. Player segments
#
# **Do the embeddings sort players into kinds that a game designer would recognise?**
#
# Notebook 03's model gives a state for every token. Here we pool a player's states into one vector, their
# **embedding**, draw all the players on a map, and cluster them. Then we test whether the clusters mean anything.
#
# Follows player2vec §4.2. Writes its Figure 4, a table of the clusters, each player's cluster, maps from other
# poolings, and controls. Run alone, it first trains the model that it needs of notebook 03. See
# [how long it takes](../docs/performance.md#run-times).

# %%
import os
from contextlib import suppress

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score, r2_score, silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from paperkit.analysis import segments
from paperkit.analysis.embeddings import embed_by_pooling, embed_in_pieces, embed_log, embed_players
from paperkit.errors import Unsupported, require
from paperkit.players.tasks import earlier_and_later
from paperkit.report.table_files import save_by_player
from paperkit.report.theme import COLOURS, shorten, style
from paperkit.study import Study
from paperkit.tokenizers.text import CLS
from paperkit.training.runs import train

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## One vector a player
#
# We take the largest model of notebook 03, with its first seed. `train` finds it among the stored runs, or trains it.
# t-SNE is slow on many points, so the profile sets how many players are drawn for the map.

# %%
study = Study(data, profile, settings, notebook="04_segments")
threadpool_limits(1)  # threads that share one t-SNE wait for each other, and badly so on a busy machine
recipe = study.profile.player2vec
documents = recipe.prepare(study.log("player2vec"))
run = train(recipe.spec(documents, recipe.largest, recipe.seeds[0]))
log = study.log("player2vec").sample(players=recipe.map_players)
players = log.players["player"].to_list()

# %% [markdown]
# The paper's largest model reads a player's last 4,096 tokens at once. A model with a shorter context reads the same
# span one block at a time. We do that for one player, of typical activity. Nothing is masked now, and we keep the last
# layer's states in place of the predicted words.

# %%
model, player = run.model().cpu(), log.players.sort("events", "player")["player"][len(players) // 2]
_, encoded = documents.tokenizer.encode(log.select([player]).scan().collect())
size, count = model.block - 1, max(1, (run.spec.model.span or 0) // model.block)  # of the blocks, without their [CLS]
recent = torch.tensor(encoded["ids"][-size * count :]).long()
blocks = [torch.cat([torch.tensor([CLS]), part]) for part in recent.split(size)]
with torch.no_grad():
    states = torch.cat([model.encode(block, np.array([len(block)])) for block in blocks])  # (tokens, D)
print(f"{len(recent):,} tokens in {len(blocks)} blocks give states of shape {tuple(states.shape)}")

# %% [markdown]
# Players have different numbers of tokens, and clustering needs vectors of one length. The paper uses **max pooling**:
# for each of the $D$ dimensions, it keeps the largest value over all the tokens $t$.
#
# $$e_j = \max_t h_{t,j}$$

# %%
vector = states.max(dim=0).values  # (D,)
np.testing.assert_allclose(vector, embed_log(run, log.select([player])).iloc[0], atol=1e-3, rtol=1e-3)
print(f"{len(vector)} numbers, as the library finds too: {vector[:6].numpy().round(2)} …")

# %% [markdown]
# `embed_players` does this for everyone on the map, and stores the result.

# %%
embeddings = embed_players(run, players)
assert len(embeddings) == len(players)
embeddings.shape

# %% [markdown]
# A maximum says whether something ever happened, and not how often. It also grows with the length of a history. So we
# compare it with five other vectors:
#
# - **The event mean** is our own pooling. It joins two means: the last layer's states at the events' names, and the
#   first layer's states at the separators, which see how one event ended and which came next.
# - **An untrained encoder,** with each pooling, shows what training adds.
# - **Event counts** and **behaviour measures** (activity, shares of events, means of fields) need no model at all.

# %%
OURS, UNTRAINED, MEAN = recipe.largest, "Untrained encoder", "event mean"
ENCODED = {
    OURS: (True, "max"),
    UNTRAINED: (False, "max"),
    f"{OURS}, {MEAN}": (True, MEAN),
    f"{UNTRAINED}, {MEAN}": (False, MEAN),
}


def without_a_model(log):
    ranks = segments.percentiles(segments.behaviour_measures(log)).fillna(0.5)
    return {"Event counts": np.log1p(segments.event_counts(log)), "Behaviour measures": ranks}


representations = {name: embed_players(run, players, *how) for name, how in ENCODED.items()} | without_a_model(log)

# %% [markdown]
# ## PCA, t-SNE and a Gaussian mixture
#
# The paper goes from embeddings to clusters in three steps. PCA keeps the 50 directions in which players differ most.
# t-SNE places the players on a plane, so that those with similar vectors lie close together. A mixture of 8 Gaussians
# is then fitted to that map, and each player joins the most likely one.


# %%
def project(vectors):
    """The principal components, and their t-SNE map."""
    components = PCA(min(recipe.components, *vectors.shape), svd_solver="full").fit_transform(vectors)
    start = "pca" if components.shape[1] > 1 else "random"
    tsne = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), init=start, random_state=0)
    return components, tsne.fit_transform(components)


def cluster(points):
    labels = GaussianMixture(k, n_init=3, random_state=0).fit_predict(points.astype(np.float64))
    return segments.number_by_size(labels, embeddings.index)


# %% [markdown]
# We make a map for each kind of vector. A small log gets fewer clusters, so that there are ten distinct players for
# each.

# %%
distinct = len(embeddings.dropna().round(4).drop_duplicates())
k = min(recipe.clusters, distinct // 10)
measures = segments.behaviour_measures(log)
has_clusters = k >= 2 and not measures.columns.empty
why_not = f"Clusters need at least 20 players whose embeddings and behaviour differ, and {distinct} embeddings do."
if has_clusters:
    varied = {name: v for name, v in representations.items() if v.size and len(v.round(4).drop_duplicates()) >= k}
    cores = Parallel(-1 if len(players) > 500 else 1, max_nbytes=None)  # a map to a core, if that repays starting them
    maps = dict(zip(varied, cores(map(delayed(project), varied.values())), strict=True))
    components, plane = maps[OURS]
    clusters = cluster(plane)

# %% [markdown]
# ## What the clusters do
#
# The model never saw a summary of any player. We now compute some (activity, shares of events, means of fields), rank
# the players on each, and name a cluster after the two measures on which its mean rank lies furthest from the middle.
# Two clusters can get the same name, and the table's means then show how they differ.

# %% jupyter={"source_hidden": true}
# The table of clusters
with study.artifact("player2vec_segments", recipe) as artifact:
    require(has_clusters, why_not)
    names = segments.name_clusters(measures, clusters)
    telling = segments.telling_measures(measures, clusters, 8)
    means = measures[telling].groupby(clusters).mean()
    table = pd.concat([names, clusters.value_counts().rename("players"), means], axis=1)
    caption = (
        f"The clusters on the t-SNE map of {recipe.largest} ({run.spec.model}), with each one's mean on the measures "
        "that best set them apart. A share is of a player's events."
    )
    artifact.table(table.reset_index(), caption, [run], columns=["cluster", *table.columns[:7]])

# %% [markdown]
# Figure 4 shows the map, and below it how each cluster differs from the rest. On a t-SNE map only nearness means
# something: the axes, and the distances between islands, do not.


# %% jupyter={"source_hidden": true}
# Draw Figure 4
def draw_map(ax):
    for number, name in names.items():
        x, y = plane[clusters == number].T
        label = f"{number}: {', '.join(shorten(part, 38) for part in name.split(', '))} ({len(x):,})"
        ax.scatter(x, y, s=9, linewidths=0, label=label, **style(number - 1))
        badge = {"boxstyle": "circle", "facecolor": "white", "edgecolor": "0.3", "alpha": 0.9}
        ax.text(np.median(x), np.median(y), number, ha="center", va="center", fontweight="bold", bbox=badge)
    ax.set(title="(a) Players' embeddings", xlabel="t-SNE 1", ylabel="t-SNE 2", xticks=[], yticks=[])
    ax.legend(title="Cluster (players)", alignment="left", loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2.2)


def draw_profiles(panel, shares):
    axes = panel.subplots(-(-len(names) // 4), min(4, len(names)), sharex=True, sharey=True, squeeze=False)
    colours = ["#2166AC", "#A6CEE3", "#FDC98A", "#D55E00", "#DDDDDD"]
    for ax, number in zip(axes.flat, names.index, strict=False):
        shares.loc[number].plot.barh(stacked=True, color=colours, width=0.85, linewidth=0, legend=False, ax=ax)
        ax.set(title=f"Cluster {number}", ylabel=None, xlabel="Share of its players", xlim=(0, 1))
        ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        ax.minorticks_off()
        ax.set_yticks(range(len(telling)), [shorten(name, 34) for name in telling])
    axes[0, 0].invert_yaxis()
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    panel.suptitle("(b) Where each cluster's players stand among all players", fontsize="medium")
    panel.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)


with study.artifact("player2vec_fig4", recipe) as artifact:
    require(has_clusters, why_not)
    shares = segments.quarter_shares(measures[telling], clusters)
    figure = plt.figure(figsize=(11, 9))
    top, bottom = figure.subfigures(2)
    draw_map(top.subplots())
    draw_profiles(bottom, shares)
    points = pd.DataFrame({"panel": "a", "cluster": clusters, "x": plane[:, 0], "y": plane[:, 1]}).reset_index()
    caption = (
        f"(a) t-SNE of {len(players):,}{' randomly drawn' * log.is_view} players' embeddings from {recipe.largest} "
        f"({run.spec.model}), max-pooled, with a Gaussian mixture of {k} components"
        + (f" (too few players for {recipe.clusters})" if k < recipe.clusters else "")
        + ". "
        "(b) Behaviour measures by quartile; a typical cluster would show four equal parts."
    )
    artifact.figure(figure, pd.concat([points, shares.reset_index().assign(panel="b")]), caption, [run])

# %% [markdown]
# ## The players behind the points
#
# A map is easier to judge when you have seen some histories. From each of the four largest clusters we take the player
# nearest its centre, and that player's nearest neighbour on the map. Each row shows one player's latest events, with a
# gap between sessions. Do two neighbours look more alike than two players from different clusters? If not, the map is
# sorted by something that these rows hide, such as a field's value, and the names in Figure 4 hint at what.

# %%
examples = {}
for number in sorted(set(clusters))[:4] if has_clusters else ():
    centre = np.linalg.norm(plane - np.median(plane[clusters == number], axis=0), axis=1).argmin()
    nearest = np.linalg.norm(plane - plane[centre], axis=1).argsort(kind="stable")[:2]
    examples |= {f"{number}{letter}": place for letter, place in zip("ab", nearest, strict=True)}
histories = {name: log.select([players[place]]).scan().collect() for name, place in examples.items()}

# %% jupyter={"source_hidden": true}
# Draw their places on the map, and their histories
if has_clusters:
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), width_ratios=(1, 2))
    left.scatter(*plane.T, s=4, linewidths=0, color="0.8")
    for name, place in list(examples.items())[::2]:
        left.annotate(
            name[:-1], plane[place], ha="center", va="center", bbox={"boxstyle": "circle", "color": "k"}, c="w"
        )
    left.set(title="Where each pair lies", xticks=[], yticks=[])
    latest = pd.concat({name: h.select("session", "event").tail(150).to_pandas() for name, h in histories.items()})
    palette = dict(zip(latest["event"].value_counts().index, COLOURS, strict=False))
    for row, (_, own) in enumerate(latest.groupby(level=0, sort=False)):
        x = np.arange(len(own)) + 2 * (own["session"] - own["session"].min()).to_numpy()
        right.barh(row + row // 2 / 2, 1, 0.8, x, color=[palette.get(e, "0.8") for e in own["event"]], linewidth=0)
    labels = [f"{name}: {h.height:,} events in all" for name, h in histories.items()]
    right.set_yticks([row + row // 2 / 2 for row in range(len(labels))], labels)
    right.set(title="Their last 150 events", xticks=[])
    right.invert_yaxis()
    keys = [plt.Rectangle((0, 0), 1, 1, color=colour) for colour in (*palette.values(), "0.8")]
    right.legend(keys, [*(shorten(e, 22) for e in palette), "other"], loc="center left", bbox_to_anchor=(1, 0.5))
    plt.show()

# %% [markdown]
# ## A cluster for every player
#
# t-SNE cannot place a new point. So a player who is not on the map takes the vote of the nearest players who are, in
# PCA space. Players on the map show how often that vote agrees with the mixture.

# %%
by_player = study.using(recipe).folder / "players/player2vec_segments.csv"
by_player.unlink(missing_ok=True)
if has_clusters:
    reduce = PCA(min(components.shape[1], len(players) // 2), svd_solver="full")
    voter = make_pipeline(reduce, KNeighborsClassifier(10, weights="distance")).fit(embeddings, clusters)
    agreed = cross_val_score(voter, embeddings, clusters, cv=KFold(5, shuffle=True, random_state=0)).mean()
    everyone = study.log("player2vec")
    rest = embed_in_pieces(run, everyone.select(set(everyone.players["player"]) - set(players)))
    votes = [pd.DataFrame({"cluster": voter.predict(some), "on_map": False}, some.index) for some in rest]
    placed = pd.concat([clusters.to_frame().assign(on_map=True), *votes]).sort_index()
    save_by_player(placed, by_player)
    study.say(
        f"players/{by_player.name} has {len(placed):,} players, {len(placed) - len(players):,} of them placed by vote.",
        f"The vote agrees with the mixture for {agreed:.0%} of mapped players who are held out from it.",
    )

# %% [markdown]
# ## The same players, pooled in other ways
#
# The simulator gives each player a **persona**: a hidden style of play, such as how much they spend or socialise. The
# personas are named after the segments in the paper. The models never see them, so there the colours are the truth. On
# a real log they are each map's own clusters. A good embedding keeps each colour together.

# %%
truth = study.truth("player2vec")
personas = None if truth is None else truth.to_pandas().set_index("player").loc[players, "persona"]

# %% jupyter={"source_hidden": true}
# Draw a map for each kind of vector
with study.artifact("player2vec_poolings", recipe) as artifact:
    require(has_clusters, why_not)
    figure, axes = plt.subplots(2, 3, figsize=(11, 7))
    panels, points = dict(zip(representations, axes.T.flat, strict=True)), []
    for name, ax in panels.items():
        ax.set(title=f"{name}, max" if name in (OURS, UNTRAINED) else name, xticks=[], yticks=[])
        if name in maps:
            groups = cluster(maps[name][1]) if personas is None else personas
            points.append(pd.DataFrame(maps[name][1], columns=["x", "y"]).assign(map=name, group=groups.to_numpy()))
            for place, (group, rows) in enumerate(points[-1].groupby("group")):
                ax.scatter(rows["x"], rows["y"], s=6, linewidths=0, label=group, **style(place))
    if personas is not None:
        figure.legend(*panels[OURS].get_legend_handles_labels(), loc="outside upper center", ncols=4, markerscale=2.5)
    caption = (
        f"t-SNE of the same {len(players):,} players from each kind of vector. The first panel is the paper's recipe, "
        "and the event mean is our pooling over events. They are coloured by "
        f"{'the clusters of each map' if personas is None else 'true persona'}. The encoder is {run.spec.model}."
    )
    artifact.figure(figure, pd.concat(points), caption, [run])

# %% [markdown]
# ## Controls
#
# t-SNE draws islands even in noise, so a tidy map proves little. We also cluster the principal components themselves.
# The **silhouette** compares a player's distance to their own cluster with that to the next nearest. It runs from −1 to
# 1, with 0 for no separation. Where personas are known we add the adjusted Rand index (ARI), which is 0 for chance
# agreement and 1 for perfect.
#
# Clusters show only what dominates a vector. A **linear probe** shows what else is in it: a logistic regression learns
# the personas from four fifths of the players, and is scored on the rest, in turn.

# %%
folds = KFold(5, shuffle=True, random_state=0)


def persona_probe(vectors):
    search = GridSearchCV(LogisticRegression(max_iter=1000, tol=1e-3), {"C": [0.01, 0.1, 1]}, cv=KFold(3))
    return cross_val_score(make_pipeline(StandardScaler(), search), vectors, personas, cv=folds).mean()


def judge(components, plane):
    on_map, in_space = cluster(plane), cluster(components)
    scores = {
        "map_silhouette": silhouette_score(plane, on_map),
        "same_clusters_in_PCA_space": silhouette_score(components, on_map),
        "PCA_clusters_silhouette": silhouette_score(components, in_space),
    }
    if personas is not None:
        scores |= {"map_ARI": adjusted_rand_score(personas, on_map), "PCA_ARI": adjusted_rand_score(personas, in_space)}
    return scores


# %% [markdown]
# A real log has no personas, but it has a future. We cut each history at a pause near its middle, embed the earlier
# part, and let a ridge regression predict the player's rank on each behaviour measure of the later part. Only
# validation players take part, so the encoder has seen neither. The score is R², as a mean over the measures.


# %%
def later_play():
    """Each representation's score, and the number of players."""
    samples = documents.tokens.samples
    earlier, later = earlier_and_later(log.select(set(samples.filter(split="validation")["player"]) & set(players)))
    ranks = without_a_model(later)["Behaviour measures"]
    ranks = ranks.drop(columns=["sessions", "events per session"], errors="ignore")  # the cut gives these away
    require(ranks.size, "Later play never varies.")
    pooled = {trained: embed_by_pooling(run, earlier, trained) for trained in (True, False)}
    before = {name: pooled[trained][how] for name, (trained, how) in ENCODED.items()} | without_a_model(earlier)
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 11), alpha_per_target=True))
    guesses = {
        name: cross_val_predict(ridge, v.loc[ranks.index].astype(float), ranks, cv=folds)
        for name, v in before.items()
        if v.size and v.notna().all(axis=None)
    }
    return {name: r2_score(ranks, guess) for name, guess in guesses.items()}, len(ranks)


# %% [markdown]
# The table has a row for each kind of vector. The embedding has earned its training where it beats both the untrained
# encoder and the plain counts.

# %% jupyter={"source_hidden": true}
# The table of controls
with study.artifact("player2vec_controls", recipe) as artifact:
    require(has_clusters, why_not)
    controls = pd.DataFrame(
        {name: judge(*maps[name]) if name in maps else {} for name in representations}, dtype=float
    ).T
    caption = (
        f"player2vec's embedding against controls, with one seed at {run.spec.model}. An encoder is max-pooled unless "
        f"its row says otherwise. The first scores are silhouettes: of {k} clusters fitted on the t-SNE map, measured "
        "there and in PCA space, and of clusters fitted in PCA space."
    )
    if personas is not None:
        controls["persona_probe"] = pd.Series(cores(map(delayed(persona_probe), varied.values())), list(varied))
        commonest = personas.value_counts(normalize=True).max()
        caption += " ARI is the adjusted Rand index with the true personas, and the probe's score is a linear model's"
        caption += f" accuracy on them. The commonest persona has a share of {commonest:.3f}."
    with suppress(Unsupported):
        controls["later_play_r2"], probed = later_play()
        caption += f" R² is a linear model's, on the later play of {probed:,} validation players."
    caption += " A dash means too few distinct vectors." * bool(controls.isna().any(axis=None))
    artifact.table(controls.rename_axis("model").reset_index(), caption, [run])

# %% [markdown]
# ## Finding

# %%
SCORES = {
    "map_ARI": "Agreement of the map's clusters with the personas (ARI)",
    "persona_probe": "Accuracy of a linear probe of the personas",
    "later_play_r2": "R² of a linear probe of later play",
}
if has_clusters:
    ours = controls.loc[OURS]
    study.say(
        f"The largest of the {len(names)} clusters is marked by {names[1]}. The clusters' silhouette is",
        f"{ours['map_silhouette']:.2f} on the map and {ours['same_clusters_in_PCA_space']:.2f} in PCA space.",
    )
    for column in controls.columns.intersection(list(SCORES)):
        maximum, random, mean, untrained, counts, described = controls[column]
        study.say(
            f"{SCORES[column]}: {maximum:.2f} with max pooling and {mean:.2f} with the event mean, for which an",
            f"untrained encoder has {untrained:.2f}. Event counts have {counts:.2f}, and the measures {described:.2f}.",
            f"So here the paper's embedding {'beats' if maximum > max(random, counts) else 'does not beat'}",
            "both its untrained encoder and plain counts.",
        )
else:
    study.say(why_not)

# %% [markdown]
# ## Things to try
#
# **1. Another pooling.** Paste this into a new cell. Do the mean and `[CLS]` give the same clusters as the maximum? An
# adjusted Rand index of 1 would mean that they do.
#
# ```python
# for pooling in ("mean", "[CLS]"):
#     _, other_plane = project(embed_players(run, players, pooling=pooling))
#     print(pooling, round(adjusted_rand_score(clusters, cluster(other_plane)), 2))
# ```
#
# **2. How much of the map is chance?** Run t-SNE from another start, on the same vectors.
#
# ```python
# other_plane = TSNE(init="random", random_state=1).fit_transform(components)
# adjusted_rand_score(clusters, cluster(other_plane))
# ```
#
# **3. Four clusters.** Replace the line that opens the study, near the top, and run all cells. Nothing trains again,
# and the figures go to a folder of their own.
#
# ```python
# study = Study(data, profile, settings, notebook="04_segments").with_settings({"player2vec.clusters": 4})
# ```
