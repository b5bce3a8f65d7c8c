"""What users stored with an earlier release opens whole, and gives the answers that it gave then."""

import json
import shutil

import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import paperkit as pk
from paperkit import store
from paperkit.players.schema import Schema
from tests.released.stored import ANSWERS, HERE, RUNS, answers, open_run


def assert_same(table, path):
    """A later release may add columns."""
    then = pd.read_parquet(path)
    assert then.size
    pd.testing.assert_frame_equal(table[list(then)], then, atol=1e-4, rtol=1e-4, obj=path.stem)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_stored_file_gives_the_answers_that_it_gave_then(stored, name):
    found, then = answers(stored, name), list((stored / "answers" / name).iterdir())
    assert set(found) == {path.stem for path in then}
    for path in then:
        assert_same(found[path.stem], path)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_keeps_every_setting_of_its_spec(stored, name):
    then = json.loads((stored / "runs" / name / "run.json").read_text("utf-8"))["spec"]
    now = json.loads(json.dumps(open_run(stored / "runs" / name).spec.to_dict()))
    for part, value in then.items():
        assert now[part].items() >= value.items() if isinstance(value, dict) else now[part] == value


def test_models_of_the_default_size_give_the_answers_that_they_gave_then(tmp_path):
    shutil.unpack_archive(HERE / "format-1-full-size.zip", tmp_path)
    log = pk.read_events(tmp_path / "events.parquet")
    predictor, text = pk.load(tmp_path / "predictor"), pk.load(tmp_path / "text")
    found = {
        "embed": predictor.model.embed(log),
        "segment": predictor.model.segment(log),
        "explain": predictor.explain(log),
        "candidates": predictor.predict_candidates(log),
        "text": text.embed(log),
    }
    for kind, table in found.items():
        assert_same(table, tmp_path / f"{kind}.parquet")


def test_a_format_1_model_knows_its_history_and_keeps_its_unread_fields_out(saved):
    model, rows = pk.load(saved / "models/described"), pd.read_parquet(saved / "events.parquet")
    with pytest.raises(pk.PaperkitError, match="taken for new"):
        model.segment(pk.read_events(rows[rows["time"].dt.day.isin([20, 21])]))
    stored = json.loads((saved / "models/described/model.json").read_text())["schema"]
    older = stored | {"kinds": {"level": "category"}}
    log = Schema.from_format_1(older, session_gap=1800).as_described(pk.read_events(rows))
    assert (log.names("number", "category"), log.description.session_gap) == (["level"], "30m")


def test_a_format_1_predictor_is_saved_again_whole(saved, tmp_path):
    log = pk.read_events(saved / "events.parquet")
    pk.load(saved / "predictors/observe").save(tmp_path)
    assert json.loads((tmp_path / "predictor.json").read_text())["format"] == 2
    assert_same(pk.load(tmp_path).explain(log), saved / "answers/predictors/observe/explain.parquet")


def test_a_format_1_predictor_of_loyal_players_still_scores_a_long_log(saved, tmp_path):
    folder = shutil.copytree(saved / "predictors/text", tmp_path / "predictor")
    arrays = load_file(folder / "arrays.safetensors")
    arrays["seen/microseconds"][:] = arrays["seen/microseconds"].max()  # all were last seen on one day
    save_file(arrays, folder / "arrays.safetensors")
    (folder / "entry.json").unlink()
    store.seal(folder)
    explained = pk.load(folder).explain(pk.read_events(saved / "events.parquet"))
    assert_same(explained, saved / "answers/predictors/text/explain.parquet")
