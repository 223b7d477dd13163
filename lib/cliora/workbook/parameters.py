"""Reading a notebook's parameters, so that a misspelt one is refused under plain papermill too."""

import ast
import gc
from collections.abc import Mapping
from typing import Any

from cliora.errors import InputError
from cliora.progress import show_progress
from cliora.workbook.settings import Settings

_OWN, _INJECTED = "# Parameters.", "# Parameters\n"


def read_parameters(namespace: Mapping[str, Any]) -> Settings:
    """The settings of the notebook whose ``globals()`` these are. Also turns progress lines on, and
    makes the garbage collector run less often.

    A parameter is any name that is assigned in the notebook's parameters cell, which must begin with
    ``# Parameters.``, or in the cell that papermill injects after it. Both are read from IPython's history.
    """
    show_progress()
    gc.set_threshold(100_000)  # a corpus is millions of small objects, which the default keeps walking through
    cells = list(namespace.get("In", ()))
    own = [index for index, cell in enumerate(cells) if cell.startswith(_OWN)]
    if not own:
        raise InputError(f"run the parameters cell first; its first line must begin with {_OWN!r}")
    sources = [cells[own[-1]], *(cell for cell in cells[own[-1] :] if cell.startswith(_INJECTED))]
    names = {
        target.id
        for source in sources
        for statement in ast.parse(source).body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name) and target.id in namespace
    }
    return Settings(**{name: namespace[name] for name in sorted(names)})
