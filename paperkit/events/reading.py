"""`read_events`: any source to an EventLog in the store."""

import hashlib
import os
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import polars as pl

from paperkit import store
from paperkit.code_keys import Code
from paperkit.errors import ColumnError, PaperkitError, SettingError, notify
from paperkit.events.growing import GrowingFolder
from paperkit.events.ingestion import ingest
from paperkit.events.log import EventLog
from paperkit.readers.attributes import ATTRIBUTES, without_personal
from paperkit.readers.containers.files import find_files, folder_columns
from paperkit.readers.containers.frames import as_polars
from paperkit.readers.containers.tables import Table, TableReader
from paperkit.readers.description import Description, load_description
from paperkit.readers.public import PUBLIC_LOGS, is_public
from paperkit.readers.read_report import ReadReport

if TYPE_CHECKING:
    import pandas as pd

FLAGS = (  # the settings that a command takes
    *("player", "time", "event", "timezone", "local_epochs", "day_first", "time_format"),
    *("decimal", "encoding", "session_gap", "merge_ids", "attributes", "skip_broken"),
)


class ArrowStream(Protocol):
    """An Arrow table or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def read_events(
    source: "str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | pd.DataFrame | ArrowStream",
    *,
    layout: str | None = None,
    player: str | list[str] | None = None,
    time: str | list[str] | None = None,
    date: str | None = None,
    event: str | list[str] | None = None,
    event_id: str | list[str] | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    local_epochs: bool | None = None,
    day_first: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_broken: bool | None = None,
    skip_files: list[str] | None = None,
    skip_fields: list[str] | None = None,
    attributes: "str | os.PathLike[str] | pl.DataFrame | pd.DataFrame | None" = None,
    merge_ids: bool | None = None,
    complete: bool | None = None,
    session_gap: str | None = None,
    passive_events: list[str] | None = None,
    play_events: list[str] | None = None,
    revenue: str | dict[str, Any] | None = None,
    events: list[str] | None = None,
    fields: list[str] | None = None,
    kinds: dict[str, str] | None = None,
    dictionary: dict[str, dict[Any, str]] | None = None,
) -> EventLog:
    """Read a file, a folder, a glob, a `.toml` description, a public log's name, a frame or a DuckDB relation.

    What is not named is detected. The settings are those of a description (docs/your-data.md), and override its own.
    """
    given = {name: value for name, value in locals().items() if name != "source" and value is not None}
    if isinstance(dictionary, dict):  # identifiers are text, also where Python has numbers
        given["dictionary"] = {
            name: {str(k): v for k, v in words.items()} if isinstance(words, dict) else words
            for name, words in dictionary.items()
        }
    return announced(read_source(source, given))


def read_source(
    source: Any, given: dict[str, Any], defaults: dict[str, Any] | None = None, growing: GrowingFolder | None = None
) -> EventLog:
    """With what the user has `given` over a description's settings, and those over the `defaults`."""
    is_path = isinstance(source, str | os.PathLike)
    origin, described = locate(os.fspath(source)) if is_path else (as_polars(source), {})
    if "attributes" in given:
        given = given | {"attributes": str(_as_file(given["attributes"], (defaults or {}) | described | given))}
    try:
        return read_with(origin, (defaults or {}) | described, given, growing)
    except ColumnError as error:
        if error.columns:
            attempt = _command(source, given | error.columns) if is_path else _call(error.columns)
            error.args = (f"{error} Our best guess: {attempt}",)
        raise
    except SettingError as error:
        if error.setting != "local_epochs" or "timezone" not in described or "timezone" in given:
            raise
        notify(f"{error} Until then they are read as UTC.")  # a stored description has to stay readable
        return read_with(origin, (defaults or {}) | described | {"local_epochs": False}, given, growing)


def _as_file(table: Any, settings: dict[str, Any]) -> Path:
    """A description holds a path, so a frame is stored."""
    if isinstance(table, str | os.PathLike):
        return Path(table).expanduser().absolute()
    frame = without_personal(as_polars(table), settings)
    folder = store.entry(f"cache/attributes/{_frame_content(frame)}", lambda new: frame.write_parquet(new / ATTRIBUTES))
    return folder / ATTRIBUTES


def announced(log: EventLog) -> EventLog:
    for repair in log.report["repairs"]:
        notify(repair)
    return log


def _command(path: str | os.PathLike[str], settings: dict[str, Any]) -> str:
    if not all(name in FLAGS and isinstance(value, str | bool) for name, value in settings.items()):
        return _call(settings)
    log = f"./{path}" if str(path).startswith("-") else os.fspath(path)
    return shlex.join(["paperkit", "inspect", log, *as_flags(settings)])


