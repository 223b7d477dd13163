"""From a file's bytes to its lines."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from cliora.errors import InputError
from cliora.progress import log
from cliora.storage import require

COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ADVICE = "Save it as UTF-8, or name its encoding (--encoding, or the parameter encoding), such as gbk or cp1251"
# Windows-1252 decodes nearly any bytes, so it is ruled out by a UTF-8 character or by a whole word beyond ASCII.
_NOT_WESTERN = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}|(?:[\x80-\xff] ?){4}")
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of bad bytes


def inner_suffix(path: Path) -> str:
    """``.csv`` for both ``a.CSV`` and ``a.csv.gz``."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file, decompressed if its suffix says so."""
    with COMPRESSED.get(path.suffix.lower(), open)(require(path), "rb") as file:
        try:
            yield file
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{path}: truncated, or not what its suffix says ({error})") from error


class TextFile:
    """Iterates, as often as wanted, over (number from 1, line), with composed accents and no line ends."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._encoding = path, encoding or _unnamed_encoding(path)
        try:
            "".encode(self._encoding)
        except LookupError as error:
            raise InputError(f"unknown encoding {encoding!r}; try utf-8, cp1252, cp1251, gbk or shift_jis") from error

    def __iter__(self) -> Iterator[tuple[int, str]]:
        number = 0
        with open_bytes(self.path) as data, io.TextIOWrapper(data, self._encoding, "surrogateescape") as file:
            try:
                for number, line in enumerate(file, start=1):
                    if not line.isascii() or "\0" in line:
                        if "\0" in line:
                            raise InputError(f"{self.path}, line {number}: binary, or has a NUL character. {_ADVICE}")
                        if _UNDECODED.search(line):
                            raise InputError(f"{self.path}, line {number}: not text in {self._encoding}. {_ADVICE}")
                        line = unicodedata.normalize("NFC", line.lstrip("\ufeff"))  # joined files keep their marks
                    yield number, line.removesuffix("\n")
            except UnicodeError as error:
                raise InputError(f"{self.path}: not {self._encoding} after line {number} ({error})") from error

    def filled(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, stripped."""
        return ((number, stripped) for number, line in self if (stripped := line.strip()))

    def text(self) -> str:
        return "\n".join(line for _, line in self)


def read_text(path: Path, encoding: str | None = None) -> str:
    return TextFile(path, encoding).text()


def read_lines(path: Path, encoding: str | None = None) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number from 1."""
    return list(TextFile(path, encoding).filled())


def _unnamed_encoding(path: Path) -> str:
    """UTF-8, UTF-16 by its byte-order mark, or Windows-1252 for Western text. Nothing else is guessed."""
    first_bad, western = 0, True
    with open_bytes(path) as file:
        for number, line in enumerate(file, start=1):
            if number == 1 and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                return "utf-16"
            if number == 1 and line.startswith(b"PK\3\4"):
                raise InputError(f"{path}: is a zip archive or a spreadsheet; unpack it, or name it .xlsx")
            if not line.isascii():
                western = western and not _NOT_WESTERN.search(line)
                try:
                    line.decode()
                except UnicodeDecodeError:
                    first_bad = first_bad or number
    if not first_bad:
        return "utf-8"
    if not western:
        raise InputError(f"{path}, line {first_bad}: not text in UTF-8. {_ADVICE}")
    log.warning("%s, line %d: not UTF-8, so read as Windows-1252; if it is not, name its encoding", path, first_bad)
    return "cp1252"
