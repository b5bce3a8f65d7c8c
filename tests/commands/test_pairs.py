"""An edit to either file of a notebook's pair is run, or stops make. It is never lost."""

import subprocess

import jupytext
import pytest

from paperkit.cli import main
from paperkit.commands import reproduce

COMMIT = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm first"


@pytest.fixture(params=["study", "clone"])
def pair(request, tmp_path, monkeypatch):
    assert main(["new", str(tmp_path)]) == 0
    monkeypatch.chdir(tmp_path)
    if request.param == "clone":  # which make has not seen yet
        (tmp_path / "notebooks/.paired.json").unlink(missing_ok=True)
        subprocess.run(COMMIT, shell=True, check=True)
    return {suffix: tmp_path / f"notebooks/01_events.{suffix}" for suffix in ("py", "ipynb")}


@pytest.fixture
def make(monkeypatch):
    """Returns the exit status, and the source that was run."""
    ran = []
    monkeypatch.setattr(reproduce, "_execute_alone", lambda path, *_: ran.append(path.read_text()) or True)
    return lambda: (main(["reproduce", "--profile", "smoke", "--only", "01"]), ran.pop() if ran else None)


def edit(path, line):
    notebook = jupytext.read(path)
    notebook.cells[-1].source += f"\n{line}"
    if path.suffix == ".ipynb":
        notebook.cells[-1].metadata["colab"] = {"height": 35}
    jupytext.write(notebook, path)


@pytest.mark.parametrize("side", ["py", "ipynb"])
def test_an_edit_of_one_side_is_run_and_so_is_the_next(pair, make, side):
    expected = pair["py"].read_text().partition("# %%")[2]
    for line in ("first = 1", "second = 2"):
        edit(pair[side], line)
        (status, ran), expected = make(), f"{expected}{line}\n"
        assert (status, ran.partition("# %%")[2]) == (0, expected)


def test_edits_of_both_sides_stop_it_and_both_stay(pair, make, capsys):
    edit(pair["py"], "mine = 1")
    assert make()[0] == 0
    edit(pair["ipynb"], "also_mine = 2")
    before = [path.read_bytes() for path in pair.values()]
    assert make() == (2, None)
    assert "both may have been edited" in capsys.readouterr().err
    assert [path.read_bytes() for path in pair.values()] == before


def test_an_edit_that_was_committed_alone_is_not_overwritten(pair, make):
    edit(pair["py"], "mine = 1")
    subprocess.run(COMMIT, shell=True, check=True)
    edit(pair["ipynb"], "also_mine = 2")
    assert make() == (2, None) and "\nmine = 1" in pair["py"].read_text()
