"""Keys for code as it runs in this process, so that a result is stored under the code that made it.

A kernel can hold other code than its files do: one was edited after the import, or a cell replaced a function. So each
module's text and members are noted as it is imported. While both stand, every process has the same key.
"""

import ast
import dis
import hashlib
import os
import re
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property, partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from pickle import PicklingError
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from paperkit.errors import PaperkitError, notify

_PACKAGE = Path(__file__).parent
_WRAPPERS = staticmethod | classmethod | property | cached_property | partial
_SCALARS = str | bytes | int | float | complex | None
# For the keys that cover what reading has produced, and so need not cover its code.
READING = ("paperkit.events.log", "paperkit.events.reading", "paperkit.events.partitions")
_PLUMBING = ("paperkit", "paperkit.store", "paperkit.errors", "paperkit.code_keys")  # they decide no result
_LIBRARIES = (
    f"{_PACKAGE}{os.sep}",
    str(Path(ast.__file__).parent),  # the standard library
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<frozen",
)
_HEAP_TYPE = 1 << 9  # the flag of a class that Python code has defined
_imports: list[tuple[Path, bytes]] = []  # each file's text, at each of its imports and reloads
_members_at_import: dict[Path | None, tuple[ModuleType, dict[str, Any]]] = {}


class NotingLoader(SourceFileLoader):
    """Imports the package's modules as Python does, and notes their text and members. `paperkit` installs it."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("paperkit.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = NotingLoader(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        _imports.append((path := Path(self.path), path.read_bytes()))
        super().exec_module(module)
        _members_at_import[path] = module, dict(_members(module, module.__name__))


@dataclass(frozen=True)
class Code:
    """These modules of the package and all that they import from it, with the `.toml` files beside them.

    Imports are not followed into the modules `without`. Comments, docstrings and layout do not count.
    """

    modules: tuple[str, ...]
    without: tuple[str, ...] = ()

    def key(self) -> str:
        return _digest([_running(path) for path in self.paths()])

    def key_on_disk(self) -> str:
        """What a new process would have."""
        return _digest([_parsed(path, path.read_bytes()).key for path in self.paths()])

    def paths(self) -> list[Path]:
        seen = {_path(module) for module in (*self.without, *_PLUMBING, *self.modules)}
        if None in seen:
            raise ModuleNotFoundError(f"{self} names a module that does not exist.")
        paths = [path for module in self.modules if (path := _path(module))]
        for path in paths:
            new = {found for module in _parsed(path, path.read_bytes()).imports if (found := _path(module))} - seen
            paths += new
            seen |= new
        return sorted({*paths, *(data for folder in {path.parent for path in paths} for data in folder.glob("*.toml"))})


def _running(path: Path) -> str:
    """The key of a file's text when it was imported, and of whatever has replaced a member of its module since."""
    on_disk = _parsed(path, path.read_bytes()).key
    if path not in _members_at_import or path.stem == "__init__":
        return on_disk
    (module, before), texts = _members_at_import[path], {text for each, text in _imports if each == path}
    key, *others = {_parsed(path, text).key for text in texts}
    if others:  # after a reload, other modules may hold the old functions or the new, by the order of all imports
        key = _digest([_parsed(*each).key for each in _imports])
    for home, name in _parsed(path, min(texts)).copies:
        if name in before and (source := _members_at_import.get(_path(home))) and name in source[1]:
            before = before | {name: source[1][name]}  # it may have been imported while a cell had replaced it
    now, absent = dict(_members(module, module.__name__)), object()
    if changed := sorted(name for name in before | now if before.get(name, absent) is not now.get(name, absent)):
        key = _digest(key, changed, source_key(map(now.get, changed)))
    if key != on_disk:
        _say_stale(path)
    return key


