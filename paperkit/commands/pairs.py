"""A notebook's `.py` and `.ipynb`. JupyterLab saves both, and other editors only one, so make finds out which."""

import subprocess
from pathlib import Path
from typing import Any

import jupytext

from paperkit import store
from paperkit.errors import PaperkitError

RECORD = ".paired.json"  # beside the notebooks: each pair's inputs when they last agreed
_OF_A_CELL = ("tags", "jupyter", "lines_to_next_cell", "lines_to_end_of_cell_marker")


def inputs_key(notebook: Any) -> str:
    return store.digest([cell_inputs(cell) for cell in notebook.cells if cell.source.strip()])


def cell_inputs(cell: Any) -> tuple[str, str, list[str]]:
    return cell.cell_type, cell.source.strip(), cell.metadata.get("tags") or []


def reconcile(source: Path) -> None:
    """Copies an edit of the `.ipynb` into the `.py`, which is what runs. Stops if both have changed."""
    twin, record = source.with_suffix(".ipynb"), source.with_name(RECORD)
    if not twin.exists():
        return
    try:
        script, notebook = jupytext.read(source), jupytext.read(twin)
    except ValueError as error:
        raise PaperkitError(f"{twin} is damaged, so its edits cannot be read: {error}. Mend or delete it.") from None
    now, agreed = [inputs_key(script), inputs_key(notebook)], store.read_json(record) if record.exists() else {}
    if now[0] != now[1] and now != agreed.get(source.stem):
        bases = (agreed.get(source.stem), _committed(source))
        changed = next(
            (found for base in bases if base and sum(found := [a != b for a, b in zip(now, base, strict=True)]) == 1),
            None,
        )
        if changed == [True, False]:
            return
        # A newer script that looks unchanged may have been put back on purpose.
        if changed is None or source.stat().st_mtime > twin.stat().st_mtime + 2:
            raise PaperkitError(
                f"{source.name} and {twin.name} differ, and both may have been edited, so neither was run or changed. "
                f"Put your edits into one, and copy it to the other: jupytext --to py:percent notebooks/{twin.name}, "
                f"or jupytext --update --to ipynb notebooks/{source.name}."
            )
        script.cells = notebook.cells
        for cell in script.cells:  # other editors add ids and layout of their own
            cell.metadata = {key: value for key, value in cell.metadata.items() if key in _OF_A_CELL and value != []}
        store.write_text(source, jupytext.writes(script, "py:percent"))
        print(f"Copied the edits of {twin.name} into {source.name}", flush=True)
        now[0] = inputs_key(jupytext.read(source))
    if now != agreed.get(source.stem):
        store.write_json(record, agreed | {source.stem: now})


def _committed(source: Path) -> list[str] | None:
    """The pair's inputs in git, if they agree there: for a clone that make has not seen since it was made or pulled."""
    keys = []
    for suffix, kind in {"py": "py:percent", "ipynb": "ipynb"}.items():
        command = ["git", "show", f"HEAD:./{source.stem}.{suffix}"]
        try:
            text = subprocess.check_output(command, cwd=source.parent, encoding="utf-8", stderr=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError):
            return None
        keys.append(inputs_key(jupytext.reads(text, kind)))
    return keys if keys[0] == keys[1] else None
