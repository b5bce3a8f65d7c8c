import re
import subprocess
import sys
from pathlib import Path

import pytest

from paperkit import cli
from paperkit.cli import main
from paperkit.commands import reproduce
from paperkit.events.reading import FLAGS
from paperkit.readers.public import PUBLIC_LOGS

CSV = "who,time,event\na,1709287200,go\nb,1709287260,go\n,1709287260,go\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "{}/gone.csv"], "No file at"),
        (["--data", "{}/log.csv"], "PLAYER=<column>"),
        (["--data", "{}/log.csv", "--player", "nobody"], "no column 'nobody'"),
        (["--data", "{}/log.csv", "--player", "who"], "has 2 players"),
        (["--profile", "huge"], "Choose one of 'smoke', 'laptop', 'gpu', 'paper'"),
        (["--only", "09"], "No notebook starts with '09'"),
        (["--player", "who"], "Add DATA="),
    ],
)
def test_a_mistake_stops_before_any_notebook(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.setattr(reproduce, "_execute_alone", lambda *_: pytest.fail("a notebook was started"))
    (tmp_path / "log.csv").write_text(CSV)
    assert main(["reproduce", *(argument.format(tmp_path) for argument in arguments)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_make_passes_a_path_on_as_it_is():
    path = 'no such/it\'s a "log".csv'
    command = ["make", "reproduce", f"BIN={sys.prefix}/bin", "READY=", f"DATA={path}"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 2
    assert f"{path}. Check the path" in finished.stderr


@pytest.mark.parametrize(
    ("profile", "only", "first"),
    [("paper", "", "estimate"), ("gpu", "04", "estimate"), ("gpu", "01", "started"), ("laptop", "", "started")],
)
def test_long_work_prints_its_estimate_first(capsys, monkeypatch, profile, only, first):
    monkeypatch.setattr(reproduce, "_execute_alone", lambda *_: print("started"))
    monkeypatch.setattr("paperkit.commands.estimate.print_estimate", lambda study: print("estimate"))
    main(["reproduce", "--profile", profile, "--only", only])
    assert capsys.readouterr().out.splitlines()[0] == first


@pytest.mark.parametrize("command", ["--help", "fit --help"])
def test_help_imports_no_library(command):
    code = f"""
import sys, lazy_loader
before = set(sys.modules)
from paperkit.cli import main
try:
    main({command.split()})
except SystemExit:
    print({{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\n{'paperkit'}\n")


def test_both_helps_name_every_public_log(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    with pytest.raises(SystemExit):
        main(["inspect", "--help"])
    for text in (capsys.readouterr().out, subprocess.check_output(["make", "help"], text=True)):
        assert [name for name in PUBLIC_LOGS if name not in text] == []


def test_the_makefile_has_nothing_newer_than_make_3_81():
    newer = r"\.ONESHELL|\.SHELLFLAGS|\.RECIPEPREFIX|\.WAIT|::=|&:|^\w+ *!=|^(undefine|private|load) |^define .*="
    newer += r"|\$\((file|guile|let|intcmp) "
    assert re.findall(newer, Path("Makefile").read_text(), re.MULTILINE) == []


def test_no_package_imports_torch():
    packages = "cli, events, tokenizers, models, training, analysis, papers, report, study"
    code = f"import sys; from paperkit import {packages}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_suggested_command_knows_the_flags_that_the_parser_takes():
    assert tuple(cli._READING) == FLAGS
