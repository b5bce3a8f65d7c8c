"""What the user docs show: their code blocks, and the Python names in their prose."""

import ast
import pkgutil
import re
import textwrap
from functools import reduce
from pathlib import Path

import paperkit as pk

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text("utf-8")
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md")))
}
_FENCED = re.compile(r"^ *```(\w+)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def blocks(language):
    return {
        f"{page.name}-{number}": textwrap.dedent(code)
        for page, text in PAGES.items()
        for number, code in enumerate(code for kind, code in _FENCED.findall(text) if kind == language)
    }


def imported(code):
    imports = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.ImportFrom))
    return {f"{n.module}.{alias.name}" for n in imports if n.module.startswith("paperkit") for alias in n.names}


def names():
    """Calls, dotted names, the members that tables list, and names that are said to stand in a file."""
    prose = _FENCED.sub("", "\n".join(text for page, text in PAGES.items() if page.stem != "CHANGELOG"))
    found = set(re.findall(r"`([\w.]+\([^`]*\))`", prose)) - {"print(log)"}
    found |= set(re.findall(r"`((?:pk|paperkit|PlayerModel|Predictor|EventLog)\.[\w.]+)`", prose))
    for rows in re.findall(r"^\| (?:Method|Member) \|.*\n((?:\|.*\n)+)", prose, re.MULTILINE):
        found |= {name for row in rows.splitlines() for name in re.findall(r"`([^`]+)`", row.split("|")[1])}
    for name, file in re.findall(
        r"`([A-Z_]\w+|\w+_\w+)` (?:in|of) `(?!tests|paperkit)([\w/]+)\.py`", prose.replace("\n", " ")
    ):
        found.add(f"paperkit.{file.replace('/', '.')}.{name}")
    return found.union(*map(imported, blocks("python").values()))


def resolve(name, objects):
    """The full name and the thing. `objects` has a `model`, a `predictor` and a `log`, whose members stand alone."""
    head, *rest = name.partition("(")[0].split(".")
    if head in ("pk", "paperkit"):
        return (full := ".".join(["paperkit", *rest])), pkgutil.resolve_name(full)
    if head in objects:
        return ".".join([head, *rest]), reduce(getattr, rest, objects[head])
    owner = "pk" if head in pk.__all__ else next((key for key, each in objects.items() if hasattr(each, head)), None)
    assert owner, f"nothing has {name}"
    return resolve(f"{owner}.{name}", objects)