def _members(owner: Any, module: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By name, all that a module holds, with what its own classes, its functions and its collections hold."""
    for name, value in _held(owner, module):
        is_method = isinstance(owner, type) and isinstance(value, FunctionType)
        is_added = isinstance(owner, ModuleType | type) and name.startswith("__")  # by Python or torch.compile
        is_state = not prefix and re.fullmatch("_[a-z_]+", name) and not callable(value)  # such as `_current`
        if is_method and "hooked" in vars(value):  # torch wraps an optimiser's step when one is first made
            value = vars(value)["__wrapped__"]
        if is_method or not (is_added or is_state):
            yield f"{prefix}{name}", value
            if not isinstance(value, ModuleType) and prefix.count(".") < 4:
                yield from _members(value, module, f"{prefix}{name}.")


def _held(owner: Any, module: str) -> Iterable[tuple[Any, Any]]:
    if isinstance(owner, ModuleType) or (isinstance(owner, type) and owner.__module__ == module):
        return vars(owner).items()
    if isinstance(owner, FunctionType | _WRAPPERS):  # IPython's autoreload replaces a function's code in place
        names = ("__code__", "__defaults__", "__kwdefaults__", "__wrapped__", "fget", "func")
        return [(name, getattr(owner, name)) for name in names if getattr(owner, name, None)]
    return owner.items() if isinstance(owner, dict) else enumerate(owner) if isinstance(owner, list | set) else ()


@cache
def _say_stale(path: Path) -> None:
    notify(
        f"This process runs other code than {path.relative_to(_PACKAGE.parent)} now holds. Its results are stored "
        "apart. To run the file, restart the kernel."
    )


class _Parsed(NamedTuple):
    key: str
    imports: set[str]  # the package's modules that it imports anywhere, among other names that are none
    copies: list[tuple[str, str]]  # the module and the name of each `from ... import` at its top level


@cache
def _parsed(path: Path, text: bytes) -> _Parsed:
    """Docstrings do not count in the key, and what only a type checker reads is not among the imports."""
    if path.suffix != ".py":
        return _Parsed(_digest(text), set(), [])
    try:
        nodes: list[Any] = [ast.parse(text)]
    except SyntaxError as error:
        raise PaperkitError(f"Line {error.lineno} of {path} is not valid Python: {error.msg}.") from None
    names = set()
    for node in nodes:
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
        if isinstance(node, ast.ImportFrom):
            names |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif getattr(getattr(node, "test", None), "id", None) != "TYPE_CHECKING":
            parts = (getattr(node, part, ()) for part in ("body", "orelse", "handlers", "finalbody", "cases"))
            nodes += (inner for part in parts for inner in part)
    top = [node for node in nodes[0].body if isinstance(node, ast.ImportFrom)]
    copies = [(str(node.module), alias.name) for node in top for alias in node.names if not alias.asname]
    return _Parsed(_digest(ast.dump(nodes[0])), {name for name in names if name.startswith("paperkit.")}, copies)


def source_key(things: Iterable[Any]) -> str:
    """A key for a user's classes or functions, and for the user's code and constants that those refer to.

    It reads their bytecode, since a class from a notebook cell has no source file.
    """
    import joblib

    found: list[Any] = []

    def refer(value: Any) -> Any:
        if isinstance(value, _WRAPPERS):
            return [refer(getattr(value, name, None)) for name in ("__func__", "fget", "func", "args", "keywords")]
        if isinstance(value, dict | tuple | list):
            return [refer(item) for item in (value.items() if isinstance(value, dict) else value)]
        if isinstance(value, type | FunctionType | ModuleType) and _is_installed(value):
            return [value.__name__, refer(vars(value).get("__wrapped__"))]  # as under `@torch.no_grad()`
        if isinstance(value, type | FunctionType | ModuleType):
            found.extend([value] * (value not in found))
            return found.index(value)
        if isinstance(value, _SCALARS | set | frozenset | CodeType):
            return _constant(value)
        if "__wrapped__" in getattr(value, "__dict__", ()):
            return refer(value.__wrapped__)
        if is_dataclass(value):
            return refer([type(value), *(getattr(value, field.name) for field in fields(value))])
        kinds = refer([*map(type, value.modules() if hasattr(type(value), "modules") else [value])])
        try:  # arrays, tensors, frames and other objects, by their contents
            return [kinds, joblib.hash(value.detach().cpu().tolist() if hasattr(value, "detach") else value)]
        except (PicklingError, TypeError, AttributeError):
            return kinds

    return _digest(refer([*things]), [refer(_contents(each)) for each in found])  # the list grows as it is read


def _contents(value: Any) -> list[Any]:
    """What a function does and refers to, or what a class or a module holds."""
    if not isinstance(value, FunctionType):
        own = {k: v for k, v in vars(value).items() if not k.startswith(("__", "_abc")) or isinstance(v, FunctionType)}
        return [getattr(value, "__bases__", ()), own]
    codes = [value.__code__]
    for code in codes:
        codes += (inner for inner in code.co_consts if isinstance(inner, CodeType))
    steps, around = [step for code in codes for step in dis.get_instructions(code)], value.__globals__
    names = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")} & around.keys())
    cells, defaults = value.__closure__ or (), [value.__defaults__, value.__kwdefaults__]
    used = [around[name] for name in names] + [cell.cell_contents for cell in cells]
    return [value.__code__, defaults, used, _imported(steps, around)]


def _constant(value: Any) -> str:
    """As text that is the same in every process."""
    if isinstance(value, set | frozenset):
        return repr(sorted(map(repr, value)))
    if not isinstance(value, CodeType):
        return repr(value)
    steps = [*dis.get_instructions(value)]  # with each constant's value, and not its number, which a docstring shifts
    arguments = (value.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval for step in steps)
    return _digest(value.co_varnames, [step.opname for step in steps], [*map(_constant, arguments)])


def _imported(steps: list[dis.Instruction], around: dict[str, Any]) -> list[ModuleType]:
    """The user's modules that a function imports in its body. Libraries are not imported for this."""
    modules, steps = [], [step for step in steps if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):  # the function itself will say so, if it gets there
                top = None if level.argval else find_spec(step.argval.partition(".")[0])
                if not (top and top.origin and top.origin.startswith((*_LIBRARIES, "built-in", "frozen"))):
                    modules.append(__import__(step.argval, around, None, names.argval or ["__name__"], level.argval))
    return modules


def _is_installed(value: Any) -> bool:
    """Whether it belongs to Python, a library or this package, and so is known by its name."""
    if isinstance(value, FunctionType):  # by its file, since `functools.wraps` disguises its module
        return value.__code__.co_filename.startswith(_LIBRARIES)
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    if module is None or module.__name__ == "__main__":
        return False
    if module.__name__ == "builtins" and isinstance(value, type):  # or else `exec` made it
        return not value.__flags__ & _HEAP_TYPE
    return (getattr(module, "__file__", None) or "<frozen>").startswith(_LIBRARIES)


@cache
def _path(module: str) -> Path | None:
    stem = _PACKAGE.parent.joinpath(*module.split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


def _digest(*parts: Any) -> str:
    """`store.digest` is not used, since `import paperkit` loads this file and must stay quick."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
