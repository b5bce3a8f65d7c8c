"""`paperkit new`: a study's folder, for a package that was installed without a clone."""

import os
import sys
from importlib.metadata import files
from pathlib import Path

import jupytext

from paperkit import store
from paperkit.errors import PaperkitError, listing
from paperkit.pairs import reconcile

_COPIED = ("Makefile", "notebooks/*.py", "data/published/*")
_IGNORED = {
    "data": "/raw/\n/cache/\n/runs/\n/python.txt\n",
    "figures": "# The figures of a real log show its rows.\n*\n",
}


def make_study(folder: Path) -> None:
    """The folder can hold other files, such as a log. If it has any of ours, nothing is written."""
    contents = _contents()
    if taken := [name for name in contents if os.path.lexists(folder / name)]:
        raise PaperkitError(f"{folder} already has {listing(taken, 3)}, and nothing was written. Name a new folder.")
    places = {place for name in contents for place in (folder / name).parents}
    if blocked := [place for place in places if os.path.lexists(place) and not place.is_dir()]:
        raise PaperkitError(f"{blocked[0]} is not a folder, and nothing was written. Name a new folder.")
    for name, text in contents.items():
        store.write_text(folder / name, text)
    for name in (name for name in contents if name.endswith(".py")):
        reconcile(folder / name)  # so that make can tell which of a pair is edited


def _contents() -> dict[str, str]:
    source, contents = _source(), {}
    for path in sorted(path for pattern in _COPIED for path in source.glob(pattern)):
        name = path.relative_to(source)
        if name.suffix == ".py":  # its twin comes first, since jupytext distrusts a source that is the older of the two
            contents[name.with_suffix(".ipynb").as_posix()] = jupytext.writes(jupytext.read(path), "ipynb") + "\n"
        contents[name.as_posix()] = path.read_text("utf-8")
    contents["data/python.txt"] = sys.executable + "\n"  # so that make finds this environment, active or not
    return contents | {f"{name}/.gitignore": lines for name, lines in _IGNORED.items()}


def _source() -> Path:
    """The clone that this code lies in, or else the copies that the wheel installed."""
    clone = Path(__file__).parents[1]
    if (clone / "pyproject.toml").is_file() and (clone / "data/published").is_dir():
        return clone
    for file in files("player-paperkit") or ():
        if file.name == "Makefile" and (path := Path(file.locate())).is_file():
            return path.resolve().parent
    raise PaperkitError("This installation lacks its notebooks. Install paperkit again, into a virtual environment.")
