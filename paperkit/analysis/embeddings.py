"""One vector a player (player2vec §4.2): the last layer over their most recent block, max-pooled."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from paperkit import store
from paperkit.models.longformer import Longformer
from paperkit.models.packing import to_device
from paperkit.tokenizers.arrays import offsets_of
from paperkit.tokenizers.datasets import Documents
from paperkit.training.batching import Blocks, with_cls
from paperkit.training.devices import autocast, keep_freed_memory, pick_device, pick_dtype
from paperkit.training.networks import build_task
from paperkit.training.runs import Run

_TOKENS_TOGETHER = 4096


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
