"""Each morning's scores and segments: those of `explain` and `segment`, without redoing what has not changed."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from paperkit import store
from paperkit.events.log import EventLog
from paperkit.events.moments import format_day
from paperkit.players.embedding.views import pieces, player_index
from paperkit.players.labels.status import LEFT
from paperkit.players.model import PlayerModel
from paperkit.players.prediction.features import Features, embedded, measured
from paperkit.players.prediction.learners import Tuned
from paperkit.players.predictor import Predictor

_KEY = " key"


class PlayerCache:
    """Results by player, each kept for as long as that player's events are the same."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.computed = folder, defaultdict[str, int](int)
        self._stored = {path.stem: pd.read_parquet(path) for path in folder.glob("[!.]*.parquet")}
        self._used: dict[str, list[pd.DataFrame]] = defaultdict(list)

    def rows(
        self, name: str, events: pl.DataFrame, compute: Callable[[pl.DataFrame], pd.DataFrame], *inputs: pl.Expr
    ) -> pd.DataFrame:
        """`compute(events)`, a row a player. `inputs` are what else it depends on."""
        place = pl.int_range(pl.len()).over("player").alias(" place")  # unlike `row`, it does not follow other players
        hashes = events.select(pl.exclude("row"), place, *inputs).hash_rows().to_numpy()
        firsts = np.flatnonzero(events["player"].ne_missing(events["player"].shift()))
        keys = pd.Series(np.add.reduceat(hashes, firsts), pd.Index(events["player"].gather(firsts), name="player"))
        found = [stored[stored[_KEY].isin(keys)]] if (stored := self._stored.get(name)) is not None else []
        if len(new := keys.drop(found[0].index) if found else keys):
            fresh = compute(events.filter(pl.col("player").is_in(list(new.index))))
            found.append(fresh.join(new.rename(_KEY)))
            self.computed[name] += len(new)
        self._used[name].append(table := pd.concat(part for part in found if len(part)).loc[keys.index])
        return table.drop(columns=_KEY)

    def save(self, players: pd.Index) -> None:
        """What was used, or of a table that was not, the rows of these players."""
        unused = {
            name: [table[table.index.isin(players)]] for name, table in self._stored.items() if name not in self._used
        }
        for name, parts in (unused | self._used).items():
            table = pd.concat(parts)
            with store.replacing(self._folder / f"{name}.parquet") as scratch:
                table[~table.index.duplicated(keep="last")].to_parquet(scratch, compression="lz4")


def explained(predictor: Predictor, log: EventLog, cache: PlayerCache, whole_histories: bool = False) -> pd.DataFrame:
    """As `Predictor.explain`, with ids as text."""
    state, viewer, space = predictor._state, predictor.model._fitted.viewer, predictor.model._fitted.space
    log, cutoffs, moment = predictor._scored(log, None, whole_histories)
    tuned = [each for name in state.mixes[state.kept].weights if isinstance(each := state.members[name], Tuned)]

    def summarise(events: pl.DataFrame) -> pd.DataFrame:
        tokens = viewer.tokens(events)
        parts = [embedded(viewer, space, events, tokens), *(each.of_events(tokens) for each in tuned)]
        frames = (pd.DataFrame(x, player_index(tokens)).add_prefix(kind) for x, kind in zip(parts, "et", strict=False))
        return pd.concat(frames, axis=1)

    def score(events: pl.DataFrame) -> pd.DataFrame:
        tokens, summary = viewer.tokens(events), cache.rows("summaries", events, summarise)
        embedding, of_events = (summary.filter(like=kind).to_numpy() for kind in "et")
        features = Features(measured(viewer, events, tokens, log, cutoffs), embedding, tokens, of_events)
        return predictor._rows(features, cutoffs, [state.kept], predictor._explained)

    status, wanted = state.status.at(log, moment) if state.status else pd.DataFrame(), cutoffs
    # Those who have left all get one score, whatever their events. Classes would still need their probabilities.
    if state.status and state.status.of_those_who_left is not None and state.target.kind != "classes":
        still_there = cutoffs.filter(~pl.col("player").is_in(list(status.index[status["status"] == LEFT])))
        wanted = still_there if still_there.height else cutoffs.head(1)
    inputs = [
        pl.col("player").replace_strict(wanted["player"], wanted[name]).alias(f" {name}") for name in wanted.columns[1:]
    ]
    inputs.append(pl.lit(repr((log.coverage.outages, log.passive))).alias(" clock"))
    history = log._before(wanted)
    table = pd.concat(cache.rows("scores", events, score, *inputs) for events in pieces(history))
    predictor.model._unseen(history)
    if state.status:
        everyone = table.index if wanted is cutoffs else pd.Index(cutoffs["player"], name="player")
        table = state.status.marked(table.reindex(everyone), status)
    return table.sort_index().assign(as_of=format_day(log))


def segmented(model: PlayerModel, log: EventLog, cache: PlayerCache, whole_histories: bool = False) -> pd.DataFrame:
    """As `PlayerModel.segment`, with ids as text."""
    fitted, log = model._fitted, model._conformed(log)
    if not whole_histories:
        fitted.history.check_reaches_back(log, "the segments were")

    def assign(events: pl.DataFrame) -> pd.DataFrame:
        tokens = fitted.viewer.tokens(events)
        points = fitted.segmentation.place(fitted.space.parts(fitted.viewer.views(events, tokens)))
        return fitted.segmentation.solution(None).assign(points, player_index(tokens))

    return pd.concat(cache.rows("segments", events, assign) for events in pieces(log))
