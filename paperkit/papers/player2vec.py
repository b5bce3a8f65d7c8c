"""player2vec's recipe (§3.3 and §4). `PAPER` holds the printed settings; docs/results.md has the inferred ones.

The tokenizer is in tokenizers/text.py, the model in models/longformer.py, the loss in training/masked_lm.py, and the
optimiser step in training/loop.py. In an `Optimisation`, `rate` is the learning rate and `decay` the weight decay.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from paperkit.errors import listing, require
from paperkit.events.log import EventLog
from paperkit.events.simulator import Simulation
from paperkit.models.configs import LongformerShape
from paperkit.tokenizers.datasets import Documents, prepare_documents
from paperkit.training.masked_lm import MaskedTokens, whole_documents
from paperkit.training.spec import Optimisation, PresetInt, RunSpec, prevails


@dataclass(frozen=True, kw_only=True)
class Player2Vec:
    population: Simulation
    sizes: dict[str, Any]  # shapes with a `block`, smallest first
    optimisation: Optimisation
    seeds: tuple[int, ...]
    rates: dict[str, float] = field(default_factory=dict)  # of the sizes that need one of their own
    validation: float = 0.33
    tune: float = 0.0  # of the training players, to choose the checkpoint; the paper keeps its last weights
    values_per_field: int = 5000
    step_tokens: int | None = None  # fill each step to this many tokens, however short a log's documents are
    most_events: int | None = None  # a larger log is sampled by player
    scored: int | None = None
    map_players: int = 10_000
    resampled_players: int = 10_000  # of those, whose clusters notebook 06 finds again for each seed and control
    components: int = 50
    clusters: int = 8

    @property
    def objective(self) -> MaskedTokens:
        """A passage is about the largest block, and a whole number of the smallest without their [CLS]."""
        smallest, largest = (extreme(shape.block for shape in self.sizes.values()) for extreme in (min, max))
        return MaskedTokens(passage=(smallest - 1) * (largest // smallest), scored=self.scored)

    @property
    def largest(self) -> str:
        return list(self.sizes)[-1]

    def prepare(self, log: EventLog) -> Documents:
        return prepare_documents(log, self.validation, self.tune, values_per_field=self.values_per_field)

    def specs(self, documents: Documents) -> list[RunSpec]:
        """Those of Table 2."""
        return [self.spec(documents, size, seed) for size in self.sizes for seed in self.seeds]

    def spec(self, documents: Documents, size: str, seed: int) -> RunSpec:
        require(size in self.sizes, f"The recipe has no size {size!r}, only {listing(self.sizes)}.")
        shape = self.sizes[size]
        optimisation = self.optimisation
        if size in self.rates and prevails(self.rates[size], optimisation.rate):
            optimisation = replace(optimisation, rate=self.rates[size])
        if self.step_tokens and prevails(self.step_tokens, optimisation.batch):
            mean_block = whole_documents(documents, "fit").cut(shape.block - 1).lengths.mean()
            optimisation = replace(optimisation, batch=max(1, round(self.step_tokens / mean_block)))
        optimisation = optimisation.for_tune_size(
            whole_documents(documents, "tune").lengths.sum().item() // self.objective.passage
        )
        return RunSpec(
            name=size, data=documents.name, model=shape, objective=self.objective, optimisation=optimisation, seed=seed
        )


PAPER = Player2Vec(
    population=Simulation(players=10_000, days=15, sessions=12.5),
    sizes={
        "player2vec-small": LongformerShape(layers=2, heads=2, width=128, block=1024),
        "player2vec-medium": LongformerShape(layers=6, heads=6, width=384, block=2048),
        "player2vec-large": LongformerShape(layers=12, heads=12, width=768, block=4096),
    },
    optimisation=Optimisation(
        rate=2e-5, decay=0.01, batch=4, accumulation=4, epochs=PresetInt(100), precision="fp16", curve_samples=500
    ),
    seeds=(0, 1, 2, 3, 4),
)
