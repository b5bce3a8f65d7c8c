"""Deleting from the store, wherever that is: all that paperkit wrote (`make clean`), or what it must not keep."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout

from paperkit import store
from paperkit.errors import counted
from paperkit.events.log import EventLog
from paperkit.events.partitions import PLAYERS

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


def delete_abandoned_jobs() -> None:
    """Those of `daily` whose predictor or log has gone, and those from before a job said what it needs."""
    for job in store.home().glob("cache/daily/[!.]*/"):
        about = job / "job.json"
        if not (about.is_file() and all(Path(path).exists() for path in store.read_json(about)["needs"])):
            _delete(job)


def forget_removed_players(log: EventLog, job: Path) -> None:
    """Deletes each cache that holds a player who was in this export when it was read before, and is no longer.

    The running `job` replaces its own log and vectors. It loses the scores that it kept, which it can make again.
    """
    cache, path = store.home() / "cache", store.read_json(log._folder / "log.json")["path"]
    logs = (*cache.glob("logs/[!.]*/log.json"), *cache.glob("daily/*/files/*/[!.]*/log.json"))
    earlier = (
        _players(about.with_name(PLAYERS)) for about in logs if _is_inside(store.read_json(about).get("path"), path)
    )
    if not (removed := set().union(*earlier) - set(log.players["player"])):
        return
    shutil.rmtree(job / "scores", ignore_errors=True)
    for entry in (entry for entry in cache.glob("*/[!.]*/") if entry != job and entry.parent.name != "simulations"):
        tables = (table for table in entry.rglob("*.parquet") if not table.name.startswith("part-"))
        if any(not removed.isdisjoint(_players(table)) for table in tables):
            _delete(entry)


def _is_inside(source: str | None, export: str | None) -> bool:
    return bool(source and export and Path(source).is_relative_to(export))


def _players(table: Path) -> set[str]:
    rows = pl.scan_parquet(table, glob=False)
    return set(rows.select("player").collect()["player"]) if rows.collect_schema().get("player") == pl.String else set()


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
