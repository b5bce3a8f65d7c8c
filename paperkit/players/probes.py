"""Probes of any embedding, with the same base learners and projections that `PlayerModel`'s own gets."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import polars as pl
from sklearn.preprocessing import normalize

from paperkit.events.log import EventLog
from paperkit.events.splits import split_players
from paperkit.players.embedding.lda import Projection, choose_projection, pair_weights
from paperkit.players.encoders import HELD_OUT
from paperkit.players.labels.targets import Target
from paperkit.players.prediction.features import Features
from paperkit.players.prediction.learners import FoldData, Learner, Linear, Trees
from paperkit.players.prediction.linear import ArcsinhScaler
from paperkit.players.prediction.stacking import Blender, stratified_folds
from paperkit.players.tasks import earlier_and_later
from paperkit.tokenizers.arrays import TokenArrays

Embed = Callable[[EventLog], pd.DataFrame]


def probe(
    vectors: pd.DataFrame, labels: pd.Series, asked: pd.Index, seed: int = 0, *, only_linear: bool = False
) -> pd.Series:
    """The probability of 1 for the `asked` players, from linear, kernel and tree models of the labelled vectors."""
    scaler = ArcsinhScaler.fit(vectors.loc[labels.index].to_numpy(np.float32))

    def features(players: pd.Index) -> Features:
        nothing = TokenArrays(pl.DataFrame(), np.zeros(1), {})
        return Features(pd.DataFrame(index=players), scaler(vectors.loc[players].to_numpy(np.float32)), nothing)

    target, truth, known = Target("binary", [0, 1]), labels.to_numpy(), features(labels.index)
    data = FoldData(known, truth, 2, stratified_folds(labels.index, truth, seed), seed)
    members: dict[str, Learner] = {"linear": Linear.fit("embeddings", data)}
    if only_linear:  # a blend of one learner would only rescale it
        return pd.Series(target.expected(members["linear"].outputs(features(asked)).mean(axis=0)), asked)
    members |= {"trees": Trees.fit("embeddings", data), "kernel": Linear.fit("embeddings", data, kernel=True)}
    blender = Blender.fit(
        {name: data.out_of_fold(learner.outputs(known)) for name, learner in members.items()}, target, truth
    )
    outputs = {name: learner.outputs(features(asked)).mean(axis=0) for name, learner in members.items()}
    return pd.Series(target.expected(blender(outputs)), asked)


def clock_measures(history: EventLog, labels: pd.DataFrame) -> pd.DataFrame:
    """How much and how lately each player has played, which neither paper's model can see."""
    table = history.spans().join(history.players, on="player").to_pandas().merge(labels, on="player")
    days = {f"days since {end}": (table["cutoff"] - table[end]) / pd.Timedelta(days=1) for end in ("first", "last")}
    return table.assign(**days).set_index("player")[["events", "sessions", *days]]


def standardised(embed: Embed, log: EventLog) -> Embed:
    """Each dimension centred and scaled on `log`. Without that, every cosine is near 1."""
    return _projected(embed, Projection.standardising(embed(log).to_numpy(), 1e-3))


def lda_projected(embed: Embed, log: EventLog) -> Embed:
    """Projected by LDA on the two halves of each history in `log`, as `PlayerModel`'s views are."""
    early, late = map(embed, parts := earlier_and_later(log))
    sizes = (part.players.to_pandas().set_index("player")["events"][early.index].to_numpy() for part in parts)
    splits = split_players(pl.Series(early.index.to_list()), 0.0, HELD_OUT)
    pairs, held_out = (early.to_numpy(), late.loc[early.index].to_numpy()), (splits["split"] == "tune").to_numpy()
    return _projected(embed, choose_projection(pairs, pair_weights(*sizes), held_out, 64, 1e-3, is_learnt=False)[0])


def _projected(embed: Embed, projection: Projection) -> Embed:
    return lambda log: pd.DataFrame(projection((vectors := embed(log)).to_numpy()), vectors.index)


def retrieval_ranks(earlier: pd.DataFrame, later: pd.DataFrame) -> pd.Series:
    """Where each later part finds its own earlier part among all, by cosine. 1 is first, and a tie counts against."""
    known, asked, ranks = normalize(earlier), normalize(later.loc[earlier.index]), []
    for rows in np.array_split(np.arange(len(known)), 1 + len(known) // 1000):
        cosines = (asked[rows] @ known.T).round(6)
        ranks.append((cosines >= cosines[np.arange(len(rows)), rows][:, None]).sum(axis=1))
    return pd.Series(np.concatenate(ranks), earlier.index)
