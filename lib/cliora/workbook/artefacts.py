"""Making an artefact once, however many processes ask for it."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from cliora.errors import ClioraError
from cliora.progress import log
from cliora.storage import fingerprint, remove_leftovers

_GRAMMAR = {"chart/pcfg.py", "models/compound.py", "models/pcfg.py"}
_PARTS = {"models/clustering.py", "training/parts.py"}
# The files of the training stages that only some kinds of model run, or none.
_CODE_OF = {
    "cliora": {"models/cliora.py", "models/config.py", "models/grounding.py"},
    "pcfg": _GRAMMAR,
    "vgnsl": {"models/vgnsl.py"},
    "maf": {"models/maf.py"},
    "maf_star": {"models/maf.py"},
    "clustering": _PARTS,
    "vlgrammar": {*_GRAMMAR, *_PARTS, "models/vlgrammar.py"},
    "": {"models/__init__.py", "models/ensemble.py", "models/kinds.py", "models/released.py"},
}


@contextmanager
def claim(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold the right to make `path`, and yield whether it was got. The lock dies with its process."""
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        if wait:
            log.info("another run is making %s; waiting for it", path)
            lock.acquire()
    except OSError as error:
        raise ClioraError(f"cannot write to {path.parent}: {error.strerror}") from error
    try:
        if lock.is_locked:
            remove_leftovers(path)
        yield lock.is_locked
    finally:
        lock.release()


def ensure(path: Path, make: Callable[[Path], object]) -> Path:
    """`path`, after ``make(path)`` if it did not exist. `make` must write it atomically."""
    if not path.exists():
        with claim(path):
            if not path.exists():
                make(path)
    return path


@cache
def code_fingerprint(*patterns: str) -> str:
    """Names the code in these files of the package, so that editing it makes its artefacts stale.

    Comments, docstrings and layout do not count.
    """
    package, sources = Path(__file__).parents[1], []
    for path in sorted(path for pattern in patterns for path in package.glob(pattern)):
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                node.body = node.body[1:]
        sources.append(ast.unparse(tree))
    return fingerprint(sources)


def training_fingerprint(kind: str) -> str:
    """Names the code that a kind of model is trained with, so that editing one system leaves the others fresh."""
    package, foreign = Path(__file__).parents[1], set().union(*_CODE_OF.values()) - _CODE_OF[kind]
    files = {
        f"{stage}/{path.name}" for stage in ("chart", "models", "training") for path in package.glob(f"{stage}/*.py")
    }
    return code_fingerprint(*sorted(files - foreign))
