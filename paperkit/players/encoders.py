"""The two networks that `PlayerModel` can pretrain, and how long it trains them."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from paperkit import store
from paperkit.events.log import EventLog
from paperkit.papers.profiles import LAPTOP
from paperkit.players.embedding.histories import Histories, HistoryTokenizer
from paperkit.players.embedding.network import EncoderShape, PlayerEncoder
from paperkit.players.embedding.pretraining import WINDOWS, Pretraining, with_two_events
from paperkit.runtime.checkpoints import load_weights, save_weights
from paperkit.runtime.devices import pick_device
from paperkit.tokenizers.arrays import TokenArrays
from paperkit.tokenizers.text import TextTokenizer
from paperkit.training.runs import Run, train
from paperkit.training.spec import Optimisation, RunSpec

if TYPE_CHECKING:
    from paperkit.models.longformer import Longformer

HELD_OUT = 0.15  # the share of players on whom `fit` chooses among its options
# What two cores do in a minute. These are constants, so that the number of steps never depends on the machine.
_EVENTS_A_MINUTE, _STEP_OVERHEAD, _TEXT_STEPS_A_MINUTE = 16_000_000, 5000, 1500
_PASSES, _FEWEST_STEPS, _MOST_MINUTES = 25, 200, 2.0
_TEXT_SIZE, _TEXT_EPOCHS = "player2vec-medium", 100


@dataclass(frozen=True)
class StructuredEncoder:
    network: PlayerEncoder

    @classmethod
    def fit(cls, log: EventLog, histories: Histories, seed: int, minutes: float | None) -> Self:
        return cls.of(train(pretraining_spec(histories, Pretraining(), seed, minutes)))

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.model())

    def views(self, events: pl.DataFrame, tokens: TokenArrays) -> dict[str, np.ndarray]:
        style, state = self.network.summarise(tokens)
        return {"encoder": style.cpu().numpy(), "state": state.cpu().numpy()}

    def save(self, folder: Path) -> None:
        store.write_json(folder / "encoder.json", asdict(self.network.shape))
        save_weights(self.network, folder / "encoder.safetensors")

    @classmethod
    def load(cls, folder: Path, tokenizer: HistoryTokenizer) -> Self:
        network = PlayerEncoder(EncoderShape(**store.read_json(folder / "encoder.json")), tokenizer)
        return cls(load_weights(network, folder / "encoder.safetensors"))


def pretraining_spec(histories: Histories, objective: Pretraining, seed: int, minutes: float | None) -> RunSpec:
    shape, lengths = EncoderShape(), histories.tokens.lengths[with_two_events(histories, "fit")]
    optimisation = _optimisation(lengths, shape, objective, minutes)
    return RunSpec(
        name="PlayerModel", data=histories.name, model=shape, objective=objective, optimisation=optimisation, seed=seed
    )


def _optimisation(
    lengths: np.ndarray, shape: EncoderShape, objective: Pretraining, minutes: float | None
) -> Optimisation:
    """With no `minutes`: a number of passes over the events, within limits."""
    batch = -(-len(lengths) // -(-len(lengths) // 256))  # so that an epoch's last batch is full too
    contrasted = batch * lengths.clip(max=2 * objective.events).mean()
    cost = _STEP_OVERHEAD + contrasted + 4 * min(batch, WINDOWS) * lengths.clip(max=shape.recent).mean()
    steps = (minutes or _MOST_MINUTES) * _EVENTS_A_MINUTE / cost
    if minutes is None:
        steps = min(steps, max(_FEWEST_STEPS, _PASSES * lengths.sum() / contrasted))
    steps = max(1, round(steps))
    return Optimisation(
        rate=4e-3,
        decay=0.05,
        batch=batch,
        epochs=steps,
        most_steps=steps,
        warmup=0.05,
        cooldown=0.6,
        precision="fp32",
        evaluations=min(10, 1 + steps // 20),
        curve_samples=objective.scored,
        cpu_threads=1,
    )


@dataclass(frozen=True)
class TextEncoder:
    """The medium player2vec of the `laptop` profile."""

    network: "Longformer"
    tokenizer: TextTokenizer

    @classmethod
    def fit(cls, log: EventLog, histories: Histories, seed: int, minutes: float | None) -> Self:
        recipe = replace(LAPTOP.player2vec, validation=HELD_OUT, tune=0.0, values_per_field=2000)
        epochs = _TEXT_EPOCHS if minutes is None else None  # by default, a small log ends sooner
        steps = max(1, round((minutes or _MOST_MINUTES) * _TEXT_STEPS_A_MINUTE))
        settings = replace(recipe.optimisation, epochs=epochs, most_steps=steps, evaluations=1)
        spec = replace(recipe, optimisation=settings).spec(recipe.prepare(log), _TEXT_SIZE, seed)
        return cls.load(train(replace(spec, name="PlayerModel")).folder, histories.tokenizer)

    def views(self, events: pl.DataFrame, tokens: TokenArrays) -> dict[str, np.ndarray]:
        from paperkit.analysis.embeddings import embed_text  # transformers takes seconds to import

        return {"encoder": embed_text(self.network, self.tokenizer, events.with_columns(self._absent(events)))}

    def _absent(self, events: pl.DataFrame) -> Iterable[pl.Expr]:
        for name, kind in self.tokenizer.kinds.items():
            if name not in events.columns:
                yield pl.lit(None, pl.Float64 if kind == "number" else pl.String).alias(name)

    def save(self, folder: Path) -> None:
        self.network.save(folder)
        self.tokenizer.save(folder)

    @classmethod
    def load(cls, folder: Path, tokenizer: HistoryTokenizer) -> Self:
        from paperkit.models.longformer import Longformer

        return cls(Longformer.load(folder).to(pick_device()).eval(), TextTokenizer.load(folder))


ENCODERS: dict[str, type[StructuredEncoder] | type[TextEncoder]] = {
    "structured": StructuredEncoder,
    "text": TextEncoder,
}
