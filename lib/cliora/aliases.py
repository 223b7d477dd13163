"""Public names that live in another module, because they have moved since a release or are slow to import."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

_APPLY = {"Explorer": "cliora.apply.explorer", "ParsedCaption": "cliora.apply.applying"}
# By package: the module that defines each name.
_HOMES = {
    "cliora": {"parse": "cliora.apply.applying"},
    "cliora.apply": _APPLY,
    "cliora.corpus": {
        "word_vectors": "cliora.corpus.vectors",
    },
    "cliora.evaluation": dict.fromkeys(("read_results", "summarise"), "cliora.evaluation.results")
    | {"outcomes": "cliora.evaluation.analysis"},
}


def lazy_names(package: str) -> Callable[[str], Any]:
    """The ``__getattr__`` of `package`, which imports each of its names on first use."""

    def find(name: str) -> Any:
        if name not in _HOMES[package]:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[package][name]), name)

    return find
