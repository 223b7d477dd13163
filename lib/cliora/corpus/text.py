"""From bytes to lines, and from lines to tokens."""

import re
import unicodedata
from functools import lru_cache
from pathlib import Path

from bs4 import UnicodeDammit

from cliora.errors import InputError
from cliora.storage import require

MAX_TOKENS = 200  # the chart is cubic in this; the longest Flickr30k caption has 82

_ESCAPES = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{", "-rcb-": "}"}
_CLITIC = r"n't|'(?:s|re|ve|ll|d|m)"
_WHOLE = re.compile(rf"{_CLITIC}|<unk>|'n'?|'em|'\d\ds|#\w+|[.-]\d+|(?:\w\.){{2,}}|(?:mrs?|ms|dr|st|mt|jr|vs)\.")
_EDGES = re.compile(r"([\W_]*)(.*?)([\W_]*)")
_HOST = re.compile(rf"(.*\w)({_CLITIC})")


def read_text(path: Path) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, with composed accents and ``\\n`` line ends."""
    data = require(path).read_bytes()
    if data.startswith(b"PK\3\4"):
        raise InputError(f"{path}: is a zip archive or a spreadsheet; unpack it, or save it as CSV")
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup if data else ""
    if text is None or "\0" in text:
        raise InputError(f"{path}: not a text file in UTF-8, Windows-1252, or UTF-16 with a byte-order mark")
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number from 1."""
    lines = enumerate(map(str.strip, read_text(path).split("\n")), start=1)
    return [(number, line) for number, line in lines if line]


@lru_cache(maxsize=1 << 16)
def is_punctuation(token: str) -> bool:
    """A lowercase token with no letter or digit, or a bracket escape."""
    return token in _ESCAPES or not any(map(str.isalnum, token))


def normalise(token: str) -> str:
    """Lowercase, with composed accents and straight apostrophes, and without bracket escapes."""
    token = unicodedata.normalize("NFC", token.lower()).replace("’", "'")
    if "b-" in token:
        for escape, bracket in _ESCAPES.items():
            token = token.replace(escape, bracket)
    return token


def tokenise(line: str) -> tuple[str, ...]:
    """Lowercase tokens. Punctuation and clitics leave the word's edges; tokenised text keeps its tokens."""
    words = [normalise(word) for word in line.split()]
    # Only a line that ends in a separate mark tells us that a full stop within it is an abbreviation's.
    tokenised = bool(words) and words[-1].isascii() and is_punctuation(words[-1])
    tokens: list[str] = []
    for word in words:
        abbreviation = tokenised and word.endswith(".") and word[:-1].isalpha()
        if word.isalnum() or abbreviation or is_punctuation(word) or _WHOLE.fullmatch(word):
            tokens.append(word)
        elif edges := _EDGES.fullmatch(word):
            before, core, after = edges.groups()
            if after.startswith(".") and _WHOLE.fullmatch(core + "."):
                core, after = core + ".", after[1:]
            host = _HOST.fullmatch(core)
            tokens += [*before, *(host.groups() if host else [core]), *after]
    return tuple(tokens)


def check_length(tokens: tuple[str, ...], place: str) -> None:
    """Refuse a caption that is too long to chart."""
    if len(tokens) > MAX_TOKENS:
        raise InputError(f"{place}: the caption has {len(tokens)} tokens; the limit is {MAX_TOKENS}")
