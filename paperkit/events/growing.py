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
Ingest = Callable[[Callable[[TableReader], list[Table]], Path], None]


@dataclass
class GrowingFolder:
    folder: Path  # for one version of the code
    used: set[str] = field(default_factory=set)
    new: set[str] = field(default_factory=set)  # the files that were parsed in this process

    def stored(self, files: dict[str, Path], read_report: ReadReport, settings: str, ingest: Ingest) -> Path:
        """The folder of the files' log. `settings` is a key of all else that decides it."""
        described = asdict(read_report.description)
        described["kinds"] = [name for name, kind in described["kinds"].items() if kind == "ignore"]
        parsing = store.digest({k: v for k, v in described.items() if k not in _LATER}, len(files) > 1)
        names = {store.digest(_stamp(name, path), parsing): name for name, path in files.items()}
        keys = [settings, *names]

        def tables(keys: list[str], report: ReadReport) -> list[Table]:
            parse = partial(self._parse, len(files) > 1, read_report)
            entries = [
                store.entry(str(self.folder / key), partial(parse, names[key], files[names[key]])) for key in keys
            ]
            return _tables(entries, report)

        def build(folder: Path) -> None:
            earlier, about = self._earlier(keys)
            if not (earlier and append(earlier, partial(tables, keys[len(about["keys"]) :]), read_report, folder)):
                ingest(lambda _: tables(keys[1:], read_report), folder)
            stored = store.read_json(folder / "log.json")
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

    def _parse(self, among_others: bool, of_the_log: ReadReport, name: str, path: Path, folder: Path) -> None:
        self.new.add(name)
        read_report = ReadReport(of_the_log.description)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            tables = TableReader(Path(scratch), read_report).from_file(name, path, among_others)
            for place, table in enumerate(tables):
                table.rows.sink_parquet(folder / f"{place}.parquet", compression="lz4", statistics=False)
        found = {k: sorted(v) if isinstance(v, set) else v for k, v in vars(read_report).items() if k != "description"}
        store.write_json(folder / "tables.json", {"tables": [(t.name, t.height) for t in tables], "report": found})


def _stamp(name: str, path: Path) -> str:
    """Changes whenever the file does, and needs none of its bytes."""
    state = path.stat()
    return store.digest(name, str(path.absolute()), state.st_size, state.st_mtime_ns, state.st_ctime_ns)


def _tables(entries: list[Path], read_report: ReadReport) -> list[Table]:
    """As `TableReader.from_files` gives them, with the same additions to the report."""
    tables = []
    for folder in entries:
        stored = store.read_json(folder / "tables.json")
        for place, (name, height) in enumerate(stored["tables"]):
            rows = pl.scan_parquet(folder / f"{place}.parquet", glob=False, hive_partitioning=False)
            tables.append(Table(name, rows, height))
        found = stored["report"]
        read_report.skipped_lines += Counter(found["skipped_lines"])
        read_report.skipped_files |= found["skipped_files"]
        read_report.text_columns |= {*found["text_columns"]}
        read_report.encodings |= {*found["encodings"]}
        read_report.broken_lines += found["broken_lines"]
        read_report.saw_semicolons |= found["saw_semicolons"]
        for text in found["notes"]:
            (read_report.repair if text in found["repairs"] else read_report.note)(text)
    return tables
