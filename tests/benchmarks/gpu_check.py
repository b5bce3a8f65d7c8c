"""`make gpu-check`: what only a card can show, into figures/bench. `PAPERKIT_DEVICE=cpu` rehearses it at tiny sizes.

The most informative checks come first, and each result is written as it comes.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from paperkit.runtime.devices import pick_device
from paperkit.runtime.workers import cores
from tests.benchmarks import gpu_profile, gpu_steps
from tests.benchmarks.saving import save
from tests.benchmarks.timing import in_own_process, machine

SECONDS = 300  # for all the checks. One that is left no time is reported as not run
GRAPHS = "tests/runtime/test_graphs.py"
OTHERS = ["tests/runtime/test_attention.py", "tests/training/test_gpu_path.py", "tests/runtime/test_devices.py"]


class Checks:
    def __init__(self, folder, device):
        self.folder, self.device, self.on_gpu, self.rows = folder, device, device.type == "cuda", []
        self.about = {
            "device": torch.cuda.get_device_name(device) if self.on_gpu else "cpu",
            "torch": torch.__version__,
        }
        self.step_ms, self.writing = {}, threading.Lock()
        self.end = time.monotonic() + (SECONDS if self.on_gpu else 10 * SECONDS)

    def run(self, name, check):
        started = time.monotonic()
        try:
            passed, result = check() if started < self.end else (False, "Not run, since the time was up")
        except Exception as error:  # a card is scarce, so the other checks go on
            traceback.print_exc()
            passed, result = False, type(error).__name__
        seconds = round(time.monotonic() - started)
        print(f"{name}: {'passed' if passed else 'FAILED'} in {seconds} s. {result}", flush=True)
        with self.writing:
            self.rows.append({"check": name, "passed": passed, "seconds": seconds, "result": result, **self.about})
            save(f"{self.device.type}_check", table := pd.DataFrame(self.rows), table, self.folder)

    def tests(self, *selection):
        workers = f"-n{max(1, min(3, cores() // 4))}"
        last = self.python("-m", "pytest", "-q", "-p", "no:cacheprovider", workers, "--dist=load", *selection)[-1]
        return not (self.on_gpu and "skipped" in last), last

    def correctness(self):
        """Side by side where there are cores for it, and otherwise in this order."""
        checks = {
            "graph against eager": partial(self.tests, GRAPHS, "-k", "not resumed"),
            "resume": partial(self.tests, GRAPHS, "-k", "resumed"),
            "kernels, precision and memory": partial(self.tests, *OTHERS),
            "notebook": self.notebook,
        }
        with ThreadPoolExecutor(max(1, cores() // 4)) as threads:
            list(threads.map(self.run, checks, checks.values()))

    def steps(self):
        """The models compile while `correctness` runs, and are timed once the card is idle."""
        rows, (_, peak) = [], in_own_process(machine)
        for row in gpu_steps.rows(gpu_steps.specs(self.on_gpu), meanwhile=self.correctness):
            share = row.pop("operations") / (row["step_ms"] / 1000) / peak
            rows.append(
                row | {"speedup": row["stock_ms"] / row["ours_ms"], "share_of_peak": share, "peak_tflops": peak / 1e12}
            )
            self.step_ms[row["case"]] = row["step_ms"]
            rows.sort(key=lambda row: row["place"])
            save(f"{self.device.type}_steps", pd.DataFrame(rows).assign(**self.about), _table(rows), self.folder)
        said = "; ".join(f"{row['case']} {row['ours_ms']:.1f} ms, {row['speedup']:.1f}×" for row in rows)
        return not self.on_gpu or all(row["graphs"] and not row["speedup"] <= 1 for row in rows), said

    def profile(self, prepared):
        text, sessions = (future.result(max(1, self.end - time.monotonic())) for future in prepared)
        minutes = gpu_profile.minutes(text, sessions, self.step_ms)
        said, are_near = zip(*gpu_profile.scores(text + sessions), strict=True)
        return not self.on_gpu or all(are_near), "; ".join([f"its tables' steps take {minutes:.1f} minutes", *said])

    def notebook(self):
        self.python("notebooks/04_segments.py")
        table = pd.read_csv(Path(os.environ["PAPERKIT_FIGURES"], "simulated-smoke/player2vec_segments.csv"))
        return len(table) > 1, f"04 trained, embedded and found {len(table)} clusters at smoke"

    def python(self, *arguments):
        left = max(1, self.end - time.monotonic())
        finished = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=left)
        if finished.returncode:
            print(finished.stdout[-5000:], finished.stderr[-5000:], sep="\n", file=sys.stderr)
        finished.check_returncode()
        return finished.stdout.strip().splitlines()


def _table(rows):
    def cell(value, layout):
        return "–" if pd.isna(value) else layout.format(value)

    layouts = {
        "Ours": ("ours_ms", "{:.3g} ms"),
        "Stock": ("stock_ms", "{:.3g} ms"),
        "Faster": ("speedup", "{:.1f}×"),
        "Share of peak": ("share_of_peak", "{:.0%}"),
    }
    return pd.DataFrame(
        {"Model": row["case"]} | {title: cell(row[key], layout) for title, (key, layout) in layouts.items()}
        for row in rows
    )


def main():
    if (device := pick_device()).type != "cuda" and os.environ.get("PAPERKIT_DEVICE") != "cpu":
        print("This machine has no CUDA GPU. PAPERKIT_DEVICE=cpu make gpu-check rehearses the checks.", file=sys.stderr)
        return 2
    checks = Checks(Path(os.environ.get("PAPERKIT_FIGURES") or "figures") / "bench", device)
    checks.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(PAPERKIT_HOME=scratch, PAPERKIT_FIGURES=f"{scratch}/figures", PAPERKIT_DEVICE=str(device))
        os.environ.update(PAPERKIT_DATA="simulated", PAPERKIT_PROFILE="smoke", MPLBACKEND="Agg")
        os.environ.update(OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="3")  # many processes share the cores
        pool = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))  # makes the profile's tokens meanwhile
        prepared = [pool.submit(gpu_profile.specs, checks.on_gpu, paper) for paper in ("player2vec", "structformer")]
        checks.run("step times", checks.steps)
        checks.run("the gpu profile", partial(checks.profile, prepared))
        for child in multiprocessing.active_children():  # or the exit would wait for a log that was not ready in time
            child.terminate()
    return 0 if all(row["passed"] for row in checks.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
