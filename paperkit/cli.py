"""The `paperkit` command: arguments to calls. A user's mistake exits with 2 and one message."""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence

from paperkit.errors import PaperkitError
from paperkit.events.reading import read_events

_ROLES = ("player", "time", "event")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # a log's names, in any locale
    try:
        return int(arguments.command(arguments))
    except (PaperkitError, PermissionError) as error:
        print(f"paperkit: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("paperkit: stopped. Finished runs are kept.", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="paperkit", description="Model game players from event logs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    log_help = "simulated, a file, a folder, a glob, or a .toml that describes a log"

    inspect = commands.add_parser("inspect", help="say what is read from a log")
    inspect.add_argument("log", metavar="LOG", help=log_help)
    inspect.add_argument("--json", action="store_true", help="print JSON")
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
        for role in _ROLES:
            command.add_argument(f"--{role}", metavar="COLUMN", help=f"the {role} column, if it is not detected")
    return parser


def _columns(arguments: argparse.Namespace) -> dict[str, str]:
    return {role: name for role in _ROLES if (name := getattr(arguments, role))}


def _inspect(arguments: argparse.Namespace) -> int:
    if arguments.log == "simulated":
        from paperkit.study import Study

        log = Study(columns=_columns(arguments)).log("player2vec")
    else:
        log = read_events(arguments.log, **_columns(arguments))
    facts = {**log.summary(), **log.report}
    if arguments.json:
        fields = {field.name: {"kind": field.kind, "reason": field.reason} for field in log.fields}
        print(json.dumps({**facts, "fields": fields}, indent=1))
        return 0
    for name, value in facts.items():
        text = ", ".join(f"{k}: {v}" for k, v in value.items()) or "none" if isinstance(value, dict) else value
        print(f"{name.replace('_', ' '):20} {text}")
    print()
    for field in log.fields:
        print(f"{field.name:30} {field.kind:9} {field.reason}")
    return 0


def _reproduce(arguments: argparse.Namespace) -> int:
    from paperkit.reproduce import reproduce

    data = arguments.data or os.environ.get("PAPERKIT_DATA") or "simulated"
    profile = arguments.profile or os.environ.get("PAPERKIT_PROFILE") or "laptop"
    return 0 if reproduce(data, profile, _columns(arguments), arguments.only) else 1


def _publish(arguments: argparse.Namespace) -> int:
    from paperkit.publish import publish

    publish(arguments.data or "simulated")
    return 0
