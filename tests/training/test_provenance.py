"""A result comes from the code and the settings that it is stored and shown under."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import paperkit
from paperkit.analysis.metrics import curves, final_metrics, model_sizes, over_seeds
from paperkit.analysis.run_scores import session_score
from paperkit.models.longformer import Longformer
from paperkit.models.mlp import MLP
from paperkit.papers.profiles import LAPTOP, PROFILES, SMOKE
from paperkit.training.runs import train, train_all

KERNEL = """
import importlib, json, pathlib, sys
from paperkit.models import mlp
from paperkit.training.runs import train
from paperkit.training.spec import RunSpec

spec, found = RunSpec.from_dict(json.loads(sys.argv[1])), []
for step in sys.argv[2:]:
    path = pathlib.Path(mlp.__file__)
    if step == "comment":
        path.write_text("# A comment.\\n" + path.read_text().replace('\"""', '\"""More words. ', 1))
    if step == "edit":
        path.write_text(path.read_text().replace("return self.head(", "return 5 + 3 * self.head("))
    if step == "reload":
        importlib.reload(mlp)
    found.append([(run := train(spec)).key, run.record["validation"]["loss"]])
print(json.dumps(found))
"""


def test_an_edit_in_a_live_kernel_never_stores_the_old_codes_result_as_the_new_ones(spec_of, tmp_path):
    def kernel(*steps):
        command = [sys.executable, "-B", "-c", KERNEL, json.dumps(spec_of("MLP-Small", seed=40).to_dict()), *steps]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, text=True))

    shutil.copytree(Path(paperkit.__file__).parent, tmp_path / "paperkit")
    first, commented, stale, (_, reloaded) = kernel("train", "comment", "edit", "reload")
    ((key, restarted),) = kernel("train")
    assert restarted == reloaded != first[1] and key != first[0]
    assert first == commented == stale


def test_a_method_that_a_cell_replaces_is_run_and_stored_apart(spec_of, monkeypatch):
    specs, forward = [spec_of("MLP-Small", seed=seed) for seed in (41, 42)], MLP.forward
    with monkeypatch.context() as patch:
        patch.setattr(MLP, "forward", lambda *inputs: 0 * forward(*inputs))
        patched = train_all(specs)
    assert all((run.predictions()["outputs"] == 0).all() for run in patched)
    assert train(specs[0]).predictions()["outputs"].any()


@pytest.mark.parametrize("function", [MLP.forward, Longformer.block.fget, Longformer.build.__func__])
def test_code_that_autoreload_replaces_in_place_changes_the_key(spec_of, monkeypatch, function):
    spec, keys = spec_of("MLP-Small"), set()
    for edited in (function, lambda *inputs: 1, lambda *inputs: 2):
        monkeypatch.setattr(function, "__code__", edited.__code__)
        keys.add(spec.key)
    assert len(keys) == 3


def test_a_replacement_that_another_module_has_imported_counts_after_it_is_undone():
    code = """
from paperkit.code_keys import Code
from paperkit.runtime import attention
attention.attend, original = lambda *inputs: 0, attention.attend
import paperkit.models.structformer
attention.attend, code = original, Code(("paperkit.models.structformer",))
assert code.key() != code.key_on_disk()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_runs_name_retrains_nothing(spec_of):
    first, renamed = train(spec_of("MLP-Small")), train(replace(spec_of("MLP-Small"), name="Mine"))
    assert first.folder == renamed.folder and list(final_metrics([first, renamed])["model"]) == ["MLP-Small", "Mine"]


def test_two_settings_under_one_name_are_not_seeds(spec_of):
    runs = [train(spec_of("MLP-Small", seed=seed, rate=rate)) for rate in (0.01, 0.03) for seed in (0, 1)]
    names = ["MLP-Small (rate=0.01)", "MLP-Small (rate=0.03)"]
    assert list(model_sizes(runs).merge(over_seeds(final_metrics(runs)))["model"]) == names
    assert list(curves(runs)["model"].unique()) == names
    with pytest.raises(paperkit.PaperkitError, match="one model's seeds"):
        session_score(runs)
    with pytest.raises(paperkit.PaperkitError, match="the same seed twice"):
        over_seeds(pd.concat([final_metrics(runs[:2]), final_metrics(runs[2:])]))


@pytest.mark.parametrize("rate", [5e-4, 4e-3])
def test_a_rate_and_a_batch_that_the_user_sets_hold_for_every_size(documents, rate):
    recipe = LAPTOP.player2vec
    assert recipe.spec(documents, recipe.largest, 0).optimisation.rate == 2e-3
    mine = replace(recipe, optimisation=replace(recipe.optimisation, rate=rate, batch=7))
    found = [mine.spec(documents, size, 0).optimisation for size in mine.sizes]
    assert {(each.rate, each.batch) for each in found} == {(rate, 7)}
    assert replace(mine, rates={mine.largest: 0.1}).spec(documents, mine.largest, 0).optimisation.rate == 0.1


@pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)
def test_a_length_of_training_that_the_user_sets_is_kept(profile):
    for preset in (profile.player2vec.optimisation, profile.structformer.optimisation):
        step = preset.batch * preset.accumulation
        assert replace(preset, most_steps=2000).steps(samples=3 * step) == 2000
        assert replace(preset, epochs=50).steps(samples=100 * step) == 5000
        assert replace(preset, epochs=2, most_steps=2000).steps(samples=3 * step) == 6
    assert SMOKE.structformer.optimisation.steps(samples=10**6) == 9


def test_every_module_as_imported_is_taken_for_its_file():
    code = """
import pkgutil, paperkit
from paperkit.code_keys import Code
names = tuple(name for _, name, _ in pkgutil.walk_packages(paperkit.__path__, "paperkit.") if "__" not in name)
list(map(__import__, names))
assert len(names) > 100 and Code(names).key() == Code(names).key_on_disk()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
