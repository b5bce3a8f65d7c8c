"""Two processes under torchrun, against one."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from paperkit.training.runs import train, train_all
from tests.processes import TORCHRUN, finish
from tests.runtime.together import keeping_first_gradients

CASES = {
    # Shares of unequal size, accumulation, and a decay that would show on weights that get no gradient.
    "player2vec": ("player2vec-medium", {"batch": 3, "accumulation": 3, "decay": 0.5}),
    "Structformer": ("Structformer-Small", {"batch": 33, "patience": 0}),
    "one sample for two": ("MLP-Small", {"batch": 1}),
    "contrastive": ("PlayerModel", {}),
}


def results(runs, folder):
    return {
        run.spec.name: SimpleNamespace(
            record=run.record,
            weights=load_file(run.folder / "model.safetensors"),
            gradients=load_file(folder / str(place)),
            predictions=run.predictions() if "validation" in run.record else {},
        )
        for place, run in enumerate(runs)
    }


@pytest.fixture(scope="module")
def pairs(spec_of, tmp_path_factory):
    specs = [replace(spec_of(model, seed=70, **changes), name=case) for case, (model, changes) in CASES.items()]
    with keeping_first_gradients(folder := tmp_path_factory.mktemp("one")):
        alone = results(runs := [*map(train, specs)], folder)
    for run in runs:
        shutil.rmtree(run.folder)
    listed, folder = json.dumps([spec.to_dict() for spec in specs]), tmp_path_factory.mktemp("two")
    two = ("--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    finish(TORCHRUN, *two, "-m", "tests.runtime.together", listed, folder, PAPERKIT_DEVICE="cpu")
    together = results(train_all(specs), folder)
    return {case: (alone[case], together[case]) for case in CASES}


@pytest.mark.parametrize("case", CASES)
def test_two_processes_have_the_gradients_and_curves_of_one(pairs, case):
    one, two = pairs[case]
    assert (one.record["processes"], two.record["processes"]) == (1, 2)
    torch.testing.assert_close(two.gradients, one.gradients, atol=1e-5, rtol=1e-4)
    for name in ("rate", "train_loss", "tune_loss"):
        ours, expected = ([point.get(name, 0) for point in side.record["curve"]] for side in (two, one))
        assert ours == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("case", ["player2vec", "Structformer", "one sample for two"])
def test_two_processes_reach_the_weights_of_one_and_score_each_sample_once(pairs, case):
    one, two = pairs[case]
    # Some biases have no true gradient, as a key's has none, and Adam scales their rounding up to a step.
    for name, weight in one.weights.items():
        torch.testing.assert_close(two.weights[name], weight, atol=1e-4 if weight.ndim > 1 else 2e-3, rtol=0)
    samples = one.predictions["samples"].tolist()
    assert two.predictions["samples"].tolist() == samples == sorted(set(samples))
    np.testing.assert_allclose(two.predictions["outputs"], one.predictions["outputs"], atol=1e-4)
