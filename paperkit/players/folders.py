"""The folders that users keep models in: written whole or not at all, and checked when they are opened."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from paperkit import store
from paperkit.errors import PaperkitError, listing

MODEL, PREDICTOR = "model.json", "predictor.json"
FORMAT = 2  # of those two files


def check_replaceable(path: str | os.PathLike[str], kind: str) -> Path:
    """A `MODEL` replaces only a model, and a `PREDICTOR` a predictor. A folder with anything else is left alone."""
    folder = Path(path).expanduser().resolve()
    if blocking := next((place for place in (folder, *folder.parents) if place.is_file()), None):
        raise PaperkitError(f"{blocking} is a file, and a model is saved as a folder. Name another place.")
    ours = store.sealed_files(folder)
    present = (file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file() or file.is_symlink())
    if others := [name for name in present if name not in ours and not name.endswith(".DS_Store")]:
        raise PaperkitError(f"{folder} holds {listing(others, 3)}, which saving would delete. Name a new folder.")
    if ours and (held := next((name for name in (PREDICTOR, MODEL) if name in ours), "other")) != kind:
        what = {PREDICTOR: "a predictor", MODEL: "a model", "other": "a run or a cache"}
        raise PaperkitError(f"{folder} holds {what[held]}, which saving {what[kind]} would delete. Name a new folder.")
    return folder


@contextmanager
def saving(path: str | os.PathLike[str], kind: str) -> Iterator[Path]:
    folder = check_replaceable(path, kind)
    scratch, earlier = (folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.{end}") for end in ("new", "old"))
    try:
        with store.writing(folder):
            scratch.mkdir(parents=True)
            yield scratch
            store.write_json(scratch / "versions.json", store.versions())
            store.seal(scratch)
        if check_replaceable(folder, kind).exists():  # again, since writing takes time
            folder.rename(earlier)
        scratch.rename(folder)
        shutil.rmtree(earlier, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def opened(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser()
    if not (folder / MODEL).is_file():
        raise PaperkitError(f"There is no saved model at {folder}. Name a folder that paperkit fit --out has written.")
    if not store.is_intact(folder):
        raise PaperkitError(
            f"The model at {folder} is damaged: a file is missing or has changed. Copy or fit it again."
        )
    return folder


def save_arrays(path: Path, groups: dict[str, dict[str, np.ndarray]]) -> None:
    named = {f"{name}/{key}": array for name, group in groups.items() for key, array in group.items()}
    save_file({name: np.ascontiguousarray(array) for name, array in named.items()}, path)


def load_arrays(path: Path) -> dict[str, dict[str, np.ndarray]]:
    groups: dict[str, dict[str, np.ndarray]] = {}
    for name, array in load_file(path).items():
        group, _, key = name.rpartition("/")
        groups.setdefault(group, {})[key] = array
    return groups
