"""The shape of each network, as plain data that a run's spec can hold."""

from dataclasses import dataclass

from paperkit.errors import counted


@dataclass(frozen=True, kw_only=True)
class LongformerShape:
    """The defaults are those of `transformers`. The feed-forward width is 4 × `width`."""

    layers: int
    heads: int
    width: int
    block: int
    windows: tuple[int, ...] = (512,)  # full widths, first layer first; the last one repeats
    global_attention: bool = True
    dropout: float = 0.1
    init_sd: float = 0.02
    residual_scale: float = 1.0  # shrinks the first weights that write to the residual stream
    mimetic: bool = False  # start from weights that look at neighbours and copy them, with frozen positions
    span: int | None = None  # how many of a player's last tokens their embedding covers; None is one block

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
    sinusoidal: bool = False  # positions start as sinusoids that are as loud as the events, and not as faint noise

    def __str__(self) -> str:
        return f"{counted(self.layers, 'layer')} × {self.width}"


@dataclass(frozen=True, kw_only=True)
class MLPShape:
    hidden: tuple[int, ...]
    width: int = 512
    positions: int = 512  # it reads the same events as the Transformer
    category_width: int = 32
    length: bool = False  # a control: it is also told the number of events, which a mean hides

    def __str__(self) -> str:
        return "-".join(map(str, self.hidden))


@dataclass(frozen=True, kw_only=True)
class EncoderShape:
    category_width: int = 32
    width: int = 96  # of an event's token
    pooled: int = 256
    contrasted: int = 64
    state: int = 48
    recent: int = 24  # the events that the state reads
    dropout: float = 0.1

    def __str__(self) -> str:
        return f"{self.width}-{self.pooled}, state {self.state}"


@dataclass(frozen=True, kw_only=True)
class Features:
    """What the structured tokenizer found: all tables' rows, each categorical feature's slots, and k_num."""

    rows: int
    slots: tuple[int, ...]
    numbers: int
