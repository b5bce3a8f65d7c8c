"""One vector a player from a paper's model. player2vec's (§4.2) is the last layer over their last tokens, pooled."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import loky
import numpy as np
import pandas as pd
import polars as pl
import torch

from paperkit import store
from paperkit.code_keys import READING, Code
from paperkit.errors import PaperkitError, listing
from paperkit.events.log import EventLog
from paperkit.models.longformer import Longformer
from paperkit.runtime.devices import (
    TOKENS_ON_A_GPU,
    autocast,
    is_accelerator,
    pick_device,
    pick_dtype,
    threads,
    to_device,
)
from paperkit.runtime.memory import in_halves
from paperkit.tokenizers.arrays import Blocks, TokenArrays, batches_of, chunks, owners_of, spans
from paperkit.tokenizers.datasets import Documents
from paperkit.tokenizers.structured import StructuredTokenizer
from paperkit.tokenizers.text import Role, TextTokenizer, with_cls
from paperkit.training.engagement import SessionCount
from paperkit.training.networks import build_task
from paperkit.training.runs import Run

_TOKENS_TOGETHER, _SESSIONS_TOGETHER = 2**11, 256
_MOST_THREADS = 8
_CLS = len(Role)  # stands for [CLS] among the roles


class Part(NamedTuple):
    """Of a pooled vector."""

    reduction: str
    role: int | None = None  # of the tokens whose states are pooled; None is all
    layer: int = -1  # the last, or 0 for the first
    weight: float = 1.0


POOLINGS = {
    "max": (Part("max"),),
    "mean": (Part("mean"),),
    "[CLS]": (Part("mean", _CLS),),
    # Every event counts once, however many fields it has. The states at values would swamp the rest. In the first layer
    # a separator reads how one event ended and which came next. Being always the same word, it varies a third as much.
    "event mean": (Part("mean", Role.EVENT), Part("mean", Role.SEPARATOR, layer=0, weight=3.0)),
}


def embed_players(run: Run, players: list[str], trained: bool = True, pooling: str = "max") -> pd.DataFrame:
    """Indexed by player, and kept in the store. `trained=False` uses the weights that the run started from."""

    def build(folder: Path) -> None:
        tokens = Documents(run.spec.data).tokens
        rows = pd.Index(tokens.samples["player"].to_list()).get_indexer_for(players)
        assert (rows >= 0).all(), "every player must be in the run's data"
        assert run.spec.optimisation
        dtype = pick_dtype(pick_device(), run.spec.optimisation.precision)
        for place, vectors in enumerate(pool(_encoder(run, trained), tokens, rows, _span(run), dtype).values()):
            np.save(folder / f"{place}.npy", vectors)

    place = list(POOLINGS).index(_known(pooling))
    key = store.digest(store.fingerprint(f"runs/{run.key}"), players, trained, Code((__name__,), without=READING).key())
    vectors = np.load(store.entry(f"cache/embeddings/{key}", build) / f"{place}.npy")
    return pd.DataFrame(vectors.astype(np.float64), index=pd.Index(players, name="player"))


def embed_log(run: Run, log: EventLog, pooling: str = "max") -> pd.DataFrame:
    """For players that the run may never have seen. Structformer's vector is the mean of their sessions' [CLS]."""
    return pd.concat(_in_pieces(run, log, pooling, torch.float32)).sort_index()


def embed_in_pieces(run: Run, log: EventLog, pooling: str = "max") -> Iterator[pd.DataFrame]:
    """A partition at a time, for more players than fit in memory."""
    return _in_pieces(run, log, pooling, _dtype_for_many(run))


def _in_pieces(run: Run, log: EventLog, pooling: str, dtype: torch.dtype) -> Iterator[pd.DataFrame]:
    if isinstance(run.spec.objective, SessionCount):
        embed = partial(_embed_sessions, *_headless(run))
        return (_by_player(embed(part), part) for part in log.partitions())
    return (piece[pooling] for piece in _pooled_pieces(run, log, True, (_known(pooling),), dtype))


def embed_by_pooling(run: Run, log: EventLog, trained: bool = True) -> dict[str, pd.DataFrame]:
    """`embed_log` for each of `POOLINGS`, from one pass of a player2vec."""
    pieces = list(_pooled_pieces(run, log, trained, tuple(POOLINGS), _dtype_for_many(run)))
    return {name: pd.concat(piece[name] for piece in pieces).sort_index() for name in POOLINGS}


def embed_text(model: Longformer, tokenizer: TextTokenizer, events: pl.DataFrame) -> np.ndarray:
    """The maximum over each player's last block."""
    return pool(model, TokenArrays.of(tokenizer.encode(events)), poolings=("max",))["max"]


