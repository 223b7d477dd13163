"""Writing files so that no crash spoils one, nobody's work is replaced and nothing is made twice; and fingerprints."""

import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from cliora.errors import ClioraError, InputError
from cliora.progress import log

LEDGER = ".written"  # in a folder: the fingerprint and the name of each file that `own_file` has put there
_LEASE_SECONDS, _HEARTBEAT_SECONDS = 60.0, 2.0  # every process that shares a folder must agree on the first


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has written it without an error."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        except SystemError as error:  # what h5py makes of an OSError on closing, under Python 3.14
            raise error.__cause__ or error from None
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise ClioraError(f"cannot write {path}: {cause}. Any earlier version of it is intact.") from error


def remove_leftovers(path: Path) -> None:
    """Delete what killed writers of `path` left half-written. Call it only when no other writer can be alive."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.tmp"):
        leftover.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as temporary:
        temporary.write_bytes(text.encode())


@contextmanager
def claim(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold the right to make `path`, and yield whether it was got. Without `wait`, a living holder is given way to.

    The system's lock is exact, but a cluster's disk may refuse it, or keep it to one machine. So a claim is also a
    lease: a file that its holder keeps touching, and that any machine may take once that has stopped.
    """
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), fallback_to_soft=False)
    lease = filelock.SoftFileLease(
        path.with_name(f".{path.name}.lease"), lease_duration=_LEASE_SECONDS, heartbeat_interval=_HEARTBEAT_SECONDS
    )
    with ExitStack() as held:
        held.callback(lock.release)
        held.callback(lease.release)
        ours = True
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # the disk has no locks
                ours = _acquire(lock, path, wait)
            ours = ours and (_acquire(lease, path, wait) or _outlive(lease))
        except OSError as error:
            raise ClioraError(f"cannot write to {path.parent}: {error.strerror}") from error
        if ours:
            remove_leftovers(path)
        yield ours


def _acquire(lock: filelock.BaseFileLock, path: Path, wait: bool) -> bool:
    with suppress(filelock.Timeout):
        lock.acquire(timeout=2 if wait else 0)  # a shorter wait is not worth a line
    if wait and not lock.is_locked:
        log.info("another run is making %s; waiting for it", path)
        lock.acquire()
    return lock.is_locked


def _outlive(lease: filelock.BaseFileLock) -> bool:
    """Take the lease when it runs out, unless its holder first shows a sign of life."""

    def touched() -> int | None:
        with suppress(FileNotFoundError):
            return Path(lease.lock_file).stat().st_mtime_ns
        return None

    before = touched()
    with suppress(filelock.Timeout):
        lease.acquire(cancel_check=lambda: touched() not in (before, None))
    return lease.is_locked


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


@contextmanager
def own_file(path: Path) -> Iterator[Path]:
    """`atomic`, for a file that a user may have made or edited: only what we wrote, as we wrote it, is replaced."""
    check_own([path])
    with atomic(path) as temporary:
        yield temporary
        check_own([path])
        note_own(path, temporary)


def note_own(path: Path, content: Path | None = None) -> None:
    """Enter `path` in its folder's ledger, with the content that it has or is about to have."""
    if (entry := (file_fingerprint(content or path), path.name)) not in _written(path.parent):
        with (path.parent / LEDGER).open("a", encoding="utf-8") as ledger:
            print(*entry, file=ledger)


def check_own(paths: Iterable[Path]) -> None:
    """Stop if `own_file` would refuse to replace any of these."""
    if theirs := [str(path) for path in paths if path.exists() and not is_own(path)]:
        raise InputError(
            f"{', '.join(theirs)}: would be replaced, but was not written by cliora or has been changed since. "
            "Move it or delete it, or choose another folder."
        )


def is_own(path: Path) -> bool:
    return path.is_file() and (file_fingerprint(path), path.name) in _written(path.parent)


def written_files(folder: Path) -> list[Path]:
    """Those that `own_file` has put into `folder`, whatever has become of them."""
    return sorted({folder / Path(name).name for _, name in _written(folder)})


def _written(folder: Path) -> set[tuple[str, str]]:
    lines = (folder / LEDGER).read_text("utf-8").splitlines() if (folder / LEDGER).exists() else []
    return {line.partition(" ")[::2] for line in lines}


def fingerprint(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_fingerprint(path: Path) -> str:
    """A short name for a file's content."""
    with require(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def require(path: Path) -> Path:
    """`path`, which must be an existing file."""
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")
    return path


def check_format(path: Path, header: dict[str, object], kind: str, newest: int) -> None:
    """Refuse a file whose header is not that of `kind`, at a version that this release reads."""
    if header.get("format") != kind:
        raise InputError(f"{path}: not a {kind} file")
    if str(header.get("version")) not in map(str, range(1, newest + 1)):
        raise InputError(
            f"{path}: format version {header.get('version')}, but this release reads up to version "
            f"{newest}. Upgrade cliora."
        )
