"""The networks' workloads. Each returns a function of a round's number, which seeds that round's fresh batch.

Every contender gets the same weights, batches and dropout rate. Batches are drawn outside the timed part.
"""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl
import torch
from torch.nn import functional as F

from paperkit.analysis.embeddings import pool
from paperkit.models.configs import Features
from paperkit.models.longformer import Longformer
from paperkit.models.structformer import Structformer
from paperkit.papers import player2vec, structformer
from paperkit.runtime import devices
from paperkit.runtime.devices import autocast, pick_device, pick_dtype
from paperkit.tokenizers.arrays import Blocks, TokenArrays, chunks, offsets_of, spans
from paperkit.tokenizers.text import CLS, MASK, SPECIALS, with_cls
from paperkit.training.loop import Loop
from paperkit.training.task import Batch
from tests.reference import longformer as plain
from tests.reference.structformer import PaddedStructformer

VOCABULARY = 13_500  # inferred: with it, the three sizes have about the printed numbers of parameters
FEATURES = Features(rows=81_920, slots=(1,) * 13, numbers=4)  # the paper's m = 420, and its tables' size
SESSIONS, MEAN_EVENTS, BUCKETS = 128, 40, 8
PLAYERS, STOCK_PLAYERS_TOGETHER = 32, 4


def masked_lm(contender, precision, size, blocks, tokens=None, **changes):
    """One optimiser step on `blocks` full blocks."""
    shape = player2vec.PAPER.sizes[size]
    shape = replace(shape, block=tokens or shape.block, **changes)
    if contender == "sdpa":  # ours, on the route that a GPU takes
        devices._host, contender = None, "ours"
    model, lengths = _longformer(shape), np.full(blocks, shape.block)
    step = _stepper(contender, model, player2vec.PAPER.optimisation, precision)

    def ours(ids, masked, truth):
        return F.cross_entropy(model(ids, lengths, masked).float(), truth)

    def stock(ids, masked, truth):
        return plain.loss(model, ids, lengths, torch.as_tensor(masked, device=ids.device), truth)

    def draw(seed):
        rng = np.random.default_rng(seed)
        ids = rng.integers(len(SPECIALS), VOCABULARY, lengths.sum())
        ids[:: shape.block] = CLS
        masked = np.flatnonzero((rng.random(len(ids)) < 0.15) & (ids != CLS))
        truth, ids[masked] = ids[masked], MASK
        ids, truth = _on_device(ids, truth)
        return partial(step, [partial(ours if contender == "ours" else stock, ids, masked, truth)])

    return draw


def engagement(contender, precision, size, **changes):
    """One optimiser step on sessions of geometric length. `bucketed` sorts them, and pads each eighth by itself."""
    shape = replace(structformer.PAPER.networks[size], **changes)
    torch.manual_seed(0)
    model = Structformer(shape, FEATURES, outputs=2)
    model = (model if contender == "ours" else PaddedStructformer(model, shape)).to(pick_device())
    step = _stepper(contender, model, structformer.PAPER.optimisation, precision)

    def loss(categories, numbers, labels, lengths):
        return F.cross_entropy(model(categories, numbers, lengths).float(), labels, reduction="sum") / SESSIONS

    def draw(seed):
        rng = np.random.default_rng(seed)
        lengths = rng.geometric(1 / MEAN_EVENTS, SESSIONS).clip(max=shape.positions - 1)
        categories = rng.integers(FEATURES.rows, size=(lengths.sum(), len(FEATURES.slots)))
        numbers = rng.standard_normal((lengths.sum(), FEATURES.numbers), np.float32)
        labels, losses = rng.integers(2, size=SESSIONS), []
        for some in np.split(lengths.argsort(), BUCKETS) if contender == "bucketed" else [np.arange(SESSIONS)]:
            rows = spans(offsets_of(lengths)[some], lengths[some])
            losses.append(partial(loss, *_on_device(categories[rows], numbers[rows], labels[some]), lengths[some]))
        return partial(step, losses)

    return draw


def embed(contender, precision, size):
    """Max-pooled vectors of players whose documents are geometric, with a mean of half a block, and cut at one."""
    shape, device = player2vec.PAPER.sizes[size], pick_device()
    model = _longformer(shape).eval()

    def stock(ids, blocks):
        batches = (blocks[some] for some in chunks(np.arange(len(blocks)), STOCK_PLAYERS_TOGETHER))
        inputs = ((*_on_device(with_cls(ids[some.rows], some.lengths)), some.lengths + 1) for some in batches)
        return torch.cat([plain.max_pool(model, *batch) for batch in inputs]).float().cpu().numpy()

    def run(ids, blocks):
        if contender == "ours":
            text = TokenArrays(pl.DataFrame(), offsets_of(blocks.lengths), {"ids": ids, "roles": np.zeros_like(ids)})
            return float(pool(model, text, dtype=pick_dtype(device, precision), poolings=("max",))["max"].mean())
        with autocast(device, pick_dtype(device, precision)):
            return float(stock(ids, blocks).mean())

    def draw(seed):
        rng = np.random.default_rng(seed)
        lengths = rng.geometric(2 / shape.block, PLAYERS).clip(max=shape.block - 1)
        ids = rng.integers(len(SPECIALS), VOCABULARY, lengths.sum())
        return partial(run, ids, Blocks(offsets_of(lengths)[:-1], lengths))

    return draw


def _longformer(shape):
    torch.manual_seed(0)
    return Longformer.build(shape, VOCABULARY).to(pick_device())


def _on_device(*arrays):
    return [torch.as_tensor(array, device=pick_device()) for array in arrays]


def _stepper(contender, model, settings, precision):
    """Ours goes through the package's own loop, and the others through the textbook one. Both wait for the loss."""
    device = pick_device()
    dtype = pick_dtype(device, precision)
    if contender == "ours":
        loop = Loop(SimpleNamespace(model=model, samples=10**6), settings, device, dtype)
        return lambda losses: loop.step([Batch(1, loss) for loss in losses]).item()
    return textbook_step(model, settings, device, dtype)


def textbook_step(model, settings, device, dtype):
    optimiser = torch.optim.AdamW(model.train().parameters(), settings.rate, weight_decay=settings.decay)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

    def step(losses):
        optimiser.zero_grad()
        total = 0
        for loss in losses:
            with autocast(device, dtype):
                share = loss()
            scaler.scale(share).backward()
            total += share.detach()
        scaler.step(optimiser)
        scaler.update()
        return total.item()

    return step
