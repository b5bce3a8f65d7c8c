"""Which files make up a log."""

import glob
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from urllib.parse import unquote

from paperkit.errors import PaperkitError
from paperkit.readers.names import USUAL, plain
from paperkit.readers.read_report import ReadReport

SUPPORTED = "CSV, JSON, Parquet or xlsx, plain or in gzip, bzip2, xz, zstd, zip or tar"
_LOG_SUFFIX = re.compile(
    r"|\.(csv|[tp]sv|tab|txt|log|dat|parquet|pq|(nd)?jsonl?|xls[xm]?|t?gz|gzip|bz2|xz|zstd?|zip|tar|[\d_-]+)"
)
_LOG_START = re.compile(rb'PAR1|\x1f\x8b|\{ *"[^\n]*\}\r?\n\{')  # Parquet, gzip, JSON lines
_COPY = re.compile(
    r"(\.(csv\.\w+|jsonl?\.\w+|sample|example|bak|backup|old|orig|te?mp|part|partial|crdownload|swp|svgz|rds|rdata)|~)$"
)
_PROSE = re.compile(r"(readme|licen[cs]e|changelog|citation)\b.*")


def find_files(source: Path, read_report: ReadReport) -> dict[str, Path]:
    """The file itself, a folder's log files, or a glob's matches, under the names that messages use."""
    if source.is_file():
        return {source.name: source}
    if source.is_dir():
        top, paths = source, list(source.rglob("*"))
    else:
        top = next((folder for folder in source.parents if folder.is_dir()), Path())
        pattern = str(source.relative_to(top))  # so that brackets in a real folder's name are no pattern
        paths = [top / match for match in glob.glob(pattern, root_dir=top, recursive=True)]  # noqa: PTH207
    files = {path.relative_to(top).as_posix(): path for path in paths if path.is_file()}
    if not files and not source.is_dir():
        raise PaperkitError(f"No file at {source}. Check the path: a log is a file, a folder, a glob or a .toml.")
    wanted = sorted(
        (name for name in files if is_wanted(name, read_report, partial(files[name].open, "rb"))), key=natural_order
    )
    if not wanted:
        raise PaperkitError(f"There are no log files in {source}. They can be {SUPPORTED}.")
    return {name: files[name] for name in wanted}


def is_wanted(name: str, read_report: ReadReport, opener: Callable[[], Any]) -> bool:
    """Whether to read this file of a folder or an archive. Those that a user can see are reported."""
    path = PurePosixPath(name)
    if any(part != ".." and part.startswith((".", "~$", "__MACOSX", "_SUCCESS")) for part in path.parts):
        return False
    if any(fnmatchcase(name, skip) or fnmatchcase(path.name, skip) for skip in read_report.description.skip_files):
        read_report.skipped_files[name] = "named in skip_files"
    elif _PROSE.fullmatch(path.name.lower()) or not (
        _LOG_SUFFIX.fullmatch(path.suffix.lower()) or _is_log(path, opener)
    ):
        read_report.skipped_files[name] = "not named like a log"
    return name not in read_report.skipped_files


def _is_log(path: PurePosixPath, opener: Callable[[], Any]) -> bool:
    """By its content, whatever its extension. A backup or an unfinished download would repeat the log."""
    if _COPY.search(path.name.lower()):
        return False
    with opener() as file:
        start = file.read(2**16)
    header = {plain(name) for name in re.split(r"[,;\t|]", start.partition(b"\n")[0].decode(errors="replace"))}
    return bool(_LOG_START.match(start)) or all(header & {*USUAL[role]} for role in ("player", "time"))


def natural_order(name: str) -> list[str]:
    """`day2` comes before `day10`, since the order of rows breaks ties in time."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def folder_columns(path: PurePath) -> dict[str, str | None]:
    """Spark and Arrow keep a partitioning column in folder names alone, as in `event=purchase/part-0.parquet`."""
    pairs = [unquote(name).partition("=") for name in takewhile(lambda name: "=" in name, path.parent.parts[::-1])]
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, _, value in pairs[::-1]}
