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
# # 6. Do the claims hold?
#
# **Which of the two papers' claims hold on this log, once each has a control and an interval?**
#
# The authors' data is private, and their models are far larger than the default ones here. So a verdict is about this
# log and this profile, and never about their own runs. Writes `claims` and three tables of the evidence. Run alone, it
# first trains what it needs of notebooks 03 and 05. See [how long it takes](../docs/performance.md#run-times).

# %%
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
from joblib import Parallel, delayed
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_samples
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from paperkit.analysis.disorder import disorder_by_player, event_clock
from paperkit.analysis.embeddings import embed_players
from paperkit.analysis.estimates import Estimate, Interval, Population, Scored, seed_spread
from paperkit.analysis.intervals import geometric_distance, rand_index, share
from paperkit.analysis.metrics import curves, final_metrics
from paperkit.analysis.run_scores import session_score, token_score
from paperkit.analysis.segments import event_counts
from paperkit.analysis.verdicts import FAILS, VERDICTS, Claims
from paperkit.errors import Unsupported, counted, require
from paperkit.events.labels import classify, session_counts
from paperkit.study import Study
from paperkit.tokenizers.text import Role
from paperkit.training.runs import train_all

# %% tags=["parameters"]
# For your own log, give the path of its file or folder, as in: data = "~/exports/events.csv"
data = os.environ.get("PAPERKIT_DATA", "simulated")  # or herocoli, dodge-the-mud or powerwash, which are downloaded
profile = os.environ.get("PAPERKIT_PROFILE", "laptop")  # smoke (a quick check), laptop, gpu, paper, or your own .toml
settings = {}  # how to read the log, such as {"player": "uid", "timezone": "Europe/Berlin"}

# %% [markdown]
# ## How a verdict is reached
#
# Each claim gets one measure and one threshold, the same for every log. A measure is uncertain for two reasons: other
# players could have been drawn, and other seeds. We estimate the first with a **bootstrap**, which resamples the
# players many times, and the second from the spread over seeds. The 95% interval adds the two variances. Two models are
# compared on the same resamples (a *paired* interval), which cancels the luck that they share.
#
# The claim **holds** if the whole interval lies on its side of the threshold, **does not hold** if the whole lies on
# the other, and is otherwise **inconclusive**. If either model's loss fell by more in the last fifth of training than
# the two differ, the row also says **still improving**: with longer training, the verdict might change.
#
# Each `with claims.test(...)` block below adds one row to the table at the end, and shows nothing itself. So does
# `claims.control(...)`, for a test of our own that is no sentence of the paper. The two kinds are tallied apart.

# %%
study = Study(data, profile, settings, notebook="06_claims")
threadpool_limits(1)  # threads that share one t-SNE wait for each other, and badly so on a busy machine
claims = Claims()
P2V, SF = "player2vec", "Behavior Structformer"
study.say(study.source("player2vec", "structformer"))

# %% [markdown]
# ## What player2vec says about its log
#
# Notebook 01 drew a geometric law over two histograms. To put a number on "roughly geometric" we take the
# Kolmogorov–Smirnov distance: the widest gap between the observed distribution function and that of the law.

# %%
log = study.log("player2vec")
everyone = Population(log.players["player"])


def over_players(players, score):
    return everyone.estimate([Scored(everyone.places(players), score)])


for words, rows, column in (
    ("Session lengths are roughly geometric", log.sessions(), "events"),
    ("Sessions per player are roughly geometric", log.players, "sessions"),
):
    with claims.test(P2V, "3.1", words) as claim:
        require(rows[column].n_unique() > 1, f"The number of {column} never varies.")
        distance = over_players(rows["player"], geometric_distance(rows[column].to_numpy()))
        claim.below(0.1, distance, "Kolmogorov–Smirnov distance from the geometric law of the same mean")

# %% [markdown]
# The paper makes three more statements about its log: that event types are imbalanced, that its preprocessing drops
# most fields, and that events arrive out of order.

