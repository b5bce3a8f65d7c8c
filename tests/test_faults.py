"""Commands that are killed at seeded moments, and run again. `make test-faults` is the long version."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from paperkit import store
from paperkit.cli import main
from tests.processes import TORCHRUN, finish, kill, started, wait_until, work_until

KILLS = int(os.environ.get("PAPERKIT_KILLS") or 0)
OFTEN = {"PAPERKIT_CHECKPOINT_SECONDS": 0.05}
ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT"), 1)


@pytest.fixture(scope="module")
def source(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "game.parquet"
    log.sample(players=120).scan().select("player", "time", "event", "level", "end_reason").collect().write_parquet(
        path
    )
    return path


def places(folder):
    return {"PAPERKIT_HOME": folder / "store", "PAPERKIT_FIGURES": folder / "out", "PAPERKIT_DEVICE": "cpu", **OFTEN}


def fitting(source, folder):
    return "paperkit", "fit", source, "--out", folder / "out", "--minutes", 0.03


def reproducing(source, folder):
    return "paperkit", "reproduce", "--profile", "smoke", "--only", "" if KILLS else "03"


def results(folder):
    """Less what names a commit or a time, and what a kill has left under a hidden name."""
    files = [path for path in (folder / "out").rglob("[!.]*.*") if path.suffix not in (".ipynb", ".html")]
    return {path.relative_to(folder): store.file_digest([path]) for path in files if path.name != "manifest.json"}


def records(folder):
    return [store.read_json(path) for path in folder.glob("store/runs/[!.]*/run.json")]


def has_checkpoint(folder):
    return lambda: any(folder.glob("store/runs/.*.resume/checkpoint.pt"))


@pytest.mark.slow
@pytest.mark.parametrize(("command", "moments"), [(fitting, 0), (fitting, KILLS or 1), (reproducing, KILLS or 1)])
def test_the_rerun_of_a_killed_command_gives_the_unbroken_results(command, moments, source, tmp_path):
    def run(folder):
        return started(*command(source, folder), **places(folder), **ONE_CORE)

    def is_killed(folder, share):
        with run(folder) as victim:
            wait_until(has_checkpoint(folder), victim) if share is None else work_until(share * seconds, victim)
        return victim.returncode == -signal.SIGKILL

    def is_killed_and_recovers(share):
        # A run can be quicker than the unbroken one, and end before a late moment. Then an earlier one is taken.
        for attempt in [None] if share is None else share * np.array([0.95, 0.8, 0.6]):
            if killed := is_killed(folder := tmp_path / str(attempt), attempt):
                break
        with run(folder) as rerun:
            assert rerun.wait(1800) == 0, rerun.output()
        assert results(folder) == expected, f"after a kill at {attempt} of the work"
        assert share is not None or any(record.get("resumed_from") for record in records(folder))
        return killed

    with run(tmp_path / "whole") as whole:
        seconds = work_until(np.inf, whole)
        assert whole.returncode == 0, whole.output()
    expected = results(tmp_path / "whole")
    assert len(expected) > 5
    # One kill is sure to be in training. The others are spread over the whole command, one in each stretch.
    shares = (np.arange(moments) + np.random.default_rng(0).random(moments)) / max(moments, 1)
    with ThreadPoolExecutor(min(os.cpu_count(), 4)) as lanes:
        assert sum(lanes.map(is_killed_and_recovers, [None, *shares])) == 1 + moments


@pytest.mark.slow
def test_two_makes_share_a_store_and_a_study(tmp_path):
    command = ("paperkit", "reproduce", "--profile", "smoke", "--only", "02")
    with started(*command, **places(tmp_path)) as other:
        finish(*command, **places(tmp_path))
        assert other.wait(600) == 0, other.output()
    assert [path.name for path in tmp_path.glob("out/*/notebooks/*.ipynb")] == ["02_tokenization.ipynb"]


@pytest.mark.slow
def test_two_machines_finish_a_fit_after_one_is_killed_and_then_share_the_embedding(source, tmp_path):
    def machine(rank, *command):
        meeting = ("--nnodes=2", f"--node-rank={rank}", "--master-addr=127.0.0.1", f"--master-port={port}")
        return started(TORCHRUN, *meeting, "-m", "--", *command, **places(tmp_path))

    def both_finish(*command):
        with machine(0, *command) as first, machine(1, *command) as second:
            assert (first.wait(600), second.wait(600)) == (0, 0), first.output() + second.output()
            assert ("Wrote" in first.output(), "Wrote" in second.output()) == (True, False)

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with machine(0, *fitting(source, tmp_path)) as first, machine(1, *fitting(source, tmp_path)) as second:
        wait_until(has_checkpoint(tmp_path), first)
        kill(second)
        assert first.wait(600) != 0 and not (tmp_path / "out").exists()
    both_finish(*fitting(source, tmp_path))
    (record,) = records(tmp_path)
    assert record["processes"] == 2 and record["resumed_from"] > 0

    finish(*fitting(source, tmp_path / "alone"), **places(tmp_path / "alone"))
    together, alone = (load_file(folder / "out/encoder.safetensors") for folder in (tmp_path, tmp_path / "alone"))
    assert np.abs(together["gru.weight_hh_l0"] - alone["gru.weight_hh_l0"]).mean() < 5e-4

    both_finish("paperkit", "embed", tmp_path / "out", source, "--out", tmp_path / "two.parquet")
    assert main(["embed", str(tmp_path / "out"), str(source), "--out", str(tmp_path / "one.parquet")]) == 0
    pd.testing.assert_frame_equal(*(pd.read_parquet(tmp_path / f"{n}.parquet") for n in ("two", "one")), atol=1e-5)


@pytest.mark.slow
def test_gpus_share_a_notebooks_runs_and_train_the_odd_one_together(tmp_path):
    finish("paperkit", "reproduce", "--profile=smoke", "--only=03", "--event=", "--gpus=2", **places(tmp_path))
    processes = {
        record["spec"]["name"].removeprefix("player2vec-"): record["processes"] for record in records(tmp_path)
    }
    assert processes == {"small": 1, "medium": 1, "large": 2}
    assert (tmp_path / "out/simulated-smoke/player2vec_table2.csv").exists()


@pytest.mark.parametrize(("gpus", "message"), [("99", "99 processes need a CUDA GPU each"), ("all", "GPUS is 'all'")])
def test_gpus_that_are_not_there_are_refused(monkeypatch, capsys, gpus, message):
    monkeypatch.delenv("PAPERKIT_DEVICE")
    assert main(["reproduce", "--gpus", gpus]) == 2
    assert message in capsys.readouterr().err
