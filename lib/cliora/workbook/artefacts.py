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
