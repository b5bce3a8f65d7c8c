"""A shape or an objective from a notebook cell, or from a user's file, trains as the package's own do."""

import importlib
import sys
import types
from dataclasses import replace

import numpy as np
import pytest
import torch

from paperkit import PaperkitError
from paperkit.analysis.embeddings import embed_log
from paperkit.analysis.metrics import curves, final_metrics, model_sizes, over_seeds
from paperkit.analysis.run_scores import session_score
from paperkit.papers.profiles import SMOKE
from paperkit.tokenizers.arrays import spans
from paperkit.training.runs import Run, train, train_all
from paperkit.training.spec import RunSpec

CELL = """
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from paperkit.models.event_tokens import EventTokens
from paperkit.tokenizers.datasets import Sessions
from paperkit.training.engagement import features_of
from paperkit.training.task import Batch

GAIN, OFFSETS, UNUSED = 1.0, torch.zeros(2), 0


def last(states, lengths):
    return torch.stack([GAIN * each[length - 1] for each, length in zip(states, lengths)])


class GRU(nn.Module):
    def __init__(self, shape, features, outputs):
        super().__init__()
        self.embed = EventTokens(features, 4, shape.width)
        self.gru, self.out = nn.GRU(shape.width, shape.width, batch_first=True), nn.Linear(shape.width, outputs)

    def forward(self, categories, numbers, lengths):
        sessions = nn.utils.rnn.pad_sequence(self.embed(categories, numbers).split(lengths.tolist()), batch_first=True)
        return self.out(last(self.gru(sessions)[0], lengths)) + OFFSETS.sum()


@dataclass(frozen=True)
class GRUShape:
    width: int = 8
    positions: int = 32

    def build(self, features, outputs):
        return GRU(self, features, outputs)


class Unigram(nn.Embedding):
    def forward(self, ids, lengths, masked):
        return super().forward(ids[masked])


@dataclass(frozen=True)
class UnigramShape:
    block: int = 32

    def build(self, features, outputs):
        return Unigram(features.rows, outputs)


class FirstEventTask:
    held_out = ("tune", "validation")

    def __init__(self, spec):
        sessions = Sessions(spec.data)
        self.tokens, self.model = sessions.tokens, spec.model.build(features_of(sessions.tokenizer), 1)
        self.samples = len(self.tokens.in_split("fit"))

    def errors(self, samples):
        rows = self.tokens.offsets[samples]
        inputs = [torch.as_tensor(self.tokens[name][rows]) for name in ("categories", "numbers")]
        return self.model(*inputs, np.ones(len(rows), int))[:, 0] - torch.as_tensor(self.tokens.lengths[samples]).log()

    def batch(self, samples, epoch):
        return Batch(len(samples), lambda: self.errors(self.tokens.in_split("fit")[samples]).square().sum())

    def score(self, split, most):
        errors = self.errors(self.tokens.in_split(split)[:most])
        return {"loss": errors.square().mean(), "mae": errors.abs().mean()}


@dataclass(frozen=True)
class SessionLength:
    def task(self, spec, device, group):
        return FirstEventTask(spec)
"""


@pytest.fixture(params=["cell", "file"])
def define(request, monkeypatch, tmp_path):
    """Runs the code as a kernel would, or as an import of the user's file would."""

    def run(code=CELL):
        module = types.ModuleType("__main__" if request.param == "cell" else "mine")
        if request.param == "file":
            module.__file__ = str(tmp_path / "mine.py")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(compile(code, getattr(module, "__file__", "<cell>"), "exec"), vars(module))
        return module

    return run


