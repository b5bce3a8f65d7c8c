"""`make test-install`: each way in of docs/install.md, from nothing, with the last commit. It needs the network."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import polars as pl
import pytest

from tests.documented import blocks
from tests.test_notebooks import NUMBERED, ROOT

PYTHON = str(Path(sys.base_prefix, "bin/python3"))
LOG = "my logs/game events.csv"
# What Colab has already. Replacing its torch or pandas breaks its other packages.
COLAB = [
    "ipykernel",
    "ipywidgets",
    "lightgbm",
    "matplotlib",
    "numpy",
    "pandas",
    "pyarrow",
    "scikit-learn",
    "torch",
    "transformers",
]
_OF_THIS_RUN = ("PAPERKIT", "PK_", "MAKE", "MFLAGS", "ONLY", "PYTEST", "PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX")


@pytest.fixture
def run(tmp_path):
    """Runs a command as a new user would: with no environment active, and an empty cache of ours."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_OF_THIS_RUN)}
    environment["PATH"] = os.pathsep.join(path for path in os.get_exec_path() if not Path(path, "paperkit").exists())
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")

    def run(folder, *command):
        finished = subprocess.run([*map(str, command)], cwd=folder, env=environment, capture_output=True, text=True)
        assert finished.returncode == 0, f"{command}\n{finished.stdout[-5000:]}\n{finished.stderr[-5000:]}"
        return finished.stdout

    yield run
    shutil.rmtree(tmp_path)  # an environment is gigabytes


@pytest.fixture
def clone(run, tmp_path):
    run(tmp_path, "git", "clone", "--quiet", ROOT, "a clone")
    return tmp_path / "a clone"


@pytest.fixture
def save_log(log):
    def save(folder):
        (folder / LOG).parent.mkdir()
        log.scan().select("player", "time", "event", "level", "end_reason").collect().write_csv(folder / LOG)

    return save


def assert_reproduced(folder, data="simulated"):
    (study,) = folder.glob(f"figures/{data}*-smoke")
    assert {path.stem for path in study.glob("*.csv")} >= NUMBERED | {"claims"}
    assert "paper_accuracy" in pl.read_csv(study / "structformer_table2.csv").columns
    assert (study / "index.html").read_text().count("data:image/png") >= 15
    assert ("Accuracy (published)" in (study / "index.html").read_text()) == (data == "simulated")


def test_clone_reproduces(run, clone, save_log):
    save_log(clone.parent)
    run(clone, "make", "reproduce", "PROFILE=smoke", f"DATA=../{LOG}", f"PYTHON={PYTHON}")
    assert_reproduced(clone, "game_events")
    assert run(clone, "git", "status", "--porcelain") == ""


def test_clone_passes_its_tests(run, clone):
    run(clone, "make", "test", f"PYTHON={PYTHON}")
    assert run(clone, "git", "status", "--porcelain") == ""


def test_conda(run, clone, tmp_path):
    micromamba = shutil.which("micromamba")
    assert micromamba, "this way needs micromamba on the PATH"
    run(clone, micromamba, "create", "--yes", "--prefix", tmp_path / "conda", "--file", "environment.yml")
    run(clone, micromamba, "run", "--prefix", tmp_path / "conda", "make", "reproduce", "PROFILE=smoke")
    assert_reproduced(clone)
    assert not (clone / ".venv").exists()
    assert run(clone, "git", "status", "--porcelain") == ""


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_package(way, run, clone, save_log, tmp_path):
    run(tmp_path, PYTHON, "-m", "venv", "a venv")
    pip, paperkit = (tmp_path / "a venv/bin" / name for name in ("pip", "paperkit"))
    source = f"git+{clone.as_uri()}"
    if way == "wheel":
        run(tmp_path, pip, "wheel", "--no-deps", clone)
        (source,) = tmp_path.glob("*.whl")
        assert not [name for name in zipfile.ZipFile(source).namelist() if name.startswith("tests/")]
    # Only torch is pinned, as when a user has chosen its build. The rest is resolved from pyproject.toml.
    (torch,) = (line for line in (clone / "requirements.lock").read_text().splitlines() if line.startswith("torch=="))
    run(tmp_path, pip, "install", torch, source)
    shutil.rmtree(clone)

    run(tmp_path, paperkit, "new", "a study")
    run(tmp_path / "a study", "make", "reproduce", "PROFILE=smoke")
    assert_reproduced(tmp_path / "a study")

    save_log(tmp_path)
    run(tmp_path, paperkit, "fit", LOG, "--out", "model", "--minutes", 0.01)
    run(tmp_path, paperkit, "embed", "model", LOG, "--out", "vectors.csv")
    assert set(pl.read_csv(tmp_path / "vectors.csv")["player"]) == set(pl.read_csv(tmp_path / LOG)["player"])


def test_the_floors_run_the_colab_cell_and_stay_installed(run, clone, save_log, tmp_path):
    needed = tomllib.loads((clone / "pyproject.toml").read_text())["project"]["dependencies"]
    floors = [
        f"{name}=={floor}.*" for name, floor in re.findall(r"([\w-]+)>=([\d.]+)", " ".join(needed)) if name in COLAB
    ]
    assert len(floors) == len(COLAB)
    run(tmp_path, PYTHON, "-m", "venv", "colab")
    run(tmp_path, pip := tmp_path / "colab/bin/pip", "install", *floors)
    before = {line for line in run(tmp_path, pip, "freeze").lower().split() if line.partition("==")[0] in COLAB}

    (cell,) = blocks("ipython").values()
    script = re.sub(r"^[!%]", "", cell, flags=re.MULTILINE).replace("PROFILE=gpu", "PROFILE=smoke")
    run(tmp_path, "sh", "-ec", ". colab/bin/activate\n" + re.sub(r"git\+\S*URL", f"git+{clone.as_uri()}", script))
    assert_reproduced(tmp_path / "study")
    assert before <= set(run(tmp_path, pip, "freeze").lower().split())

    save_log(tmp_path)
    run(tmp_path, paperkit := tmp_path / "colab/bin/paperkit", "fit", LOG, "--out", "model", "--minutes", 0.01)
    run(tmp_path, paperkit, "predict", "model", LOG, "--churn", "5d", "--out", "risk.csv")
    assert set(pl.read_csv(tmp_path / "risk.csv")["player"]) == set(pl.read_csv(tmp_path / LOG)["player"])
