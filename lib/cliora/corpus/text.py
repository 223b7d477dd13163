"""From lines to tokens."""

import html
import re
import unicodedata
from functools import lru_cache

from cliora.corpus.decoding import read_text as read_text
from cliora.errors import InputError

MAX_TOKENS = 200  # the chart is cubic in this; the longest Flickr30k caption has 82

_ESCAPES = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{", "-rcb-": "}"}
_ENTITY = re.compile(r"&(?:amp;)*(#?\w{1,10};)")
_TAG = re.compile(
    r"</?(?:(a|b|i|u|em|strong|span|font|su[bp]|small|mark)|p|br|hr|div|li|ul|h\d|img|(?:fig)?caption|s|start|end|[bes]os)"
    r"(?:\s+[\w-]+=[^<>]*)?\s*/?>",
    re.IGNORECASE,
)
_INVISIBLE = re.compile(r"\xad|\x1b\[[\d;]*m")  # soft hyphens, and colours as a terminal's log keeps them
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
    return re.sub("|".join(_ESCAPES), lambda escape: _ESCAPES[escape[0]], token)


def _unescaped(text: str) -> str:
    """Only escapes that end in a semicolon count: HTML itself would read ``cut&copy`` as ``cut©``."""
    return _ENTITY.sub(lambda match: html.unescape(f"&{match[1]}"), text)


def tokenise(line: str) -> tuple[str, ...]:
    """Lowercase tokens. Punctuation and clitics leave the word's edges; tokenised text keeps its tokens.

    HTML tags and markers such as ``<start>`` are removed, and the Moses tokeniser's escapes undone.
    """
    line = _TAG.sub(lambda tag: "" if tag[1] else " ", _unescaped(_INVISIBLE.sub("", line))).replace(" @-@ ", "-")
    words = [normalise(word) for word in line.replace("\u200b", " ").split()]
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


def check_length(tokens: tuple[str, ...], place: str) -> None:
    """Refuse a caption that is too long to chart."""
    if len(tokens) > MAX_TOKENS:
        raise InputError(f"{place}: the caption has {len(tokens)} tokens; the limit is {MAX_TOKENS}")
