"""One dial, and the same code under every setting. docs/results.md gives the reasons for each departure."""

from dataclasses import dataclass, field, replace
from typing import Any

from paperkit.errors import PaperkitError, listing
from paperkit.events.simulator import Simulation
from paperkit.models.configs import LongformerShape, MLPShape, StructformerShape
from paperkit.papers import player2vec, structformer
from paperkit.papers.sweeps import Sweeps
from paperkit.training.boosting import TreeSearch
from paperkit.training.spec import Optimisation, PresetFloat, PresetInt


@dataclass(frozen=True)
class Budget:
    """For the notebooks that use `PlayerModel`."""

    population: Simulation
    most_events: int | None = None  # a larger log is sampled by player
    minutes: float | None = None  # None leaves it to the model


@dataclass(frozen=True)
class Profile:
    name: str
    player2vec: player2vec.Player2Vec
    structformer: structformer.BehaviorStructformer
    tasks: Budget
    players: Budget
    sweeps: Sweeps = field(default_factory=Sweeps)
    base: str = "laptop"  # the built-in profile that captions compare it with


def _longformers(*sizes: tuple[int, int, int, int], span: int, widest: int = 32) -> dict[str, LongformerShape]:
    """From (layers, heads, width, block). Narrow first windows and a mimetic start get it off its plateau.

    The `widest` window has to reach the neighbouring events. With fewer than four heads, the first layer cannot look at
    each of the two tokens on either side.
    """
    return {
        name: LongformerShape(
            layers=layers,
            heads=heads,
            width=width,
            block=block,
            windows=(4, widest) if layers < 3 else tuple(sorted({4, 8, 32, widest})),
            dropout=0.0,
            init_sd=round(0.7 / width**0.5, 3),
            residual_scale=0.2,
            mimetic=True,
            span=span,
        )
        for name, (layers, heads, width, block) in zip(player2vec.PAPER.sizes, sizes, strict=True)
    }


