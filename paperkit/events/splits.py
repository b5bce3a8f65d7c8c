"""Who is sampled, who trains, and where a history is halved.

Samples and splits depend on a player's id, never on row order or on a model's seed.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import polars as pl

from paperkit.errors import PaperkitError

# "tune" is the inner split of the training players, for checkpoints, schedules and searches.
SPLITS = ("fit", "tune", "validation")


def draws(players: Iterable[str], purpose: str) -> np.ndarray:
    """A number in [0, 1) for each player, the same on every machine and independent between purposes."""
    hashes = (hashlib.blake2b(player.encode(), digest_size=6, person=purpose.encode()).digest() for player in players)
    return np.array([int.from_bytes(value) for value in hashes], dtype=np.float64) / 2**48


def split_players(players: pl.Series, validation: float, tune: float = 0.0) -> pl.DataFrame:
    """Columns `player` and `split`. `tune` is a share of the players that validation leaves."""
    held_out = max(1, round(validation * len(players))) if validation else 0
    inner = max(1, round(tune * (len(players) - held_out))) if tune else 0
    if held_out + inner >= len(players):
        raise PaperkitError(f"{len(players)} players are too few to split for training. Use a log with more players.")
    rank = draws(players, "split").argsort().argsort()
    split = np.select([rank < held_out, rank < held_out + inner], ["validation", "tune"], "fit")
    return pl.DataFrame({"player": players, "split": pl.Series(split, dtype=pl.Enum(SPLITS))})


def training_players(splits: pl.DataFrame) -> pl.Series:
    return splits.filter(pl.col("split") != "validation")["player"]


def halves(events: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The earlier and later events of the players who have two or more.

    The cut is the longest pause between 30% and 70% of a player's events. One in the middle of a session would leave
    both parts with that session's hour and mood, and one at exactly half would leave them with the same size.
    """
    events = events.filter(pl.len().over("player") > 1)
    place, count = pl.int_range(pl.len()), pl.len()
    is_central = (place - count / 2).abs() <= pl.max_horizontal(0.2 * count, 0.5)
    pause = pl.when(is_central).then(pl.col("time").diff().dt.total_microseconds())
    is_early = events.select((place < pause.fill_null(-1).arg_max()).over("player")).to_series()
    return events.filter(is_early), events.filter(~is_early)