def test_a_model_of_ones_own_stands_in_the_tables_beside_ours(define, sessions):
    recipe = replace(SMOKE.structformer, networks=SMOKE.structformer.networks | {"GRU": define().GRUShape()})
    objective = recipe.objective(sessions, "binary")
    runs = train_all(recipe.spec(sessions, objective, name, seed) for name in ("GRU", "MLP-Small") for seed in (0, 1))
    table = model_sizes(runs).merge(over_seeds(final_metrics(runs)))
    assert list(table["model"]) == ["GRU", "MLP-Small"] and (table["val_loss_sd"] > 0).all()
    assert np.isfinite((session_score(runs[:2]) - session_score(runs[2:])).value)
    assert RunSpec.from_dict(runs[0].record["spec"]) == runs[0].spec


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("GAIN, OFFSETS, UNUSED = 1.0,", "GAIN, OFFSETS, UNUSED = 2.0,", False),
        ("torch.zeros(2)", "torch.ones(2)", False),
        ("each[length - 1]", "each[0]", False),
        ("nn.GRU(", "nn.RNN(", False),
        ("def last(states, lengths):", '# A comment.\ndef last(states, lengths):\n    """Words."""', True),
        ("torch.zeros(2), 0", "torch.zeros(2), 1", True),
    ],
)
def test_the_key_follows_the_code_that_the_class_uses(define, spec_of, old, new, is_same):
    first, second = (
        replace(spec_of("MLP-Small"), model=define(code).GRUShape()).key for code in (CELL, CELL.replace(old, new))
    )
    assert (first == second) == is_same


INDIRECT = {
    "decorated": "@torch.no_grad()\ndef helper():\n    return 1\n",
    "instance": "class Loss(nn.Module):\n    def forward(self):\n        return 1\nhelper = nn.Sequential(Loss())\n",
    "cached": "import functools\n@functools.cache\ndef helper():\n    return 1\n",
}


@pytest.mark.parametrize("way", INDIRECT)
def test_the_key_follows_code_behind_a_decorator_or_an_instance(define, spec_of, way):
    code = CELL.replace("return GRU(self,", "helper()\n        return GRU(self,") + INDIRECT[way]
    keys = [
        replace(spec_of("MLP-Small"), model=define(each).GRUShape()).key
        for each in (code, code.replace("return 1", "return 2"))
    ]
    assert keys[0] != keys[1]


def test_the_key_follows_the_name_of_a_keyword(define, spec_of):
    code = CELL.replace("return GRU(self,", "dict(a=1), dict(b=1), dict(a=2)\n        return GRU(self,")
    first, second = (define(each).GRUShape() for each in (code, code.replace("a=2", "b=2")))
    assert replace(spec_of("MLP-Small"), model=first).key != replace(spec_of("MLP-Small"), model=second).key


