"""The docs' code blocks, run as they are printed. The files that they name hold a small simulated game."""

import os
import re
import shlex
import subprocess
import sys
import zipfile
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import paperkit as pk
from paperkit.cli import main
from paperkit.events.simulator import Simulation, simulated_log
from tests.documented import blocks
from tests.released.interface import RELEASES

EXAMPLES = blocks("python")
for commit, release in RELEASES.items():
    EXAMPLES |= {
        f"{commit}-{name}": code for name, code in release["examples"].items() if code not in EXAMPLES.values()
    }
SHELL = blocks("sh")
COMMANDS, MAKES = ["players.md-1"], ["players.md-0", "your-data.md-0", "your-data.md-1", "your-data.md-2"]
# make test-install runs the first three. The rest need uv's downloads, GPUs or machines, and test_docs.py parses them.
ELSEWHERE = ["README.md-0", "install.md-0", "install.md-1", "install.md-2", "extending.md-0"]
ELSEWHERE += ["long-runs.md-0", "long-runs.md-1"]


@pytest.fixture(autouse=True)
def exports(tmp_path, monkeypatch):
    played = simulated_log(Simulation(players=120, days=30, sessions=6, activities=2))
    rows = played.scan().select(pl.col("player").str.slice(-3), "time", "event", "level").collect()
    (so_far := rows.filter(pl.col("time") < pl.col("time").max() - timedelta(days=1))).write_csv(
        tmp_path / "events.csv"
    )
    for name, frame in {"export": so_far, "later-export": rows}.items():
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr("events.csv", frame.write_csv())
    monkeypatch.chdir(tmp_path)


def test_every_block_is_accounted_for():
    assert sorted(SHELL) == sorted(COMMANDS + MAKES + ELSEWHERE)
    # tests/papers/test_settings.py reads the first.
    assert list(blocks("toml")) == ["extending.md-0", "reading.md-0", "your-data.md-0"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_python_example_runs_and_ends_with_rows(name):
    exec(EXAMPLES[name], names := {})
    *_, last = names.values()
    assert len(last.players if isinstance(last, pk.EventLog) else last) > 0


def test_the_description_example_reads_a_log(events, tmp_path):
    (tmp_path / "game.toml").write_text(blocks("toml")["your-data.md-0"])
    rows = events("aabbcc", event=["game_end", "purchase", "ping"] * 2, level=range(6), item=[101, 102, 103] * 2)
    rows.rename({"player": "uid"}).write_csv("events.csv")
    found = pk.read_events("game.toml").scan().collect()
    assert (set(found["event"]), set(found["item"])) == ({"game_end", "shop"}, {"hammer"})


def test_the_revenue_example_counts_what_it_says(events, tmp_path):
    (tmp_path / "game.toml").write_text('path = "events.csv"\n' + blocks("toml")["reading.md-0"])
    names, flags = ["purchase", "purchase", "purchase", "purchase_failed", "refund"], [False, False, True, False, False]
    fields = {"cents": [300] * 5, "count": [2, 2, 2, 2, 1], "order_id": list("xxyzx"), "is_sandbox": flags}
    events("aaaaa", event=names, **fields).write_csv("events.csv")
    assert pk.read_events("game.toml").report["revenue"] == {"total": 3, "currency": "USD", "payers": 1}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_commands_run(name):
    for line in SHELL[name].splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert (program, main(arguments)) == ("paperkit", 0), line
    assert pl.read_csv("risk.csv").height == pk.read_events("later-export.zip").players.height


@pytest.mark.slow
@pytest.mark.parametrize("name", MAKES)
def test_the_make_commands_run_in_a_study(name, tmp_path):
    assert main(["new", "."]) == 0
    Path(".venv").symlink_to(sys.prefix)
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("MAKE", "PAPERKIT_FIG"))}
    environment["PAPERKIT_PROFILE"] = "smoke"
    finished = subprocess.run(["sh", "-ec", SHELL[name]], env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    written = re.findall(r"^(?:Open|Wrote) (.*)", finished.stdout, re.MULTILINE)
    assert all(Path(path).stat().st_size for path in written) and (written or "Player column" in finished.stdout)
