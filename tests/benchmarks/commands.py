"""A `paperkit` command as a user runs it, with its time and the peak memory of all its processes."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil


def paperkit(home, *arguments):
    """Seconds and GB."""
    command, peak, started = [sys.executable, "-m", "paperkit", *map(str, arguments)], 0, time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, env=os.environ | {"PAPERKIT_HOME": str(home)}, stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.2)
        if process.returncode:
            output.seek(0)
            raise subprocess.SubprocessError(f"{' '.join(command)} failed:\n{output.read()}")
    return {"seconds": time.perf_counter() - started, "gb": peak / 2**30}
