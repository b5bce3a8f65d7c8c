"""`make reproduce`, `beyond` and `players`: check the inputs, then have papermill run the notebooks in order."""

import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jupytext
import papermill
from filelock import FileLock
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from paperkit.commands.pairs import reconcile
from paperkit.errors import ColumnError, PaperkitError, SettingError, Unsupported, listing, printable
from paperkit.report.index import REPORT
from paperkit.runtime.workers import KEEP_FREED_MEMORY, seconds_between_redraws
from paperkit.study import Study

SERIES = {"reproduce": "0", "beyond": "1", "players": "2"}  # the first digit of their notebooks
REPEAT = "is_repeat"  # in a copy's metadata. A repeat finds its runs in the store, so its time says nothing
_PAPERS = ("player2vec", "structformer")
_USES = {"reproduce": _PAPERS, "beyond": (*_PAPERS, "tasks"), "players": ("players",)}
_LONG = ("03", "04", "05", "06")  # the notebooks that train the papers' models
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def find_notebooks(root: Path, only: str = "", series: str = "reproduce") -> list[Path]:
    """A make target's notebooks, or those of them whose names start with a word of `only`."""
    notebooks = sorted((root / "notebooks").glob(f"{SERIES[series]}*.py"))
    if not notebooks:
        raise PaperkitError(f"There are no notebooks in {root}. Run this in a clone, or in a study from paperkit new.")
    wanted = tuple(word.zfill(2) for word in only.replace(",", " ").split())
    if unknown := [word for word in wanted if not any(path.name.startswith(word) for path in notebooks)]:
        names = listing(path.stem for path in notebooks)
        raise PaperkitError(f"No notebook starts with {listing(unknown)}. Choose from {names}, as in ONLY=04.")
    return [path for path in notebooks if not wanted or path.name.startswith(wanted)]


def reproduce(
    data: str, profile: str, settings: dict[str, Any], only: str, series: str = "reproduce", **more: str
) -> bool:
    """Whether every notebook ran to its end. `more` are parameters of that series' own."""
    study = Study(data, profile, settings)
    notebooks = find_notebooks(study.root, only, series)
    for path in notebooks:
        reconcile(path)
    if not study.is_simulated:
        _describe_data(study, _USES[series])
    if study.profile.base in ("gpu", "paper") and any(path.name.startswith(_LONG) for path in notebooks):
        from paperkit.commands.estimate import print_estimate

        try:
            print_estimate(study)
        except PaperkitError as error:  # a sample can be too small for what the whole log supports
            print(printable(f"There is no estimate. On its sample: {error}"))
    # The kernel must be this environment's, whatever the user has installed under the same name.
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    os.environ.setdefault("TQDM_MININTERVAL", str(seconds_between_redraws()))  # a kernel cannot see the terminal
    os.environ.update(KEEP_FREED_MEMORY | os.environ)
    parameters: dict[str, object] = {"data": data, "profile": profile, "settings": settings, **more}
    finished = all(_execute_alone(path, study.folder / "notebooks", parameters) for path in notebooks)
    if finished:
        print(f"Open {os.path.relpath(study.folder / (REPORT if series == 'players' else 'index.html'))}")
    return finished


def _describe_data(study: Study, uses: tuple[str, ...]) -> None:
    log = study.log(uses[0])
    columns = dict.fromkeys(("player", "time", "event")) | log.report["columns"]
    print(
        "Columns:", ", ".join(f"{role} is {name!r}" if name else f"no {role} column" for role, name in columns.items())
    )
    for reason, count in log.report["dropped"].items():
        print(f"Dropped {count:,} rows: {reason}")
    for name, reason in log.report["skipped_files"].items():
        print(printable(f"Skipped {name}: {reason}"))
    for note in log.report["notes"]:
        print(printable(note))
    for paper in uses:
        print(f"{paper}. {study.source(paper)}")


def _execute_alone(source: Path, folder: Path, parameters: dict[str, object]) -> bool:
    """Two makes of one study would write the same copy of a notebook, so they take turns."""
    print(f"Running {source.stem}", flush=True)
    with FileLock(folder / f".{source.stem}.lock"):
        return _execute(source, folder, parameters)


def _execute(source: Path, folder: Path, parameters: dict[str, object]) -> bool:
    started = time.perf_counter()
    # Only a notebook that ran to its end has the plain name: a killed kernel leaves its output behind too.
    finished, partial = folder / f"{source.stem}.ipynb", folder / f"{source.stem}.partial.ipynb"
    notebook = jupytext.read(source)
    notebook.metadata[REPEAT] = finished.exists() or partial.exists()
    finished.unlink(missing_ok=True)
    notebook.metadata.pop("jupytext", None)
    notebook.metadata["kernelspec"] = _KERNEL  # an editor may have saved the name of one of its own
    jupytext.write(notebook, partial, fmt="ipynb")
    try:
        with tempfile.TemporaryDirectory() as sockets:
            # Socket files in a private folder, where the system has them, rather than open ports.
            private = {"transport": "ipc", "ip": f"{sockets}/kernel"} if os.name == "posix" else {}
            # As in JupyterLab, a notebook can import the modules beside it.
            beside = f"--IPKernelApp.exec_lines=__import__('sys').path.append({str(source.parent)!r})"
            config = Config({"KernelManager": private, "NotebookClient": {"extra_arguments": [beside]}})
            path = str(partial).replace("{", "{{").replace("}", "}}")  # papermill takes it for a template
            # The kernel's stderr carries the training progress to the terminal.
            papermill.execute_notebook(
                path, path, parameters, progress_bar=False, stderr_file=sys.stderr, config=config
            )
    except papermill.PapermillExecutionError as error:
        if error.ename in (kind.__name__ for kind in (PaperkitError, SettingError, ColumnError, Unsupported)):
            raise PaperkitError(error.evalue) from None
        trace = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback))
        print(f"{trace}\n{source.stem} failed. Its output so far is in {os.path.relpath(partial)}", file=sys.stderr)
        return False
    except DeadKernelError:
        print(f"The kernel of {source.stem} died, perhaps for lack of memory. Finished runs are kept.", file=sys.stderr)
        return False
    partial.replace(finished)
    print(f"Finished {source.stem} in {time.perf_counter() - started:.0f} s", flush=True)
    return True
