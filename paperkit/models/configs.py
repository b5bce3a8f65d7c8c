"""Each network's hyperparameters, as plain data that a run's spec can hold. A shape imports torch only to `build`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from paperkit.errors import PaperkitError, counted

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class Features:
    """What a tokenizer found: all embedding tables' rows, each categorical feature's slots, and how many numbers."""

    rows: int
    slots: tuple[int, ...]
    numbers: int


@dataclass(frozen=True, kw_only=True)
class LongformerShape:
    """The defaults are those of `transformers`. The feed-forward width is 4 × `width`."""

    layers: int
    heads: int
    width: int  # the hidden size
    block: int  # the context length, with [CLS]
    windows: tuple[int, ...] = (512,)  # the sliding windows' full widths, first layer first; the last one repeats
    global_attention: bool = True
    dropout: float = 0.1
    init_sd: float = 0.02
    residual_scale: float = 1.0  # scales the initial weights that write to the residual stream
    mimetic: bool = False  # mimetic initialisation, with frozen sinusoidal positions (see `mimetic`)
    span: int | None = None  # how many of a player's last tokens their embedding covers; None is one block

    def __post_init__(self) -> None:
        _check_heads(self.width, self.heads)
        if self.block < 2 or any(window % 2 for window in self.windows):
            raise PaperkitError(f"A block needs 2 tokens or more, and windows must be even. These are {self!r}.")

    def build(self, features: Features, outputs: int) -> "nn.Module":
        from paperkit.models.longformer import Longformer

        return Longformer.build(self, vocabulary=outputs)

    def load(self, folder: Path) -> "nn.Module":
        from paperkit.models.longformer import Longformer

        return Longformer.load(folder)

    def __str__(self) -> str:
        return f"{counted(self.layers, 'layer')} × {self.width}"


@dataclass(frozen=True, kw_only=True)
class StructformerShape:
    width: int
    layers: int
    heads: int
    feed_forward: int = 3072
    positions: int = 512  # [CLS] and the session's first events
    category_width: int = 32
    dropout: float = 0.1
    pre_norm: bool = False  # normalise each branch's input, and not the sum after it
    sinusoidal: bool = False  # initialise the learned positions as sinusoids of amplitude 1

    def __post_init__(self) -> None:
        _check_heads(self.width, self.heads)

    def build(self, features: Features, outputs: int) -> "nn.Module":
        from paperkit.models.structformer import Structformer

        return Structformer(self, features, outputs)

    def __str__(self) -> str:
        return f"{counted(self.layers, 'layer')} × {self.width}"


@dataclass(frozen=True, kw_only=True)
class MLPShape:
    hidden: tuple[int, ...]
    width: int = 512
    positions: int = 512  # it reads the same events as the Transformer
    category_width: int = 32
    length: bool = False  # a control: it is also told the number of events, which a mean hides

    def build(self, features: Features, outputs: int) -> "nn.Module":
        from paperkit.models.mlp import MLP

        return MLP(self, features, outputs)

    def __str__(self) -> str:
        return "-".join(map(str, self.hidden))


def _check_heads(width: int, heads: int) -> None:
    if heads < 1 or width % heads:
        raise PaperkitError(f"The width must be a multiple of the number of heads, and they are {width} and {heads}.")
