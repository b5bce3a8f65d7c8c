import subprocess
import sys

import paperkit as pk
from paperkit import store
from paperkit.cli import main


def test_make_clean_empties_the_store_wherever_it_is_and_keeps_the_users_files(tmp_path, monkeypatch, events):
    assert main(["new", str(tmp_path)]) == 0
    monkeypatch.setenv("PAPERKIT_HOME", str(home := tmp_path / "a store"))
    monkeypatch.delenv("PAPERKIT_FIGURES")
    pk.read_events(events("abc"))
    run = store.entry(f"runs/{store.digest(1)}", lambda folder: store.write_json(folder / "run.json", {}))
    store.write_text(store.workbench(f"runs/{store.digest(2)}") / "checkpoint.pt", "")
    store.write_text(copy := tmp_path / "figures/simulated-smoke/notebooks/01_events.ipynb", "{}")
    own = {tmp_path / "data/runs/march.csv", home / "runs/march.csv", home / "raw/log.csv", run / "notes.txt"}
    for path in (*own, copy.with_name("mine.ipynb")):
        store.write_text(path, "mine")
    subprocess.run(["make", "clean", f"PYTHON={sys.executable}"], cwd=tmp_path, check=True)
    assert {path for top in (home, tmp_path / "data/runs") for path in top.rglob("*") if path.is_file()} == own
    assert [path.name for path in copy.parent.iterdir()] == ["mine.ipynb"]
