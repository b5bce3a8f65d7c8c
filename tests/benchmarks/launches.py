"""`make bench ONLY=launches`: the operators of a step on the CUDA route, in this checkout and in the release."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd

from tests.benchmarks.saving import save

RELEASE = "9ae77de"
ROOT = Path(__file__).parents[2]


def launches(folder):
    """Whether it could count both."""
    archive = subprocess.run(["git", "archive", RELEASE, "paperkit"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        print(f"launches needs a git clone whose history has the release, {RELEASE}.", file=sys.stderr)
        return False
    with tempfile.TemporaryDirectory() as release, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(release, filter="data")
        counts = pd.DataFrame({"before": operators(release), "operators": operators(ROOT)}).rename_axis("case")
    counts = counts.round().astype(int).reset_index()
    table = counts.assign(fewer=(counts["before"] / counts["operators"]).map("{:.1f}×".format))
    print(save("launches", counts, table.rename(columns={"before": "First release"}), folder))
    return True


def operators(package_folder):
    """By case. The same script counts either version, on the meta device even where there is a card."""
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"PYTHONPATH": str(package_folder), "PAPERKIT_HOME": home}
        script = [sys.executable, "-P", Path(__file__).with_name("operators.py")]
        counts = json.loads(subprocess.check_output(script, env=environment, cwd=home))
    return {case: sum(by_name.values()) for case, by_name in counts.items()}
