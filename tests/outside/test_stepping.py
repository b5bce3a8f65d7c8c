"""`make test-lab`: each notebook as the first that a user opens, from the folder that JupyterLab starts it in."""

from copy import deepcopy

import jupytext
import pytest
from nbclient import NotebookClient

from paperkit.cli import main
from tests.test_notebooks import ROOT


def shown(cell):
    """Progress goes to stderr."""
    return [output.get("data") or output.text for output in cell.outputs if output.get("name") != "stderr"]


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("notebooks/*.py")))
def test_a_notebook_runs_alone_and_its_cells_run_again(name, tmp_path, monkeypatch):
    assert main(["new", str(tmp_path)]) == 0
    monkeypatch.delenv("PAPERKIT_HOME")
    monkeypatch.delenv("PAPERKIT_FIGURES")
    monkeypatch.setenv("PAPERKIT_PROFILE", "smoke")
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    notebook = jupytext.read(tmp_path / "notebooks" / name)
    first = [cell for cell in notebook.cells if cell.cell_type == "code"]
    # The cell that opens the study resets everything, and would hide what the later ones leave behind.
    opening = next(place for place, cell in enumerate(first) if "Study(" in cell.source)
    again = deepcopy(first[opening + 1 :])
    notebook.cells = first + again
    for place, cell in enumerate(notebook.cells):
        cell.id = f"cell-{place}"

    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path / "notebooks")

    for before, after in zip(first[opening + 1 :], again, strict=True):
        assert shown(after) == shown(before), after.source
        assert "runs trained" not in str(after.outputs), after.source
    assert shown(again[-1]), "a notebook closes with its finding"
    assert (tmp_path / "figures/simulated-smoke/index.html").exists()
