"""The log that a command names: reading it, and `inspect`."""

import json
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from paperkit.errors import PaperkitError, SettingError
from paperkit.events.display import as_facts
from paperkit.events.drafting import draft_description
from paperkit.events.growing import GrowingFolder
from paperkit.events.log import EventLog
from paperkit.events.reading import announced, locate, read_source

if TYPE_CHECKING:
    from paperkit.players.schema import Schema

_IF_AMBIGUOUS = ("day_first", "decimal")  # what a longer log showed, and one day of it may not


def inspect(arguments: Namespace) -> None:
    source = _source(arguments.log)
    log = read_source(source, arguments.settings)
    if arguments.toml is not None:
        _describe(log, source, arguments.toml)
    else:
        print(json.dumps(as_facts(log), indent=1) if arguments.json else log)


def read(
    arguments: Namespace, schema: "Schema | None" = None, growing: GrowingFolder | None = None, quietly: bool = False
) -> EventLog:
    """As a model's own log was read. A setting is given up only if the file has no such column, or no time fits it."""
    source, given = _source(arguments.log), arguments.settings
    remembered = schema.for_reading(locate(source)[1] | given) if schema else {}
    spare = {name: value for name, value in (schema.detected if schema else {}).items() if name in _IF_AMBIGUOUS}
    while True:
        try:
            log = read_source(source, given, remembered, growing)
            return log if quietly else announced(log)
        except SettingError as error:
            if error.setting in spare:
                remembered[error.setting] = spare.pop(error.setting)
            elif remembered.pop(error.setting, None) is None:
                raise


def _source(name: str) -> str:
    if name != "simulated":
        return name
    from paperkit.events.simulator.writing import simulated_description
    from paperkit.papers.profiles import LAPTOP

    return str(simulated_description(LAPTOP.player2vec.population))


def _describe(log: EventLog, source: str, target: str) -> None:
    """A printed description could be saved anywhere, so its path is absolute."""
    path, _ = locate(source)
    if isinstance(path, Path):
        path, folder = path.resolve(), Path(target).resolve().parent
        path = (path.relative_to(folder) if target and path.is_relative_to(folder) else path).as_posix()
    if not target:
        print(draft_description(log, path), end="")
        return
    try:
        with Path(target).open("x", encoding="utf-8") as file:
            file.write(draft_description(log, path))
    except OSError as error:
        raise PaperkitError(
            f"Cannot write {target}: {error.strerror}. Name a new file in an existing folder."
        ) from None
    print(f"{log}\n\nWrote {target}")
