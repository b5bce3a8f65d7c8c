"""Keys for the package's own code as it runs in this process, so that a result is stored under the code that made it.

A kernel can hold other code than its files do: one was edited after the import, or a cell replaced a function. So each
loaded module is compared with what its file would define. Where they agree, every process has the same key.
"""

import ast
import dis
import inspect
import sys
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from paperkit import store
from paperkit.errors import PaperkitError, notify

_PACKAGE = Path(__file__).parent
_SCALARS = (str, bytes, int, float, complex, type(None))
_versions: dict[tuple[Path, str], set[str]] = {}  # the keys of the texts that have defined a file's module so


@dataclass(frozen=True)
class Code:
    """The files that match these patterns. Comments, docstrings and layout do not count."""

    patterns: tuple[str, ...]
    without: tuple[str, ...] = ()

    def key(self) -> str:
        return store.digest([_running(path) for path in self._paths()])

    def key_on_disk(self) -> str:
        """What a new process would have."""
        return store.digest([_File.at(path).key for path in self._paths()])

    def _paths(self) -> list[Path]:
        paths = {path for pattern in self.patterns for path in _PACKAGE.glob(pattern)}
        return sorted(paths - {_PACKAGE / name for name in self.without})


@dataclass(frozen=True)
class _File:
    path: Path
    text: bytes

    @staticmethod
    def at(path: Path) -> "_File":
        return _parsed_once(path, path.read_bytes())

    @cached_property
    def key(self) -> str:
        if self.path.suffix != ".py":
            return store.digest(self.text.hex())
        try:
            tree = ast.parse(self.text)
        except SyntaxError as error:
            raise PaperkitError(f"Line {error.lineno} of {self.path} is not valid Python: {error.msg}.") from None
        nodes: list[Any] = [tree]
        for node in nodes:  # statements only, since the expressions are many and hold no docstring
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
                del node.body[0]
            nodes += (inner for part in ("body", "orelse", "handlers") for inner in getattr(node, part, ()))
        return store.digest(ast.dump(tree))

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
    return {name: value for name, value in sorted(names.items()) if isinstance(value, (*_SCALARS, FunctionType))}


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
