"""A study's `manifest.json`: what it has, in reading order, and where each artifact came from."""

import re
import subprocess
from pathlib import Path
from typing import Any

from paperkit import store

_GROUPS = {
    "player2vec": "player2vec",
    "structformer": "Behavior Structformer",
    "claims": "The papers' claims",
    "pretraining": "Pretraining",
    "order": "Order noise",
    "explanations": "Explanations",
    "tasks": "Tasks from the log",
    "yours": "Your model",
    "convergence": "Convergence",
    "players": "Your players",
}


def read_manifest(folder: Path) -> dict[str, dict[str, Any]]:
    path = folder / "manifest.json"
    return store.read_json(path)["artifacts"] if path.exists() else {}


def add_to_manifest(folder: Path, name: str, entry: dict[str, Any]) -> None:
    """With the commit and the versions that made it."""
    stamp = {"commit": _commit(), "versions": store.versions()}
    artifacts = {**read_manifest(folder), name: entry | stamp}
    ordered = {name: artifacts[name] for name in sorted(artifacts, key=_reading_order)}
    store.write_json(folder / "manifest.json", {"artifacts": ordered})


def title_parts(name: str) -> tuple[str, str]:
    """`player2vec_fig4` is "player2vec" and "Figure 4"."""
    group, _, part = name.partition("_")
    part = re.sub(r"^table(?=\d)", "Table ", re.sub(r"^fig(?=\d)", "Figure ", part)).replace("_", " ")
    return _GROUPS.get(group, group), part


def title_of(name: str) -> str:
    return ", ".join(filter(None, title_parts(name)))


def _reading_order(name: str) -> tuple[int, bool, str]:
    """By paper; its numbered figures and tables, then our additions."""
    place = [*_GROUPS, prefix := name.partition("_")[0]].index(prefix)
    return place, not name[-1].isdigit(), re.sub(r"\d+$", lambda number: number[0].zfill(3), name)


def _commit() -> str | None:
    """The checkout's commit, marked if its code has changed since. None outside git."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(
            ["git", *arguments], cwd=store.study_root(), text=True, stderr=subprocess.DEVNULL
        )

    try:
        changed = git("status", "--porcelain", "--", "paperkit", "notebooks/*.py")
        return git("rev-parse", "--short=12", "HEAD").strip() + ("-changed" if changed else "")
    except (OSError, subprocess.CalledProcessError):
        return None
