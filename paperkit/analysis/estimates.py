"""A score with both of its uncertainties: which players were drawn, and which seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

from paperkit.analysis.intervals import Weighted, resamples
from paperkit.errors import require

_FEWEST_PLAYERS = 20


class Interval(NamedTuple):
    """At 95%. A count that is exact has equal ends."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


class Scored(NamedTuple):
    """One run's score, and the player behind each of the samples that it weighs."""

    owners: np.ndarray  # as places in a `Population`
    score: Weighted


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds. The difference of two from one `Population` is paired by player."""

    value: float
    resampled: np.ndarray  # the value in each resample of players
    seed_errors: tuple[tuple[float, int], ...] = ()  # each mean's squared standard error and degrees of freedom
    by_seed: tuple[float, ...] = ()
    most: float = np.inf  # what the score cannot exceed, and so its interval neither

    @classmethod
    def over_seeds(cls, values: Sequence[float], resampled: np.ndarray | None = None) -> Self:
        errors = ((float(np.var(values, ddof=1)) / len(values), len(values) - 1),) if len(values) > 1 else ()
        return cls(float(np.mean(values)), np.zeros(1) if resampled is None else resampled, errors, tuple(values))

    def __sub__(self, other: Self) -> Self:
        errors = self.seed_errors + other.seed_errors
        return type(self)(self.value - other.value, self.resampled - other.resampled, errors)

    def paired_minus(self, other: Self) -> Self:
        """Paired by seed too, for scores of the same runs or of the same first weights."""
        gaps = [own - theirs for own, theirs in zip(self.by_seed, other.by_seed, strict=True)]
        return self.over_seeds(gaps, self.resampled - other.resampled)

    @property
    def interval(self) -> Interval:
        """The variances add up. A few seeds say little about theirs, so Welch's t widens the interval to match."""
        drawn = self.resampled[np.isfinite(self.resampled)]  # a resample can lack a class
        variance = (drawn.var() if len(drawn) else np.nan) + sum(error for error, _ in self.seed_errors)
        doubt = sum(error**2 / freedom for error, freedom in self.seed_errors)
        reach = (stats.t(variance**2 / doubt) if doubt > 0 else stats.norm).ppf(0.975) * variance**0.5
        return Interval(self.value, self.value - reach, min(self.value + reach, self.most))

    def columns(self, name: str) -> dict[str, float]:
        """For a table's row."""
        return dict(zip((name, f"{name}_low", f"{name}_high"), self.interval, strict=True))


class Population:
    """A log's players, who are resampled the same way for every score."""

    def __init__(self, players: Iterable[str]) -> None:
        self.players = pd.Index(list(players))

    def places(self, players: Iterable[str]) -> np.ndarray:
        places: np.ndarray = self.players.get_indexer(list(players))
        assert (places >= 0).all(), "every scored player must be in the population"
        return places

    def estimate(self, seeds: Iterable[Scored], most: float = np.inf) -> Estimate:
        seeds = list(seeds)
        scored = min(len(np.unique(owners)) for owners, _ in seeds)
        require(scored >= _FEWEST_PLAYERS, f"An interval needs {_FEWEST_PLAYERS} players, and {scored} are scored.")

        def scores(weights: np.ndarray) -> list[float]:
            return [score(weights[owners]) if weights[owners].any() else np.nan for owners, score in seeds]

        resampled = np.array([np.mean(scores(weights)) for weights in resamples(len(self.players))])
        return replace(Estimate.over_seeds(scores(np.ones(len(self.players))), resampled), most=most)


def seed_spread(groups: Sequence[Sequence[float]]) -> Interval:
    """The standard deviation over seeds, pooled over models, with its chi-square interval."""
    freedom = sum(len(group) - 1 for group in groups)
    require(freedom, "This profile trains one seed.")
    squares = sum(float(np.var(group)) * len(group) for group in groups)
    return Interval(*((squares / n) ** 0.5 for n in (freedom, *stats.chi2(freedom).ppf([0.975, 0.025]))))
