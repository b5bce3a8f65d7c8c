"""What the docs promise to programs. `python -m tests.released.interface COMMIT`, at a release, records it."""

import inspect
import json
import re
import shutil
import sys
from enum import Enum
from pathlib import Path
from tempfile import TemporaryDirectory

import paperkit as pk
from paperkit import cli
from paperkit.readers.description import Description
from paperkit.report.manifest import read_manifest
from paperkit.training.runs import Run
from tests import documented
from tests.documented import ROOT
from tests.released.stored import HERE

RELEASES = {path.stem.partition("-")[2]: json.loads(path.read_text()) for path in sorted(HERE.glob("interface-*.json"))}


def parameters(thing):
    """As in a signature: `*` before those that go by name alone, and `=` after those that have a default."""
    is_made_for_users = thing is pk.EventLog or thing is pk.Predictor
    if is_made_for_users or not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception | Enum)):
        return ""
    each = [p for p in inspect.signature(thing).parameters.values() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    spelt = [p.name + "=" * (p.default is not p.empty) for p in each]
    positional = sum(p.kind != p.KEYWORD_ONLY for p in each)
    return " ".join([*spelt[:positional], "*", *spelt[positional:]]).removesuffix("*").strip()


def words():
    """The names outside Python, by kind."""
    (commands,) = (action.choices for action in cli._parser()._actions if action.dest == "command")
    makefile = (ROOT / "Makefile").read_text()
    code = "".join(path.read_text("utf-8") for top in ("paperkit", "notebooks") for path in (ROOT / top).rglob("*.py"))
    flags = {
        name: {flag for action in own._actions for flag in action.option_strings} for name, own in commands.items()
    }
    found = {f"paperkit {name}": own - {"-h", "--help"} for name, own in flags.items()} | {
        "make targets": set(re.search(r"^\.PHONY:(.*)", makefile, re.MULTILINE)[1].split()) - {"installed"},
        "make variables": set(re.findall(r"^export PK_(\w+)", makefile, re.MULTILINE)),
        "settings": set(Description.__annotations__),
        "environment": set(re.findall(r'"(PAPERKIT_\w+)"', code)) - {"PAPERKIT_RANK0"},
        "artifacts": set(read_manifest(ROOT / "figures/published/simulated-laptop")),
    }
    return {kind: " ".join(sorted(names)) for kind, names in found.items()}


def record(commit):
    assert commit not in RELEASES
    with TemporaryDirectory() as scratch:
        shutil.unpack_archive(HERE / "format-1.tar.xz", scratch, filter="data")
        predictor, log = pk.load(Path(scratch, "predictors/observe")), pk.read_events(Path(scratch, "events.parquet"))
        objects = {"model": predictor.model, "predictor": predictor, "log": log, "run": Run}
        names = documented.names() | {"model.fit", "model.fit_predictor", "model.save", "predictor.save"}
        names |= {name for path in ROOT.glob("notebooks/*.py") for name in documented.imported(path.read_text("utf-8"))}
        resolved = dict(documented.resolve(name, objects) for name in names)
    python = {name: parameters(resolved[name]) for name in sorted(resolved) if "._" not in name}
    content = {"python": python, "words": words(), "examples": documented.blocks("python")}
    (HERE / f"interface-{commit}.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    record(sys.argv[1])
