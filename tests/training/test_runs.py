import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from transformers import AutoModelForMaskedLM, AutoTokenizer, LongformerForMaskedLM

import paperkit
from paperkit import PaperkitError, read_events
from paperkit.analysis.baselines import constant_baseline, token_baselines
from paperkit.analysis.embeddings import embed_log, embed_players
from paperkit.analysis.metrics import final_metrics, over_seeds
from paperkit.code_keys import Code
from paperkit.events.simulator import Simulation, simulated_log
from paperkit.papers.profiles import SMOKE
from paperkit.players.prediction.learners import call_boosters
from paperkit.tokenizers.aggregates import event_counts
from paperkit.training import runs
from paperkit.training.engagement import score_outputs, session_targets
from paperkit.training.masked_lm import MaskedTokens
from paperkit.training.spec import RunSpec

MODELS = ["player2vec-small", "Structformer-Small", "MLP-Small", "LightGBM"]


@pytest.mark.parametrize("model", MODELS)
def test_a_spec_survives_json(spec_of, model):
    assert RunSpec.from_dict(json.loads(json.dumps(spec_of(model).to_dict()))) == spec_of(model)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_tables_in_workers_and_here(spec_of, monkeypatch):
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
    specs = [spec_of(model, seed=seed) for model in MODELS for seed in (10, 11)]
    finished = runs.train_all(specs)
    side_by_side = final_metrics(finished)
    for run in finished:
        shutil.rmtree(run.folder)
    assert_frame_equal(final_metrics(map(runs.train, specs)), side_by_side, check_exact=True)
    table = over_seeds(side_by_side)
    assert (table["val_loss_sd"].fillna(table["cross_entropy_sd"]) > 0).all()


def test_a_repeat_trains_nothing(spec_of, monkeypatch):
    first = runs.train(spec_of("MLP-Small"))
    monkeypatch.setattr(runs, "train_one", lambda *_: pytest.fail("trained again"))
    assert runs.train(spec_of("MLP-Small")) == first


def test_a_changed_setting_seed_or_model_changes_the_key(spec_of):
    spec = spec_of("MLP-Small")
    changed = [
        spec_of("MLP-Small", seed=1),
        spec_of("MLP-Small", rate=0.5),
        spec_of("MLP-Small", task="multiclass"),
        replace(spec, model=replace(spec.model, width=24)),
    ]
    assert len({spec.key, *(other.key for other in changed)}) == 5


def test_a_changed_input_changes_the_key(log):
    frame = log.scan().select("player", "time", "event", "score").collect()
    edited = frame.with_columns(frame["score"].clone().scatter(frame["score"].arg_max(), 1.0))
    recipe = SMOKE.player2vec
    keys = [recipe.spec(recipe.prepare(read_events(f)), recipe.largest, 0).key for f in (frame, frame.clone(), edited)]
    assert keys[0] == keys[1] != keys[2]


def test_editing_a_model_changes_the_key_and_editing_a_plot_does_not(spec_of, tmp_path):
    spec = spec_of("MLP-Small")
    copy = Path(shutil.copytree(Path(paperkit.__file__).parent, tmp_path / "paperkit"))

    def key_after_editing(file):
        (copy / file).write_text((copy / file).read_text() + "\nEDITED = True\n")
        code = f"from paperkit.training.spec import RunSpec; print(RunSpec.from_dict({spec.to_dict()!r}).key)"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip()

    assert key_after_editing("report/theme.py") == spec.key
    assert key_after_editing("models/mlp.py") != spec.key


def test_a_key_covers_all_that_training_imports_and_neither_readers_nor_the_studio_tool(spec_of):
    package = Path(paperkit.__file__).parent
    covered = {path.relative_to(package).as_posix() for path in spec_of("player2vec-small").code.paths()}
    assert {"training/muon.py", "models/mimetic.py", "runtime/attention.py", "runtime/devices.py"} <= covered
    assert not [name for name in covered if name.startswith(("readers", "players", "analysis", "report"))]
    reading = Code(("paperkit.events.reading",)).paths()
    assert {path for path in package.glob("readers/**/*.*") if path.stem != "__init__" and path.suffix != ".pyc"} <= {
        *reading
    }
    with pytest.raises(ModuleNotFoundError):
        Code(("paperkit.training.gone",)).key()


def test_a_run_outlives_the_name_of_its_tokens(spec_of, sessions):
    spec = spec_of("MLP-Small", "regression")
    first = runs.train(spec)
    shutil.copytree(sessions.folder, sessions.folder.with_name("renamed"))
    again = runs.train(replace(spec, data="cache/tokens/renamed"))
    assert (again.folder, again.spec.data) == (first.folder, "cache/tokens/renamed")