# %%
with claims.test(P2V, "3.1", "Some event types are far commoner than others") as claim:
    counts = event_counts(log)
    require(counts.shape[1] > 2, "The log has fewer than three event types.")
    matrix = counts.to_numpy()
    ratio = over_players(counts.index, lambda weights: (weights @ matrix).max() / max(1, np.median(weights @ matrix)))
    claim.above(2, ratio, "Count of the commonest event type over that of the median one")

with claims.test(P2V, "3.2", "Preprocessing removes over 90% of an event's fields") as claim:
    require(log.description.fields, "The paper's step needs a studio's own list of fields to keep. None is given.")
    removed = 1 - log.report["fields_per_event"]["kept"] / log.report["fields_per_event"]["raw"]
    claim.above(0.9, Interval(removed, removed, removed), "Share of the fields removed, over all retained events")

with claims.test(P2V, "3.2", "Over 1% of events arrive out of order") as claim:
    require(clock := event_clock(log), "The log has no second clock to check its order against.")
    own = disorder_by_player(log, clock).filter(pl.col("pairs") > 0)
    pairs, inverted = own["pairs"].to_numpy(), own["inverted"].to_numpy()
    disorder = over_players(own["player"], lambda weights: (weights @ inverted) / (weights @ pairs))
    claim.above(0.01, disorder, "Share of neighbouring events that the second clock puts the other way round")

# %% [markdown]
# ## Is a larger language model better?
#
# We compare the smallest and the largest model of notebook 03 by validation cross-entropy. Event and field names follow
# from the schema, so we ask again on the tokens that are values. Overfitting shows as a gap between validation and
# training loss. Any model has some gap, because the players differ, so we ask whether the largest one's is wider.

# %%
text = study.profile.player2vec
documents = text.prepare(log)
sizes = next(iter(text.sizes)), text.largest
both = train_all(text.spec(documents, size, seed) for size in sizes for seed in text.seeds)
small, large = ([run for run in both if run.spec.name == size] for size in sizes)
compared = f"{small[0].spec.model} minus {large[0].spec.model}"

for words, role in (("better", None), ("value tokens better", Role.VALUE)):
    with claims.test(P2V, "4.1", f"A larger player2vec fits {words}", is_ours=role is not None) as claim:
        gain = token_score(small, "loss", role) - token_score(large, "loss", role)
        claim.above(0, gain, f"Validation cross-entropy{' on values' * (role is not None)}, {compared}")
        claim.compares(small, large)

with claims.test(P2V, "4.1", "The larger player2vec does not overfit") as claim:
    gaps = [token_score(runs, "loss").paired_minus(token_score(runs, "loss", split="fit")) for runs in (large, small)]
    claim.below(0.05, gaps[0] - gaps[1], "Gap between validation and training cross-entropy, largest minus smallest")

# %% [markdown]
# ## Are the clusters real?
#
# For each seed we run the paper's recipe twice, each time on a random three quarters of the players. The two
# clusterings should agree on the players that they share, the clusters should lie apart in the embedding and not only
# on the map, and on the simulator they should match the personas. Notebook 04's event mean, an untrained encoder and
# plain event counts go through the same steps, as controls. First we collect those vectors.

# %%
mapped = log.sample(players=text.map_players)
resampled = mapped.sample(players=text.resampled_players)
players = pd.Index(resampled.players["player"].to_list())
personas = None if (truth := study.truth("player2vec")) is None else truth.to_pandas().set_index("player")["persona"]
TRAINED, UNTRAINED, COUNTS, MEAN = "Trained encoder", "Untrained encoder", "Event counts", "event mean"


def encoded(trained, pooling, run):
    stored = mapped if run is large[0] else resampled  # notebook 04 has embedded the first seed's
    return embed_players(run, stored.players["player"].to_list(), trained, pooling).loc[players]


vectors = {
    TRAINED: partial(encoded, True, "max"),
    UNTRAINED: partial(encoded, False, "max"),
    f"{TRAINED}, {MEAN}": partial(encoded, True, MEAN),
    f"{UNTRAINED}, {MEAN}": partial(encoded, False, MEAN),
    COUNTS: lambda run: np.log1p(event_counts(resampled)),
}


