"""A user's own systems: reading the file that defines them, and keeping their names apart."""

import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import get_args

from cliora.errors import ClioraError, InputError
from cliora.storage import fingerprint, require
from cliora.systems.catalogue import BUILT_IN
from cliora.systems.parameters import Parameters
from cliora.systems.system import System, lineage
from cliora.systems.variants import part_for


def run_file(path: str | Path) -> ModuleType:
    """A user's Python file, which may import its neighbours. It runs again only when it has changed."""
    file = require(Path(path).expanduser()).resolve()
    source = file.read_bytes()
    name = f"_cliora_systems_{fingerprint(str(file), source.hex())}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(file)
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        try:
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        except Exception as error:  # the user's code may raise anything
            del sys.modules[name]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
            cause = error if isinstance(error, ClioraError) else f"{type(error).__name__}: {error}"
            raise InputError(f"{path}, line {lines[-1] if lines else getattr(error, 'lineno', 1)}: {cause}") from error
    return sys.modules[name]


def load_systems(path: str | Path) -> list[System]:
    """Run a Python file, and return the systems that it leaves in its variables, or in lists or dictionaries there."""
    found = []
    for value in vars(run_file(path)).values():
        values = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        found += [own for own in values if isinstance(own, System) and not is_built_in(own) and own not in found]
    try:
        check_distinct(found)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return found


def is_built_in(system: System) -> bool:
    return system in BUILT_IN.values()


def check_distinct(systems: Iterable[System]) -> None:
    """Refuse a system whose rows could be taken for another's, or for those of a notebook parameter."""
    seen = list(BUILT_IN.values())
    settings = {
        part_for(name, value): {name: value}
        for name, field in Parameters.model_fields.items()
        for value in (*get_args(field.annotation), *[True] * (field.annotation is bool))
        if isinstance(value, str | bool)
    }
    for system in (own for last in systems for own in lineage(last) if own not in seen):
        taken = any(
            system.name == own.name or (system.system, system.variant) == (own.system, own.variant) for own in seen
        )
        if taken or dict(system.fields) != settings.get(system.variant, system.fields):
            raise InputError(f"the name {system.variant or system.system!r} is taken by another row; choose a new one")
        seen.append(system)