def test_a_saved_longformer_opens_with_transformers(spec_of, documents):
    folder = runs.train(spec_of("player2vec-small")).folder
    model, report = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    assert type(model) is LongformerForMaskedLM
    assert not any(report.values())
    text = "game_end end_reason [MASK] price 0.99 [SEP]"
    inputs = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    assert inputs["input_ids"][0].tolist() == documents.tokenizer.tokenizer.encode(text).ids
    assert torch.isfinite(model(**inputs).logits).all()


def test_trees_train_without_torch(spec_of):
    code = (
        "import sys; from paperkit.training import runs, spec\n"
        f"runs.train_one(spec.RunSpec.from_dict({spec_of('LightGBM', seed=5).to_dict()!r}), print)\n"
        f"assert runs.train(spec.RunSpec.from_dict({spec_of('LightGBM', seed=5).to_dict()!r})).model().num_trees()\n"
        "assert 'lightgbm' in sys.modules and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ)
    run = runs.train(spec_of("LightGBM", seed=5))
    assert len(run.record["search"]) == run.spec.model.trials + 1  # and the best again, at a lower rate
    assert "lightgbm" not in sys.modules


def test_a_workers_error_reaches_the_caller(spec_of):
    with pytest.raises(PaperkitError, match="Trees cannot train on MaskedTokens"):
        runs.train(replace(spec_of("LightGBM"), objective=MaskedTokens(passage=8)))


def test_every_size_and_seed_is_scored_on_the_same_tokens(spec_of):
    specs = [spec_of("player2vec-small"), spec_of("player2vec-large"), spec_of("player2vec-small", seed=1)]
    first, *others = (runs.train(spec).predictions()["samples"].tolist() for spec in specs)
    assert len(first) > 100 and others == [first, first]


def test_the_masked_model_beats_its_baselines(spec_of, documents):
    spec = spec_of("player2vec-large", most_steps=300, rate=5e-3)
    guesses = token_baselines(documents, spec.objective).set_index("model")["value_accuracy"]
    assert final_metrics([runs.train(spec)])["value_accuracy"].item() > 2 * guesses["Most frequent of its role"]


@pytest.fixture(scope="module")
def strong_signals():
    game = Simulation(players=1500, days=30, sessions=3, activities=8, count_signal=3, value_signal=3)
    return SMOKE.structformer.prepare(simulated_log(game))


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("model", ["LightGBM", "MLP-Medium", "Structformer-Tiny"])
def test_the_session_models_beat_the_constant_on_validation_players(strong_signals, model, task):
    optimisation = replace(SMOKE.structformer.optimisation, most_steps=300, rate=1e-2, schedule="constant")
    recipe = replace(SMOKE.structformer, optimisation=optimisation, scored=None)
    objective = recipe.objective(strong_signals, task)
    ours = final_metrics([runs.train(recipe.spec(strong_signals, objective, model, seed=0))]).iloc[0]
    constant = constant_baseline(strong_signals, objective).iloc[0]
    assert ours["val_loss"] < 0.95 * constant["val_loss"]
    assert ours["mae"] < constant["mae"] if task == "regression" else ours["accuracy"] > constant["accuracy"]


def test_trees_are_chosen_on_the_tune_players(spec_of, sessions):
    run, tune = runs.train(spec_of("LightGBM")), sessions.tokens.in_split("tune")
    features = event_counts(sessions.tokens, sessions.tokenizer, tune)
    (outputs,) = call_boosters("outputs", [(run.folder / "model.txt").read_text()], features)
    outputs = np.pad(outputs, ((0, 0), (1, 0)))  # the log-odds, as two logits
    loss = score_outputs(outputs, session_targets(sessions, run.spec.objective)[tune])["loss"]
    assert loss == pytest.approx(min(trial["tune_loss"] for trial in run.record["search"]), rel=1e-5)


def test_a_players_vector_comes_from_their_last_block(spec_of, log):
    run, (player,) = runs.train(spec_of("player2vec-small")), log.players.top_k(1, by="events")["player"]
    own = log.select([player])
    later = own.since(own.scan().select("player", cutoff="time").slice(-40, 1).collect())
    assert later.players["events"].item() < own.players["events"].item()
    for vectors in (embed_players(run, [player]), embed_log(run, own)):
        assert vectors.to_numpy() == pytest.approx(embed_log(run, later).to_numpy(), abs=1e-5)
