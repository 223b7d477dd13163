"""From a file's bytes to its lines."""

import bz2
import gzip
import lzma
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from cliora.errors import ClioraError, InputError
from cliora.storage import require

COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
LONGEST_LINE, _LONGEST_JSON_LINE = 8_000_000, 250_000_000  # bytes; COCO's and Karpathy's files are one line each
_PASTED = re.compile(r"^```\w* *$|\x1b\[[\d;]*m", re.MULTILINE)  # Markdown's fences, and a terminal's colours
_ADVICE = "Save it as UTF-8, or name its encoding (--encoding, or the parameter encoding), such as gbk or cp1251"


def inner_suffix(path: Path) -> str:
    """``.csv`` for both ``a.CSV`` and ``a.csv.gz``."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


@contextmanager
def reading(place: object, expected: str) -> Iterator[None]:
    """Refuse the input at `place` if the block fails on it. Each library has its own errors for a damaged file."""
    try:
        yield
    except ClioraError:
        raise
    except Exception as error:
        cause = f"no {error}" if isinstance(error, KeyError) else str(error).strip() or type(error).__name__
        raise InputError(f"{place}: truncated, or not {expected} ({cause})") from error


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file, decompressed if its suffix says so."""
    with reading(path, "what its suffix says"), COMPRESSED.get(path.suffix.lower(), open)(require(path), "rb") as file:
        yield file


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with composed accents and plain line ends. `encoding` overrules the detected one."""
    from chardet import EncodingEra, detect  # here, because a server that only trains need not have it

    with open_bytes(path) as file:
        _check_line_lengths(file, path)
        file.seek(0)
        data = file.read()
    if not encoding:
        encoding = detect(data, encoding_era=EncodingEra.MODERN_WEB, max_bytes=len(data) + 1)["encoding"]
        if not encoding:
            raise InputError(f"{path}: is binary, or has control characters. {_ADVICE}")
        if not encoding.lower().startswith(("utf", "ascii")) and _is_partly_utf8(data, encoding):
            encoding = "utf-8"  # which fails, at the first line that differs
    try:
        text = data.decode(encoding).replace("\ufeff", "")
    except LookupError as error:
        raise InputError(f"unknown encoding {encoding!r}; try utf-8, cp1252, cp1251, gbk or shift_jis") from error
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {number}: not text in {encoding}. {_ADVICE}") from error
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _check_line_lengths(file: IO[bytes], path: Path) -> None:
    limit, length = _LONGEST_JSON_LINE if inner_suffix(path) == ".json" else LONGEST_LINE, 0
    while block := file.read(1 << 16):
        length = 0 if b"\n" in block or b"\r" in block else length + len(block)
        if length > limit:
            raise InputError(f"{path}: has a line of over {limit // 10**6} MB; put each caption or tree on its own")


def _is_partly_utf8(data: bytes, encoding: str) -> bool:
    """A code page hardly ever spells a line of UTF-8 by chance. An encoding of two bytes a letter sometimes does."""
    valid = [line.decode(errors="ignore").encode() == line for line in data.splitlines() if not line.isascii()]
    return sum(valid) > (0 if len(data.decode(encoding, "replace")) == len(data) else len(valid) / 10)


class TextFile:
    """A file's `lines`, with its `path` for messages."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self.lines = path, _PASTED.sub("", read_text(path, encoding)).split("\n")

    def filled(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, stripped, each with its number from 1."""
        return ((number, line.strip()) for number, line in enumerate(self.lines, start=1) if line.strip())
