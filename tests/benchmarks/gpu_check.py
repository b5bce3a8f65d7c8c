"""`make gpu-check`: what only a card can show, into figures/bench. `PAPERKIT_DEVICE=cpu` rehearses it at tiny sizes."""

import math
import os
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch

from paperkit.events.simulator import simulated_log
from paperkit.papers.profiles import GPU, SMOKE
from paperkit.runtime.devices import pick_device
from paperkit.training.runs import train, train_all, train_one
from paperkit.training.timing import elapsed, time_runs
from tests.benchmarks.__main__ import compare
from tests.benchmarks.cases import CASES
from tests.benchmarks.saving import save
from tests.benchmarks.timing import in_own_process, machine

PLAYERS = 1000  # of the short real runs


def tests(folder, on_gpu):
    files = ["tests/training/test_gpu_path.py", "tests/runtime/test_devices.py"]
    last = _python("pytest", "-q", "-p", "no:cacheprovider", *files).splitlines()[-1]
    return not (on_gpu and "skipped" in last), last


def benchmarks(folder, on_gpu):
    """With no dropout, as in `gpu`. Where the stock model fits, player2vec-large gets that profile's 16,384 tokens."""
    setting, peak = in_own_process(machine)
    names = ["no-dropout-player2vec", "no-dropout-structformer"]
    cases = {name: CASES[name] for name in names + [f"{name}-large" for name in names] * on_gpu}
    rows = []
    for name, case in cases.items():
        settings = case.settings | ({"blocks": 4} if "blocks" in case.settings and _is_large(on_gpu) else {})
        case = replace(case, settings=settings, rounds=20 if on_gpu else 1)
        rows.append({"case": name, **setting, **compare(case, setting["precision"], peak)})
        save(f"{pick_device().type}_results", table := pd.DataFrame(rows), table[["case", "speedup"]], folder)
    said = (f"{row['case']} {row['speedup']:.1f}× at {row['share_of_peak']:.0%} of peak" for row in rows)
    return all(row["speedup"] > 1 for row in rows), "; ".join(said)


def notebook(folder, on_gpu):
    _python("paperkit", "reproduce", "--profile=smoke", "--only=04")
    table = pd.read_csv(Path(os.environ["PAPERKIT_FIGURES"], "simulated-smoke/player2vec_segments.csv"))
    return len(table) > 1, f"04 trained, embedded and found {len(table)} clusters at smoke"


def resume(folder, on_gpu):
    def stop_halfway(share):
        if share > 0.5:
            raise InterruptedError

    recipe = SMOKE.player2vec
    spec = recipe.spec(recipe.prepare(simulated_log(recipe.population)), recipe.largest, seed=1)
    with patch.dict(os.environ, PAPERKIT_CHECKPOINT_SECONDS="0"), suppress(InterruptedError):
        train_one(spec, stop_halfway)
    resumed = train(spec).record
    twin = replace(spec, optimisation=replace(spec.optimisation, patience=9))  # unused, so only the key differs
    losses = [record["validation"]["loss"] for record in (resumed, train(twin).record)]
    said = f"from step {resumed['resumed_from']}: loss {losses[0]:.4f}, and {losses[1]:.4f} unbroken"
    return resumed["resumed_from"] > 0 and math.isclose(*losses, rel_tol=0.01), said


def estimate(folder, on_gpu):
    """Of the smallest and the largest player2vec, and one Structformer with all its seeds side by side."""
    text, structured = ((GPU if on_gpu else SMOKE).player2vec, (GPU if on_gpu else SMOKE).structformer)
    log = simulated_log(replace(text.population, players=PLAYERS))
    documents, sessions = text.prepare(log), structured.prepare(log)
    specs = [text.spec(documents, size, 0) for size in (next(iter(text.sizes)), text.largest)]
    binary = structured.objective(sessions, "binary")
    specs += [structured.spec(sessions, binary, "Structformer-Large", seed) for seed in structured.seeds]
    steps = 60 if on_gpu and not _is_large(on_gpu) else 400
    specs = [replace(spec, optimisation=replace(spec.optimisation, most_steps=steps, evaluations=3)) for spec in specs]
    expected = elapsed(specs, time_runs(specs, scale=1))
    runs = train_all(specs)
    real = elapsed(specs, [run.record["seconds"] for run in runs])
    said = f"{expected:.0f} s estimated and {real:.0f} s taken by {len(runs)} runs of {steps} steps"
    said += "".join(f"; {run.spec.name} reached a loss of {run.record['validation']['loss']:.3f}" for run in runs[:3])
    # Wider than for a whole run: saving, which is not estimated, is a real share of one this short.
    return 1 / 1.5 <= expected / real <= 1.5 and not any(run.record["diverged"] for run in runs), said


def _is_large(on_gpu):
    return on_gpu and torch.cuda.get_device_properties(pick_device()).total_memory > 30e9


def _python(*arguments):
    finished = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)
    if finished.returncode:
        print(finished.stdout[-5000:], finished.stderr[-5000:], sep="\n", file=sys.stderr)
    finished.check_returncode()
    return finished.stdout.strip()


def main():
    if not (on_gpu := (device := pick_device()).type == "cuda") and os.environ.get("PAPERKIT_DEVICE") != "cpu":
        print("This machine has no CUDA GPU. PAPERKIT_DEVICE=cpu make gpu-check rehearses the checks.", file=sys.stderr)
        return 2
    folder, rows = Path(os.environ.get("PAPERKIT_FIGURES") or "figures") / "bench", []
    folder.mkdir(parents=True, exist_ok=True)
    about = {"device": torch.cuda.get_device_name(device) if on_gpu else "cpu", "torch": torch.__version__}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(PAPERKIT_HOME=scratch, PAPERKIT_FIGURES=f"{scratch}/figures", PAPERKIT_DEVICE=str(device))
        for check in (tests, benchmarks, notebook, resume, estimate):
            started = time.perf_counter()
            try:
                passed, result = check(folder, on_gpu)
            except Exception as error:  # a card is scarce, so the other checks go on
                traceback.print_exc()
                passed, result = False, type(error).__name__
            seconds = round(time.perf_counter() - started)
            print(f"{check.__name__}: {'passed' if passed else 'FAILED'} in {seconds} s. {result}", flush=True)
            rows.append({"check": check.__name__, "passed": passed, "seconds": seconds, "result": result, **about})
            save(f"{device.type}_check", pd.DataFrame(rows), pd.DataFrame(rows), folder)
    return 0 if all(row["passed"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