# %% [markdown]
# The clustering is that of notebook 04: PCA, then t-SNE, then a Gaussian mixture.


# %%
def cluster(vectors, rng):
    """Notebook 04's recipe on a random three quarters: each player's cluster, and the principal components."""
    some = vectors.dropna().sample(frac=0.75, random_state=rng)
    k = min(text.clusters, len(some.round(4).drop_duplicates()) // 10)
    require(k >= 2, "Clusters need at least 20 players whose vectors differ.")
    components = PCA(min(text.components, *some.shape), svd_solver="full").fit_transform(some)
    start = "pca" if components.shape[1] > 1 else "random"
    plane = TSNE(perplexity=min(30, (len(some) - 1) / 3), init=start, random_state=0).fit_transform(components)
    clusters = GaussianMixture(k, n_init=3, random_state=0).fit_predict(plane.astype(np.float64))
    require(np.ptp(clusters), "The mixture put every player in one cluster.")
    return pd.Series(clusters, some.index), components


# %% [markdown]
# Each seed then gets up to four scores. **Stability** is the adjusted Rand index between the two clusterings, with 1
# for the same clusters and 0 for chance. **Separation** is the silhouette in PCA space. On the simulator we add the
# agreement with the true personas, and the accuracy of a linear probe that is trained to find them.


# %%
def examine(found, seed):
    """One seed's scores of one kind of vector: each measure's players and score. Or why there are none."""
    try:
        rng = np.random.default_rng(seed)
        (first, components), (second, _) = cluster(found, rng), cluster(found, rng)
    except Unsupported as reason:
        return reason
    shared = first.index.intersection(second.index)
    scores = {
        "stability": (shared, rand_index(first[shared], second[shared])),
        "separation": (first.index, share(silhouette_samples(components, first))),
    }
    if personas is not None:
        known, probe = personas[found.index], make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
        hits = cross_val_predict(probe, found, known, cv=KFold(5, shuffle=True, random_state=0)) == known.to_numpy()
        scores["personas"] = first.index, rand_index(first, known[first.index])
        scores["probe"] = found.index, share(hits)
    return scores


trials = [(name, run) for name in vectors for run in large]
jobs = [delayed(examine)(vectors[name](run), run.spec.seed) for name, run in trials]
examined = Parallel(-1 if len(players) > 500 else 1, max_nbytes=None)(jobs)  # as in notebook 04


# %% jupyter={"source_hidden": true}
# Join the seeds into one estimate a measure
@cache
def judged(name):
    scores = defaultdict(list)
    for found in (found for (own, _), found in zip(trials, examined, strict=True) if own == name):
        require(not isinstance(found, Unsupported), str(found))
        for measure, (whose, score) in found.items():
            scores[measure].append(Scored(everyone.places(whose), score))
    return {measure: everyone.estimate(seeds, most=1) for measure, seeds in scores.items()}


def beside(measure, *controls):
    values = []
    for name in controls:
        with suppress(Unsupported):
            values.append(f"{name.lower()}: {judged(name)[measure].value:z.3f}")
    return f" ({'; '.join(values)})" if values else ""


# %% [markdown]
# Four claims are about the clusters by themselves, and compare a score with a fixed threshold.

# %%
NO_PERSONAS = "Only the simulator knows its players' true personas."
RAND, APART = "Adjusted Rand index with the personas", "Silhouette in PCA space"
WITH_MEAN, UNTRAINED_MEAN = f"{TRAINED}, {MEAN}", f"{UNTRAINED}, {MEAN}"
for words, name, measure, threshold, what in (
    ("The clusters come back in a resample", TRAINED, "stability", 0.65, "Adjusted Rand index between two resamples"),
    ("The clusters lie apart in the embedding itself", TRAINED, "separation", 0.25, APART),
    ("The event mean's clusters lie apart in the embedding itself", WITH_MEAN, "separation", 0.25, APART),
    ("The clusters match known segments", TRAINED, "personas", 0.05, RAND),
):
    with claims.test(P2V, "4.2", words, is_ours=measure == "stability" or name != TRAINED) as claim:
        require(measure != "personas" or personas is not None, NO_PERSONAS)
        untrained = UNTRAINED if name == TRAINED else UNTRAINED_MEAN
        claim.above(threshold, judged(name)[measure], what + beside(measure, untrained, COUNTS))

# %% [markdown]
# Passing a threshold does not show that training helped. These claims compare the embedding with its controls.

# %%
for words, better, worse, measure in (
    ("The clusters match known segments better than an untrained encoder's", TRAINED, UNTRAINED, "personas"),
    ("The clusters match known segments better than those of event counts", TRAINED, COUNTS, "personas"),
    ("The event mean's clusters match them better than the maximum's", WITH_MEAN, TRAINED, "personas"),
    ("The event mean's clusters match them better than those of event counts", WITH_MEAN, COUNTS, "personas"),
    ("Training helps the event mean's clusters to match them", WITH_MEAN, UNTRAINED_MEAN, "personas"),
    ("Training helps a linear probe of the event mean to find them", WITH_MEAN, UNTRAINED_MEAN, "probe"),
):
    with claims.control(P2V, "4.2", words) as claim:
        require(personas is not None, NO_PERSONAS)
        what = RAND if measure == "personas" else "Accuracy on the personas"
        gain = judged(better)[measure] - judged(worse)[measure]
        claim.above(0, gain, f"{what}, {better.lower()} minus {worse.lower()}")

# %% [markdown]
# The scores behind those verdicts:

# %% jupyter={"source_hidden": true}
# The table of cluster scores
with study.artifact("claims_clusters", text) as artifact:
    judged(TRAINED)
    rows = {name: {} for name in vectors}
    for name, row in rows.items():
        with suppress(Unsupported):
            row |= {key: value for measure, e in judged(name).items() for key, value in e.columns(measure).items()}
    caption = (
        f"player2vec's clusters, on three quarters of {len(players):,} players, at {large[0].spec.model}. Stability is "
        "the adjusted Rand index between two such samples, and separation the silhouette in PCA space. "
        + "Personas is the index with the true personas, and probe a linear model's accuracy on them. "
        * (personas is not None)
        + "An encoder is max-pooled unless its row says otherwise. Intervals are 95%, over players and "
        f"{counted(len(large), 'seed')}."
    )
    artifact.table(pd.DataFrame([{"model": name, **row} for name, row in rows.items()]), caption, large)

# %% [markdown]
# ## Structformer and its controls
#
# We compare the models that lead each family in the paper's Table 2, Structformer-Small and MLP-Small, so that none is
# picked by our own validation scores. The measure is AUROC, which needs no balanced classes. Five controls are new:
#
# - **Fields:** LightGBM also gets aggregates of every field, which are as blind to order as its counts.
# - **Length:** the MLP is also told the number of events, which its mean hides.
# - **Shuffled:** Structformer reads the same events in random order, in training and in scoring. The time since the
#   previous event would give the true order away, so those gaps are shuffled apart from the events.
# - **Later:** the label counts only the sessions that follow this one, which is what "in the future" would mean.
# - **Leaked:** half of the validation players' sessions are trained on, as a split by session would allow.

# %%
recipe = study.profile.structformer
sessions = recipe.prepare(study.log("structformer"))
SMALL, MLP, TREES = "Structformer-Small", "MLP-Small", "LightGBM"
with_length = {name: replace(shape, length=True) for name, shape in recipe.networks.items() if name == MLP}
variants = {model: (recipe, model, "binary", {}) for model in recipe.models("binary")} | {
    "LightGBM, fields": (replace(recipe, trees=replace(recipe.trees, fields=True)), TREES, "binary", {}),
    f"{MLP}, length": (replace(recipe, networks=with_length), MLP, "binary", {}),
    f"{SMALL}, shuffled": (recipe, SMALL, "binary", {"shuffled": True}),
    f"{SMALL}, later": (replace(recipe, counting="later"), SMALL, "binary", {}),
    f"{SMALL}, leaked": (recipe, SMALL, "binary", {"leaked": 0.5}),
    **{f"{model}, four classes": (recipe, model, "multiclass", {}) for model in (MLP, SMALL)},
}


def specs(name):
    require(name in variants, f"The recipe has no {name}.")
    variant, model, task, changes = variants[name]
    objective = replace(variant.objective(sessions, task), **changes)
    return [variant.spec(sessions, objective, model, seed) for seed in recipe.seeds]


# %% [markdown]
# The paper's own models are already stored by notebook 05, so only the controls train here.

# %%
possible = []
for name in variants:
    with suppress(Unsupported):  # each claim that needs this variant will say why
        possible += specs(name)
finished = train_all(possible)


@cache
def runs(name):
    return train_all(specs(name))


@cache
def score(name):
    return session_score(runs(name))


# %% [markdown]
# ### Does one session tell?
#
# AUROC is the chance that a model ranks a random session of the high class above one of the low class, so 0.5 is
# guessing. We also test two choices that the paper leaves open: how to split, and how to take the median.

# %%
for words, name in (
    ("A session's event counts go with engagement", TREES),
    ("One session predicts engagement", SMALL),
    ("One session predicts the later sessions alone", f"{SMALL}, later"),
):
    with claims.test(SF, "3.3", words, is_ours=name.endswith("later")) as claim:
        claim.above(0.5, score(name), f"AUROC of {name}")

with claims.control(SF, "3.1", "A split by session would not raise the score") as claim:
    leaked = f"{SMALL}, leaked"
    gain = score(leaked) - session_score(runs(SMALL), among=runs(leaked)[0])
    measure = "AUROC on the same sessions, with other sessions of their players in training minus without"
    claim.below(0.01, gain, measure)

with claims.control(SF, "3.3", "The median over players gives balanced classes") as claim:
    require(cuts := replace(recipe, weighting="players").cuts(sessions, "binary"), "Session counts never vary.")
    samples, theirs = sessions.tokens.samples, Population(study.log("structformer").players["player"])
    high = share(classify(session_counts(samples), list(cuts)))
    larger = theirs.estimate([Scored(theirs.places(samples["player"]), lambda w: max(high(w), 1 - high(w)))])
    claim.below(0.55, larger, "Share of all sessions in the larger class")

# %% [markdown]
# ### Which model, and why?
#
# The paper's trees lack both fields and order, and its MLP both length and order. So when Structformer wins, we cannot
# say which of these helped. Each control changes one of them. For depth against width we compare Small, which is deep
# and narrow, with Medium, which is shallow and wide.

# %%
for section, words, better, worse in (
    ("4.3", "The MLP beats LightGBM on event counts", MLP, TREES),
    ("4.3", "Structformer beats the MLP", SMALL, MLP),
    ("4.3", "Structformer beats the MLP with four classes", f"{SMALL}, four classes", f"{MLP}, four classes"),
    ("4.3", "Structformer beats an MLP that is given the length", SMALL, f"{MLP}, length"),
    ("4.2", "Fields add to event counts", "LightGBM, fields", TREES),
    ("4.1", "The order of events adds to their content", SMALL, f"{SMALL}, shuffled"),
    ("4.3", "Structformer beats trees that are given the fields", SMALL, "LightGBM, fields"),
    ("4.3", "Depth matters more than width", SMALL, "Structformer-Medium"),
    ("4.3", "The deepest model falls behind", "Structformer-Large", "Structformer-XLarge"),
):
    is_ours = any(name.endswith(("fields", "length", "shuffled")) for name in (better, worse))
    with claims.test(SF, section, words, is_ours) as claim:
        metric = "Accuracy" if "classes" in better else "AUROC"
        claim.above(0, score(better) - score(worse), f"{metric} of {better} minus {worse}")
        claim.compares(runs(better), runs(worse))

# %% [markdown]
# Three more claims are about training: the gain from a larger model, the spread over seeds, and when the loss levels
# off.

# %%
with claims.test(SF, "4.3", "More capacity does not always help") as claim:
    claim.below(0.01, score("Structformer-Large") - score(SMALL), f"AUROC of Structformer-Large minus {SMALL}")
    claim.compares(runs("Structformer-Large"), runs(SMALL))

with claims.test(SF, "4.3", "Seeds barely matter") as claim:
    steady = [name for name in recipe.networks if name != "Structformer-XLarge"]  # the paper's own exception
    spread = seed_spread([final_metrics(runs(name))["accuracy"] for name in steady])
    claim.below(0.01, spread, "Standard deviation of accuracy over seeds, pooled over all networks but XLarge")

with claims.test(SF, "4.3", "The loss levels off by the middle of training") as claim:
    history = curves(runs(SMALL))
    early = history[history["step"] <= history["step"].max() / 2]
    require(len(early) and len(recipe.seeds) > 1, "This needs several seeds, and a score from mid-training.")
    fall = early.groupby("seed")["val_loss"].min() - history.groupby("seed")["val_loss"].min()
    claim.below(0.01, Estimate.over_seeds(fall), f"Further fall in the validation loss of {SMALL}, over seeds alone")

# %% [markdown]
# The scores behind those verdicts:

# %% jupyter={"source_hidden": true}
# The table of session scores
with study.artifact("claims_sessions", recipe) as artifact:
    score(TREES)
    rows = []
    for name in (name for name in variants if not name.endswith(("four classes", "leaked", "later"))):
        with suppress(Unsupported):
            gain = {} if name == TREES else (score(name) - score(TREES)).columns("gain")
            rows.append({"model": name, "size": str(runs(name)[0].spec.model), **score(name).columns("auroc"), **gain})
    caption = (
        "Predicting high or low engagement from one session, with controls: trees that are given the fields, an MLP "
        "that is told the session's length, and Structformer on shuffled events. Gain is over LightGBM on event "
        f"counts. Intervals are 95%, over players and {counted(len(recipe.seeds), 'seed')}."
    )
    artifact.table(pd.DataFrame(rows), caption, finished)

# %% [markdown]
# ## The verdicts
#
# One row a claim, with what was measured, its interval and the verdict. The second table has the same as plain numbers.

# %%
table = claims.table()
assert len(table) >= 15 and set(table["verdict"]) <= set(VERDICTS)
with study.artifact("claims", text, recipe) as artifact:
    planted = study.is_simulated * (
        " The simulator plants the shapes of its log, its surplus fields, its disorder, the personas, and signal of "
        "engagement in counts, fields and order."
    )
    caption = (
        "The papers' claims in our words, and our controls, tested on this data and at this profile's model sizes. "
        f"That says nothing about the authors' own runs. Intervals are 95%, over players and seeds: {len(text.seeds)} "
        f"for player2vec, and {len(recipe.seeds)} for Structformer. A claim is inconclusive if its interval spans the "
        f"threshold.{planted}"
    )
    artifact.table(table, caption, [*both, *finished], columns=["claim", "source", "verdict", "measured", "interval"])

# %%
with study.artifact("claims_values", text, recipe) as artifact:
    caption = (
        "Each claim's measure with its 95% interval, and the side of the threshold on which the claim needs it. Still "
        "improving means that a model's loss fell by more in the last fifth of training than the two models differ."
    )
    artifact.table(claims.numbers(), caption, [*both, *finished])

# %% [markdown]
# ## Finding

# %%
tally = table["verdict"].value_counts()
failed = table.loc[table["verdict"] == FAILS, "claim"]
study.say(
    f"Of {len(table)} claims and controls: {'; '.join(f'{verdict}, {tally.get(verdict, 0)}' for verdict in VERDICTS)}.",
    *(f"Does not hold here: “{words}”." for words in failed),
)
