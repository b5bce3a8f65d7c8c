import nbformat

from paperkit.cli import main

NOTEBOOK = """# ---
# jupyter:
#   kernelspec: {display_name: Mine, language: python, name: conda-env-mine}
# ---

# %% tags=["parameters"]
data = profile = None

# %%
from beside import WORD
from paperkit import PaperkitError

print(WORD, profile)

# %%
raise PaperkitError("Check the path.")
"""


def test_a_notebook_imports_its_neighbour_under_any_kernel_name_and_fails_in_one_line(tmp_path, monkeypatch, capsys):
    (study := tmp_path / "it's a {study}").mkdir()
    for folder in ("notebooks", "data/published"):
        (study / folder).mkdir(parents=True)
    (study / "notebooks/01_mine.py").write_text(NOTEBOOK)
    (study / "notebooks/beside.py").write_text("WORD = 'found'")
    (study / "mine.toml").write_text('base = "smoke"')
    monkeypatch.chdir(study)
    monkeypatch.delenv("PAPERKIT_FIGURES")

    assert main(["reproduce", "--profile", "mine.toml"]) == 2

    assert capsys.readouterr().err.splitlines()[-1] == "paperkit: Check the path."
    cells = nbformat.read(study / "figures/simulated-mine/notebooks/01_mine.partial.ipynb", 4).cells
    printed, error = (output for cell in cells for output in cell.get("outputs", ()))
    assert (printed.text, error.traceback) == ("found mine.toml\n", ["PaperkitError: Check the path."])
