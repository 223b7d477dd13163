"""From lines to tokens."""

import html
import re
import unicodedata
from functools import lru_cache

from cliora.corpus.decoding import read_lines, read_text
from cliora.errors import InputError

__all__ = ["MAX_TOKENS", "check_length", "is_punctuation", "normalise", "read_lines", "read_text", "tokenise"]

MAX_TOKENS = 200  # the chart is cubic in this; the longest Flickr30k caption has 82
# Thai, Lao, Burmese, Khmer, kana and Chinese characters, which are written without spaces.
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")

_ESCAPES = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{", "-rcb-": "}"}
_ENTITY = re.compile(r"&(?:amp;)*(#?\w{1,10};)")
_TAG = re.compile(
    r"</?(?:(a|b|i|u|em|strong|span|font|su[bp]|small|mark)|p|br|hr|div|li|ul|h\d|img|(?:fig)?caption|s|start|end|[bes]os)"
    r"(?:\s+[\w-]+=[^<>]*)?\s*/?>",
    re.IGNORECASE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # as a terminal's log keeps it
_INVISIBLE = {0x200B: " ", 0xFEFF: "", 0xAD: ""}
_CLITIC = r"n't|'(?:s|re|ve|ll|d|m)"
_WHOLE = re.compile(rf"{_CLITIC}|<unk>|'n'?|'em|'\d\ds|#\w+|[.-]\d+|(?:\w\.){{2,}}|(?:mrs?|ms|dr|st|mt|jr|vs)\.")
_HOST = re.compile(rf"(.*\w)({_CLITIC})")


@lru_cache(maxsize=1 << 16)
def is_punctuation(token: str) -> bool:
    """A lowercase token with no letter or digit, or a bracket escape."""
    return token in _ESCAPES or not any(map(str.isalnum, token))


@lru_cache(maxsize=1 << 16)
def normalise(token: str) -> str:
    """Lowercase, with composed accents and straight apostrophes, and without bracket or HTML escapes."""
    token = unicodedata.normalize("NFC", _unescaped(token).lower()).replace("’", "'")
    if "b-" in token:
        for escape, bracket in _ESCAPES.items():
            token = token.replace(escape, bracket)
    return token


def _unescaped(text: str) -> str:
    """Only escapes that end in a semicolon count: HTML itself would read ``cut&copy`` as ``cut©``."""
    return _ENTITY.sub(lambda match: html.unescape(f"&{match[1]}"), text) if "&" in text else text


def tokenise(line: str) -> tuple[str, ...]:
    """Lowercase tokens. Punctuation and clitics leave the word's edges; tokenised text keeps its tokens.

    HTML tags and markers such as ``<start>`` are removed, and the Moses tokeniser's escapes undone.
    """
    line = _TAG.sub(lambda tag: "" if tag[1] else " ", _unescaped(_COLOUR.sub("", line))).replace(" @-@ ", "-")
    words = list(map(normalise, (line if line.isascii() else line.translate(_INVISIBLE)).split()))
    # Only a line that ends in a separate mark tells us that a full stop within it is an abbreviation's.
    tokenised = bool(words) and words[-1].isascii() and is_punctuation(words[-1])
    tokens: list[str] = []
    for word in words:
        abbreviation = tokenised and word.endswith(".") and word[:-1].isalpha()
        if word.isalnum() or abbreviation or is_punctuation(word) or _WHOLE.fullmatch(word):
            tokens.append(word)
            continue
        letters = [index for index, character in enumerate(word) if character.isalnum()]
        start, end = letters[0], letters[-1] + 1
        while end < len(word) and unicodedata.category(word[end]).startswith("M"):  # such as a Hindi vowel sign
            end += 1
        before, core, after = word[:start], word[start:end], word[end:]
        if after.startswith(".") and _WHOLE.fullmatch(core + "."):
            core, after = core + ".", after[1:]
        host = _HOST.fullmatch(core)
        tokens += [*before, *(host.groups() if host else [core]), *after]
    return tuple(tokens)


def length_problem(tokens: tuple[str, ...]) -> str | None:
    return f"the caption has {len(tokens)} tokens; the limit is {MAX_TOKENS}" if len(tokens) > MAX_TOKENS else None


def check_length(tokens: tuple[str, ...], place: str) -> None:
    """Refuse a caption that is too long to chart."""
    if problem := length_problem(tokens):
        raise InputError(f"{place}: {problem}")
