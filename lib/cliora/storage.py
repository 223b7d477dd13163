"""Writing files so that a crash leaves the old one whole, and naming artefacts by what they depend on."""

import glob
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cliora.errors import ClioraError, InputError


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


def note_drawn(path: Path) -> None:
    """List a table or a figure beside it, so that it can be put away when the results that it shows go stale."""
    if (path.parent / "results.csv").exists() and path not in drawn_files(path.parent):
        with (path.parent / ".drawn").open("a", encoding="utf-8") as listing:
            print(path.name, file=listing)


def drawn_files(folder: Path) -> list[Path]:
    listing = folder / ".drawn"
    return [folder / Path(name).name for name in listing.read_text("utf-8").splitlines()] if listing.exists() else []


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
