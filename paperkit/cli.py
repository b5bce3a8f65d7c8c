"""The `paperkit` command: arguments to calls. A user's mistake exits with 2 and one message.

No library is imported before the arguments are parsed, so that `--help` answers at once.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from paperkit.errors import PaperkitError, printable

_READING: dict[str, dict[str, Any]] = {
    **{
        role: {"metavar": "COLUMN", "help": f"the {role} column, if it is not detected"}
        for role in ("player", "time", "event")
    },
    "timezone": {"metavar": "ZONE", "help": "of times that have none, such as Europe/Berlin; otherwise they are UTC"},
    "local_epochs": {"action": argparse.BooleanOptionalAction, "help": "whether epochs count in that zone, not UTC"},
    "day_first": {"action": argparse.BooleanOptionalAction, "help": "whether 01/02/2024 is the first of February"},
    "time_format": {"metavar": "FORMAT", "help": "a pattern such as %%d/%%m/%%Y, or a unit: s, ms, us or ns"},
    "decimal": {"metavar": "MARK", "help": 'the decimal mark, "." or ",", where the numbers do not show it'},
    "encoding": {"metavar": "NAME", "help": "of text files, such as cp1251"},
    "session_gap": {"metavar": "GAP", "help": "the pause that starts a session; by default 15m"},
    "merge_ids": {"action": argparse.BooleanOptionalAction, "help": "whether ids that differ in case are one player"},
    "attributes": {"metavar": "FILE", "help": "a table with a row a player, and columns such as country"},
    "skip_broken": {"action": "store_const", "const": True, "help": "count broken lines instead of stopping"},
}
_STUDIES = {
    "reproduce": "run the papers' notebooks",
    "beyond": "run the notebooks that go beyond the papers",
    "players": "write a report on your own players",
}
_LOG = "a file, a folder, a glob, a .toml that describes a log, simulated, or one of herocoli, dodge-the-mud, powerwash"
_ACTIVE = "churn is about players who were seen within this time; by default twice the churn length, or all"
_EXAMPLES = """\
to model your own players:
  paperkit inspect export.zip
  paperkit fit export.zip --out model
  paperkit segment model export.zip --out segments.csv
  paperkit predict model export.zip --churn 7d --save churn --out risk.csv
  paperkit daily churn exports/ --segments-from model --out today.csv

to reproduce the papers:
  paperkit new study && cd study && make reproduce

