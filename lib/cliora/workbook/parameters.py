"""Reading a notebook's parameters, so that a misspelt one is refused under plain papermill too."""

import ast
import gc
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from typing import Any

from cliora.errors import InputError
from cliora.progress import show_progress
from cliora.workbook.settings import PARAMETERS, Settings, unknown_parameter

_OWN, _INJECTED = "# Parameters.", "# Parameters\n"


def read_parameters(namespace: Mapping[str, Any]) -> Settings:
    """The settings of the notebook whose ``globals()`` these are. Also turns progress on, and makes the garbage
    collector run less often.

    They are assigned in the notebook's parameters cell, which must begin with ``# Parameters.``, or in the cell that
    papermill injects after it. Both are read from IPython's history. Any other name that the parameters cell
    declares is the user's own, and stays a plain variable.
    """
    show_progress()
    gc.set_threshold(100_000)  # a corpus is millions of small objects, which the default keeps walking through
    cells = list(namespace.get("In", ()))
    own = [index for index, cell in enumerate(cells) if cell.startswith(_OWN)]
    if not own:
        raise InputError(f"run the parameters cell first; its first line must begin with {_OWN!r}")
    declared = assigned_names(cells[own[-1]])
    injected = {name for cell in cells[own[-1] :] if cell.startswith(_INJECTED) for name in assigned_names(cell)}
    check_names(injected, declared)
    names = (declared | injected) & PARAMETERS & namespace.keys()
    return Settings(**{name: namespace[name] for name in sorted(names)})


def assigned_names(source: str) -> set[str]:
    statements = [node for node in ast.parse(source).body if isinstance(node, ast.Assign | ast.AnnAssign)]
    targets = [
        target for own in statements for target in (own.targets if isinstance(own, ast.Assign) else [own.target])
    ]
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


def check_names(given: Iterable[str], declared: set[str]) -> None:
    """Refuse a name that is `given` but not `declared`, and a declared one that is a slip of the finger from ours."""
    known = PARAMETERS
    for name in sorted(set(given) - known - declared):
        raise unknown_parameter(name, declared)
    for name in sorted(declared - known):
        for ours in Settings.model_fields if name.rstrip("_0123456789") not in known else ():
            if sorted(name) == sorted(ours) or SequenceMatcher(None, name.lower(), ours).ratio() > 0.85:
                raise InputError(f"unknown parameter {name!r}. Did you mean {ours!r}? If it is your own, rename it.")
