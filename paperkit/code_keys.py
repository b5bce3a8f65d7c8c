"""Keys for the package's own code as it runs in this process, so that a result is stored under the code that made it.

A kernel can hold other code than its files do: one was edited after the import, or a cell replaced a function. So each
loaded module is compared with what its file would define. Where they agree, every process has the same key.
"""

import ast
import dis
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property, lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from pickle import PicklingError
from types import CodeType, FunctionType, ModuleType
from typing import Any

from paperkit import store
from paperkit.errors import PaperkitError, notify

_PACKAGE = Path(__file__).parent
_SCALARS = str | bytes | int | float | complex | None
# For the keys that cover what reading has produced, and so need not cover its code.
READING = ("paperkit.events.log", "paperkit.events.reading", "paperkit.events.partitions")
_PLUMBING = ("paperkit", "paperkit.store", "paperkit.errors", "paperkit.code_keys")  # they decide no result
_LIBRARIES = (
    f"{_PACKAGE}{os.sep}",
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<frozen",
)
_HEAP_TYPE = 1 << 9  # the flag of a class that Python code has defined
_versions: dict[tuple[Path, str], set[str]] = {}  # the keys of the texts that have defined a file's module so


@dataclass(frozen=True)
class Code:
    """These modules of the package and all that they import from it, with the `.toml` files beside them.

    Imports are not followed into the modules `without`. Comments, docstrings and layout do not count.
    """

    modules: tuple[str, ...]
    without: tuple[str, ...] = ()

    def key(self) -> str:
        return store.digest([_running(path) for path in self.paths()])

    def key_on_disk(self) -> str:
        """What a new process would have."""
        return store.digest([_File.at(path).key for path in self.paths()])

    def paths(self) -> list[Path]:
        seen = {_path(module) for module in (*self.without, *_PLUMBING, *self.modules)}
        if None in seen:
            raise ModuleNotFoundError(f"{self} names a module that does not exist.")
        paths = [path for module in self.modules if (path := _path(module))]
        for path in paths:
            new = {found for module in _File.at(path).imports if (found := _path(module))} - seen
            paths += new
            seen |= new
        return sorted({*paths, *(data for folder in {path.parent for path in paths} for data in folder.glob("*.toml"))})


def source_key(classes: Iterable[type]) -> str:
    """For a user's classes: their methods, and the user's classes, functions and constants that those refer to.

    It reads their bytecode, since a class from a notebook cell has no source file.
    """
    import joblib

    found: list[Any] = [*classes]

    def refer(value: Any) -> Any:
        if isinstance(value, staticmethod | classmethod | property | cached_property | partial):
            return [refer(getattr(value, name, None)) for name in ("__func__", "fget", "func", "args", "keywords")]
        if isinstance(value, dict | tuple | list):
            return [refer(item) for item in (value.items() if isinstance(value, dict) else value)]
        if isinstance(value, type | FunctionType | ModuleType) and _is_installed(value):
            return [value.__name__, refer(vars(value).get("__wrapped__"))]  # as under `@torch.no_grad()`
        if isinstance(value, type | FunctionType | ModuleType):
            found.extend([value] * (value not in found))
            return found.index(value)
        if isinstance(value, _SCALARS | set | frozenset):
            return _describe(value, "")
        if "__wrapped__" in getattr(value, "__dict__", ()):
            return refer(value.__wrapped__)
        if is_dataclass(value):
            return refer([type(value), *(getattr(value, field.name) for field in fields(value))])
        kinds = refer([*map(type, value.modules() if hasattr(type(value), "modules") else [value])])
        try:  # arrays, tensors, frames and other objects, by their contents
            return [kinds, joblib.hash(value.detach().cpu().tolist() if hasattr(value, "detach") else value)]
        except (PicklingError, TypeError, AttributeError):
            return kinds

    return store.digest([refer(_contents(each)) for each in found])  # the list grows as it is read


