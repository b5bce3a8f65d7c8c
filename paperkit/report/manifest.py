"""A study's `manifest.json`: what it has, in reading order, and where each artifact came from."""

import re
import subprocess
import tomllib
from pathlib import Path
from typing import Any

from paperkit import store

CONTENTS = tomllib.loads(Path(__file__).with_name("contents.toml").read_text("utf-8"))
PUBLISHED_SUFFIX = "-laptop"  # of a published study's folder: only the default profile is published


def read_manifest(folder: Path) -> dict[str, dict[str, Any]]:
    path = folder / "manifest.json"
    return store.read_json(path)["artifacts"] if path.exists() else {}


def add_to_manifest(folder: Path, name: str, entry: dict[str, Any]) -> None:
    """With the commit and the versions that made it."""
    write_manifest(folder, read_manifest(folder) | {name: entry | {"commit": _commit(), "versions": store.versions()}})


def write_manifest(folder: Path, artifacts: dict[str, dict[str, Any]]) -> None:
    ordered = {name: artifacts[name] for name in sorted(artifacts, key=_reading_order)}
    store.write_json(folder / "manifest.json", {"artifacts": ordered})


def title_of(name: str) -> str:
    """`player2vec_fig4` is "player2vec, Figure 4"."""
    part, _, key = name.partition("_")
    return ", ".join(filter(None, (CONTENTS.get(part, {}).get("title", part), _spelt(key))))


def heading_of(name: str) -> str:
    """Within its part: "Figure 4: t-SNE of players". Only a paper's own results have a number."""
    part, _, key = name.partition("_")
    shows = CONTENTS.get(part, {}).get("results", {}).get(key)
    is_numbered = "headline" in CONTENTS.get(part, {}) and key[-1:].isdigit()
    return f"{_spelt(key)}: {shows}" if shows and is_numbered else shows or _spelt(key) or part


def _spelt(key: str) -> str:
    return re.sub(r"^table(?=\d)", "Table ", re.sub(r"^fig(?=\d)", "Figure ", key)).replace("_", " ")


def _reading_order(name: str) -> tuple[int, str, int, str]:
    part, _, key = name.partition("_")
    listed = CONTENTS.get(part, {}).get("results", {})
    return [*CONTENTS, part].index(part), part, [*listed, key].index(key), name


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
