import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from paperkit import PaperkitError, store
from paperkit.analysis.metrics import has_collapsed
from paperkit.runtime.checkpoints import Checkpoints
from paperkit.training import networks, runs


@pytest.fixture(autouse=True)
def at_every_step(monkeypatch):
    monkeypatch.setenv("PAPERKIT_CHECKPOINT_SECONDS", "0")


def taken(spec):
    """A run's files and record, with the step that it went on from. It is then gone from the store."""
    run = runs.train(spec)
    files = {path.name: path.read_bytes() for path in run.folder.glob("*.safetensors")}
    record = {name: value for name, value in run.record.items() if name not in ("seconds", "resumed_from")}
    shutil.rmtree(run.folder)
    return (files, record), run.record["resumed_from"]


def interrupt(spec, at):
    def report(share):
        if share >= at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runs.train_one(spec, report)
    return store.workbench(f"runs/{spec.key}") / "checkpoint.pt"


@pytest.mark.parametrize("model", ["player2vec-medium", "Structformer-Small", "PlayerModel"])
def test_a_run_that_is_stopped_twice_ends_with_the_same_bytes(spec_of, model):
    # Many epochs, dropout, and a rate that is high enough for the plateau schedule to cut it.
    spec = spec_of(model, seed=80, epochs=20, most_steps=20, evaluations=7, rate=0.05, schedule="plateau", patience=0)
    spec = replace(spec, model=replace(spec.model, dropout=0.1))
    unbroken, _ = taken(spec)
    interrupt(spec, at=0.25)
    checkpoint = interrupt(spec, at=0.75)
    assert taken(spec) == (unbroken, 14)
    assert not checkpoint.parent.exists()
    assert model == "player2vec-medium" or min(point["rate"] for point in unbroken[1]["curve"]) < 0.006


def test_a_run_goes_on_from_before_its_first_evaluation_with_any_kind_of_number(spec_of):
    spec = spec_of("MLP-Small", seed=84, decay=np.float64(0.1), warmup=np.float64(0.5), evaluations=1)
    interrupt(spec, at=0.5)
    assert taken(spec)[1] == 4


def test_the_loss_scale_goes_on_too(spec_of, monkeypatch):
    monkeypatch.setattr(networks, "pick_dtype", lambda *_: torch.float16)
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=2.0**20))  # it overflows
    spec = spec_of("MLP-Small", "regression", seed=81)
    unbroken, _ = taken(spec)
    assert Checkpoints(interrupt(spec, at=0.9)).read()["scaler"]["scale"] < 2**20
    assert taken(spec) == (unbroken, 8)


@pytest.mark.parametrize(
    "damage",
    [lambda old: old[:-100], lambda old: old[:-3000] + bytes(100) + old[-2900:], lambda old: b""],
    ids=["cut", "overwritten", "empty"],
)
def test_a_damaged_checkpoint_is_not_trusted(spec_of, damage):
    spec = spec_of("MLP-Small", seed=82)
    unbroken, _ = taken(spec)
    checkpoint = interrupt(spec, at=0.5)
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    assert taken(spec) == (unbroken, 0)


def test_a_newer_checkpoint_is_refused_by_name(tmp_path):
    (checkpoints := Checkpoints(tmp_path / "newer.pt")).write({"format": store.FORMAT + 1})
    with pytest.raises(PaperkitError, match=r"newer\.pt has format 2"):
        checkpoints.read()


def test_a_mistyped_interval_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PAPERKIT_CHECKPOINT_SECONDS", "1m")
    with pytest.raises(PaperkitError, match="PAPERKIT_CHECKPOINT_SECONDS is '1m'"):
        Checkpoints(tmp_path / "checkpoint.pt")


def test_a_run_whose_loss_is_not_finite_has_collapsed_and_the_others_go_on(spec_of):
    wild, calm = runs.train_all(spec_of("MLP-Small", seed=83, rate=rate, cpu_threads=None) for rate in (1e30, 1e-2))
    assert (wild.record["diverged"], has_collapsed(wild), calm.record["diverged"]) == (True, True, False)
