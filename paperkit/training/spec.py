"""A run as plain data: its tokens, model shape, objective, optimiser settings and seed."""

import inspect
import sys
from dataclasses import dataclass, fields, is_dataclass, replace
from importlib import import_module
from typing import Any, Literal

from paperkit import store
from paperkit.code_keys import READING, Code, source_key
from paperkit.errors import PaperkitError
from paperkit.training.task import Objective

# Stored specs name the package's own classes without a module, so that those can move. They are looked up in these.
_HOMES = ("models.configs", "training.spec", "training.masked_lm", "training.engagement", "training.boosting")
_PLAYER_MODEL_HOME = "players.embedding.pretraining"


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

    rate: float  # the peak learning rate
    decay: float  # weight decay
    batch: int  # samples in a micro-batch
    epochs: int | None
    optimiser: Literal["adamw", "muon"] = "adamw"  # Muon takes the hidden layers' matrices, and leaves AdamW the rest
    beta2: float = 0.999  # AdamW's
    max_grad_norm: float | None = None  # a longer gradient is clipped to this
    accumulation: int = 1  # gradient accumulation
    most_steps: int | None = None
    schedule: Literal["constant", "plateau"] = "constant"
    warmup: float = 0.0  # the share of steps over which the learning rate rises linearly from zero
    cooldown: float = 0.0  # and the share over which it falls to zero at the end
    patience: int = 10  # evaluations without a gain that the plateau schedule bears; the next cuts the rate tenfold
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


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    name: str
    data: str  # a tokenized data set in the store
    model: (
        Any  # a `task.Shape`, with whatever settings its objective reads; or a dataclass with `fit`, as the trees are
    )
    objective: Objective
    optimisation: Optimisation | None = None  # trees have none
    seed: int = 0

    def __post_init__(self) -> None:
        for part, methods in ((self.model, ("build", "fit")), (self.objective, ("task",))):
            if isinstance(part, type) or not is_dataclass(part) or not any(hasattr(part, name) for name in methods):
                raise PaperkitError(f"{part!r} must be an instance of a frozen dataclass with a method {methods[0]}.")

    def to_dict(self) -> dict[str, Any]:
        return {name: _to_json(value) for name, value in vars(self).items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "RunSpec":
        return cls(**{name: _from_json(value) for name, value in stored.items()})

    @property
    def is_network(self) -> bool:
        return not hasattr(self.model, "fit")

    @property
    def has_own_format(self) -> bool:
        """Whether the shape has a `load`. An inherited one does not count, since `build` may differ."""
        return callable(vars(type(self.model)).get("load"))

    @property
    def own_classes(self) -> list[type]:
        """The user's, from a cell or a file. They train in the process that holds them."""
        return [kind for kind in _classes((self.model, self.objective)) if not _is_ours(kind)]

    @property
    def is_as_on_disk(self) -> bool:
        """Whether all its code is what the package's files hold. Only such a run goes to a worker or a CUDA graph."""
        return not self.own_classes and (not self.is_network or self.code.key() == self.code.key_on_disk())

    @property
    def key(self) -> str:
        """Covers the settings, the seed, the tokens themselves, and the code that trains on them, but not the name."""
        try:
            return store.digest({**self.to_dict(), "name": None, "data": store.fingerprint(self.data)}, self.code_key)
        except TypeError as error:
            raise PaperkitError(f"The settings of {self.name} must be numbers, text or tuples. {error}.") from None

    @property
    def code_key(self) -> str:
        if self.own_classes:
            return store.digest(self.code.key(), source_key(self.own_classes))
        return self.code.key() if self.is_network else self.code.key_on_disk()  # trees train in a new process

    @property
    def code(self) -> Code:
        """The loop, the modules of our classes, and all that they import. The tokens' own key covers the reading."""
        classes = (base for kind in _classes((self.model, self.objective)) for base in kind.__mro__ if _is_ours(base))
        modules = {"paperkit.training.networks", *(base.__module__ for base in classes)}
        modules |= {f"paperkit.{home}" for home in (*_HOMES, "models.attention") if self.own_classes}  # to build on
        return Code(tuple(sorted(modules)), without=READING)


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("paperkit.")


def _classes(part: Any) -> list[type]:
    """Of these dataclasses, and of those inside them."""
    if is_dataclass(part):
        return [type(part), *_classes([getattr(part, field.name) for field in fields(part)])]
    inner = part.values() if isinstance(part, dict) else part if isinstance(part, tuple | list) else ()
    return [kind for each in inner for kind in _classes(each)]


def _to_json(part: Any) -> Any:
    if isinstance(part, dict):
        return {name: _to_json(value) for name, value in part.items()}
    if not is_dataclass(part):
        return tuple(map(_to_json, part)) if isinstance(part, tuple | list) else part
    kind, settings = type(part), {field.name: _to_json(getattr(part, field.name)) for field in fields(part)}
    if "type" in settings:
        raise PaperkitError(f"A stored spec keeps the key 'type' for the class. Rename that field of {kind.__name__}.")
    return {"type": kind.__name__ if _is_ours(kind) else f"{kind.__module__}.{kind.__name__}", **settings}


def _from_json(stored: Any) -> Any:
    """A user's class must be defined already: reading a file never imports what it names."""
    if not isinstance(stored, dict):
        return tuple(map(_from_json, stored)) if isinstance(stored, tuple | list) else stored
    settings = {name: _from_json(value) for name, value in stored.items()}
    if "type" not in settings:
        return settings
    module, _, name = settings.pop("type").rpartition(".")
    ours = (import_module(f"paperkit.{home}") for home in (*_HOMES, _PLAYER_MODEL_HOME))
    for home in [sys.modules.get(module)] if module else ours:
        if inspect.isclass(kind := getattr(home, name, None)) and is_dataclass(kind):
            try:
                return kind(**settings)
            except TypeError as error:
                raise PaperkitError(f"Cannot read a run's spec: {error}.") from None
    raise PaperkitError(f"A run's spec names the class {stored['type']!r}. Define or import that first.")
