"""One vector a player from a paper's model. player2vec's (§4.2) is the last layer over their last block, max-pooled."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import torch

from paperkit import store
from paperkit.analysis.session_networks import load_network
from paperkit.code_keys import Code
from paperkit.events.log import EventLog
from paperkit.models.longformer import Longformer
from paperkit.models.packing import to_device
from paperkit.tokenizers.arrays import TokenArrays, batches_of, spans
from paperkit.tokenizers.datasets import Documents
from paperkit.tokenizers.structured import StructuredTokenizer
from paperkit.tokenizers.text import TextTokenizer
from paperkit.training.batching import Blocks, chunks, with_cls
from paperkit.training.devices import autocast, keep_freed_memory, pick_device, pick_dtype
from paperkit.training.networks import build_task
from paperkit.training.runs import Run
from paperkit.training.spec import SessionCount

_TOKENS_TOGETHER, _SESSIONS_TOGETHER = 4096, 256
POOLINGS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "max": lambda states: states.amax(0),
    "mean": lambda states: states.mean(0),
    "[CLS]": lambda states: states[0],
}


def embed_players(run: Run, players: list[str], trained: bool = True) -> pd.DataFrame:
    """Indexed by player, and kept in the store. `trained=False` uses the weights that the run started from."""

    def build(folder: Path) -> None:
        device, tokens = pick_device(), Documents(run.spec.data).tokens
        model = Longformer.load(run.folder) if trained else build_task(run.spec, device).model
        assert isinstance(model, Longformer) and run.spec.optimisation
        rows = pd.Index(tokens.samples["player"].to_list()).get_indexer_for(players)
        assert (rows >= 0).all(), "every player must be in the run's data"
        blocks = Blocks(tokens.offsets[:-1], tokens.lengths)[rows].last(model.block - 1)
        keep_freed_memory()
        with autocast(device, pick_dtype(device, run.spec.optimisation.precision)):
            np.save(folder / "vectors.npy", pool(model.to(device).eval(), tokens["ids"], blocks))

    key = store.digest(
        store.fingerprint(f"runs/{run.key}"), players, trained, Code(("analysis/embeddings.py", "models/*.py")).key()
    )
    vectors = np.load(store.entry(f"cache/embeddings/{key}", build) / "vectors.npy")
    return pd.DataFrame(vectors.astype(np.float64), index=pd.Index(players, name="player"))


def embed_log(run: Run, log: EventLog, pooling: str = "max") -> pd.DataFrame:
    """For players that the run may never have seen. Structformer's vector is the mean of their sessions' [CLS]."""
    return pd.concat(embed_in_pieces(run, log, pooling)).sort_index()


def embed_in_pieces(run: Run, log: EventLog, pooling: str = "max") -> Iterator[pd.DataFrame]:
    """A partition at a time, for more players than fit in memory."""
    if isinstance(run.spec.objective, SessionCount):
        embed = partial(_embed_sessions, *_headless(run))
    else:
        model = Longformer.load(run.folder).to(pick_device()).eval()
        embed = partial(embed_text, model, TextTokenizer.load(run.folder), pooling=pooling)
    for part in log.partitions():
        yield pd.DataFrame(embed(part), pd.Index(part["player"].unique(maintain_order=True).to_list(), name="player"))


def embed_text(model: Longformer, tokenizer: TextTokenizer, events: pl.DataFrame, pooling: str = "max") -> np.ndarray:
    text = TokenArrays.of(tokenizer.encode(events))
    return pool(model, text["ids"], Blocks(text.offsets[:-1], text.lengths).last(model.block - 1), pooling)


def _headless(run: Run) -> tuple[torch.nn.Module, StructuredTokenizer, int]:
    network, tokenizer, most = load_network(run)
    network.head = torch.nn.Identity()
    return network, tokenizer, most


@torch.no_grad()
def _embed_sessions(
    network: torch.nn.Module, tokenizer: StructuredTokenizer, most: int, events: pl.DataFrame
) -> np.ndarray:
    tokens, device, vectors = TokenArrays.of(tokenizer.encode(events)), pick_device(), []
    for some in chunks(np.arange(len(tokens.lengths)), _SESSIONS_TOGETHER):
        rows = spans(tokens.offsets[some], lengths := tokens.lengths[some].clip(max=most))
        vectors.append(network(*(to_device(tokens[name][rows], device) for name in ("categories", "numbers")), lengths))
    sessions = pd.DataFrame(torch.cat(vectors).float().cpu().numpy())
    return np.asarray(sessions.groupby(tokens.samples["player"].to_numpy(), sort=False).mean())


@torch.no_grad()
def pool(model: Longformer, ids: np.ndarray, blocks: Blocks, pooling: str = "max") -> np.ndarray:
    """(blocks, D). There is no padding to leave out."""
    order = blocks.lengths.argsort(kind="stable")  # a batch of short blocks needs only a short window
    vectors: list[torch.Tensor] = []
    for some in (order[places] for places in batches_of(blocks.lengths[order] + 1, _TOKENS_TOGETHER)):
        lengths = blocks.lengths[some]
        tokens = to_device(with_cls(ids[blocks[some].rows], lengths).astype(np.int64), model.stock.device)
        vectors += map(POOLINGS[pooling], model.encode(tokens, lengths + 1).split((lengths + 1).tolist()))
    return torch.stack(vectors).float().cpu().numpy()[order.argsort()]
