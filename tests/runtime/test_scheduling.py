"""Queues on a stand-in for a GPU, and the estimate's arithmetic on a stand-in for the clock."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from paperkit import store
from paperkit.commands.estimate import estimate
from paperkit.papers.profiles import GPU
from paperkit.runtime import scheduling, timing
from paperkit.study import Study
from paperkit.training.estimate import run_seconds
from paperkit.training.loop import Loop
from paperkit.training.runs import train_one
from tests.processes import finish


@pytest.fixture
def gpu(monkeypatch):
    def install(gigabytes):
        monkeypatch.setattr(scheduling, "_device", lambda: torch.device("cuda"))
        monkeypatch.setattr(scheduling, "_free_bytes", lambda: gigabytes * 2**30)
        monkeypatch.setattr(scheduling, "cores", lambda: 16)

    return install


@pytest.fixture
def text(documents):
    """Three seeds each of small, medium and large."""
    return GPU.player2vec.specs(documents)


@pytest.mark.parametrize(("gigabytes", "workers"), [(78, 4), (14, 2), (4, 1)])
def test_small_runs_share_a_gpu_as_its_memory_allows_and_a_large_one_has_it_alone(gpu, text, gigabytes, workers):
    gpu(gigabytes)
    assert scheduling.queues(text) == [([6, 7, 8], 1), ([3, 4, 5, 0, 1, 2], workers)]


def test_ranks_share_only_large_runs_that_would_leave_half_of_them_idle(gpu, text, sessions):
    gpu(78)
    assert [scheduling.data_parallel(text, world_size) for world_size in (2, 3, 4, 8)] == [[8], [], [], [6, 7, 8]]
    networks = [spec for spec in GPU.structformer.specs(sessions, "binary") if spec.is_network]
    assert scheduling.data_parallel(networks[:-1], 4) == []


def test_the_estimate_counts_workers_and_gpus(gpu, text):
    gpu(78)
    seconds = [1] * 3 + [10] * 3 + [100] * 3
    assert [timing.elapsed(text, seconds, world_size) for world_size in (1, 2, 4, 6)] == [310, 160, 110, 60]


def test_a_run_that_another_rank_has_taken_is_passed_over(spec_of):
    spec = spec_of("MLP-Small", seed=91)

    def while_it_trains(share):
        if share < 1:
            train_one(spec, lambda share: pytest.fail("it was trained twice"), wait=False)

    train_one(spec, while_it_trains)
    assert store.find(f"runs/{spec.key}")


@pytest.mark.parametrize("model", ["player2vec-small", "Structformer-Tiny"])
@pytest.mark.parametrize("seconds_a_target", [1e-4, 3.0], ids=["whole steps", "part of a step"])
def test_the_estimate_of_a_run_is_its_steps_and_its_evaluations(spec_of, monkeypatch, model, seconds_a_target):
    """On a clock that only steps and scoring advance."""
    clock, score = SimpleNamespace(now=0.0), Loop.score

    def step(loop, batches):
        clock.now += seconds_a_target * sum(batch.targets for batch in batches)
        return torch.ones(())

    def timed_score(loop, split, most):
        scores = score(loop, split, most)
        clock.now += seconds_a_target * len(scores["samples"])
        return scores

    for module in ("runtime.timing", "training.estimate"):
        monkeypatch.setattr(f"paperkit.{module}.time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(Loop, "step", step)
    monkeypatch.setattr(Loop, "score", timed_score)
    spec = spec_of(model, seed=92, most_steps=20, curve_samples=16, tune_samples=16)
    spec = replace(spec, objective=replace(spec.objective, scored=40))
    (expected,), started = timing.time_runs([spec], partial(run_seconds, 1)), clock.now
    train_one(spec, lambda share: None)
    assert expected == pytest.approx(clock.now - started, rel=0.2)


@pytest.mark.slow
def test_the_estimate_counts_every_run_of_the_notebooks_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("PAPERKIT_HOME", str(tmp_path))
    parts = estimate(Study("simulated", "smoke"))
    assert all(part.seconds > 0 for part in parts) and not list(tmp_path.iterdir())
    finish("paperkit", "reproduce", "--profile=smoke", "--only=03,05,06")
    assert sum(part.runs for part in parts) == len(list(tmp_path.glob("runs/*/run.json")))
