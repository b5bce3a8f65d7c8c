"""Each notebook once, through nbval on simulated data at `smoke`. And the committed pairs and study."""

import re
from pathlib import Path

import jupytext
import polars as pl
import pytest

from paperkit.analysis.verdicts import UNTESTED
from paperkit.report.manifest import read_manifest
from paperkit.study import Study
from tests.processes import finish

ROOT = Path(__file__).parents[1]
COMMITTED = ROOT / "figures/published/simulated-laptop"
NUMBERED = {
    *(f"player2vec_{name}" for name in ("fig1", "fig2", "fig3", "fig4", "table1", "table2", "curves")),
    *(f"structformer_fig{number}" for number in range(1, 12)),
    *(f"structformer_{name}" for name in ("table1", "table2", "table3", "regression")),
}


@pytest.mark.parametrize("source", sorted(ROOT.glob("notebooks/*.py")), ids=lambda path: path.stem)
def test_a_pair_has_the_same_inputs_and_clean_outputs(source):
    script, notebook = jupytext.read(source), jupytext.read(source.with_suffix(".ipynb"))
    assert [cell.source for cell in script.cells] == [cell.source for cell in notebook.cells], "run make publish"
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    assert "widgets" not in notebook.metadata and "jupyter.widget" not in str(outputs)  # GitHub cannot draw them


def test_the_committed_study_is_whole():
    manifest = read_manifest(COMMITTED)
    assert set(manifest) >= NUMBERED
    assert all(entry["kind"] != "unsupported" for entry in manifest.values())
    assert all((COMMITTED / file).stat().st_size for entry in manifest.values() for file in entry["files"])


def kinds(folder, notebook):
    return {name: entry["kind"] for name, entry in read_manifest(folder).items() if entry["notebook"] == notebook}


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_writes_all_its_artifacts(notebook):
    nbval = ("--nbval-lax", "--nbval-current-env", "--nbval-cell-timeout=300", "-p", "no:cacheprovider")
    finish("pytest", *nbval, notebook, PAPERKIT_DATA="simulated", PAPERKIT_PROFILE="smoke")
    folder = Study("simulated", "smoke").folder
    written, manifest = kinds(folder, notebook.stem), read_manifest(folder)
    assert written and written.items() >= kinds(COMMITTED, notebook.stem).items()
    assert {name: manifest[name]["caption"] for name, kind in written.items() if kind == "unsupported"} == {}
    assert all(len(pl.read_csv(folder / f"{name}.csv", infer_schema=False)) for name in written)
    if "claims" in written:  # smoke trains one seed
        assert pl.read_csv(folder / "claims.csv").filter(verdict=UNTESTED)["measured"].str.contains("seed").all()


@pytest.mark.slow
@pytest.mark.parametrize("source", sorted(ROOT.glob("notebooks/0[2-5]*.py")), ids=lambda path: path.stem)
def test_the_things_to_try_work_as_written(source, run_notebook):
    """A block is a new cell, unless it replaces the line that opens the study."""
    names = run_notebook(source.stem)
    before = read_manifest(folder := names["study"].folder)
    tries = re.findall(r"```python\n(.*?)```", jupytext.read(source).cells[-1].source, re.DOTALL)
    assert len(tries) >= 3
    for code in tries:
        if code.startswith("study = "):
            names = run_notebook(source.stem, edit=lambda cell, code=code: re.sub(r"(?m)^study = .*", code, cell))
            assert kinds(names["study"].folder, source.stem) == kinds(folder, source.stem)
        else:
            exec(code, names)
    assert read_manifest(folder) == before
