"""`make clean`: delete what paperkit wrote into the store, wherever that is, and nothing else."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from paperkit import store
from paperkit.errors import counted

_KEYED = re.compile(r"([\da-f]{16})|\.([\da-f]{16})\.(?:lock|partial|resume)")


def clean() -> None:
    home, root, count = store.home(), store.study_root(), 0
    for parent in (*home.glob("cache/*/"), home / "runs"):
        keys = {found[1] or found[2] for path in parent.glob("*") if (found := _KEYED.fullmatch(path.name))}
        count += sum(_delete(parent / key) for key in keys)
    if root:
        figures = Path(os.environ.get("PAPERKIT_FIGURES") or root / "figures")
        for name in (f"{path.stem}{end}.ipynb" for path in root.glob("notebooks/*.py") for end in ("", ".partial")):
            for copy in figures.glob(f"*/notebooks/{name}"):
                copy.unlink()
    print(f"Deleted {counted(count, 'stored result')} from {home}")


def _delete(entry: Path) -> bool:
    """The files that its seal lists. One that another command is building is left."""
    lock, files = entry.with_name(f".{entry.name}.lock"), store.sealed_files(entry)
    try:
        with FileLock(lock, timeout=0):
            for unfinished in ("partial", "resume"):
                shutil.rmtree(entry.with_name(f".{entry.name}.{unfinished}"), ignore_errors=True)
            if entry.parent.name == "daily":  # it changes each morning, and so has no seal
                shutil.rmtree(entry, ignore_errors=True)
                files = ["daily"]
            for path in (entry / name for name in reversed(files)):
                path.unlink(missing_ok=True)
                for folder in (folder for folder in path.parents if folder.is_relative_to(entry)):
                    with suppress(OSError):  # it still holds something
                        folder.rmdir()
    except Timeout:
        return False
    lock.unlink(missing_ok=True)
    return bool(files)
