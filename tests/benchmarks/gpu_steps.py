"""A training step's time on a GPU, through the real loop and with batching, beside the stock model's."""

import gc
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch.nn import functional as F

from paperkit.events.simulator import simulated_log
from paperkit.papers.profiles import GPU, PAPER, SMOKE
from paperkit.runtime.devices import pick_device, pick_dtype
from paperkit.runtime.timing import seconds_for_one
from paperkit.tokenizers.text import CLS, MASK, SPECIALS
from paperkit.training.loop import Loop
from paperkit.training.networks import build_task
from tests.benchmarks.networks import textbook_step
from tests.reference import longformer as plain
from tests.reference.structformer import PaddedStructformer

TOKENS, TEXT_PLAYERS, SESSION_PLAYERS = 16_384, 1000, 3000


def specs(on_gpu):
    """player2vec with the `gpu` recipe and the paper's window in every layer, and Structformer at `paper`."""
    text, structured = (GPU.player2vec, PAPER.structformer) if on_gpu else (SMOKE.player2vec, SMOKE.structformer)
    documents = text.prepare(simulated_log(replace(text.population, players=TEXT_PLAYERS)))
    sessions = structured.prepare(simulated_log(replace(structured.population, players=SESSION_PLAYERS)))
    found = [text.spec(documents, size, 0) for size in text.sizes]
    found = [replace(spec, model=replace(spec.model, windows=(512,))) for spec in found]
    binary = structured.objective(sessions, "binary")
    return found + [structured.spec(sessions, binary, f"Structformer-{size}", 0) for size in ("Small", "Large")]


def rows(specs, meanwhile):
    """A row a spec, as each is ready. All compile side by side during `meanwhile()`, and are then timed one by one."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(specs), context) as pool:
        ready, turn = manager.Barrier(len(specs) + 1), manager.Lock()
        futures = [pool.submit(_row, place, spec, ready, turn) for place, spec in enumerate(specs)]
        try:
            meanwhile()
        finally:
            ready.wait()
        yield from (future.result() for future in as_completed(futures))


def started(spec):
    """A loop that has compiled and captured its step, and a function that takes so many more steps."""
    device = pick_device()
    loop = Loop(build_task(spec, device), spec.optimisation, device, pick_dtype(device))
    batches = loop.batches(seed=0)

    def take(count):
        return [loop.step(step) for step in islice(batches, count)][-1].item()

    take(5)
    return loop, take


def _row(place, spec, ready, turn):
    try:
        began = time.perf_counter()
        loop, take = started(spec)
        row = {"case": spec.name, "place": place, "start_s": time.perf_counter() - began}
    finally:
        ready.wait()
    with turn:
        is_text, samples = hasattr(spec.model, "block"), loop.memory.size
        tokens = loop.task.sample_lengths.sum() / -(-loop.task.samples // samples)  # without fillers
        seconds = np.median([seconds_for_one(take, 256) for _ in range(3 if loop.device.type == "cuda" else 1)])
        row |= {
            "samples": samples,
            "tokens": round(tokens),
            "step_ms": 1000 * seconds,
            "graphs": len(loop.graphs.graphs),
        }
        row |= {"compiled": loop.graphs.compiles and is_text, "precision": str(loop.dtype).removeprefix("torch.")}
        row["operations"] = tokens * _operations_a_token(loop.model.config) if is_text else np.nan
        row["ours_ms"] = row["step_ms"] * (TOKENS / tokens if is_text and loop.device.type == "cuda" else 1)
        stock = _stock_text(loop) if is_text else _stock_sessions(loop, spec.model)
        del loop, take
        _free()
        try:
            row["stock_ms"] = 1000 * seconds_for_one(lambda count, step=stock: [step() for _ in range(count)], 32)
        except torch.OutOfMemoryError:  # the large one needs a large card
            row["stock_ms"] = np.nan
        del stock
        _free()
    return row


def _free():
    gc.collect()
    torch.cuda.empty_cache()


def _operations_a_token(config):
    """Forward and backward, in the layers' products. Past its projections, the last layer runs on 15% of the rows."""
    D, (*windows, last) = config.hidden_size, config.attention_window
    return sum(72 * D**2 + 12 * window * D for window in windows) + 18 * D**2 + 0.15 * (54 * D**2 + 12 * last * D)


def _stock_text(loop):
    """`LongformerForMaskedLM` with AdamW, on full blocks that are on the card already."""
    model, block = loop.model, loop.model.block
    tokens = TOKENS if loop.device.type == "cuda" else loop.memory.size * block  # a rehearsal takes a step's blocks
    ids = torch.randint(len(SPECIALS), model.config.vocab_size, (tokens,), device=loop.device)
    ids[::block] = CLS
    masked = ((torch.rand(tokens, device=loop.device) < 0.15) & (ids != CLS)).nonzero()[:, 0]
    inputs = (ids.index_fill(0, masked, MASK), np.full(tokens // block, block), masked, ids[masked])
    step = textbook_step(model, loop.settings, loop.device, loop.dtype)
    return lambda: step([lambda: plain.loss(model, *inputs)])


def _stock_sessions(loop, shape):
    """A padded `nn.TransformerEncoder` with AdamW, on one real batch that is on the card already."""
    (batch,), model = next(loop.batches(seed=0)), PaddedStructformer(loop.model, shape).to(loop.device)
    *inputs, labels = (torch.as_tensor(x, device=loop.device) for x in (*batch.loss.inputs, *batch.loss.targets))
    step = textbook_step(model, loop.settings, loop.device, loop.dtype)
    return lambda: step([lambda: F.cross_entropy(model(*inputs, batch.loss.lengths).float(), labels)])
