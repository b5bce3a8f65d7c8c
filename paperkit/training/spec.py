"""A run as plain data, so that it trains the same in a cell and in another process."""

from dataclasses import asdict, dataclass, is_dataclass, replace
from typing import Any, Literal

from paperkit import store
from paperkit.code_keys import Code
from paperkit.errors import PaperkitError, listing
from paperkit.events.labels import Counting
from paperkit.models.configs import EncoderShape, LongformerShape, MLPShape, StructformerShape


@dataclass(frozen=True, kw_only=True)
class MaskedTokens:
    """player2vec's objective. Validation is masked once, in passages that every model size cuts into its own blocks."""

    share: float = 0.15
    passage: int
    scored: int | None = None  # the most full passages' worth of tokens that score a model; None is all
    jitter: float = 0.0  # in training, events are shuffled among neighbours up to this many places away


@dataclass(frozen=True, kw_only=True)
class SessionCount:
    """Structformer's objectives: the class between `cuts`, or with no cuts the regression of log1p(count)."""

    cuts: tuple[int, ...] = ()
    counting: Counting = "all"
    scored: int | None = None  # the most sessions that score a finished model; None is all
    jitter: float = 0.0  # as for `MaskedTokens`
    shuffled: bool = False  # a control: a network reads each session in random order, also when it is scored
    leaked: float = 0.0  # a control: this share of the validation players' sessions is trained on, and not scored


@dataclass(frozen=True, kw_only=True)
class Pretraining:
    """`PlayerModel`'s objectives, each with its weight in the loss."""

    contrastive: float = 1.0  # tell which two samples of events come from the two parts of one history
    next_event: float = 0.5  # predict the next event's type, and the wait for it
    masked: float = 0.0  # restore hidden events from those around them
    events: int = 32  # in one contrastive sample
    temperature: float = 0.06
    scored: int | None = 1024  # the most players that score a model


class Preset:
    """Marks a profile's own number. It gives way to one that the user sets, even to the same value."""


class PresetInt(int, Preset): ...


class PresetFloat(float, Preset): ...


def prevails(special: float, general: float) -> bool:
    """A profile's setting for one model gives way to a general one that the user has set."""
    return isinstance(general, Preset) or not isinstance(special, Preset)


@dataclass(frozen=True, kw_only=True)
class Optimisation:
    """A step takes `batch` × `accumulation` samples. Training ends after `epochs` or `most_steps`."""

    rate: float
    decay: float
    batch: int
    epochs: int | None
    optimiser: Literal["adamw", "muon"] = "adamw"  # Muon takes the hidden layers' matrices, and leaves AdamW the rest
    beta2: float = 0.999  # AdamW's
    max_grad_norm: float | None = None  # a longer gradient is clipped to this
    accumulation: int = 1
    most_steps: int | None = None
    schedule: Literal["constant", "plateau"] = "constant"
    warmup: float = 0.0  # the share of steps over which the rate rises from zero
    cooldown: float = 0.0  # and the share over which it falls to zero at the end
    patience: int = 10  # evaluations without a gain before the plateau schedule cuts the rate tenfold
    lowest_rate: float = 1e-6
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    evaluations: int = 100
    curve_samples: int | None = None  # scored at each evaluation; None is all
    tune_samples: int | None = None  # choose the checkpoint on this many, in place of `curve_samples`
    tune_every: int = 1  # evaluations between two such scores; the last evaluation always has one
    cpu_threads: int | None = None  # 1 lets small runs go side by side

    def __post_init__(self) -> None:
        """A length that the user has set is not cut short by the profile's other one."""
        limits = {name: limit for name in ("epochs", "most_steps") if (limit := getattr(self, name)) is not None}
        if not limits:
            raise PaperkitError("An optimisation needs epochs or most_steps, and both are None.")
        presets = [name for name, limit in limits.items() if isinstance(limit, Preset)]
        if len(presets) == 1 < len(limits):
            object.__setattr__(self, presets[0], None)

    def steps(self, samples: int) -> int:
        if self.epochs is None:
            return self.most_steps or 0
        steps = self.epochs * -(-samples // (self.batch * self.accumulation))
        return min(steps, self.most_steps or steps)

    def for_tune_size(self, samples: int) -> "Optimisation":
        """A large tune split is scored less often, so that it costs what the curve does. Small logs overfit sooner."""
        if not (self.tune_samples and self.curve_samples):
            return self
        return replace(self, tune_every=max(1, min(samples, self.tune_samples) // self.curve_samples))

    def ramp(self, step: int, steps: int) -> float:
        """The factor on the scheduled rate at a step, counted from 1."""
        return min(1.0, step / max(1.0, self.warmup * steps), (steps + 1 - step) / max(1.0, self.cooldown * steps))


@dataclass(frozen=True, kw_only=True)
class TreeSearch:
    trials: int
    fields: bool = False  # a control: aggregates of the fields, beside the paper's counts of event types

    def __str__(self) -> str:
        return f"best of {self.trials} trials"


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    name: str
    data: str  # a tokenized data set in the store
    model: LongformerShape | StructformerShape | MLPShape | EncoderShape | TreeSearch
    objective: MaskedTokens | SessionCount | Pretraining
    optimisation: Optimisation | None = None  # trees have none
    seed: int = 0

    def to_dict(self) -> dict[str, Any]:
        return {
            name: {"type": type(value).__name__, **asdict(value)} if is_dataclass(value) else value  # type: ignore[arg-type]
            for name, value in vars(self).items()
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "RunSpec":
        parts: dict[str, Any] = {k: _from_dict(v) if isinstance(v, dict) else v for k, v in stored.items()}
        return cls(**parts)

    @property
    def key(self) -> str:
        """Covers the settings, the seed, the tokens themselves, and the code that trains on them, but not the name."""
        return store.digest({**self.to_dict(), "name": None, "data": store.fingerprint(self.data)}, self.code_key)

    @property
    def code_key(self) -> str:
        """Trees always train in a new process."""
        return self.code.key_on_disk() if isinstance(self.model, TreeSearch) else self.code.key()

    @property
    def code(self) -> Code:
        unused = () if isinstance(self.objective, Pretraining) else _PLAYER_MODEL_CODE
        return Code(_TRAINING_CODE, (*_SCHEDULING_CODE, *unused))


_SCHEDULING_CODE = tuple(f"training/{name}.py" for name in ("runs", "scheduling", "delegation", "apart"))
_TRAINING_CODE = (
    "models/*.py",
    "training/*.py",
    "tokenizers/arrays.py",
    "tokenizers/aggregates.py",
    "events/labels.py",
)
_PLAYER_MODEL_CODE = (
    *(f"models/{name}.py" for name in ("forests", "linear", "player_encoder")),
    *(f"training/{name}.py" for name in ("fine_tuning", "hidden_events", "self_supervised")),
)
_PARTS: dict[Any, Any] = {
    part.__name__: part
    for part in (
        *(LongformerShape, StructformerShape, MLPShape, EncoderShape, TreeSearch),
        *(MaskedTokens, SessionCount, Pretraining, Optimisation),
    )
}


def _from_dict(stored: dict[str, Any]) -> Any:
    settings = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
    try:
        return _PARTS[settings.pop("type")](**settings)
    except (KeyError, TypeError) as error:
        raise PaperkitError(f"Cannot read a run's spec ({error}). Its parts can be {listing(_PARTS)}.") from None
