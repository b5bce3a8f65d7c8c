import re
import shlex
from functools import partialmethod
from pathlib import Path

import pytest

import paperkit as pk
from paperkit.cli import main

MANUAL = (Path(__file__).parents[2] / "docs/players.md").read_text("utf-8")


@pytest.fixture(autouse=True)
def quickly(frame, tmp_path, monkeypatch):
    frame.write_csv(tmp_path / "events.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pk.PlayerModel, "__init__", partialmethod(pk.PlayerModel.__init__, minutes=0.005))


def test_the_python_example_runs():
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], names := {})
    assert names["risk"].index.equals(names["vectors"].index)


def test_the_commands_run(tmp_path):
    for line in re.findall(r"^paperkit (.*)", MANUAL, re.MULTILINE):
        arguments = shlex.split(re.sub(r"\w+\.zip", "events.csv", line).replace("7d", "12d"))
        assert main(arguments + ["--minutes", "0.005"] * (arguments[0] == "fit")) == 0
    assert len((tmp_path / "risk.csv").read_text().splitlines()) == 152