def pool(
    model: Longformer,
    text: TokenArrays,
    rows: np.ndarray | None = None,
    span: int | None = None,
    dtype: torch.dtype = torch.float32,
    poolings: tuple[str, ...] = tuple(POOLINGS),
) -> dict[str, np.ndarray]:
    """The vectors of the documents in `rows`, from their last `span` tokens, which the model reads block by block."""
    size, device = model.block - 1, model.stock.device
    documents = Blocks(text.offsets[:-1], text.lengths)
    documents = (documents if rows is None else documents[rows]).last(size * max(1, (span or 0) // model.block))
    order = documents.lengths.argsort(kind="stable")  # a batch of short blocks needs only a short window

    def batch(places: np.ndarray) -> list[np.ndarray]:
        some = documents[order[places]]
        blocks = some.cut(size)
        ids, roles = (text[name][blocks.rows].astype(np.int64) for name in ("ids", "roles"))
        own.first_layer = []
        with torch.no_grad(), autocast(device, dtype):
            last = model.encode(to_device(with_cls(ids, blocks.lengths), device), blocks.lengths + 1)
        states = [layer.float() for layer in (torch.cat(own.first_layer), last)]
        states = [layer.cpu() for layer in states] if device.type == "mps" else states  # which has no segment_reduce
        roles, owners = with_cls(roles, blocks.lengths, _CLS), owners_of(some.lengths + -(-some.lengths // size))
        return [np.hstack([_reduce(part, states, roles, owners) for part in POOLINGS[name]]) for name in poolings]

    # A batch to a core. Cores that share one batch wait for each other, and badly so when another program holds one.
    cores = ThreadPoolExecutor(min(loky.cpu_count(), _MOST_THREADS) if device.type == "cpu" else 1)
    own, first_layer = threading.local(), model.stock.longformer.encoder.layer[0].output.LayerNorm
    with threads(1), first_layer.register_forward_hook(lambda _, __, output: own.first_layer.append(output)), cores:
        planned = batches_of(
            documents.lengths[order] + 1, TOKENS_ON_A_GPU if is_accelerator(device) else _TOKENS_TOGETHER
        )
        batches = [half for halves in cores.map(partial(in_halves, batch), planned) for half in halves]
    by_pooling = zip(poolings, zip(*batches, strict=True), strict=True)
    return {name: np.concatenate(parts)[order.argsort()] for name, parts in by_pooling}


def _reduce(part: Part, states: list[torch.Tensor], roles: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """A span that lies inside one long event has no name in it, and gets zeros for that part."""
    kept = slice(None) if part.role is None else np.flatnonzero(roles == part.role)
    counts = torch.as_tensor(np.bincount(owners[kept], minlength=owners[-1] + 1), device=states[0].device)
    reduced = torch.segment_reduce(states[part.layer][kept], part.reduction, lengths=counts)
    return part.weight * reduced.masked_fill(counts[:, None] == 0, 0).cpu().numpy()


def _known(pooling: str) -> str:
    if pooling not in POOLINGS:
        raise PaperkitError(f"There is no pooling {pooling!r}. Choose one of {listing(POOLINGS)}.")
    return pooling


def _encoder(run: Run, trained: bool) -> Longformer:
    model = run.model() if trained else build_task(run.spec, pick_device()).model
    if not isinstance(model, Longformer):
        raise PaperkitError(f"Pooling reads a Longformer's layers, and {run.spec.name} is a {type(model).__name__}.")
    return model.to(pick_device()).eval()


def _dtype_for_many(run: Run) -> torch.dtype:
    """On CUDA the run's own, since fp32 has no tensor cores."""
    device, settings = pick_device(), run.spec.optimisation
    return pick_dtype(device, settings.precision) if device.type == "cuda" and settings else torch.float32


def _span(run: Run) -> int | None:
    return getattr(run.spec.model, "span", None)


def _pooled_pieces(
    run: Run, log: EventLog, trained: bool, poolings: tuple[str, ...], dtype: torch.dtype
) -> Iterator[dict[str, pd.DataFrame]]:
    model, tokenizer = _encoder(run, trained), TextTokenizer.load(run.folder)
    for part in log.partitions():
        pooled = pool(model, TokenArrays.of(tokenizer.encode(part)), span=_span(run), dtype=dtype, poolings=poolings)
        yield {name: _by_player(vectors, part) for name, vectors in pooled.items()}


def _by_player(vectors: np.ndarray, events: pl.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(vectors, pd.Index(events["player"].unique(maintain_order=True).to_list(), name="player"))


def _headless(run: Run) -> tuple[torch.nn.Module, StructuredTokenizer, int]:
    if not hasattr(network := run.model(), "head"):
        raise PaperkitError(
            f"An embedding is the input of a network's last layer, `head`, which {run.spec.name} lacks."
        )
    network.head = torch.nn.Identity()
    return network, StructuredTokenizer.load(run.folder), run.spec.model.positions - 1


@torch.no_grad()
def _embed_sessions(
    network: torch.nn.Module, tokenizer: StructuredTokenizer, most: int, events: pl.DataFrame
) -> np.ndarray:
    tokens, device = TokenArrays.of(tokenizer.encode(events)), pick_device()

    def embed(some: np.ndarray) -> torch.Tensor:
        rows = spans(tokens.offsets[some], lengths := tokens.lengths[some].clip(max=most))
        return network(*(to_device(tokens[name][rows], device) for name in ("categories", "numbers")), lengths)

    batches = chunks(np.arange(len(tokens.lengths)), _SESSIONS_TOGETHER)
    sessions = pd.DataFrame(torch.cat([x for some in batches for x in in_halves(embed, some)]).float().cpu().numpy())
    return np.asarray(sessions.groupby(tokens.samples["player"].to_numpy(), sort=False).mean(), np.float64)
