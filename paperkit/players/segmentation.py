"""Segments: a Gaussian mixture in the directions of the embedding that tell most about what players do."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import RidgeCV

from paperkit import store
from paperkit.analysis.segments import cluster_profiles, name_clusters, percentiles, telling_measures
from paperkit.analysis.stability import Mixture, separate_groups, stability
from paperkit.errors import PaperkitError, listing
from paperkit.players.embedding.space import without_items
from paperkit.players.folders import load_arrays, save_arrays

_DIMENSIONS, _MOST_SEGMENTS, _MOST_CHOSEN, _TRAITS = 12, 12, 8, 10
_STABLE = 0.85


@dataclass(frozen=True)
class Solution:
    """One number of segments. Each list has an entry a segment, the largest first."""

    centres: list[list[float]]
    variance: float  # of a player around their centre, in one dimension
    names: list[str]
    sizes: list[int]
    stabilities: list[float]
    groups: int
    means: dict[str, list[float | None]]
    percentiles: dict[str, list[float]]
    whitening: list[list[float]] | None = None  # of points, before they meet the centres. Format 1 has none

    @classmethod
    def fit(cls, points: np.ndarray, measures: pd.DataFrame, count: int, seed: int) -> Self:
        mixture = Mixture.fit(points, count, seed)
        clusters = pd.Series(own := mixture.clusters(points), measures.index)
        traits = measures[telling_measures(measures, clusters, _TRAITS)]
        means = traits.groupby(clusters).mean()
        return cls(
            mixture.centres.tolist(),
            1.0,
            distinct_names(measures, clusters),
            np.bincount(own).tolist(),
            stability(points, mixture, seed).tolist(),
            separate_groups(points, count, seed),
            means.astype(object).where(means.notna(), None).to_dict("list"),
            cluster_profiles(traits, clusters).to_dict("list"),
            mixture.whitening.tolist(),
        )

    @property
    def is_continuum(self) -> bool:
        return self.groups == 1

    @property
    def verdict(self) -> str:
        count = len(self.names)
        if count == 1:
            return "The players do not differ, so they all share one segment."
        if self.is_continuum:
            return f"The players form a continuum: the {count} segments are slices of it, with no gaps between them."
        if self.groups >= count:
            return f"The {count} segments are separate groups, with few players between them."
        return f"The players form {self.groups} separate groups, and the {count} segments slice those further."

    def chances(self, points: np.ndarray) -> np.ndarray:
        """(players, segments)"""
        whitened = points if self.whitening is None else points @ np.array(self.whitening)
        return np.asarray(softmax(-cdist(whitened, self.centres, "sqeuclidean") / (2 * self.variance), axis=1))

    def assign(self, points: np.ndarray, players: pd.Index) -> pd.DataFrame:
        own = (chances := self.chances(points)).argmax(axis=1)
        columns = {"segment": own + 1, "name": np.array(self.names)[own], "probability": chances.max(axis=1)}
        return pd.DataFrame(columns, players)

    def table(self) -> pd.DataFrame:
        index, sizes = pd.RangeIndex(1, len(self.names) + 1, name="segment"), np.array(self.sizes)
        columns = {"name": self.names, "players": sizes, "share": sizes / sizes.sum(), "stability": self.stabilities}
        table = pd.DataFrame(columns, index).join(pd.DataFrame(self.means, index, dtype=float))
        table.attrs = {"continuum": self.is_continuum, "verdict": self.verdict, "percentiles": self.percentiles}
        return table


@dataclass(frozen=True)
class Segmentation:
    """Every solution is found at `fit`, so the model keeps no player's data and a number means the same tomorrow."""

    mean: np.ndarray
    directions: np.ndarray  # (embedding, dimensions)
    solutions: dict[int, Solution]
    chosen: int

    @classmethod
    def fit(
        cls, parts: dict[str, np.ndarray], measures: pd.DataFrame, shares: np.ndarray, count: int | None, seed: int
    ) -> Self:
        """The `measures` name the segments. They and the `shares` of common values choose the directions."""
        if count and count > len(measures) // 2:
            raise PaperkitError(f"{count:,} segments are too many for {len(measures):,} players. Ask for fewer.")
        vectors = without_items(parts).astype(np.float64)
        mean, directions = vectors.mean(axis=0), _directions(vectors, np.hstack([measures, shares]))
        points = (vectors - mean) @ directions
        counts = {*range(2, min(_MOST_SEGMENTS, len(points) // 4) + 1), count or 2}
        solutions = {each: Solution.fit(points, measures, each, seed) for each in sorted(counts)}
        return cls(mean, directions, solutions, count or _most_that_are_stable(solutions))

    def solution(self, count: int | None) -> Solution:
        if count is not None and count not in self.solutions:
            raise PaperkitError(
                f"This model has no solution with {count!r} segments. Choose one of {listing(self.solutions)}, or name "
                "the number when fitting: PlayerModel(segments=...), or paperkit fit --segments."
            )
        return self.solutions[count or self.chosen]

    def recounted(self, others: Iterable[dict[str, np.ndarray]], players: int) -> Self:
        """With sizes that count these other players too, and are scaled up to all `players` if some are left."""
        sizes = {count: np.array(solution.sizes) for count, solution in self.solutions.items()}
        for points in map(self.place, others):
            for count, solution in self.solutions.items():
                sizes[count] += np.bincount(solution.chances(points).argmax(axis=1), minlength=len(solution.sizes))
        scaled = {count: np.diff((n.cumsum() * players / n.sum()).round(), prepend=0) for count, n in sizes.items()}
        solutions = {n: replace(found, sizes=scaled[n].astype(int).tolist()) for n, found in self.solutions.items()}
        return replace(self, solutions=solutions)

    def place(self, parts: dict[str, np.ndarray]) -> np.ndarray:
        return np.asarray((without_items(parts).astype(np.float64) - self.mean) @ self.directions)

    def save(self, folder: Path) -> None:
        solutions = {count: asdict(solution) for count, solution in self.solutions.items()}
        store.write_json(folder / "segments.json", {"chosen": self.chosen, "solutions": solutions})
        save_arrays(folder / "segments.safetensors", {"map": {"mean": self.mean, "directions": self.directions}})

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored, arrays = store.read_json(folder / "segments.json"), load_arrays(folder / "segments.safetensors")["map"]
        solutions = {int(count): Solution(**solution) for count, solution in stored["solutions"].items()}
        return cls(arrays["mean"], arrays["directions"], solutions, stored["chosen"])


def _directions(vectors: np.ndarray, behaviour: np.ndarray) -> np.ndarray:
    """Reduced-rank regression onto the percentiles of the `behaviour`.

    The embedding's own largest directions are those that identify a player, such as the hour at which they play.
    Segments along them are time zones.
    """
    weights, varied = np.eye(vectors.shape[1]), pd.DataFrame(behaviour).loc[:, lambda table: table.nunique() > 1]
    if varied.shape[1]:
        ranks = percentiles(varied).fillna(0.5).to_numpy()
        weights = np.atleast_2d(RidgeCV((0.1, 0.3, 1, 3, 10)).fit(vectors, ranks).coef_).T
    _, spread, axes = np.linalg.svd((vectors - vectors.mean(axis=0)) @ weights, full_matrices=False)
    return np.ascontiguousarray(weights @ axes[: min(_DIMENSIONS, max(1, (spread > 0.02 * spread[0]).sum()))].T)


def _most_that_are_stable(solutions: dict[int, Solution]) -> int:
    """Two halves of anything are stable, so the most stable number says little. Take the finest that still holds."""
    means = {count: np.mean(found.stabilities) for count, found in solutions.items() if count <= _MOST_CHOSEN}
    stable = [count for count, mean in means.items() if mean >= _STABLE and min(solutions[count].stabilities) >= 0.75]
    # One valley can be chance, so the next finer solution has to find the same groups.
    separate = [n for n in stable if solutions[n].groups == solutions.get(n + 1, solutions[n]).groups == n > 2]
    return max(separate or stable) if stable else max(means, key=lambda count: means[count])


def distinct_names(measures: pd.DataFrame, clusters: pd.Series) -> list[str]:
    """Where two segments share a name, each adds the measure that most sets it apart from the others of that name."""
    names, profiles = name_clusters(measures, clusters), cluster_profiles(measures, clusters)
    for _, alike in profiles.groupby(names.copy()):
        for cluster, lead in (alike - alike.mean()).iterrows() if len(alike) > 1 and alike.shape[1] else ():
            measure = lead.abs().idxmax()
            names[cluster] += f"; {'higher' if lead[measure] > 0 else 'lower'} {measure}"
    repeated = names.duplicated(keep=False)
    return [f"{name} ({cluster + 1})" if repeated[cluster] else name for cluster, name in names.items()]
