"""How much notebooks 11 to 13 try, and how long each variant trains."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from paperkit.tokenizers.datasets import Dataset, Documents
from paperkit.training.masked_lm import MaskedTokens, whole_documents
from paperkit.training.runs import Run, train_all
from paperkit.training.spec import RunSpec


@dataclass(frozen=True)
class Sweeps:
    seeds: tuple[int, ...] = (0, 1, 2)
    training: float = 1.0  # the share of a recipe's steps that a variant gets
    minutes: float | None = None  # of `PlayerModel`'s pretraining
    tuning: int = 200  # the most steps of fine-tuning
    labels: tuple[int, ...] = (100, 400, 1600)
    noise: tuple[float, ...] = (0.0, 0.25, 0.5, 1.0)
    players: int = 1000  # embedded for segments
    sessions: int = 1000  # explained

    def train(self, specs: Iterable[RunSpec]) -> list[list[Run]]:
        """Each spec's runs, one a seed."""
        runs = train_all(replace(spec, seed=seed) for spec in specs for seed in self.seeds)
        return [runs[first : first + len(self.seeds)] for first in range(0, len(runs), len(self.seeds))]

    def varied(self, spec: RunSpec, effort: float = 1.0, **changes: Any) -> RunSpec:
        """With a variant's steps times `effort`, and these changes to its optimisation."""
        assert spec.optimisation
        if isinstance(spec.objective, MaskedTokens):
            samples = len(whole_documents(Documents(spec.data), "fit").cut(spec.model.block - 1))
        else:
            samples = len(Dataset(spec.data).tokens.in_split("fit"))
        steps = max(1, round(self.training * effort * spec.optimisation.steps(samples)))
        return replace(spec, optimisation=replace(spec.optimisation, epochs=steps, most_steps=steps, **changes))
