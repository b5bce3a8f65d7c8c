"""What `make bench` measures. Nothing here imports torch: each contender gets a process of its own."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    workload: str  # a module of this folder, and its function
    settings: dict = field(default_factory=dict)
    rounds: int = 3
    target: float | None = None
    reference: str = "stock"
    others: tuple = ()  # of "fp32" (the stock model at its default precision) and "bucketed"
    tokens: int | None = None  # in a step
    scale: int = 1  # ours does this many times the reference's work
    is_long: bool = False

    @property
    def is_network(self):
        return self.workload.startswith("networks.")


def _text(size, blocks, changes=None, **case):
    return Case("networks.masked_lm", {"size": f"player2vec-{size}", "blocks": blocks, **(changes or {})}, **case)


def _sessions(size, changes=None, **case):
    return Case("networks.engagement", {"size": f"Structformer-{size}", **(changes or {})}, **case)


STEP = 16_384
CASES = {
    "player2vec-small": _text("small", 4, rounds=9, target=8, others=("fp32",)),
    "player2vec-medium": _text("medium", 1, rounds=5, target=2.5, others=("fp32",)),
    "player2vec-large": _text("large", 1, rounds=2, target=2, others=("fp32",)),
    "structformer-small": _sessions("Small", target=10, others=("fp32", "bucketed")),
    "structformer-large": _sessions("Large", target=8, others=("fp32", "bucketed")),
    "embed": Case("networks.embed", {"size": "player2vec-small"}, rounds=9, target=4, others=("fp32",)),
    "prepare": Case("logs.prepare", rounds=2, target=10),
    # torch's dropout is slow on a CPU, and padding is easily avoided. These show the gain that is left.
    "no-dropout-player2vec": _text("small", 4, {"dropout": 0.0}, rounds=9),
    "no-dropout-player2vec-large": _text("large", 1, {"dropout": 0.0}, rounds=2),
    "no-dropout-structformer": _sessions("Small", {"dropout": 0.0}, rounds=9, reference="bucketed"),
    "no-dropout-structformer-large": _sessions("Large", {"dropout": 0.0}, reference="bucketed"),
    "sdpa": _text("small", 4, {"dropout": 0.0}, rounds=9, reference="sdpa"),
    **{f"tokens-{n}": _text("small", STEP // n, {"tokens": n}, tokens=STEP) for n in (1024, 4096, 16_384)},
    **{
        f"scale-{suffix}": Case("logs.read", {"suffix": suffix}, rounds=1, reference="one copy", scale=10, is_long=True)
        for suffix in ("parquet", "csv")
    },
}
