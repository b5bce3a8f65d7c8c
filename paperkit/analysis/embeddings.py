"""One vector a player from a paper's model. player2vec's (§4.2) is the last layer over their last block, max-pooled."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import torch

from paperkit import store
from paperkit.events.log import EventLog
from paperkit.models.configs import MLPShape, StructformerShape
from paperkit.models.longformer import Longformer
from paperkit.models.packing import to_device
from paperkit.tokenizers.arrays import TokenArrays, offsets_of, spans
from paperkit.tokenizers.datasets import Documents
from paperkit.tokenizers.structured import StructuredTokenizer
from paperkit.tokenizers.text import TextTokenizer
from paperkit.training.batching import Blocks, chunks, with_cls
from paperkit.training.devices import autocast, keep_freed_memory, pick_device, pick_dtype
from paperkit.training.engagement import build_network, features_of
from paperkit.training.networks import build_task
from paperkit.training.runs import Run
from paperkit.training.spec import SessionCount
from paperkit.training.weights import load_weights

_TOKENS_TOGETHER, _SESSIONS_TOGETHER = 4096, 256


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
            np.save(folder / "vectors.npy", max_pool(model.to(device).eval(), tokens["ids"], blocks))

    key = store.digest(
        store.fingerprint(f"runs/{run.key}"), players, trained, store.source_digest("analysis/embeddings.py")
    )
    vectors = np.load(store.entry(f"cache/embeddings/{key}", build) / "vectors.npy")
    return pd.DataFrame(vectors.astype(np.float64), index=pd.Index(players, name="player"))


def embed_log(run: Run, log: EventLog) -> pd.DataFrame:
    """For players that the run may never have seen. Structformer's vector is the mean of their sessions' [CLS]."""
    if isinstance(run.spec.objective, SessionCount):
        embed = partial(_embed_sessions, *_headless(run))
    else:
        embed = partial(
            embed_text, Longformer.load(run.folder).to(pick_device()).eval(), TextTokenizer.load(run.folder)
        )
    parts = (
        pd.DataFrame(embed(part), part["player"].unique(maintain_order=True).to_list()) for part in log.partitions()
    )
    return pd.concat(parts).sort_index().rename_axis("player")


def embed_text(model: Longformer, tokenizer: TextTokenizer, events: pl.DataFrame) -> np.ndarray:
    text = TokenArrays.of(tokenizer.encode(events))
    return max_pool(model, text["ids"], Blocks(text.offsets[:-1], text.lengths).last(model.block - 1))


def _headless(run: Run) -> tuple[torch.nn.Module, StructuredTokenizer, int]:
    shape, objective, tokenizer = run.spec.model, run.spec.objective, StructuredTokenizer.load(run.folder)
    assert isinstance(shape, StructformerShape | MLPShape) and isinstance(objective, SessionCount)
    network: torch.nn.Module = build_network(shape, features_of(tokenizer), len(objective.cuts) + 1)
    load_weights(network, run.folder / "model.safetensors").head = torch.nn.Identity()
    return network, tokenizer, shape.positions - 1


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
def max_pool(model: Longformer, ids: np.ndarray, blocks: Blocks) -> np.ndarray:
    """(blocks, D). There is no padding to leave out."""
    order = blocks.lengths.argsort(kind="stable")  # a batch of short blocks needs only a short window
    batch = offsets_of(blocks.lengths[order] + 1)[:-1] // _TOKENS_TOGETHER
    vectors = []
    for some in np.split(order, np.flatnonzero(np.diff(batch)) + 1):
        lengths = blocks.lengths[some]
        tokens = to_device(with_cls(ids[blocks[some].rows], lengths).astype(np.int64), model.stock.device)
        vectors += [states.amax(0) for states in model.encode(tokens, lengths + 1).split((lengths + 1).tolist())]
    return torch.stack(vectors).float().cpu().numpy()[order.argsort()]
