"""`PlayerEmbedder`: a `PlayerModel` as the first step of a scikit-learn pipeline, with player ids as X."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from paperkit.errors import PaperkitError, listing
from paperkit.events.log import Cutoff, EventLog
from paperkit.events.reading import read_events
from paperkit.players.model import PlayerModel
from paperkit.players.schema import checked


class PlayerEmbedder(TransformerMixin, BaseEstimator):
    """Fits a copy of `model` on the players in X, and embeds any players. Nothing from their `cutoff` on is read.

    `log` is an `EventLog` or its path. `cutoff` is a moment, or labels with each `player`'s own. It has no default,
    so that reading all is a choice: None.
    """

    def __init__(
        self, log: EventLog | str | os.PathLike[str], cutoff: "Cutoff | None", model: PlayerModel | None = None
    ) -> None:
        self.log, self.cutoff, self.model = log, cutoff, model

    def set_params(self, **settings: Any) -> Self:
        if any(name.startswith("model__") for name in settings) and settings.get("model", self.model) is None:
            settings["model"] = PlayerModel()
        super().set_params(**settings)
        return self

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        own = self._select(X)[1]
        self.model_ = clone(self.model or PlayerModel()).fit(own if self.cutoff is None else own.before(self.cutoff))
        self._names = self.model_.embed(own.sample(players=20), self.cutoff).columns
        return self

    def transform(self, X: ArrayLike) -> pd.DataFrame:
        """A row for each of X, in its order and with its index."""
        check_is_fitted(self)
        ids, own = self._select(X)
        vectors = self.model_.embed(own, self.cutoff).rename(index=str)
        if len(late := ids.difference(vectors.index)):
            raise PaperkitError(f"The log ends before the cutoff of {listing(late, 3)}. Leave them out of X.")
        return vectors.loc[ids].set_axis(X.index if isinstance(X, pd.DataFrame | pd.Series) else range(len(ids)))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return self._names.to_numpy(object)

    def _select(self, X: ArrayLike) -> tuple[pd.Index, EventLog]:
        cells = np.asarray(X, object)
        if cells.ndim not in (1, 2) or not cells.size or cells.size != len(cells):
            raise PaperkitError(f"X must be one column of player ids, and has the shape {cells.shape}.")
        ids = pd.Index([*map(str, cells.ravel())])
        log = checked(read_events(self.log) if isinstance(self.log, str | os.PathLike) else self.log)
        if len(unknown := ids.difference(log.players["player"].to_list())):
            examples = listing(log.players["player"][:3])
            raise PaperkitError(f"The log has no player {listing(unknown, 3)}. Its ids look like {examples}.")
        history = log if self.cutoff is None else log.select(ids)._before(self.cutoff)
        if len(late := ids.difference(history.players["player"].to_list())):
            raise PaperkitError(
                f"There is no cutoff, or no event before it, for {listing(late, 3)}. Leave them out of X."
            )
        return ids, log.select(ids)
