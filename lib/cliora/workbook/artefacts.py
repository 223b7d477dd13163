"""Making an artefact once, however many processes ask for it."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cliora.errors import ClioraError
from cliora.progress import log
from cliora.storage import remove_leftovers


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


def ensure_folder(folder: Path, fill: Callable[[Path], object]) -> Path:
    """`ensure` for a folder, which `fill` writes under another name."""

    def make(_: Path) -> None:
        log.info("generating %s", folder.name)
        shutil.rmtree(partial := folder.with_name(f".{folder.name}"), ignore_errors=True)
        fill(partial)
        partial.rename(folder)

    return ensure(folder, make)
