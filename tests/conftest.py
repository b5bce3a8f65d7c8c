import itertools
import os
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jupytext
import matplotlib as mpl
import numpy as np
import polars as pl
import pytest
from hypothesis import settings

from paperkit import read_events
from paperkit.events.simulator import simulated_log
from paperkit.papers.profiles import SMOKE
from paperkit.players.embedding.histories import prepare_histories

ROOT = Path(__file__).parents[1]
mpl.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")
LONGEST = (
    "test_notebooks.py",
    "players",
    "test_manual.py",
    "test_runs.py",
    "test_round_trips.py",
)


def pytest_configure(config):
    """Each worker keeps to one core: torch's threads spin while they wait for a busy one. Workers inherit this."""
    if config.getoption("numprocesses", None):
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", LOKY_MAX_CPU_COUNT="1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share fitted models stay in one worker. The long groups go first, so that the workers end together."""
    items.sort(key=lambda item: [name not in item.path.parts for name in LONGEST])
    for item in (item for item in items if not item.get_closest_marker("slow")):
        item.add_marker(pytest.mark.xdist_group("players" if item.path.parent.name == "players" else item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def private_store(tmp_path_factory):
    """No test touches the checkout's data/ or figures/."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PAPERKIT_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PAPERKIT_FIGURES", str(tmp_path_factory.mktemp("figures")))
        patch.setenv("PAPERKIT_DEVICE", os.environ.get("PAPERKIT_DEVICE") or "cpu")
        for name in ("PAPERKIT_DATA", "PAPERKIT_PROFILE"):
            patch.delenv(name, raising=False)
        patch.chdir(ROOT)
        yield


@pytest.fixture(scope="session")
def reference_data():
    if not (folder := os.environ.get("PAPERKIT_REFERENCE_DATA")):
        pytest.skip("PAPERKIT_REFERENCE_DATA does not name the folder of reference logs")
    return Path(folder)


@pytest.fixture(scope="session")
def log(private_store):
    return simulated_log(SMOKE.structformer.population)


@pytest.fixture(scope="session")
def documents(log):
    return SMOKE.player2vec.prepare(log)


@pytest.fixture(scope="session")
def sessions(log):
    return SMOKE.structformer.prepare(log)


@pytest.fixture(scope="session")
def events():
    """Makes a frame of events, a minute apart unless `minutes` says otherwise."""

    def make(player, minutes=None, **columns):
        start = datetime(2024, 3, 1, tzinfo=UTC)
        times = [None if m is None else start + timedelta(minutes=m) for m in minutes or range(len(player))]
        return pl.DataFrame({"player": list(player), "time": times, **columns})

    return make


@pytest.fixture
def run_notebook():
    """Runs a notebook's source in this process, which spares a kernel's imports. Returns its variables."""

    def run(name, data="simulated", profile="smoke", edit=str, **parameters):
        names = {}
        with mpl.rc_context():
            for cell in jupytext.read(ROOT / f"notebooks/{name}.py").cells:
                if cell.cell_type == "code":
                    exec(edit(cell.source), names)
                if "parameters" in cell.metadata.get("tags", ()):
                    names |= {"data": str(data), "profile": profile, **parameters}
        return names

    return run


@pytest.fixture(scope="session")
def month():
    """Five weeks of 300 players, who join in the first four, play on most days, and leave after two or so."""
    rng, rows = np.random.default_rng(0), []
    for number in range(300):
        joined = rng.integers(28)
        for day in range(joined, min(35, joined + 1 + int(rng.exponential(16)))):
            if day == joined or rng.random() < 0.6:
                start = datetime(2024, 3, 1) + timedelta(days=day, hours=rng.uniform(0, 23.8))
                for minute, event in enumerate(rng.choice(["win", "lose", "buy"], 3)):
                    level = 1 + (day - joined) // 2 + int(rng.integers(3))
                    rows.append((f"p{number:03}", start + timedelta(minutes=minute), str(event), level, int(day)))
    return pl.DataFrame(rows, ["player", "time", "event", "level", "day"], orient="row").sort("time")


@pytest.fixture(scope="session")
def days(month):
    """The month's rows on these days, counted from 0, or on all but some."""

    def cut(chosen=range(35), without=()):
        return month.filter(pl.col("day").is_in(list(set(chosen) - set(without)))).drop("day")

    return cut


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Writes content, or several files by name, to a new folder. Returns the one file, or the folder."""
    top, count = tmp_path_factory.mktemp("logs"), itertools.count()

    def write(content, name="log.csv"):
        folder = top / str(next(count))
        files = content if isinstance(content, dict) else {name: content}
        for inner, text in files.items():
            (folder / inner).parent.mkdir(parents=True, exist_ok=True)
            (folder / inner).write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder if len(files) > 1 else folder / next(iter(files))

    return write


@pytest.fixture(scope="session")
def read(save):
    """Reads it back, and holds every reading to the rule that no row goes uncounted."""

    def run(content, name="log.csv", **settings):
        log = read_events(save(content, name), **settings)
        assert log.report["rows"] == log.scan().collect().height + sum(log.report["dropped"].values())
        return log

    return run


@pytest.fixture(scope="session")
def rows():
    return lambda log: log.scan().collect().sort("row")


@pytest.fixture(scope="session")
def spec_of(log, documents, sessions):
    """Makes a smoke spec by model name, with changes to its optimisation."""
    from paperkit.players.embedding.pretraining import (
        Pretraining,  # torch, after `pytest_configure` has set its threads
    )
    from paperkit.players.encoders import pretraining_spec

    def make(model, task="binary", seed=0, **changes):
        if model in SMOKE.player2vec.sizes:
            spec = SMOKE.player2vec.spec(documents, model, seed)
        elif model == "PlayerModel":
            spec = pretraining_spec(prepare_histories(log, 0.15), Pretraining(), seed, minutes=0.01)
        else:
            spec = SMOKE.structformer.spec(sessions, SMOKE.structformer.objective(sessions, task), model, seed)
        return replace(spec, optimisation=replace(spec.optimisation, **changes)) if changes else spec

    return make
