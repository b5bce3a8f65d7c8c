"""Keyed, versioned, atomic folders for caches and finished runs."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.metadata import files, version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from paperkit.errors import PaperkitError

FORMAT = 1
Busy = Timeout  # another process is building the entry
_PACKAGES = ("player-paperkit", "torch", "transformers", "tokenizers", "lightgbm", "scikit-learn", "polars", "numpy")
_SEAL, _FULL = "entry.json", "The disk is full"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError)  # what reading a broken seal can raise


def study_root() -> Path | None:
    """The study that the working folder is in: papermill starts at its top, JupyterLab in `notebooks/`."""
    here = Path.cwd()
    return next(
        (f for f in (here, *here.parents) if (f / "notebooks").is_dir() and (f / "data/published").is_dir()), None
    )


def shipped() -> Path:
    """Where our notebooks and the papers' printed numbers are: in this code's clone, or where the wheel put them."""
    clone = Path(__file__).parents[1]
    if (clone / "pyproject.toml").is_file() and (clone / "data/published").is_dir():
        return clone
    for file in files("player-paperkit") or ():
        if file.name == "Makefile" and (path := Path(file.locate())).is_file():
            return path.resolve().parent
    raise PaperkitError("This installation lacks its notebooks. Install paperkit again, into a virtual environment.")


def home() -> Path:
    if named := os.environ.get("PAPERKIT_HOME"):
        return Path(named).expanduser().resolve()
    root = study_root()
    return root / "data" if root else user_cache_path("paperkit")


def digest(*parts: Any) -> str:
    """A short key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(paths: Iterable[Path]) -> str:
    """A key for the files' contents, wherever they lie."""
    hashes = []
    for path in paths:
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(hashes)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names a full disk as the cause. Each library has an error of its own for that, and some give no reason."""
    try:
        yield
    except Exception as error:
        if str(error).startswith(_FULL):
            raise
        is_said = any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
        if is_said or shutil.disk_usage(next(filter(Path.exists, path.absolute().parents))).free < 2**16:
            raise PaperkitError(
                f"{_FULL}, so {path} was not written. Earlier results are whole. Free some space, and run the "
                "same command again."
            ) from error
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once it is whole."""
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with writing(path):
            yield scratch
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path, newest: int = FORMAT) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    check_format(content.pop("format"), path, newest)
    return content


def versions() -> dict[str, str]:
    """Of the libraries that decide a result, to store beside it."""
    return {package: version(package) for package in _PACKAGES}


def check_format(number: object, path: Path, newest: int = FORMAT) -> None:
    if not isinstance(number, int):
        raise PaperkitError(f"{path} has format {number!r}. Write it as a plain number, such as {FORMAT}.")
    if number > newest:
        raise PaperkitError(f"{path} has format {number!r}, and this paperkit reads up to {newest}. Upgrade paperkit.")


def find(name: str) -> Path | None:
    """The entry's folder, if it was finished and is intact. A process reads each version of its files once for that."""
    folder = home() / name
    try:
        states = [(folder / file).stat() for file in sealed_files(folder)]
    except OSError:
        return None
    stamps = tuple((state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states)
    return folder if stamps and _was_intact(folder, stamps) else None


@lru_cache(4096)
def _was_intact(folder: Path, stamps: tuple[tuple[int, ...], ...]) -> bool:
    return is_intact(folder)


def locate(name: str) -> Path:
    if folder := find(name):
        return folder
    raise PaperkitError(f"The store at {home()} has no entry {name}. Run the step that makes it, or set PAPERKIT_HOME.")


def fingerprint(name: str) -> str:
    """A key for what the entry holds, whichever code wrote it."""
    return str(read_json(locate(name) / _SEAL)["fingerprint"])


def seal(folder: Path) -> None:
    """Write down the files' sizes and a fingerprint of their contents."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
    write_json(folder / _SEAL, {"fingerprint": file_digest(files), "files": sizes})


def is_intact(folder: Path) -> bool:
    """Whether every file of a sealed folder still has the contents that it was sealed with."""
    try:
        sealed = read_json(folder / _SEAL)
        return bool(file_digest(folder / file for file in sealed["files"]) == sealed["fingerprint"])
    except _DAMAGE:
        return False


def sealed_files(folder: Path) -> list[str]:
    """The names in a sealed folder that are ours, and none in any other folder."""
    try:
        return [_SEAL, *read_json(folder / _SEAL)["files"]]
    except _DAMAGE:
        return []


def workbench(name: str) -> Path:
    """Where the build of an entry keeps what a later attempt can go on from. It is deleted once the entry is whole."""
    folder = home() / name
    return folder.with_name(f".{folder.name}.resume")


def entry(name: str, build: Callable[[Path], object], wait: bool = True) -> Path:
    """The folder `name`, such as `runs/<key>`. `build` fills it if it is absent; it appears whole or not at all.

    If another process is building it, this one waits, or else raises `Busy`.
    """
    if found := find(name):
        return found
    folder = home() / name
    scratch = folder.with_name(f".{folder.name}.partial")
    with writing(folder), FileLock(folder.with_name(f".{folder.name}.lock"), timeout=-1 if wait else 0):
        if found := find(name):  # another process built it while we waited
            return found
        for stale in (scratch, folder):
            shutil.rmtree(stale, ignore_errors=True)
        scratch.mkdir()
        try:
            with writing(folder):  # while what it wrote still fills the disk
                build(scratch)
                seal(scratch)
            scratch.rename(folder)
            shutil.rmtree(workbench(name), ignore_errors=True)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return folder
