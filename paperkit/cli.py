"""The `paperkit` command: arguments to calls. A user's mistake exits with 2 and one message."""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from paperkit.errors import PaperkitError
from paperkit.events.display import as_facts, printable
from paperkit.events.drafting import draft_description
from paperkit.events.log import EventLog
from paperkit.events.public import PUBLIC_LOGS
from paperkit.events.reading import locate, read_events

_READING: dict[str, dict[str, Any]] = {
    **{
        role: {"metavar": "COLUMN", "help": f"the {role} column, if it is not detected"}
        for role in ("player", "time", "event")
    },
    "timezone": {"metavar": "ZONE", "help": "of times that have none, such as Europe/Berlin; otherwise they are UTC"},
    "day_first": {"action": argparse.BooleanOptionalAction, "help": "whether 01/02/2024 is the first of February"},
    "time_format": {"metavar": "FORMAT", "help": "a pattern such as %%d/%%m/%%Y, or a unit: s, ms, us or ns"},
    "decimal": {"metavar": "MARK", "help": 'the decimal mark, "." or ",", where the numbers do not show it'},
    "encoding": {"metavar": "NAME", "help": "of text files, such as cp1251"},
    "session_gap": {"metavar": "GAP", "help": "the pause that starts a session; by default 15m"},
    "skip_broken": {"action": "store_const", "const": True, "help": "count broken lines instead of stopping"},
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # a log's names, in any locale
    try:
        return int(arguments.command(arguments))
    except (PaperkitError, PermissionError) as error:
        print(f"paperkit: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("paperkit: stopped. Finished runs are kept.", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="paperkit", description="Model game players from event logs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    log_help = f"a file, a folder, a glob, a .toml that describes a log, simulated, or one of {', '.join(PUBLIC_LOGS)}"

    inspect = commands.add_parser("inspect", help="say what is read from a log")
    inspect.add_argument("log", metavar="LOG", help=log_help)
    output = inspect.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print JSON")
    output.add_argument("--toml", nargs="?", const="", metavar="FILE", help="write a description to edit, or print it")
    inspect.set_defaults(command=_inspect)

    reproduce = commands.add_parser("reproduce", help="run the papers' notebooks (make reproduce)")
    reproduce.add_argument("--profile", default="", help="smoke, laptop (the default) or paper")
    reproduce.add_argument("--only", default="", help="the numbers of the notebooks to run, such as 04")
    reproduce.set_defaults(command=_reproduce)

    publish = commands.add_parser("publish", help="copy a finished run into the notebooks and docs (make publish)")
    publish.set_defaults(command=_publish)

    for command in (reproduce, publish):
        command.add_argument("--data", default="", help=log_help)
    for command in (inspect, reproduce):
        reading = command.add_argument_group("reading the log")
        for name, options in _READING.items():
            reading.add_argument(f"--{name.replace('_', '-')}", **options)
    return parser


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Make passes an empty value for a variable that is not set."""
    return {name: value for name in _READING if (value := getattr(arguments, name)) not in (None, "")}


def _inspect(arguments: argparse.Namespace) -> int:
    source = arguments.log
    if source == "simulated":
        from paperkit.events.simulator.writing import simulated_description
        from paperkit.papers.profiles import LAPTOP

        source = str(simulated_description(LAPTOP.player2vec.population))
    log = read_events(source, **_settings(arguments))
    if arguments.toml is not None:
        _describe(log, source, arguments.toml)
    else:
        print(json.dumps(as_facts(log), indent=1) if arguments.json else log)
    return 0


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


def _reproduce(arguments: argparse.Namespace) -> int:
    from paperkit.reproduce import reproduce

    data = arguments.data or os.environ.get("PAPERKIT_DATA") or "simulated"
    profile = arguments.profile or os.environ.get("PAPERKIT_PROFILE") or "laptop"
    return 0 if reproduce(data, profile, _settings(arguments), arguments.only) else 1


def _publish(arguments: argparse.Namespace) -> int:
    from paperkit.publish import publish

    publish(arguments.data or "simulated")
    return 0