def as_flags(settings: dict[str, Any]) -> list[str]:
    words = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, str):
            words += [f"--{flag}={value}"] if value.startswith("-") else [f"--{flag}", value]
        elif value or name != "skip_broken":
            words.append(f"--{flag}" if value else f"--no-{flag}")
    return words


def _call(settings: dict[str, Any]) -> str:
    return f"read_events(..., {', '.join(f'{name}={value!r}' for name, value in settings.items())})"


def read_with(
    source: pl.DataFrame | Path | str,
    settings: dict[str, Any],
    overrides: dict[str, Any],
    growing: GrowingFolder | None = None,
) -> EventLog:
    settings = settings | overrides
    again = partial(read_with, source.absolute() if isinstance(source, Path) else source, settings, growing=growing)
    return EventLog(_folder(source, settings, growing), again)


def _folder(source: pl.DataFrame | Path | str, settings: dict[str, Any], growing: GrowingFolder | None) -> Path:
    read_report = ReadReport(Description().updated(settings))
    if isinstance(source, pl.DataFrame):
        rows, content = source.lazy(), _frame_content(source)
        return _stored("the frame", content, read_report, lambda reader: [*reader.from_frame("the frame", rows)])
    if isinstance(source, Path):
        files, label = find_files(source, read_report), source.name or str(source)
        if (beside := read_report.description.attributes) and len(files) > 1:
            files = {name: path for name, path in files.items() if path.resolve() != Path(beside).resolve()}
        if growing is None:
            return _stored(label, _content(files), read_report, lambda reader: reader.from_files(files), source)
        settings_key = store.digest(_fingerprint("", read_report), label)
        return growing.stored(
            files, read_report, settings_key, partial(_ingest, label, "", source, only=growing.fields)
        )
    public = PUBLIC_LOGS[source]
    read_report = ReadReport(replace(read_report.description, **(public.settings | settings)), notes=[public.credit])
    files = public.fetch()
    return _stored(source, _content(files), read_report, lambda reader: [*map(public.adapt, reader.from_files(files))])


def locate(source: str) -> tuple[Path | str, dict[str, Any]]:
    """The log's path, or a public log's name, and the settings of the description that points to it, if any."""
    folder = Path()
    settings: dict[str, Any] = {}
    if (path := Path(source).expanduser()).suffix.lower() == ".toml" and path.is_file():
        folder, (source, settings) = path.parent, load_description(path)
    if settings.get("attributes"):
        settings["attributes"] = str((folder / Path(settings["attributes"]).expanduser()).absolute())
    if not source:
        raise PaperkitError("The path of the log is empty. Name a file, a folder, a glob or a .toml.")
    return source if is_public(source, folder) else folder / Path(source).expanduser(), settings


def _content(files: dict[str, Path]) -> str:
    """Among several files, names matter too: they can be the events."""
    names = list(files) if len(files) > 1 else []
    return store.digest(store.file_digest(files.values()), names, [*map(folder_columns, files.values())])


def _frame_content(frame: pl.DataFrame) -> str:
    hashes = frame.hash_rows().to_numpy().tobytes() if frame.width else b""
    return store.digest(str(frame.schema), hashlib.sha256(hashes).hexdigest())


def _fingerprint(content: str, read_report: ReadReport) -> str:
    settings = asdict(read_report.description)
    if (table := settings.pop("attributes")) and not Path(table).is_file():
        raise PaperkitError(f"There is no file of attributes at {table}.")
    return store.digest(content, settings, *([store.file_digest([Path(table)])] if table else []))


def _stored(
    label: str,
    content: str,
    read_report: ReadReport,
    read: Callable[[TableReader], list[Table]],
    path: Path | None = None,
) -> Path:
    fingerprint, table = _fingerprint(content, read_report), read_report.description.attributes
    key = store.digest(fingerprint, label, table, read_report.skipped_files, Code((__name__,)).key())
    return store.entry(f"cache/logs/{key}", partial(_ingest, label, fingerprint, path, read_report, read))


def _ingest(
    label: str,
    fingerprint: str,
    path: Path | None,
    read_report: ReadReport,
    read: Callable[[TableReader], list[Table]],
    folder: Path,
    only: frozenset[str] | None = None,
) -> None:
    """The log remembers its `path`, so that players who are removed from there can be removed from the store."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        try:
            tables = read(TableReader(Path(scratch), read_report))
            stored = ingest(tables, label, read_report, folder, Path(scratch), only=only)
        except pl.exceptions.PolarsError as error:
            raise PaperkitError(f"Cannot read {label} as a table of events: {str(error).splitlines()[0]}") from error
    stored |= {"description": asdict(read_report.description), "path": path and str(path.resolve())}
    store.write_json(folder / "log.json", {"fingerprint": fingerprint, **stored})
