"""Files on disk to one lazy table of raw rows, whatever their container, compression and encoding."""

import bz2
import codecs
import glob
import gzip
import lzma
import re
import shutil
import zlib
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from paperkit.errors import PaperkitError
from paperkit.events.delimited import scan_delimited
from paperkit.events.json_lines import scan_json_lines

_LOG_NAME = re.compile(r"\.(csv|tsv|parquet|pq|jsonl|ndjson|json)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_SUPPORTED = "CSV, Parquet or JSON lines, plain or compressed with gzip, bzip2, xz or zstd"
_COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(str(path), compression="zstd"),
}


def find_files(source: Path) -> list[Path]:
    """The file itself, a folder's log files, or a glob's matches."""
    if source.is_file():
        return [source]
    if source.is_dir():
        visible = (p for p in source.rglob("*") if not any(part[0] == "." for part in p.relative_to(source).parts))
        files = [path for path in visible if path.is_file() and _LOG_NAME.search(path.name)]
        if not files:
            raise PaperkitError(f"The folder {source} holds no log files. They can be {_SUPPORTED}.")
        return sorted(files)
    matches = map(Path, glob.glob(str(source), recursive=True))  # noqa: PTH207 - Path.glob refuses absolute patterns
    if files := sorted(path for path in matches if path.is_file()):
        return files
    raise PaperkitError(f"No file at {source}. Check the path: a log is a file, a folder, a glob or a .toml.")


def scan_files(files: list[Path], scratch: Path) -> pl.LazyFrame:
    """All rows in file order. Files may differ in their columns."""
    frames = []
    for number, path in enumerate(files):
        try:
            frame = flatten(_scan_file(path, scratch / str(number)))
            named = {key: value for key, value in folder_columns(path).items() if key not in frame.collect_schema()}
            frames.append(frame.with_columns(pl.lit(value, pl.String).alias(key) for key, value in named.items()))
        except (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError, pl.exceptions.PolarsError) as error:
            cause = str(error).splitlines()[0]
            raise PaperkitError(f"Cannot read {path}: {cause}. If it is damaged or cut off, export it again.") from None
    return pl.concat(frames, how="diagonal_relaxed")


def folder_columns(path: Path) -> dict[str, str | None]:
    """Spark and Arrow keep a partitioning column in folder names alone, as in `event=purchase/part-0.parquet`."""
    pairs = [unquote(name).partition("=") for name in takewhile(lambda name: "=" in name, path.parent.parts[::-1])]
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, _, value in pairs[::-1]}


def flatten(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Nested objects become columns such as `device.model`."""
    while nested := [name for name, dtype in frame.collect_schema().items() if dtype == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    return frame


def _scan_file(path: Path, scratch: Path) -> pl.LazyFrame:
    scratch.mkdir()
    plain = _decompress(path, scratch / "plain")
    if _head(plain).startswith(b"PAR1"):
        return pl.scan_parquet(plain, glob=False, hive_partitioning=False)
    if _head(plain).startswith(b"PK\x03\x04"):
        raise PaperkitError(f"{path} is a zip archive or a workbook. Unpack it or save it as {_SUPPORTED}.")
    text = _as_utf8(plain, scratch / "text")
    start = _head(text).lstrip()
    if not start:
        raise PaperkitError(f"{path} is empty. Export it again.")
    if b"\0" in start:
        raise PaperkitError(f"{path} is not a kind of file that paperkit reads. Save it as {_SUPPORTED}.")
    if start.startswith(b"[") and start[1:].lstrip().startswith(b"{"):
        raise PaperkitError(f"{path} is one JSON array. Save it as JSON lines: one object a line.")
    return (scan_json_lines if start.startswith(b"{") else scan_delimited)(text, scratch, path.name)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _decompress(path: Path, target: Path) -> Path:
    head = _head(path)
    for magic, opener in _COMPRESSIONS.items():
        if head.startswith(magic):
            with opener(path) as packed, target.open("wb") as plain:
                shutil.copyfileobj(packed, plain)
            return target
    return path


def _as_utf8(path: Path, target: Path) -> Path:
    """A copy in UTF-8 with plain line ends. Text that is not UTF-8 is taken as Windows-1252, as Excel saves it."""

    def transcode(encoding: str) -> None:
        with path.open(encoding=encoding) as source, target.open("w", encoding="utf-8", newline="\n") as copy:
            shutil.copyfileobj(source, copy)

    if _head(path).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        transcode("utf-16")
        return target
    try:
        transcode("utf-8-sig")
    except UnicodeDecodeError:
        transcode("cp1252")
    return target
