"""Each file, sheet or frame to a lazy, flat table."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import polars as pl

from paperkit.errors import PaperkitError
from paperkit.readers.containers import limits
from paperkit.readers.containers.archives import Unpacker, head, naming_damage
from paperkit.readers.containers.delimited import delimited_rows
from paperkit.readers.containers.files import SUPPORTED, folder_columns
from paperkit.readers.containers.grid import grid_frames
from paperkit.readers.containers.json_records import is_json, json_records
from paperkit.readers.containers.maps import MOST_KEYS, Maps
from paperkit.readers.containers.nesting import flat_frames, is_plain_object, nested_columns
from paperkit.readers.containers.workbook import sheets
from paperkit.readers.description import advice
from paperkit.readers.encodings import encoding_of
from paperkit.readers.names import LINE, spelling_key, tidy
from paperkit.readers.read_report import ReadReport


@dataclass(frozen=True)
class Table:
    """`rows` has `LINE`, which is a row's number where the container has no lines."""

    name: str
    rows: pl.LazyFrame
    height: int

    @property
    def columns(self) -> list[str]:
        return [name for name in self.rows.collect_schema() if name != LINE]


class TableReader:
    """What is not Parquet already is written to `scratch` in batches, so no file has to fit in memory."""

    def __init__(self, scratch: Path, read_report: ReadReport) -> None:
        self._scratch, self._read_report = scratch, read_report
        self._described = read_report.description

    def from_files(self, files: dict[str, Path]) -> list[Table]:
        return [table for name, path in files.items() for table in self.from_file(name, path, len(files) > 1)]

    def from_file(self, outer: str, source: Path, among_others: bool) -> list[Table]:
        tables = []
        for name, path in Unpacker(outer, source, self._scratch, self._read_report):
            with naming_damage(name):
                found = list(self._read(name, path, among_others or name != outer))
            if not found:
                self._read_report.skipped_files.setdefault(name, "empty")
            named = folder_columns(source) | folder_columns(PurePosixPath(name))
            tables += [_with_constants(table, named) for table in found]
        return tables

    def from_frame(self, name: str, rows: pl.LazyFrame) -> Iterator[Table]:
        rows = _tidy_names(rows.with_row_index(LINE, 1).cast({LINE: pl.Int64}), name)
        for _ in range(limits.DEPTH + 1):
            if not (objects := [column for column, dtype in rows.collect_schema().items() if is_plain_object(dtype)]):
                break
            rows = _tidy_names(rows.unnest(objects, separator="."), name)
        else:
            raise limits.too_deep(name, 1)
        height = int(rows.select(pl.len()).collect().item())
        self._read_report.text_columns |= {
            column for column, dtype in rows.collect_schema().items() if not dtype.is_numeric()
        }
        if height and nested_columns(rows):
            batches = rows.collect_batches(chunk_size=20_000)
            records = (record for batch in batches for record in batch.iter_rows(named=True))
            yield from self._spool(name, flat_frames(records, name, self._described))
        else:
            yield Table(name, rows, height)

    def _read(self, name: str, path: Path, among_others: bool) -> Iterator[Table]:
        start = head(path)
        if start.startswith(b"PAR1"):
            if path.is_relative_to(self._scratch):  # it is read lazily, and so must outlast the unpacking
                path = path.rename(self._new_file())
            yield from self.from_frame(name, pl.scan_parquet(path, glob=False, hive_partitioning=False))
        elif start.startswith(b"PK\x03\x04"):
            for title, rows in sheets(path, name, self._read_report):
                yield from self._spool(title, self._opened(title, grid_frames(rows, title, self._read_report, True)))
        else:
            yield from self._read_text(name, path, among_others)

    def _read_text(self, name: str, path: Path, among_others: bool) -> Iterator[Table]:
        described = self._read_report.description
        if not (encoding := encoding_of(path, described.encoding)):
            raise PaperkitError(f"{name} is not a kind of file that paperkit reads. Save it as {SUPPORTED}.")
        self._read_report.encodings.add(encoding)
        if not (described.encoding or encoding.startswith("utf")):
            self._read_report.repair(
                f"Text was read as {encoding}. If names look wrong, {advice('encoding', '<name>')}."
            )
        try:
            yield from self._parse(name, path, encoding, among_others)
        except UnicodeError as error:
            raise PaperkitError(
                f"{name} is not all in {encoding} ({error}). If it is truncated or damaged, export it again, or "
                f"{advice('skip_broken')}. If it is in another encoding, {advice('encoding', '<name>')}."
            ) from None

    def _parse(self, name: str, path: Path, encoding: str, among_others: bool) -> Iterator[Table]:
        with path.open(
            encoding=encoding, errors="replace" if self._read_report.description.skip_broken else None
        ) as file:
            start = file.read(2**16)
            file.seek(0)
            if is_json(start):
                yield from self._spool(
                    name, flat_frames(json_records(file, name, self._read_report), name, self._described)
                )
            elif start.strip():
                rows, names_roles, is_table = delimited_rows(file, name, self._read_report)
                if among_others and not names_roles and name.lower().endswith((".txt", ".log")):
                    self._read_report.skipped_files[name] = "text with no header that names a player, time or event"
                elif not is_table:
                    raise PaperkitError(
                        f"{name} is text in a format that paperkit does not know: its lines are neither JSON nor the "
                        f"rows of a table with a header. Save it as {SUPPORTED}."
                    )
                else:
                    yield from self._spool(name, self._opened(name, grid_frames(rows, name, self._read_report)))

    def _opened(self, name: str, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for frame in frames:
            if nested_columns(frame.lazy()):
                yield from flat_frames(frame.iter_rows(named=True), name, self._described)
            else:
                yield frame

    def _spool(self, name: str, frames: Iterable[pl.DataFrame]) -> Iterator[Table]:
        parts, height = [], 0
        columns: set[str] = set()
        for frame in frames:
            columns.update(frame.columns)
            limits.check_fields(columns, name)
            frame.write_parquet(part := self._new_file(), compression="lz4", statistics=False)
            parts.append(_tidy_names(pl.scan_parquet(part, glob=False, hive_partitioning=False), name))
            height += frame.height
        if parts:
            yield Table(name, _merge_spellings(pl.concat(parts, how="diagonal")), height)

    def _new_file(self) -> Path:
        return self._scratch / f"{uuid.uuid4().hex}.parquet"


def without_maps(tables: list[Table], read_report: ReadReport) -> list[Table]:
    """Across the tables, since each day's file can have a few of a map's keys."""
    maps = Maps(read_report.description)
    maps.count(dict.fromkeys(name for table in tables for name in table.columns))
    for parent in sorted(maps.found):
        read_report.note(
            f"{repr(parent) if parent else 'The log'} has over {MOST_KEYS:,} different keys, as an inventory does, so "
            "all or most are left out. To keep some, name them under fields in a description."
        )
    return (
        [replace(t, rows=t.rows.drop(c for c in t.columns if maps.holds(c))) for t in tables] if maps.found else tables
    )


def _tidy_names(rows: pl.LazyFrame, source: str) -> pl.LazyFrame:
    names = rows.collect_schema().names()
    limits.check_fields(names, source)
    tidied = [name if name == LINE else tidy(name) or f"column {place}" for place, name in enumerate(names)]
    if tidied == names:
        return rows
    spellings: dict[str, list[pl.Expr]] = {}
    for place, name in enumerate(tidied):
        spellings.setdefault(name, []).append(pl.nth(place))
    return rows.select(pl.coalesce(cells).alias(name) for name, cells in spellings.items())


def _merge_spellings(rows: pl.LazyFrame) -> pl.LazyFrame:
    """`userId` in some rows and `user_id` in the others are one column, as where files were joined."""
    spellings: dict[str, list[str]] = {}
    for name in rows.collect_schema():
        spellings.setdefault(spelling_key(name), []).append(name)
    return merge_exclusive(rows, spellings.values())


def merge_exclusive(rows: pl.LazyFrame, groups: Iterable[list[str]]) -> pl.LazyFrame:
    """Each group of columns becomes its first, if no row fills two of them."""
    for names in (names for names in groups if len(names) > 1):
        if rows.select(pl.sum_horizontal(pl.col(names).is_not_null()).max()).collect().item() in (0, 1):
            rows = rows.with_columns(pl.coalesce(names)).drop(names[1:])
    return rows


def _with_constants(table: Table, named: dict[str, str | None]) -> Table:
    absent = {tidy(key): value for key, value in named.items() if key and tidy(key) not in table.columns}
    constants = (pl.lit(value, pl.String).alias(key) for key, value in absent.items())
    return Table(table.name, table.rows.with_columns(constants), table.height)