def _contents(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        codes = [value.__code__]
        for code in codes:
            codes += (inner for inner in code.co_consts if isinstance(inner, CodeType))
        steps, around = [step for code in codes for step in dis.get_instructions(code)], value.__globals__
        names = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")} & around.keys())
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = (value.__defaults__, value.__kwdefaults__)
        return [
            _instructions(value.__code__),
            defaults,
            [around[name] for name in names],
            cells,
            _imported(steps, around),
        ]
    own = {k: v for k, v in vars(value).items() if not k.startswith(("__", "_abc")) or isinstance(v, FunctionType)}
    return [getattr(value, "__bases__", ()), own]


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


@dataclass(frozen=True)
class _File:
    path: Path
    text: bytes

    @staticmethod
    def at(path: Path) -> "_File":
        return _parsed_once(path, path.read_bytes())

    @property
    def key(self) -> str:
        return self._parsed[0] if self.path.suffix == ".py" else store.digest(self.text.hex())

    @property
    def imports(self) -> set[str]:
        """The package's modules that it imports anywhere, among other names that are none."""
        return self._parsed[1]

    @cached_property
    def _parsed(self) -> tuple[str, set[str]]:
        """The tree itself is not kept, since the garbage collector would walk it again and again."""
        statements, names = self._statements(), set()
        for node in statements:
            if isinstance(node, ast.ImportFrom):
                names |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
        return store.digest(ast.dump(statements[0])), {name for name in names if name.startswith("paperkit.")}

    def _statements(self) -> list[Any]:
        """The module and all its statements, less docstrings and what only a type checker reads."""
        try:
            nodes: list[Any] = [ast.parse(self.text)]
        except SyntaxError as error:
            raise PaperkitError(f"Line {error.lineno} of {self.path} is not valid Python: {error.msg}.") from None
        for node in nodes:
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
                del node.body[0]
            if getattr(getattr(node, "test", None), "id", None) != "TYPE_CHECKING":
                parts = (getattr(node, part, ()) for part in ("body", "orelse", "handlers", "finalbody", "cases"))
                nodes += (inner for part in parts for inner in part)
        return nodes

    @cached_property
    def module(self) -> str:
        return ".".join(self.path.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")

    @cached_property
    def definitions(self) -> dict[str, Any]:
        names = {"__name__": self.module, "__file__": str(self.path)}
        exec(compile(self.text, self.path, "exec"), names)
        found = _definitions(names, self.module)
        _versions.setdefault((self.path, store.digest(found)), set()).add(self.key)
        return found


_parsed_once = cache(_File)


def _running(path: Path) -> str:
    file = _File.at(path)
    if path.suffix != ".py" or path.stem == "__init__" or file.module not in sys.modules:
        return file.key
    on_disk, loaded = (file.key, file.definitions), _definitions(vars(sys.modules[file.module]), file.module)
    texts = sorted(_versions.get((path, state := store.digest(loaded)), ()))
    if loaded != on_disk[1]:
        _say_stale(path, state)
    return texts[0] if len(texts) == 1 else store.digest(state, file.key)


@cache
def _say_stale(path: Path, state: str) -> None:
    notify(
        f"This process runs other code than {path.relative_to(_PACKAGE.parent)} now holds. Its results are stored "
        "apart. To run the file, restart the kernel."
    )


def _definitions(names: dict[str, Any], module: str) -> dict[str, Any]:
    """`_current` and the like, in lower case with an underscore, are a module's state unless they are functions."""
    return {
        name: _describe(value, module)
        for name, value in names.items()
        if callable(value) or not (name.startswith("_") and name.islower())
    }


def _describe(value: Any, module: str, depth: int = 0) -> Any:
    """As JSON, with no address and no line number."""

    def each(values: Iterable[Any]) -> list[Any]:
        return [_describe(item, module, depth + 1) for item in values]

    if isinstance(value, _SCALARS):
        return repr(value)
    if depth > 8:
        return None
    if isinstance(value, dict):
        return each(value.items())
    if isinstance(value, tuple | list):
        return each(value)
    if isinstance(value, set | frozenset):
        return sorted(map(str, each(value)))
    if isinstance(value, classmethod | staticmethod | property | cached_property):
        return each(getattr(value, name, None) for name in ("__func__", "fget", "func"))
    if isinstance(value, type | FunctionType):
        home, name = value.__module__, value.__qualname__
        if home != module and getattr(sys.modules.get(home), name, None) is value and home != "__main__":
            return f"{home}.{name}"  # imported, and still what its own module holds
        if isinstance(value, type):
            members = {k: v for k, v in vars(value).items() if not k.startswith("__") or isinstance(v, FunctionType)}
            members.pop("_backward_cls", None)  # torch numbers it anew each time that it defines an autograd function
            return each([[base.__qualname__ for base in value.__bases__], members])
        return [_instructions(value.__code__), *each([value.__defaults__, value.__kwdefaults__, _read_by(value)])]
    if is_dataclass(value):
        return each(getattr(value, field.name) for field in fields(value))
    return each([value.__wrapped__]) if "__wrapped__" in getattr(value, "__dict__", ()) else type(value).__name__


def _read_by(function: FunctionType) -> dict[str, Any]:
    """The settings and functions that it takes from around it: from a closure, or from the cells of a notebook."""
    if not function.__closure__ and function.__module__ != "__main__":
        return {}
    around = inspect.getclosurevars(function)
    names = {**around.nonlocals, **(around.globals if function.__module__ == "__main__" else {})}
    return {name: value for name, value in sorted(names.items()) if isinstance(value, _SCALARS | FunctionType)}


@lru_cache(8192)
def _instructions(code: CodeType) -> str:
    """With each constant in place of its number, which a docstring shifts. `dis.get_instructions` is far slower."""
    steps, high, raw = [], 0, code.co_code
    for operation, low in zip(raw[::2], raw[1::2], strict=True):
        argument: Any = high | low
        high = argument << 8 if operation == dis.EXTENDED_ARG else 0
        if operation in dis.hasconst:
            constant = code.co_consts[argument]
            argument = _instructions(constant) if isinstance(constant, CodeType) else _describe(constant, "")
        if operation:  # 0 is the interpreter's cache
            steps.append((operation, argument))
    return store.digest(steps, code.co_names, code.co_varnames, code.co_freevars)
