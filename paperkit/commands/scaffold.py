"""`paperkit new`: a study's folder, for a package that was installed without a clone, and its later updates."""

import os
import sys
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from typing import Any

import jupytext
from jupytext.combine import combine_inputs_with_outputs

from paperkit import store
from paperkit.commands.pairs import cell_inputs, reconcile
from paperkit.errors import PaperkitError, listing
from paperkit.readers.encodings import encoding_of

_COPIED = ("Makefile", "notebooks/*.py", "data/published/*")
_IGNORED = {
    "data": "/raw/\n/cache/\n/runs/\n/python.txt\n",
    "figures": "# The figures of a real log show its rows.\n*\n",
}
_ORIGIN = "data/origin.json"  # a hash of each cell or line as it was copied: the base of a three-way merge
_FIRST_ORIGIN = Path(__file__).with_name("origin-1.json")  # the same, for studies from before that file
_UNMERGED = "updated"


def make_study(folder: Path) -> None:
    """The folder can hold other files, such as a log. If it has any of ours, nothing is written."""
    copies, contents = _copies(), {}
    for name, text in copies.items():
        if name.endswith(".py"):  # its twin comes first, since jupytext distrusts a source that is the older of the two
            contents[name.removesuffix("py") + "ipynb"] = jupytext.writes(_read(name, text), "ipynb") + "\n"
        contents[name] = text
    contents["data/python.txt"] = sys.executable + "\n"  # so that make finds this environment, active or not
    contents |= {f"{name}/.gitignore": lines for name, lines in _IGNORED.items()}
    if taken := [name for name in (*contents, _ORIGIN) if os.path.lexists(folder / name)]:
        raise PaperkitError(
            f"{folder} already has {listing(taken, 3)}, and nothing was written. Name a new folder, or add --update "
            "if this is a study."
        )
    places = {place for name in contents for place in (folder / name).parents}
    if blocked := [place for place in places if os.path.lexists(place) and not place.is_dir()]:
        raise PaperkitError(f"{blocked[0]} is not a folder, and nothing was written. Name a new folder.")
    for name, text in contents.items():
        store.write_text(folder / name, text)
    store.write_json(folder / _ORIGIN, origin_of(copies))
    for name in (name for name in copies if name.endswith(".py")):
        reconcile(folder / name)  # so that make can tell which of a pair is edited


def update_study(folder: Path) -> None:
    """Merges this version's changes into the user's files. Where both changed one cell or line, the user's stays."""
    if not (folder / "notebooks").is_dir() or not (folder / "data/published").is_dir():
        raise PaperkitError(f"{folder} is no study. To make one, leave out --update.")
    if (folder / "paperkit/cli.py").exists():
        raise PaperkitError(f"{folder} is a clone, which git updates: run git pull there.")
    copies, origin = _copies(), store.read_json(folder / _ORIGIN if (folder / _ORIGIN).exists() else _FIRST_ORIGIN)
    present = [name for name in copies if (folder / name).is_file()]
    for name in (name for name in present if name.endswith(".py")):
        reconcile(folder / name)  # any refusal comes before the first change
    texts = {name: (folder / name).read_text(encoding_of(folder / name, "utf-8")) for name in present}
    bases = origin_of(copies)
    for name, text in copies.items():
        if name not in present:
            # A file that the user has deleted stays so, and a twin with no source is theirs.
            if name not in origin and not (folder / name).with_suffix(".ipynb").exists():
                _write(folder / name, _read(name, text))
                print(f"Added {name}")
            continue
        own = _read(name, texts[name])
        # A conflict stays open, against the old base, until the user has deleted the new version's copy.
        is_resolved = (aside := f"{_UNMERGED}/{name}") in origin and not (folder / aside).exists()
        base = origin.get(aside if is_resolved else name, [])
        if (merged := _merge(base, _parts(own), _parts(_read(name, text)))) is None:
            store.write_text(folder / aside, text)
            bases |= {aside: bases[name], name: base}
            print(
                f"Left {name} as it is, since you changed the same part. Copy the changes from {aside}, and delete that"
            )
        elif _hashes(merged) != _hashes(_parts(own)):
            _parts(own)[:] = merged
            _write(folder / name, own)
            print(f"Updated {name}")
    store.write_json(folder / _ORIGIN, bases)
    store.write_text(folder / "data/python.txt", sys.executable + "\n")


def origin_of(copies: dict[str, str]) -> dict[str, list[str]]:
    return {name: _hashes(_parts(_read(name, text))) for name, text in copies.items()}


def _merge(base: list[str], own: list[Any], new: list[Any]) -> list[Any] | None:
    """None if the two sides changed the same stretch of `base` in different ways."""
    edits: dict[tuple[Any, ...], list[Any]] = {
        (start, end, *_hashes(side[first:last])): side[first:last]  # so an edit that both made counts once
        for side in (new, own)
        for tag, start, end, first, last in SequenceMatcher(None, base, _hashes(side), autojunk=False).get_opcodes()
        if tag != "equal"
    }
    stretches = sorted(edits)
    if any(later[0] < earlier[1] or later[:2] == earlier[:2] for earlier, later in pairwise(stretches)):
        return None
    unchanged, merged, done = dict(zip(_hashes(own), own, strict=True)), [], 0
    for stretch in stretches:
        merged += [*map(unchanged.get, base[done : stretch[0]]), *edits[stretch]]
        done = stretch[1]
    return [*merged, *map(unchanged.get, base[done:])]


def _read(name: str, text: str) -> Any:
    """A notebook, or the lines of any other file."""
    return jupytext.reads(text, "py:percent") if name.endswith(".py") else text.splitlines()


def _parts(document: Any) -> list[Any]:
    return document if isinstance(document, list) else document.cells


def _hashes(parts: list[Any]) -> list[str]:
    return [store.digest(part if isinstance(part, str) else cell_inputs(part))[:8] for part in parts]


def _write(path: Path, document: Any) -> None:
    """A notebook's twin keeps the outputs of the cells that stay."""
    if isinstance(document, list):
        store.write_text(path, "\n".join(document) + "\n")
        return
    twin, script = path.with_suffix(".ipynb"), jupytext.writes(document, "py:percent")
    notebook = _read(path.name, script)
    notebook = combine_inputs_with_outputs(notebook, jupytext.read(twin)) if twin.exists() else notebook
    store.write_text(twin, jupytext.writes(notebook, "ipynb") + "\n")
    store.write_text(path, script)
    reconcile(path)


def _copies() -> dict[str, str]:
    source = store.shipped()
    paths = sorted(path for pattern in _COPIED for path in source.glob(pattern))
    return {path.relative_to(source).as_posix(): path.read_text("utf-8") for path in paths}
