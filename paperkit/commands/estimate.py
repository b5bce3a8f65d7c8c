"""`make estimate`: how long `make reproduce` takes here, from each kind of its work on a sample (docs/long-runs.md).

A larger log has a larger vocabulary than its sample, and grows more trees, so the estimate can be low.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from paperkit.analysis.embeddings import pool
from paperkit.errors import Unsupported, counted
from paperkit.events.moments import format_duration
from paperkit.events.simulator import simulated_log
from paperkit.models.longformer import Longformer
from paperkit.papers.player2vec import Player2Vec
from paperkit.papers.structformer import TASKS, TREES, BehaviorStructformer
from paperkit.runtime import distributed
from paperkit.runtime.devices import pick_device, pick_dtype
from paperkit.runtime.timing import elapsed, makespan, seconds_for_one, seconds_of, time_runs
from paperkit.runtime.workers import cores
from paperkit.study import Study
from paperkit.tokenizers.datasets import Documents, Sessions
from paperkit.training.estimate import run_seconds
from paperkit.training.networks import build_task
from paperkit.training.spec import RunSpec

_SAMPLE_EVENTS, _SAMPLE_ACTIVITIES, _SAMPLE_PLAYERS, _SAMPLE_POINTS = 400_000, 200_000, 200, 1000
_STARTS = 6 + 3  # a kernel for each notebook, and workers for the networks of 03, 05 and 06
_IMPORTS = "import paperkit.study, paperkit.analysis.embeddings"


class Part(NamedTuple):
    name: str
    seconds: float
    runs: int = 0


class Sample(NamedTuple):
    data: Any  # tokenized
    scale: float  # the whole log over it
    seconds: float  # to make it


def print_estimate(study: Study) -> None:
    print("Timing each kind of work on a sample, for an estimate.", flush=True)
    parts = estimate(study)
    parts.append(Part("Together", sum(part.seconds for part in parts), sum(part.runs for part in parts)))
    device, world_size = pick_device(), distributed.current().world_size
    cards = f"{world_size} × {torch.cuda.get_device_name(device)} and " if device.type == "cuda" else ""
    machine = cards + counted(os.cpu_count() or 1, "core")
    print(f"Estimated time of make reproduce at {study.profile.name}, on {machine}:")
    for name, seconds, runs in parts:
        length = format_duration(timedelta(seconds=seconds), digits=2)
        print(f"  {name + (', ' + counted(runs, 'run')) * bool(runs):<44}{length:>12}")
    print("Finished runs are not subtracted. After a stop, the same command goes on from a checkpoint.", flush=True)


def estimate(study: Study) -> list[Part]:
    text, structured = study.profile.player2vec, study.profile.structformer
    world_size = distributed.current().world_size
    players = text.population.players if study.is_simulated else study.log("player2vec").players.height
    if not study.is_simulated:
        study.log("structformer")  # into the user's own store, where the notebooks find it
    with _empty_store():
        documents, sessions = _sample(study, "player2vec"), _sample(study, "structformer")
        parts = [Part("Making the tokens", sum(sample.scale * sample.seconds for sample in (documents, sessions)))]

        specs = text.specs(documents.data)
        timed = time_runs(specs, partial(run_seconds, documents.scale))
        parts.append(Part("player2vec", elapsed(specs, timed, world_size), len(specs)))
        parts.append(Part("Embedding the players", _embedding(text, documents.data, players)))
        parts.append(Part("t-SNE", _maps(text, players)))

        tables, controls = _structformer_specs(structured, sessions.data)
        controlling = 0.0
        for name, is_network in (("Structformer and MLP", True), ("LightGBM", False)):
            own, more = ([spec for spec in some if spec.is_network == is_network] for some in (tables, controls))
            timed = time_runs(own + more, partial(run_seconds, sessions.scale)) if own else []
            ranks = world_size if is_network else 1
            parts.append(Part(name, elapsed(own, timed[: len(own)], ranks), len(own)))
            controlling += elapsed(more, timed[len(own) :], ranks)
        parts.append(Part("The claims' controls", controlling, len(controls)))
    starting = seconds_of(partial(subprocess.run, [sys.executable, "-c", _IMPORTS], check=True))
    return [*parts, Part("Starting processes", _STARTS * starting)]


@contextmanager
def _empty_store() -> Iterator[None]:
    """So that nothing is timed from a cache, and no sample stays behind."""
    before = os.environ.get("PAPERKIT_HOME", "")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["PAPERKIT_HOME"] = folder
        try:
            yield
        finally:
            os.environ["PAPERKIT_HOME"] = before


def _sample(study: Study, paper: str) -> Sample:
    """A population is not simulated whole for this."""
    recipe, started = getattr(study.profile, paper), time.perf_counter()
    if study.is_simulated:
        whole = recipe.population
        players = min(
            whole.players, max(_SAMPLE_PLAYERS, round(_SAMPLE_ACTIVITIES / whole.sessions / whole.activities))
        )
        log, scale = simulated_log(replace(whole, players=players)), whole.players / players
    else:
        whole = study.log(paper)
        if (log := whole.sample(events=_SAMPLE_EVENTS)).players.height < _SAMPLE_PLAYERS:  # of heavy players
            log = whole.sample(events=5 * _SAMPLE_EVENTS, players=_SAMPLE_PLAYERS)
        started = time.perf_counter()  # drawing the sample is no part of what is scaled up
        scale = float(whole.players["events"].sum()) / float(log.players["events"].sum())
    return Sample(recipe.prepare(log), scale, time.perf_counter() - started)


def _structformer_specs(recipe: BehaviorStructformer, sessions: Sessions) -> tuple[list[RunSpec], list[RunSpec]]:
    """Those of notebook 05's tables, and some that cost what notebook 06's controls do."""
    tables, controls = [], []
    for task in TASKS:
        with suppress(Unsupported):
            tables += (specs := recipe.specs(sessions, task))
            if task == "binary":
                copies = {"Structformer-Small": 3, "MLP-Small": 1}  # shuffled, later and leaked; given the length
                controls += [spec for spec in specs for _ in range(copies.get(spec.name, 0))]
                controls += [replace(s, model=replace(s.model, fields=True)) for s in specs if s.name == TREES]
    return tables, controls


def _embedding(recipe: Player2Vec, documents: Documents, players: int) -> float:
    spec, tokens = recipe.spec(documents, recipe.largest, 0), documents.tokens
    if not isinstance(model := build_task(spec, pick_device()).model.eval(), Longformer):
        return 0.0
    span, dtype = spec.model.span, pick_dtype(pick_device(), recipe.optimisation.precision)
    lengths = tokens.lengths.clip(max=max(span or 0, model.block))
    typical = np.abs(lengths - lengths.mean()).argsort()[: max(2, len(lengths) // 2)]
    a_player = seconds_for_one(lambda count: pool(model, tokens, typical[:count], span, dtype), len(typical))
    mapped = min(players, recipe.map_players)
    # Trained and untrained: the map and its validation players' earlier play in 04, and the other seeds in 06.
    twice = mapped * (1 + recipe.validation) + (len(recipe.seeds) - 1) * min(mapped, recipe.resampled_players)
    return a_player * (2 * twice + players - mapped)


def _maps(recipe: Player2Vec, players: int) -> float:
    """Notebook 04 has six. Notebook 06 has two resamples of five kinds of vector for each seed. A map has one core."""
    mapped = max(10, min(players, recipe.map_players))
    points, _ = make_blobs(min(mapped, _SAMPLE_POINTS), recipe.components, centers=8, cluster_std=8, random_state=0)
    with threadpool_limits(1):
        timed = seconds_of(partial(TSNE(perplexity=min(30, (len(points) - 1) / 3)).fit, points))

    def one(count: float) -> float:
        return timed * count * math.log(count) / (len(points) * math.log(len(points)))  # Barnes-Hut

    resamples = [2 * one(max(10, 0.75 * min(mapped, recipe.resampled_players)))] * 5 * len(recipe.seeds)
    return makespan([one(mapped)] * 6, cores()) + makespan(resamples, cores())
