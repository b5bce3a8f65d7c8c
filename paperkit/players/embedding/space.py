"""The embedding: each view of a history, projected and weighted by what held-out players' halves agree on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import polars as pl
from sklearn.preprocessing import normalize

from paperkit import store
from paperkit.events.log import EventLog
from paperkit.events.splits import halves
from paperkit.players.embedding.lda import (
    Pairs,
    Projection,
    choose_projection,
    cosines,
    pair_weights,
    recall_at_1,
    weigh,
)
from paperkit.players.embedding.views import Viewer, pieces, stacked
from paperkit.players.folders import load_arrays, save_arrays

# A view's dimensions, and the smallest standard deviation that its features are scaled by.
_MATCHED = {"encoder": (64, 1e-3), "habits": (96, 0.05), "topics": (64, 0.02)}
# Two halves agree on their size by construction and on recency never, so matching them cannot weigh these views.
_UNMATCHED = ("activity", "state")
_LEAST_WEIGHT = 0.02
_DAMPING = 0.05  # on their weight in a cosine. Neighbours differ by so little that they would decide between them.
_WORTH_ITS_WIDTH = 0.98  # the hashed items add many dimensions, and must lower the loss to this share
_MOST_PAIRS, _ENOUGH_PAIRS = 12_000, 300


@dataclass(frozen=True)
class Space:
    weights: dict[str, float]
    projections: dict[str, Projection]
    matching: dict[str, Any]  # how well held-out players were matched, by view

    @classmethod
    def fit(cls, viewer: Viewer, log: EventLog, held_out: pl.Series, wholes: dict[str, np.ndarray]) -> Self:
        """`wholes` has the views of some players' whole histories."""
        pairs, is_held_out = _paired(viewer, log, held_out)
        projections, similarity = {}, {}
        trust = pair_weights(*(np.expm1(side[:, 0]) for side in pairs["activity"]))
        for name in (name for name in _MATCHED if name in pairs):
            projections[name], similarity[name] = choose_projection(
                pairs[name], trust, is_held_out, *_MATCHED[name], is_learnt=name != "habits"
            )
        weights, loss = weigh(list(similarity.values()), trust[is_held_out])
        if "items" in pairs:
            more = similarity | {"items": cosines(pairs["items"], is_held_out)}
            if (tried := weigh(list(more.values()), trust[is_held_out]))[1] < _WORTH_ITS_WIDTH * loss:
                weights, similarity = tried[0], more
        shares = dict(zip(similarity, (weights / max(weights.sum(), 1e-9)).clip(min=_LEAST_WEIGHT), strict=True))
        similarity["all"] = np.sum([shares[name] * similarity[name] for name in shares], axis=0)
        for name in (name for name in _UNMATCHED if name in wholes):
            projections[name], shares[name] = Projection.standardising(wholes[name], 0.01), _LEAST_WEIGHT
        queries, gallery = similarity["all"].shape
        matching = {"queries": queries, "rivals": gallery, "found": {k: recall_at_1(v) for k, v in similarity.items()}}
        return cls({name: float(share / sum(shares.values())) for name, share in shares.items()}, projections, matching)

    def parts(self, views: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The embedding's columns by view, as segments and predictors read them."""
        parts = {}
        for name, weight in self.weights.items():
            part = self.projections[name](views[name]) if name in self.projections else views[name]
            parts[name] = np.float32(weight**0.5) * (part if name in _UNMATCHED else normalize(part))
        return parts

    @staticmethod
    def frame(parts: dict[str, np.ndarray], players: pd.Index) -> pd.DataFrame:
        columns = [f"{name}_{place}" for name, part in parts.items() for place in range(part.shape[1])]
        damped = [part * _DAMPING**0.5 if name in _UNMATCHED else part for name, part in parts.items()]
        return pd.DataFrame(np.hstack(damped), players, columns)

    def table(self) -> pd.DataFrame:
        weights = pd.Series({name: w * (_DAMPING if name in _UNMATCHED else 1) for name, w in self.weights.items()})
        weights = pd.Series(dict(weights / weights.sum()) | {"all": 1.0}, name="weight").rename_axis("view")
        table = weights.to_frame().assign(matched=pd.Series(self.matching["found"]))
        table.attrs = {name: self.matching[name] for name in ("queries", "rivals")}
        return table

    def save(self, folder: Path) -> None:
        store.write_json(folder / "space.json", {"weights": self.weights, "matching": self.matching})
        save_arrays(folder / "space.safetensors", {name: vars(part) for name, part in self.projections.items()})

    @classmethod
    def load(cls, folder: Path) -> Self:
        projections = {name: Projection(**arrays) for name, arrays in load_arrays(folder / "space.safetensors").items()}
        return cls(projections=projections, **store.read_json(folder / "space.json"))


def without_items(parts: dict[str, np.ndarray]) -> np.ndarray:
    """The hashed items match one player with another, and are noise to a classifier or a mixture."""
    return np.hstack([part for name, part in parts.items() if name != "items"])


def _paired(viewer: Viewer, log: EventLog, held_out: pl.Series) -> tuple[dict[str, Pairs], np.ndarray]:
    """The views of players' two halves, and which of those players are held out."""
    # Halves of one session agree on its hour and its mood, so returning players are used alone if they are enough.
    returning = log.players.filter(pl.col("sessions") > 1)
    is_enough = returning.height >= _ENOUGH_PAIRS and returning["player"].is_in(held_out.implode()).sum() >= 20
    players = (returning if is_enough else log.players.filter(pl.col("events") > 1))["player"]
    sides: list[list[dict[str, np.ndarray]]] = [[], []]
    order = []
    for events in pieces(log.select(players).sample(players=_MOST_PAIRS)):
        order.append(events["player"].unique(maintain_order=True))
        for side, half in zip(sides, halves(events), strict=True):
            side.append(viewer.views(half, viewer.tokens(half)))
    early, late = map(stacked, sides)
    return {name: (early[name], late[name]) for name in early}, pl.concat(order).is_in(held_out.implode()).to_numpy()
