"""The commands on a study's folder. Each imports its libraries when it runs, so that `new` is quick."""

import os
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from paperkit.commands.scaffold import make_study, update_study


def new(arguments: Namespace) -> None:
    folder = Path(arguments.folder).expanduser()
    if arguments.update:
        update_study(folder)
        print(f"Updated the study in {folder}")
        return
    make_study(folder)
    print(f"Made a study in {folder}. Next:\n\n  cd {shlex.quote(str(folder))}\n  make reproduce    # or make help")


def run(arguments: Namespace) -> int:
    from paperkit.commands.reproduce import reproduce
    from paperkit.readers.description import as_duration

    more = {name: value for name in ("churn", "observe", "active") if (value := getattr(arguments, name, None))}
    for name, value in more.items():
        if (name, value) != ("active", "all"):
            as_duration(value, name.upper())
    more |= {"spend": arguments.spend} if getattr(arguments, "spend", None) else {}
    return 0 if reproduce(*_chosen(arguments), arguments.only, arguments.command, **more) else 1


def estimate(arguments: Namespace) -> None:
    from paperkit.commands.estimate import print_estimate
    from paperkit.study import Study

    print_estimate(Study(*_chosen(arguments)))


def publish(arguments: Namespace) -> None:
    from paperkit.commands.publish import publish

    publish(arguments.data or "simulated")


def clean(arguments: Namespace) -> None:
    from paperkit.commands.cleaning import clean

    clean()


def _chosen(arguments: Namespace) -> tuple[str, str, dict[str, Any]]:
    """The data, the profile and the settings for reading."""
    data = arguments.data or os.environ.get("PAPERKIT_DATA") or "simulated"
    return data, arguments.profile or os.environ.get("PAPERKIT_PROFILE") or "laptop", arguments.settings
