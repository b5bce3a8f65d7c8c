"""Compressed files and archives to plain files, within a limit, and never under a name that the archive chose."""

import bz2
import gzip
import lzma
import re
import tarfile
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyarrow as pa

from paperkit.errors import PaperkitError
from paperkit.readers.containers import limits
from paperkit.readers.containers.files import is_wanted, natural_order
from paperkit.readers.read_report import ReadReport

_COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(str(path), compression="zstd"),
}
_DAMAGE = (
    *(OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError),
    pl.exceptions.PolarsError,
)


@contextmanager
def naming_damage(name: str, *others: type[Exception]) -> Iterator[None]:
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *others)
    try:
        yield
    except PermissionError:
        raise
    except damage as error:
        cause = (str(error) or type(error).__name__).splitlines()[0]
        raise PaperkitError(f"Cannot read {name}: {cause}. If it is truncated or damaged, export it again.") from None


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


class Unpacker:
    """Opens one file of the user's. All that comes out of it, at any depth, counts towards one limit."""

    def __init__(self, name: str, path: Path, scratch: Path, read_report: ReadReport) -> None:
        self._name, self._path, self._scratch, self._read_report = name, path, scratch, read_report
        self._limit = max(limits.FREE_EXPANSION, limits.EXPANSION * path.stat().st_size)
        self._bytes = self._members = 0

    def __iter__(self) -> Iterator[tuple[str, Path]]:
        """Names and plain files. Each lasts until the next is asked for."""
        return self._open(self._name, self._path, 0)

    def _open(self, name: str, path: Path, depth: int) -> Iterator[tuple[str, Path]]:
        if depth > limits.ARCHIVE_DEPTH:
            raise PaperkitError(f"{name} is packed more than the limit of {limits.ARCHIVE_DEPTH} times. Unpack it.")
        with naming_damage(name):
            start = head(path)
            opener = next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, start)), None)
            if opener:
                yield from self._extract(name, opener(path), depth)
            elif start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                yield from self._open_zip(name, path, depth)
            elif start[257:262] == b"ustar" and b"\0" in start[:257]:
                with tarfile.open(path, "r:") as archive:
                    members = {member.name: member for member in archive if member.isfile()}
                    for inner in self._wanted(name, list(members), archive.extractfile):
                        yield from self._extract(f"{name}/{inner}", archive.extractfile(members[inner]), depth)
            else:
                yield name, path

    def _open_zip(self, name: str, path: Path, depth: int) -> Iterator[tuple[str, Path]]:
        with naming_damage(name, RuntimeError), zipfile.ZipFile(path) as archive:  # a password, or a rare compression
            members = [member for member in archive.infolist() if not member.is_dir()]
            if "xl/workbook.xml" in archive.namelist():
                self._spend(sum(member.file_size for member in members))  # zipfile never reads past a stated size
                yield name, path
                return
            wanted = set(self._wanted(name, [member.filename for member in members], archive.open))
            for member in sorted(members, key=lambda member: natural_order(member.filename)):
                if member.filename in wanted:
                    self._spend(0, ahead=member.file_size)
                    yield from self._extract(f"{name}/{member.filename}", archive.open(member), depth)

    def _wanted(self, name: str, members: list[str], opener: Callable[[str], Any]) -> list[str]:
        self._members += len(members)
        if self._members > limits.MEMBERS:
            raise PaperkitError(f"{name} holds more than the limit of {limits.MEMBERS:,} files. Unpack it.")
        wanted = (inner for inner in members if is_wanted(f"{name}/{inner}", self._read_report, partial(opener, inner)))
        return sorted(wanted, key=natural_order)

    def _extract(self, name: str, packed: IO[bytes] | None, depth: int) -> Iterator[tuple[str, Path]]:
        assert packed
        target = self._scratch / uuid.uuid4().hex
        with packed, target.open("wb") as plain:
            while chunk := packed.read(2**20):
                self._spend(len(chunk))
                plain.write(chunk)
        yield from self._open(name, target, depth + 1)
        target.unlink(missing_ok=True)

    def _spend(self, size: int, ahead: int = 0) -> None:
        self._bytes += size
        if self._bytes + ahead > self._limit:
            raise PaperkitError(
                f"{self._name} unpacks to more than the limit of {self._limit / 2**20:,.0f} MiB for a file of its "
                "size. If it really is a log, unpack it and name the folder."
            )