paperkit COMMAND --help lists a command's options."""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # Make passes an empty value for a variable that is not set.
    arguments.settings = {name: value for name in _READING if (value := vars(arguments).get(name)) not in (None, "")}
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # a log's names, in any locale
    try:
        if under_torchrun and arguments.command != "embed":  # there, every process has a share
            from paperkit.commands.launching import run_rank0

            return run_rank0(lambda: _run(arguments))
        if not under_torchrun and getattr(arguments, "gpus", "") not in ("", "1"):
            from paperkit.commands.launching import relaunch

            relaunch(arguments.gpus, list(sys.argv[1:] if argv is None else argv))
        return _run(arguments)
    except (PaperkitError, OSError) as error:
        print(f"paperkit: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("paperkit: stopped. Finished runs and checkpoints are kept.", file=sys.stderr)
        return 130


def _run(arguments: argparse.Namespace) -> int:
    module, function = arguments.call
    return getattr(import_module(f"paperkit.commands.{module}"), function)(arguments) or 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="paperkit",
        description="Model game players from event logs.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    inspect = commands.add_parser("inspect", help="say what is read from a log")
    inspect.add_argument("log", metavar="LOG", help=_LOG)
    output = inspect.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print JSON")
    output.add_argument("--toml", nargs="?", const="", metavar="FILE", help="write a description to edit, or print it")
    inspect.set_defaults(call=("logs", "inspect"))

    modelling = _add_modelling(commands)

    new = commands.add_parser("new", help="make a study: a folder with the notebooks and a Makefile")
    new.add_argument("folder", metavar="FOLDER", help="without --update, no file in it is replaced")
    new.add_argument(
        "--update", action="store_true", help="merge this version's notebooks into a study, keeping your edits"
    )
    new.set_defaults(call=("studies", "new"))

    studies = [commands.add_parser(name, help=f"{about} (make {name})") for name, about in _STUDIES.items()]
    for study in studies:
        study.add_argument("--only", default="", help="the numbers of the notebooks to run, such as 04")
        study.set_defaults(call=("studies", "run"))
    studies[-1].add_argument("--churn", metavar="LENGTH", help="the absence that counts as leaving, such as 7d")
    studies[-1].add_argument("--observe", metavar="LENGTH", help="predict it from each player's first days, such as 5d")
    studies[-1].add_argument("--active", metavar="LENGTH", help=_ACTIVE)
    studies[-1].add_argument("--spend", metavar="FIELD", help="the field with what an event paid, or none")

    estimate = commands.add_parser("estimate", help="measure how long reproduce would take here (make estimate)")
    estimate.set_defaults(call=("studies", "estimate"))
    studies.append(estimate)
    for study in studies:
        study.add_argument("--profile", default="", help="smoke, laptop (the default), gpu, paper, or a .toml file")

    clean = commands.add_parser("clean", help="delete paperkit's caches and finished runs (make clean)")
    clean.set_defaults(call=("studies", "clean"))

    publish = commands.add_parser("publish", help="copy a finished run into the notebooks and docs (make publish)")
    publish.set_defaults(call=("studies", "publish"))

    for command in (*studies, *modelling[:2]):
        command.add_argument("--gpus", default="", metavar="N", help="share the work among N of this machine's GPUs")
    for command in (*studies, publish):
        command.add_argument("--data", default="", help=_LOG)
    for command in (inspect, *modelling, *studies):
        reading = command.add_argument_group("reading the log")
        for name, options in _READING.items():
            reading.add_argument(f"--{name.replace('_', '-')}", **options)
    return parser


def _add_modelling(commands: Any) -> list[argparse.ArgumentParser]:
    fit = commands.add_parser("fit", help="learn a model of the players from a log, with no labels")
    embed = commands.add_parser("embed", help="write a vector for each player")
    segment = commands.add_parser("segment", help="write each player's segment")
    predict = commands.add_parser("predict", help="score each player, after learning labels or with a saved predictor")
    daily = commands.add_parser("daily", help="score a growing folder of files, and say if the predictor has aged")
    for command in (embed, segment, predict, daily):
        writer = "predict --save" if command is daily else "fit --out or predict --save"
        command.add_argument("model", metavar="MODEL", help=f"a folder that {writer} wrote")
        command.add_argument("--out", required=True, metavar="FILE", help="a .csv or .parquet file")
    for name, command in {"fit": fit, "embed": embed, "segment": segment, "predict": predict, "daily": daily}.items():
        command.add_argument("log", metavar="LOG", help=_LOG)
        command.set_defaults(call=("daily" if command is daily else "models", name))

    fit.add_argument("--out", required=True, metavar="MODEL", help="the folder to save the model in")
    fit.add_argument("--seed", type=int, default=0, metavar="N", help="by default 0")
    fit.add_argument("--minutes", type=float, metavar="N", help="sets the steps of training; by default up to 2")
    fit.add_argument("--encoder", choices=("structured", "text"), default="structured", help="text is player2vec")
    for command in (fit, segment):
        command.add_argument("--segments", type=int, metavar="N", help="by default chosen by stability")

    for command in (embed, segment):
        command.add_argument(
            "--cutoff", metavar="TIME", help="read nothing from then on; or a file of labels with cutoffs"
        )
    for command in (segment, predict, daily):
        command.add_argument("--whole-histories", action="store_true", help="a short log has all that its players did")

    labels = predict.add_mutually_exclusive_group()
    labels.add_argument("--labels", metavar="FILE", help="with the columns player, label and optionally cutoff")
    labels.add_argument("--churn", metavar="LENGTH", help="learn who has no event for this long, such as 7d")
    predict.add_argument("--observe", metavar="LENGTH", help="predict churn from each player's first days, such as 5d")
    predict.add_argument("--active", metavar="LENGTH", help=_ACTIVE)
    predict.add_argument("--whole-log", action="store_true", help="labels with no cutoff hold for the whole log")
    predict.add_argument(
        "--kind", choices=("binary", "classes", "number"), help="of the labels, if they do not show it"
    )
    predict.add_argument("--as-of", metavar="TIME", help="the moment predicted from; by default the log's end")
    predict.add_argument("--save", metavar="FOLDER", help="keep the predictor, to score later logs with no training")
    predict.add_argument("--backtest", action="store_true", help="also fit on earlier labels and score later ones")

    daily.add_argument("--segments-from", metavar="MODEL", help="whose segments; by default the predictor's own")
    daily.add_argument("--labels", metavar="FILE", help="later labels of your own, with cutoffs, to check it against")
    daily.add_argument("--strict", action="store_true", help="exit with 3 if it has aged, as for broken tracking")
    return [fit, embed, segment, predict, daily]
