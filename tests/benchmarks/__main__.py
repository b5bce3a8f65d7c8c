"""`make bench`: ours and the plain implementations in turn. docs/performance.md has the method."""

import os
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path

import pandas as pd

from paperkit.errors import listing
from tests.benchmarks import logs
from tests.benchmarks.cases import CASES
from tests.benchmarks.daily import daily
from tests.benchmarks.plot import plot
from tests.benchmarks.saving import save
from tests.benchmarks.scale import SCALES, scale
from tests.benchmarks.sparse import sparse
from tests.benchmarks.tasks import SUITES
from tests.benchmarks.timing import in_own_process, machine, measure

COLUMNS = (
    "case precision ours_s reference_s speedup target ours_min_s ours_max_s reference_min_s reference_max_s ours_mb "
    "reference_mb fp32_s speedup_over_fp32 bucketed_s speedup_over_bucketed peak_gflops share_of_peak profile tokens "
    "rounds reference device threads"
)


def main(only):
    wanted = only.replace(",", " ").split()
    suites = SUITES | {"sparse": sparse}
    whole = [*suites, *SCALES, "daily"]
    if unknown := [word for word in wanted if not any(name.startswith(word) for name in CASES) and word not in whole]:
        print(f"No benchmark starts with {listing(unknown)}. Choose from {listing([*CASES, *whole])}.", file=sys.stderr)
        return 2
    folder = Path(os.environ.get("PAPERKIT_FIGURES") or "figures") / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    for name in (name for name in suites if name in wanted):
        if not (data := Path(os.environ.get("PAPERKIT_REFERENCE_DATA", "."))).joinpath("tasks/score.py").exists():
            print(f"{name} needs PAPERKIT_REFERENCE_DATA to name a folder with tasks/ and logs/.", file=sys.stderr)
            return 2
        suites[name](data.resolve(), folder)
    for name in (name for name in SCALES if name in wanted):
        scale(folder, SCALES[name])
    if "daily" in wanted:
        daily(folder)
    if wanted and not (wanted := [word for word in wanted if word not in whole]):
        return 0
    setting, peak = in_own_process(machine)
    for name, case in CASES.items():
        if not (name.startswith(tuple(wanted)) if wanted else not case.is_long):
            continue
        if not case.is_network and not logs.soccer():
            print(f"{name}: skipped, since PAPERKIT_REFERENCE_DATA names no folder with logs/soccer.parquet")
            continue
        try:
            row = {"case": name, **setting, **compare(case, setting["precision"], peak)}
        except BrokenProcessPool:
            print(f"{name}: skipped, since a process died, perhaps for lack of memory")
            continue
        print(f"{name}: {row['ours_s']:.3f} s against {row['reference_s']:.3f} s, {row['speedup']:.1f}×", flush=True)
        add(row, folder)
    return 0


def compare(case, precision, peak):
    with tempfile.TemporaryDirectory() as folder:
        if case.workload == "logs.read":
            in_own_process(logs.write_copies, folder, case.settings["suffix"])
            case = replace(case, settings=case.settings | {"folder": folder})
        ours, reference = (in_own_process(measure, case, who, precision) for who in ("ours", case.reference))
    row = {"target": case.target, "tokens": case.tokens, "rounds": case.rounds, "reference": case.reference}
    for side, found in (("ours", ours), ("reference", reference)):
        row |= {f"{side}_{key}": found[key] for key in ("s", "min_s", "max_s", "mb")}
    row["speedup"] = case.scale * reference["s"] / ours["s"]
    for other in case.others:
        contender = ("stock", "fp32") if other == "fp32" else (other, precision)
        found = reference if contender == (case.reference, precision) else in_own_process(measure, case, *contender)
        row |= {f"{other}_s": found["s"], f"speedup_over_{other}": found["s"] / ours["s"]}
    if not case.is_network:
        return row | {"precision": "none", "device": "cpu"}
    share = ours["operations"] / ours["s"] / peak
    return row | {"peak_gflops": peak / 1e9, "share_of_peak": share, "profile": ours["profile"]}


def add(row, folder):
    """A row replaces its case's earlier one, and leaves the others."""
    path = folder / "results.csv"
    rows = {old["case"]: old for old in pd.read_csv(path).to_dict("records")} if path.exists() else {}
    rows[row["case"]] = row
    results = pd.DataFrame([rows[name] for name in CASES if name in rows], columns=COLUMNS.split())
    table = pd.DataFrame(
        {
            "case": row.case,
            "Ours": f"{row.ours_s:.3g} s",
            "Reference": f"{row.reference_s:.3g} s",
            "Faster": f"{row.speedup:.1f}×",
            "Target": "–" if pd.isna(row.target) else f"{row.target:g}×",
            "Peak GB, ours and reference": f"{row.ours_mb / 1024:.1f}, {row.reference_mb / 1024:.1f}",
        }
        for row in results.itertuples()
        if not row.case.startswith("tokens-")  # the plot has those
    )
    save("results", results, table, folder, "results.png")
    plot(pd.read_csv(path), folder / "results.png")


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:])))
