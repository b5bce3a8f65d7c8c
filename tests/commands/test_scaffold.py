"""`paperkit new` from the clone. `make test-install` runs it from a wheel."""

import os
import subprocess
from pathlib import Path

import jupytext
import nbformat
import pytest

from paperkit.cli import main
from paperkit.commands import scaffold

ROOT = Path(__file__).parents[2]


def make(folder, *arguments):
    """With no environment active, and none of this test run's settings."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PAPERKIT", "MAKE", "PY"))}
    environment["PATH"] = os.pathsep.join(path for path in os.get_exec_path() if not Path(path, "paperkit").exists())
    return subprocess.run(["make", *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_study_beside_a_log_runs_on_it_and_keeps_its_own_store(tmp_path, events):
    (study := tmp_path / "my study").mkdir()
    events("abcdefghijkl" * 5, event="go").write_csv(study / "my log.csv")
    assert main(["new", str(study)]) == 0
    finished = make(study, "reproduce", "ONLY=01", "PROFILE=smoke", "DATA=my log.csv")
    assert finished.returncode == 0, finished.stderr
    assert len(list(study.glob("figures/my_log-*-smoke/player2vec_fig?.png"))) == 2
    assert any((study / "data/cache/logs").iterdir()) and not (study / ".venv").exists()


def test_a_study_has_every_notebook_as_a_pair_and_the_printed_numbers(tmp_path):
    assert main(["new", str(tmp_path)]) == 0
    for source in (*ROOT.glob("notebooks/*.py"), *ROOT.glob("data/published/*")):
        assert (tmp_path / source.relative_to(ROOT)).read_bytes() == source.read_bytes()
    for script in tmp_path.glob("notebooks/*.py"):
        pair = [jupytext.read(path) for path in (script, script.with_suffix(".ipynb"))]
        assert [cell.source for cell in pair[0].cells] == [cell.source for cell in pair[1].cells]
        assert pair[1].metadata.jupytext.formats == "ipynb,py:percent"
    assert "make lab" in (help := make(tmp_path).stdout) and "make test" not in help


@pytest.mark.parametrize("name", ["Makefile", "notebooks/21_your_players.py", "figures", "data/published"])
def test_a_file_in_the_way_stops_everything(tmp_path, capsys, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    assert main(["new", str(tmp_path)]) == 2
    assert name in capsys.readouterr().err and contents(tmp_path) == before


def test_make_says_so_when_the_environment_has_gone(tmp_path):
    main(["new", str(tmp_path)])
    finished = make(tmp_path, "reproduce", "PYTHON=gone/python")
    assert finished.returncode == 2 and "gone/python has no paperkit" in finished.stderr


OLD = "# %%\nfrom old import name\n\n# %%\nsize = 1\n\n# %%\nprint(size)\n"
NEW, NOTEBOOK = OLD.replace("old", "new"), "notebooks/01_a.py"


@pytest.fixture
def update(tmp_path, monkeypatch):
    """A study from one version, and a function that updates it to the next."""
    first = {NOTEBOOK: OLD, "notebooks/02_b.py": OLD, "Makefile": "a\nb\nc\n", "data/published/x.csv": "1\n"}
    monkeypatch.setattr(scaffold, "_copies", lambda: first)
    assert main(["new", str(tmp_path)]) == 0
    second = first | {NOTEBOOK: NEW, "Makefile": "A\nb\nc\n", "notebooks/03_c.py": NEW}
    monkeypatch.setattr(scaffold, "_copies", lambda: second)
    return lambda: main(["new", str(tmp_path), "--update"])


def cells(path):
    return [cell.source for cell in jupytext.read(path).cells]


@pytest.mark.parametrize("suffix", [".py", ".ipynb"])
def test_an_update_keeps_edits_outputs_and_deletions(tmp_path, update, suffix):
    edited = (tmp_path / NOTEBOOK).with_suffix(suffix)
    edited.write_text(edited.read_text().replace("size = 1", "size = 2"))
    notebook = jupytext.read(twin := edited.with_suffix(".ipynb"))
    notebook.cells[2].outputs = [nbformat.v4.new_output("stream", text="mine")]
    nbformat.write(notebook, twin)
    (tmp_path / "Makefile").write_text("a\nb\nc\nmine\n")
    for path in tmp_path.glob("notebooks/02_b.*"):
        path.unlink()
    assert update() == 0
    assert cells(tmp_path / NOTEBOOK) == cells(twin) == ["from new import name", "size = 2", "print(size)"]
    assert jupytext.read(twin).cells[2].outputs[0].text == "mine"
    assert (tmp_path / "Makefile").read_text() == "A\nb\nc\nmine\n"
    assert sorted(path.name for path in tmp_path.glob("notebooks/*.py")) == ["01_a.py", "03_c.py"]
    before = contents(tmp_path)
    assert update() == 0 and contents(tmp_path) == before


@pytest.mark.parametrize("edit", [("name", "name, more"), ("# %%\nfrom", '# %% tags=["mine"]\nfrom')])
def test_a_cell_that_both_have_changed_stays_the_users(tmp_path, update, capsys, edit):
    (tmp_path / NOTEBOOK).write_text(mine := OLD.replace(*edit))
    assert update() == 0 and f"updated/{NOTEBOOK}" in capsys.readouterr().out
    assert ((tmp_path / NOTEBOOK).read_text(), (tmp_path / "updated" / NOTEBOOK).read_text()) == (mine, NEW)
    assert update() == 0 and f"updated/{NOTEBOOK}" in capsys.readouterr().out
    (tmp_path / "updated" / NOTEBOOK).unlink()
    assert update() == 0 and NOTEBOOK not in capsys.readouterr().out
    assert (tmp_path / NOTEBOOK).read_text() == mine


def test_a_study_of_the_first_release_is_brought_up_to_date(tmp_path):
    archive = subprocess.run(
        ["git", "archive", "9ae77de", "notebooks/*.py", "Makefile", "data/published"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout has no history")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=tmp_path, check=True)
    assert main(["new", str(tmp_path), "--update"]) == 0
    for source in ROOT.glob("notebooks/*.py"):
        assert cells(tmp_path / "notebooks" / source.name) == cells(source)
    assert (tmp_path / "Makefile").read_text() == (ROOT / "Makefile").read_text()


def test_only_a_study_is_updated(tmp_path, capsys):
    assert main(["new", str(tmp_path), "--update"]) == main(["new", str(ROOT), "--update"]) == 2
    assert "is no study" in (message := capsys.readouterr().err) and "git pull" in message