def _networks(narrow: int, wide: int, positions: int) -> dict[str, StructformerShape | MLPShape]:
    """The paper's depths, with `narrow` for its width of 64, `wide` for its 512, and half its heads."""

    def scale(shape: StructformerShape | MLPShape) -> StructformerShape | MLPShape:
        shape = replace(shape, positions=positions, category_width=8)
        if isinstance(shape, MLPShape):
            return replace(shape, width=wide, hidden=tuple(size * 2 * wide // 512 for size in shape.hidden))
        width = wide if shape.width == 512 else narrow
        heads = max(1, shape.heads // 2)
        return replace(shape, width=width, heads=heads, feed_forward=2 * wide, dropout=0.0, sinusoidal=True)

    return {name: scale(shape) for name, shape in structformer.PAPER.networks.items()}


_LAPTOP_TEXT = Optimisation(
    optimiser="muon",
    rate=PresetFloat(3e-3),
    decay=0.01,
    beta2=0.98,
    max_grad_norm=1.0,
    batch=PresetInt(4),
    epochs=PresetInt(100),
    most_steps=PresetInt(1500),
    warmup=0.03,
    cooldown=0.6,
    evaluations=25,
    curve_samples=16,
    tune_samples=80,
    cpu_threads=1,
)
_LAPTOP_SESSIONS = replace(
    _LAPTOP_TEXT,
    rate=PresetFloat(4e-3),
    batch=PresetInt(64),
    epochs=PresetInt(24),
    most_steps=PresetInt(500),
    precision="fp32",  # these are too narrow to gain from bf16
    curve_samples=400,
    tune_samples=2000,
)
_MLPS = [name for name in structformer.PAPER.networks if name.startswith("MLP")]
_WIDE_TRANSFORMERS = [f"Structformer-{size}" for size in ("Medium", "Large", "XLarge")]

_MONTH = Simulation(players=3000, days=30, sessions=6)  # long enough for a week's churn and its backtest

LAPTOP = Profile(
    "laptop",
    replace(
        player2vec.PAPER,
        population=Simulation(players=2000, days=15, sessions=12.5),
        sizes=_longformers((2, 4, 48, 128), (3, 4, 64, 256), (4, 4, 96, 512), span=4096),
        optimisation=_LAPTOP_TEXT,
        rates={"player2vec-medium": PresetFloat(2.5e-3), "player2vec-large": PresetFloat(2e-3)},  # lower with width
        tune=0.1,
        seeds=(0, 1, 2),
        values_per_field=200,
        step_tokens=PresetInt(1024),
        most_events=1_500_000,
        scored=400,
        map_players=2000,
        resampled_players=1000,
    ),
    replace(
        structformer.PAPER,
        population=Simulation(players=18_000, days=30, sessions=3),
        networks=_networks(narrow=32, wide=64, positions=64),
        optimisation=_LAPTOP_SESSIONS,
        rates=dict.fromkeys(_WIDE_TRANSFORMERS, PresetFloat(3e-3)) | dict.fromkeys(_MLPS, PresetFloat(1e-2)),
        batches=dict.fromkeys(_MLPS, PresetInt(256)),  # an MLP needs more sessions, and each costs it little
        trees=TreeSearch(trials=8),
        regressors=("LightGBM", "MLP-Small", "Structformer-Small"),
        values_per_field=200,
        most_events=2_000_000,
        scored=6000,
    ),
    tasks=Budget(_MONTH, most_events=1_000_000),
    players=Budget(_MONTH),
    sweeps=Sweeps(training=0.5, minutes=1.0),
)

_MOMENT = Budget(Simulation(players=400, days=30, sessions=3, activities=6), most_events=60_000, minutes=0.01)

SMOKE = Profile(
    "smoke",
    replace(
        LAPTOP.player2vec,
        population=Simulation(players=200, days=15, sessions=4, activities=6),
        sizes=_longformers((1, 1, 16, 32), (2, 2, 16, 64), (3, 2, 32, 128), span=256),
        optimisation=replace(
            _LAPTOP_TEXT, most_steps=PresetInt(12), precision="fp32", evaluations=3, curve_samples=8, tune_samples=8
        ),
        seeds=(0,),
        step_tokens=PresetInt(512),
        most_events=30_000,
        scored=40,
        map_players=200,
    ),
    replace(
        LAPTOP.structformer,
        population=Simulation(players=400, days=30, sessions=3, activities=6),
        networks=_networks(narrow=8, wide=16, positions=32),
        optimisation=replace(_LAPTOP_SESSIONS, batch=32, most_steps=PresetInt(9), evaluations=3),
        trees=TreeSearch(trials=2),
        seeds=(0,),
        most_events=60_000,
        scored=200,
    ),
    tasks=_MOMENT,
    players=_MOMENT,
    sweeps=Sweeps(
        seeds=(0,), training=0.5, minutes=0.005, tuning=3, labels=(150,), noise=(0.0, 1.0), players=100, sessions=40
    ),
    base="smoke",
)

_WHOLE = Budget(replace(_MONTH, players=10_000))
_WIDE = Sweeps(labels=(100, 400, 1600, 6400), noise=(0.0, 0.1, 0.25, 0.5, 1.0), players=5000, sessions=5000)
_PRINTED_SIZES = [(shape.layers, shape.heads, shape.width, shape.block) for shape in player2vec.PAPER.sizes.values()]
_LONGER: dict[str, Any] = {"most_steps": PresetInt(3000), "precision": "auto", "cpu_threads": None}

# The papers' sizes under the laptop's recipe. Learning rates go on falling with the square root of the width.
GPU = Profile(
    "gpu",
    replace(
        LAPTOP.player2vec,
        population=player2vec.PAPER.population,
        sizes=_longformers(*_PRINTED_SIZES, span=4096, widest=512),
        optimisation=replace(_LAPTOP_TEXT, rate=PresetFloat(1.7e-3), **_LONGER),
        rates={"player2vec-medium": PresetFloat(1e-3), "player2vec-large": PresetFloat(7e-4)},
        values_per_field=player2vec.PAPER.values_per_field,
        step_tokens=PresetInt(16_384),
        most_events=10_000_000,
        map_players=5000,
        resampled_players=2000,
    ),
    replace(
        LAPTOP.structformer,
        population=replace(structformer.PAPER.population, players=100_000),
        networks={
            name: shape if isinstance(shape, MLPShape) else replace(shape, dropout=0.0, sinusoidal=True)
            for name, shape in structformer.PAPER.networks.items()
        },
        optimisation=replace(
            _LAPTOP_SESSIONS,
            rate=PresetFloat(3e-3),
            batch=PresetInt(256),
            curve_samples=2000,
            tune_samples=10_000,
            **_LONGER,
        ),
        rates=dict.fromkeys(_WIDE_TRANSFORMERS, PresetFloat(1e-3)) | dict.fromkeys(_MLPS, PresetFloat(3.5e-3)),
        batches=dict.fromkeys(_MLPS, PresetInt(1024)),
        values_per_field=structformer.PAPER.values_per_field,
        most_events=12_000_000,
        scored=30_000,
    ),
    tasks=replace(_WHOLE, most_events=10_000_000),
    players=_WHOLE,
    sweeps=replace(_WIDE, training=0.5),
    base="gpu",
)
PAPER = Profile("paper", player2vec.PAPER, structformer.PAPER, tasks=_WHOLE, players=_WHOLE, sweeps=_WIDE, base="paper")
PROFILES = {profile.name: profile for profile in (SMOKE, LAPTOP, GPU, PAPER)}


def get_profile(name: str) -> Profile:
    if name not in PROFILES:
        raise PaperkitError(
            f"There is no profile {name!r}. Choose one of {listing(PROFILES)}, as in PROFILE=laptop, or a .toml file."
        )
    return PROFILES[name]
