"""A folder that grows: each file is parsed once, and its events are added to the stored log where that is safe."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from paperkit import store
from paperkit.events.appending import append
from paperkit.readers.containers.tables import Table, TableReader
from paperkit.readers.read_report import ReadReport

_LATER = ("events", "fields", "dictionary", "passive_events", "play_events", "attributes")  # than parsing
_TABLES = "tables.json"
Ingest = Callable[[ReadReport, Callable[[TableReader], list[Table]], Path], None]


@dataclass(frozen=True)
class _Parsed:
    """One file's tables, what parsing added to the report, and the columns whose values were not stored."""

    tables: list[Table]
    report: dict[str, Any]
    emptied: list[str] = field(default_factory=list)

    def save(self, needed: set[str], folder: Path) -> None:
        """The other columns keep their names, which tell the layout, and lose their values."""
        emptied = sorted({name for table in self.tables for name in table.columns} - needed)
        for place, table in enumerate(self.tables):
            empty = (pl.lit(None, pl.String).alias(name) for name in table.columns if name not in needed)
            table.rows.with_columns(empty).sink_parquet(
                folder / f"{place}.parquet", compression="lz4", statistics=False
            )
        about = {"tables": [(t.name, t.height) for t in self.tables], "report": self.report, "emptied": emptied}
        store.write_json(folder / _TABLES, about)

    @classmethod
    def load(cls, folder: Path) -> "_Parsed":
        stored = store.read_json(folder / _TABLES)
        tables = [
            Table(name, pl.scan_parquet(folder / f"{place}.parquet", glob=False, hive_partitioning=False), height)
            for place, (name, height) in enumerate(stored["tables"])
        ]
        return cls(tables, stored["report"], stored["emptied"])

    def add_to(self, read_report: ReadReport) -> list[Table]:
        """As `TableReader.from_file` does."""
        read_report.skipped_lines += Counter(self.report["skipped_lines"])
        read_report.skipped_files |= self.report["skipped_files"]
        read_report.text_columns |= {*self.report["text_columns"]}
        read_report.encodings |= {*self.report["encodings"]}
        read_report.broken_lines += self.report["broken_lines"]
        read_report.saw_semicolons |= self.report["saw_semicolons"]
        for text in self.report["notes"]:
            (read_report.repair if text in self.report["repairs"] else read_report.note)(text)
        return self.tables


@dataclass
class GrowingFolder:
    """Of the files' values it stores only the `fields`, and those that say who played what and when."""

    folder: Path  # for one version of the code
    fields: frozenset[str]
    used: set[str] = field(default_factory=set)
    new: set[str] = field(default_factory=set)  # the files that were parsed in this process
    has_only_grown: bool = True  # since the last reading, so that nobody can have been removed

    def stored(self, files: dict[str, Path], read_report: ReadReport, settings: str, ingest: Ingest) -> Path:
        """The folder of the files' log. `settings` is a key of all else that decides it."""
        described = asdict(read_report.description)
        described["kinds"] = [name for name, kind in described["kinds"].items() if kind == "ignore"]
        parsing = store.digest(
            {k: v for k, v in described.items() if k not in _LATER}, len(files) > 1, sorted(self.fields)
        )
        names = {store.digest(_stamp(name, path), parsing): name for name, path in files.items()}
        keys = [store.digest(settings, sorted(self.fields)), *names]

        def build(folder: Path) -> None:
            parsed: dict[str, _Parsed] = {}

            def tables(some: list[str], report: ReadReport) -> list[Table]:
                for key in (key for key in some if key not in parsed):
                    found = store.find(str(self.folder / key))
                    parsed[key] = _Parsed.load(found) if found else parse(key)
                return [table for key in some for table in parsed[key].add_to(report)]

            def read_all() -> None:
                report = ReadReport(read_report.description, skipped_files=dict(read_report.skipped_files))
                ingest(report, lambda _: tables(keys[1:], report), folder)

            def parse(key: str) -> _Parsed:
                return self._parse(names[key], files[names[key]], len(files) > 1, read_report, Path(scratch))

            earlier, about = self._earlier(keys)
            self.has_only_grown &= earlier is not None
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                later = partial(tables, keys[len(about.get("keys", ())) :])
                if not (earlier and append(earlier, later, read_report, self.fields, folder)):
                    read_all()
                # A new file can make a column matter in the earlier ones, as a device's id does once it links players.
                needed = store.read_json(folder / "log.json")["needed"]
                if lacking := [key for key, each in parsed.items() if set(each.emptied) & set(needed or each.emptied)]:
                    for key in lacking:
                        shutil.rmtree(self.folder / key)
                        del parsed[key]
                    for path in folder.glob("*.parquet"):
                        path.unlink()
                    read_all()
                stored = store.read_json(folder / "log.json")
                for key in parsed if stored["needed"] else ():
                    store.entry(str(self.folder / key), partial(parsed[key].save, set(stored["needed"])))
            store.write_json(folder / "log.json", stored | {"fingerprint": store.digest(keys), "keys": keys})

        self.used |= {*names, store.digest(keys)}
        return store.entry(str(self.folder / store.digest(keys)), build)

    def prune(self) -> None:
        """Deletes what this process had no use for, such as yesterday's log."""
        for path in (path for path in self.folder.glob("*") if path.name not in self.used):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _earlier(self, keys: list[str]) -> tuple[Path | None, dict[str, Any]]:
        """A log of the same settings, whose files are all unchanged and come before the others."""
        for path in self.folder.glob("[!.]*/log.json"):
            if store.find(str(path.parent)) and (about := store.read_json(path))["keys"] == keys[: len(about["keys"])]:
                return path.parent, about
        return None, {}

    def _parse(self, name: str, path: Path, among_others: bool, of_the_log: ReadReport, scratch: Path) -> _Parsed:
        self.new.add(name)
        read_report = ReadReport(of_the_log.description)
        tables = TableReader(scratch, read_report).from_file(name, path, among_others)
        found = {k: sorted(v) if isinstance(v, set) else v for k, v in vars(read_report).items() if k != "description"}
        return _Parsed(tables, found)


def _stamp(name: str, path: Path) -> str:
    """Changes whenever the file does, and needs none of its bytes."""
    state = path.stat()
    return store.digest(name, str(path.absolute()), state.st_size, state.st_mtime_ns, state.st_ctime_ns)