def test_the_key_follows_an_import_inside_a_method(define, spec_of, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    mine, keys = define(CELL.replace("return GRU(self,", "from my_net import f\n        return GRU(self,")), []
    for number in (1, 2, 1):
        (tmp_path / "my_net.py").write_text(f"def f():\n    return {number}\n")
        importlib.invalidate_caches()
        keys.append(replace(spec_of("MLP-Small"), model=mine.GRUShape()).key)
        del sys.modules["my_net"]
    assert keys[0] == keys[2] != keys[1]


def test_a_shape_inside_a_shape_counts_with_its_class_and_code(define, spec_of):
    more = "class Other(GRUShape): ...\n@dataclass(frozen=True)\n"
    more += "class Outer:\n    inner: object\n    def build(self): ...\n"
    edited, mine = define(CELL.replace("nn.GRU(", "nn.RNN(") + more), define(CELL + more)
    shapes = [mine.Outer(mine.GRUShape()), mine.Outer(mine.Other()), edited.Outer(edited.GRUShape())]
    specs = [replace(spec_of("MLP-Small"), model=shape) for shape in shapes]
    assert len({spec.key for spec in specs}) == 3 and RunSpec.from_dict(specs[1].to_dict()) == specs[1]


def test_a_model_may_append_to_a_list_as_it_trains(define, spec_of):
    mine = define(
        CELL.replace("        sessions = nn.", "        SEEN.append(1)\n        sessions = nn.") + "SEEN = []"
    )
    runs = train_all(replace(spec_of("MLP-Small", seed=seed), model=mine.GRUShape()) for seed in (0, 1))
    assert [run.record["spec"]["seed"] for run in runs] == [0, 1]


def test_a_longformer_of_ones_own_is_loaded_as_itself(define, spec_of):
    mine = define(
        "from paperkit.models.configs import LongformerShape\nfrom paperkit.models.longformer import Longformer\n"
        "class Mine(Longformer): ...\n"
        "class Shape(LongformerShape):\n"
        "    def build(self, features, outputs):\n        return Mine.build(self, outputs)"
    )
    ours = train(spec := spec_of("player2vec-small"))
    network = train(replace(spec, model=mine.Shape(**vars(spec.model)))).model()
    assert type(network) is mine.Mine
    torch.testing.assert_close(network.state_dict(), ours.model().state_dict())


def test_an_objective_of_ones_own_trains_and_reports_its_metrics(define, spec_of):
    spec = replace(spec_of("MLP-Small", most_steps=40), objective=define().SessionLength())
    run = train(spec)
    assert final_metrics([run])["val_loss"].item() < curves([run])["train_loss"][0]
    assert "mae" in final_metrics([run]) and "mae" in curves([run])
    task = spec.objective.task(spec, None, None)
    task.model = run.model()
    assert task.score("validation", None)["loss"].item() == pytest.approx(run.record["validation"]["loss"])


def test_a_language_model_of_ones_own_is_scored_on_the_same_tokens(define, spec_of):
    ours = train(spec := spec_of("player2vec-small"))
    mine = train(replace(spec, name="Unigram", model=define().UnigramShape()))
    assert np.array_equal(mine.predictions()["samples"], ours.predictions()["samples"])
    assert type(mine.model()).__name__ == "Unigram" and final_metrics([mine, ours])["perplexity"].notna().all()


@pytest.mark.parametrize("name", ["Structformer-Small", "MLP-Small", "GRU"])
def test_a_runs_model_gives_the_runs_predictions(define, spec_of, sessions, name):
    spec = replace(spec_of("MLP-Small"), model=define().GRUShape()) if name == "GRU" else spec_of(name)
    found, tokens = (run := train(spec)).predictions(), sessions.tokens
    lengths = tokens.lengths[found["samples"]].clip(max=spec.model.positions - 1)
    inputs = [
        torch.as_tensor(tokens[part][spans(tokens.offsets[found["samples"]], lengths)])
        for part in ("categories", "numbers")
    ]
    without_tokens = Run(run.folder, replace(spec, data="cache/tokens/gone"))
    np.testing.assert_allclose(without_tokens.model()(*inputs, lengths).detach(), found["outputs"], atol=1e-4)


def test_mistakes_are_named(define, spec_of, log):
    mine, spec = define(), spec_of("MLP-Small")
    with pytest.raises(PaperkitError, match="instance of a frozen dataclass with a method build"):
        replace(spec, model=mine.GRUShape)
    with pytest.raises(PaperkitError, match="needs sessions, and a shape with a number of positions"):
        train(replace(spec, model=mine.UnigramShape()))
    with pytest.raises(PaperkitError, match="must be numbers, text or tuples"):
        train(replace(spec, model=mine.GRUShape(width=print)))
    with pytest.raises(PaperkitError, match="`head`"):
        embed_log(train(replace(spec, model=mine.GRUShape())), log)


def test_a_stored_spec_imports_nothing_that_it_names(spec_of):
    with pytest.raises(PaperkitError, match=r"'this\.Shape'. Define or import"):
        RunSpec.from_dict(spec_of("MLP-Small").to_dict() | {"model": {"type": "this.Shape"}})
    assert "this" not in sys.modules


def test_a_run_opens_whatever_the_users_classes_inherit_or_lack(define, spec_of):
    mine = define(
        CELL + "from paperkit.training.engagement import SessionCount\n"
        "class Wider(SessionCount):\n"
        "    def task(self, spec, device, group):\n"
        "        task = super().task(spec, device, group)\n"
        "        task.model.spare = nn.Linear(1, 1)\n"
        "        return task\n"
        "@dataclass(frozen=True)\n"
        "class Fitted:\n"
        "    def fit(self, spec, folder, report):\n"
        "        return {}"
    )
    spec = spec_of("MLP-Small", most_steps=2)
    run = train(replace(spec, model=mine.GRUShape(), objective=mine.Wider(**vars(spec.objective))))
    assert Run(str(run.folder), run.spec).model().spare.in_features == 1
    with pytest.raises(PaperkitError, match="a method load"):
        train(replace(spec, model=mine.Fitted())).model()
