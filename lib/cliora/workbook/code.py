"""Naming the code that an artefact is made by, as it stands in this process.

Files would not tell: a class may come from a notebook's cell, or be patched in a live kernel. So the name follows the
functions themselves, through every global, class and default that they refer to. Comments, docstrings and layout do
not count, and installed packages count by name only.
"""

import ast
import dis
import hashlib
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, cached_property, partial
from importlib.machinery import PathFinder
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from cliora.storage import fingerprint

_PLUMBING = ("cliora.errors", "cliora.progress", "cliora.storage", "cliora.workbook.code")
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})


def code_fingerprint(*roots: object, skip: tuple[str, ...] = (), leave: type | tuple[()] = ()) -> str:
    """Names `roots` and all that they reach, but for the modules in `skip` and the subclasses of `leave`."""
    packages = {root.__module__.partition(".")[0] for root in roots if isinstance(root, type)}  # it may be installed
    walk = _Walk(packages | {"cliora", "__main__"}, tuple(f"{name}." for name in (*skip, *_PLUMBING)), leave)
    return fingerprint(walk.describe(roots))


def source_fingerprint(*files: Path) -> str:
    """Names the code of files that are imported only when they are needed."""
    return fingerprint([_without_prose(file.read_bytes()) for file in sorted(files)])


@cache
def _without_prose(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return ast.unparse(tree)


@cache
def _names_used(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """The globals, the imports and the attributes of `code` and of the functions within it."""
    steps = list(dis.get_instructions(code))
    own = [tuple(step.argval for step in steps if step.opname == kind) for kind in ("LOAD_GLOBAL", "IMPORT_NAME")]
    inner = [_names_used(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    used, imported, attributes = (sum(parts, ()) for parts in zip((*own, code.co_names), *inner, strict=True))
    return tuple(dict.fromkeys(used)), imported, tuple(dict.fromkeys(attributes))


@cache
def _only_added_to(code: CodeType) -> set[str]:
    """The outer variables that `code` only ever appends to. Such a list is a log, which cannot change a result."""
    uses = defaultdict(list)
    for step, following in pairwise(dis.get_instructions(code)):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLOSURE"):
            uses[step.argval].append(following.opname in ("LOAD_METHOD", "LOAD_ATTR") and following.argval == "append")
    inner = {
        name for own in code.co_consts if isinstance(own, CodeType) for name in (*_names_used(own)[0], *own.co_freevars)
    }
    return {name for name, appends in uses.items() if all(appends)} - inner


def _is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED) or "site-packages" in file or "dist-packages" in file


class _Walk:
    def __init__(self, packages: set[str], skip: tuple[str, ...], leave: type | tuple[()]) -> None:
        self.packages, self.skip, self.leave = packages, skip, leave
        self.visited: dict[int, tuple[int, object]] = {}

    def follows(self, module: str) -> bool:
        if f"{module}.".startswith(self.skip):
            return False
        package = module.partition(".")[0]
        if (found := sys.modules.get(module) or sys.modules.get(package)) is None or package in self.packages:
            return True
        return not _is_installed(getattr(found, "__file__", None) or _INSTALLED[0])

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, str | bytes | int | float | range | slice | Path | torch.dtype):
            return repr(value)
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return [self.describe(item) for item in sorted(value, key=repr)]
        if isinstance(value, torch.Tensor | np.ndarray | np.generic):
            array = value.detach().cpu().double().numpy() if isinstance(value, torch.Tensor) else value
            return [array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        if id(value) in self.visited:
            return self.visited[id(value)][0]
        self.visited[id(value)] = len(self.visited), value
        if isinstance(value, list | Mapping):
            return self.describe(tuple(value.items() if isinstance(value, Mapping) else value))
        if isinstance(value, type):
            return self.of_class(value)
        if isinstance(value, FunctionType) and self.follows(value.__globals__.get("__name__", "__main__")):
            return self.of_function(value)
        if isinstance(value, partial):
            return self.describe((value.func, value.args, tuple(value.keywords.items())))
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, ModuleType):
            return value.__name__
        if self.follows(type(value).__module__) or isinstance(value, SimpleNamespace | torch.nn.Module):
            return self.describe((type(value), tuple(getattr(value, "__dict__", {}).items())))
        holders = {property: "fget", cached_property: "func"}
        wrapped = getattr(value, holders.get(type(value), "__wrapped__"), None)  # or a decorator's, or a cache's
        return [str(getattr(value, "__qualname__", type(value).__qualname__)), self.describe(wrapped)]

    def of_class(self, kind: type) -> Any:
        if not self.follows(kind.__module__) or (issubclass(kind, self.leave) and kind is not self.leave):
            return kind.__qualname__
        members = tuple(
            (name, member)
            for name, member in sorted(vars(kind).items())
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_", "_is_", "_backward_cls"))
            if not name.startswith("__annotate")  # Python 3.14's, which sees the class's caches fill
        )
        return [kind.__name__, self.describe(kind.__bases__), self.describe(members)]

    def of_function(self, function: FunctionType) -> Any:
        used, imported, attributes = _names_used(function.__code__)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        outer = {name: cell.cell_contents for name, cell in cells if not repr(cell).endswith(" empty>")}
        outer |= {name: function.__globals__[name] for name in used if name in function.__globals__}
        logs = _only_added_to(function.__code__)
        reached = [value for name, value in outer.items() if not (name in logs and isinstance(value, list))]
        modules = [value for value in reached if isinstance(value, ModuleType) and self.follows(value.__name__)]
        attributes = tuple(name for name in attributes if name != "__file__")  # a checkout may move
        reached += [vars(module)[name] for module in modules for name in attributes if name in vars(module)]
        specs = [PathFinder.find_spec(name) for name in imported if not name.startswith("cliora")]
        files = [Path(spec.origin) for spec in specs if spec and spec.origin and not _is_installed(spec.origin)]
        defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        code = self.of_code(function.__code__, function.__doc__)
        return [code, self.describe(defaults), self.describe(tuple(reached)), source_fingerprint(*files)]

    def of_code(self, code: CodeType, doc: str | None = None) -> Any:
        constants = [
            self.of_code(value) if isinstance(value, CodeType) else "" if doc and value is doc else self.describe(value)
            for value in code.co_consts
        ]
        return [code.co_code.hex(), code.co_exceptiontable.hex(), code.co_names, code.co_varnames, constants]
