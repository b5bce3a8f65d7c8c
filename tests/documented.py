"""What the user docs show: their code blocks, and the Python names in their prose."""

import ast
import inspect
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
_RESEARCH = re.compile(r"^- `([a-z_.]+)`: (`.*`)$", re.MULTILINE)


def blocks(language):
    return {
        f"{page.name}-{number}": textwrap.dedent(code)
        for page, text in PAGES.items()
        for number, code in enumerate(code for kind, code in _FENCED.findall(text) if kind == language)
    }


def imported(code):
    imports = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.ImportFrom))
    return {f"{n.module}.{alias.name}" for n in imports if n.module.startswith("paperkit") for alias in n.names}


def used(code):
    """As `imported`, with the members that it takes from a module in that module's place."""
    found = set()
    for name in imported(code):
        members = re.findall(rf"(?<![\w.\"]){name.rpartition('.')[2]}\.(\w+)", code)
        found |= {f"{name}.{member}" for member in members} if inspect.ismodule(pkgutil.resolve_name(name)) else {name}
    return found


def research():
    """The lines of the reference's research interface: each full name, with the parameters that it shows."""
    rows = _RESEARCH.findall(PAGES[ROOT / "docs/reference.md"])
    shown = ((module, name.partition("(")) for module, row in rows for name in re.findall(r"`([^`]+)`", row))
    return {f"paperkit.{module}.{name}": bracket + rest for module, (name, bracket, rest) in shown}


def signature(thing):
    """As the reference shows one: with `*` before those that go by name alone, and `=` after those with a default."""
    plain = inspect.signature(thing).parameters.values()
    bare = [p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...) for p in plain]
    return str(inspect.Signature(bare)).replace("Ellipsis", "")


def names():
    """Calls, dotted names, the members that tables list, and names that are said to stand in a file."""
    prose = _FENCED.sub("", "\n".join(text for page, text in PAGES.items() if page.stem != "CHANGELOG"))
    prose = re.sub(r"(?<=[( ])\*, ", "", _RESEARCH.sub("", prose))
    found = set(re.findall(r"`([\w.]+\([^`]*\))`", prose)) - {"print(log)"}
    found |= set(re.findall(r"`((?:pk|paperkit|PlayerModel|Predictor|EventLog)\.[\w.]+)`", prose))
    for rows in re.findall(r"^\| (?:Method|Member) \|.*\n((?:\|.*\n)+)", prose, re.MULTILINE):
        found |= {name for row in rows.splitlines() for name in re.findall(r"`([^`]+)`", row.split("|")[1])}
    for name, file in re.findall(
        r"`([A-Z_]\w+|\w+_\w+)` (?:in|of) `(?!tests|paperkit)([\w/]+)\.py`", prose.replace("\n", " ")
    ):
        found.add(f"paperkit.{file.replace('/', '.')}.{name}")
    return found.union(research(), *map(imported, blocks("python").values()))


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
