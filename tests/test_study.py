"""A changed setting never passes for a named profile's."""

from dataclasses import replace

import pandas as pd
import pytest

from paperkit import PaperkitError
from paperkit.papers.profiles import SMOKE
from paperkit.report.manifest import read_manifest
from paperkit.study import Study
from paperkit.training.runs import Run

FASTER = {"structformer.optimisation.rate": 0.02}
TABLE = "structformer_table2"


@pytest.fixture
def study(monkeypatch, tmp_path):
    monkeypatch.setenv("PAPERKIT_FIGURES", str(tmp_path))
    study = Study(profile="smoke")
    write(study, 0.5)
    return study


def write(study, accuracy, *recipes, specs=()):
    with study.artifact(TABLE, *recipes) as artifact:
        table = pd.DataFrame({"model": ["Ours", f"Only {accuracy}"], "accuracy": accuracy, "accuracy_sd": 0.01})
        artifact.table(table, "Scores.", [Run(study.folder / "run", spec) for spec in specs])


def saved(study):
    return {path.parent.name: pd.read_csv(path)["accuracy"][0] for path in study.folder.parent.glob(f"*/{TABLE}.csv")}


def test_each_way_to_change_a_setting_leads_to_one_other_folder(study):
    changed = study.with_settings(FASTER)
    assert (
        changed.folder
        == Study(profile=changed.profile).folder
        == Study(profile=replace(changed.profile, name="smoke")).folder
    )
    write(study, 0.75, changed.profile.structformer)
    assert saved(study) == {"simulated-smoke": 0.5, changed.folder.name: 0.75}
    entry = read_manifest(changed.folder)[TABLE]
    assert "(smoke with structformer.optimisation.rate = 0.02)." in entry["caption"]
    assert entry["changes"] == {"structformer.optimisation.rate": "0.02"}


@pytest.mark.parametrize(
    ("file", "folder"), [("mine.toml", "simulated-mine"), ("Smoke.toml", None), ("laptop.toml", None)]
)
def test_a_file_names_its_folder_but_never_takes_a_built_in_one(study, save, file, folder):
    own = Study(profile=str(save('base = "smoke"\nstructformer.optimisation.rate = 0.02', file)))
    assert own.folder.name == folder if folder else own.folder.name.lower().count("-") == 2
    assert "structformer.optimisation.rate = 0.02" in own.source("structformer")


@pytest.mark.parametrize("edit", ["nothing", "a rate", "fewer models"])
def test_a_table_of_edited_specs_goes_elsewhere(study, sessions, edit):
    *specs, last = SMOKE.structformer.specs(sessions, "binary")
    faster = replace(last, optimisation=replace(last.optimisation, rate=0.02))
    write(study, 0.75, specs=specs + {"nothing": [last], "a rate": [faster], "fewer models": []}[edit])
    assert sorted(saved(study).values()) == ([0.75] if edit == "nothing" else [0.5, 0.75])
    assert saved(study)["simulated-smoke"] == (0.75 if edit == "nothing" else 0.5)


def test_a_recipe_cannot_claim_another_population(study):
    with pytest.raises(PaperkitError, match="where the study is opened"):
        study.using(replace(SMOKE.structformer, most_events=10))


def test_two_studies_show_side_by_side(study):
    with pytest.raises(PaperkitError, match="has no table 'structformer_table2'"):
        study.side_by_side(TABLE, changed := study.with_settings(FASTER))
    with pytest.raises(PaperkitError, match="nothing to put beside"):
        study.side_by_side(TABLE, "smoke")
    write(changed, 0.75)
    table = changed.side_by_side(TABLE, "smoke")["Accuracy"]
    assert list(table) == [changed.folder.name, "simulated-smoke"]
    assert table.to_numpy().tolist() == [
        ["0.750 ± 0.010", "0.500 ± 0.010"],
        ["0.750 ± 0.010", "–"],
        ["–", "0.500 ± 0.010"],
    ]
    assert study.side_by_side(TABLE, changed.folder.name).equals(study.side_by_side(TABLE, changed))


def test_the_papers_numbers_are_found_outside_a_study(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    table = Study(profile="smoke").beside_paper(pd.DataFrame({"model": ["LightGBM"]}), TABLE)
    assert table["paper_accuracy"].tolist() == [0.641]


def test_each_way_of_reading_a_log_has_its_own_folder(tmp_path):
    ways = ({}, {"session_gap": "5m"}, {"session_gap": "1h"}, {"session_gap": "1h"})
    for data in (str(tmp_path / "log.csv"), "herocoli"):
        assert len({Study(data, "smoke", settings).folder for settings in ways}) == 3
