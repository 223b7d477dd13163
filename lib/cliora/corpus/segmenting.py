"""Finding the words of Japanese and Chinese captions, which are written without spaces."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import fmean

from cliora.corpus.types import Caption
from cliora.errors import InputError

_KANA = re.compile("[\u3041-\u3096\u30a1-\u30fa\uff66-\uff9d]")
CJK = re.compile(f"{_KANA.pattern}|[\u3005\u30fc\u3400-\u9fff\U00020000-\U000323af]")
# Thai, Lao, Tibetan, Burmese, Khmer, the Tai scripts, Balinese, Yi and Javanese
_NO_SEGMENTER = re.compile("[\u0e00-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1b7f\ua000-\ua48f\ua980-\uaadf]+")
_LONGEST_MEAN_WORD = 10  # characters of those scripts
_CLAUSE = 5  # letters: between spaces, words average fewer and clauses more


def language_of(captions: Sequence[Caption]) -> str | None:
    """``japanese`` or ``chinese``, if over a tenth of `captions` are in either. Kana in a tenth of those tell which."""
    kana = [any(map(_KANA.search, caption.tokens)) for caption in captions if _letters(caption)]
    if 10 * len(kana) <= len(captions):
        return None
    return "japanese" if 10 * sum(kana) >= len(kana) else "chinese"


def segment(caption: Caption, language: str | None = None) -> Caption:
    """`caption` cut into words, unless it has spaces between them already. Its own letters tell a missing language."""
    if not _is_unspaced(caption):
        return caption
    language = language or language_of([caption])
    try:
        cut = _segmenter(language)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{caption.place or repr(caption.tokens[0][:20])}: {str(language).title()} without spaces must be cut into "
            f"words, which needs {error.name}. Install the extra, pip install 'cliora[cjk]' ('.[cjk]' in a checkout), "
            "or put spaces between the words"
        ) from error
    runs = re.findall(r"\w+|\S", unicodedata.normalize("NFKC", " ".join(caption.tokens)).lower())  # full widths, too
    return replace(caption, tokens=tuple(word for run in runs for word in (cut(run) if CJK.search(run) else [run])))


def segment_all(captions: Iterable[Caption], language: str | None, sample: int | None = None) -> Iterator[Caption]:
    """`segment` for captions that belong together, judged by the first `sample` of them, or by all.

    Where most have spaces, a short one without is taken for a single word.
    """
    captions = iter(captions)
    first = list(islice(captions, sample))
    runs = [own for c in first if c.tree is None and (own := _NO_SEGMENTER.findall(" ".join(c.tokens)))]
    if 2 * len(runs) > len(first) and fmean(map(len, chain(*runs))) > _LONGEST_MEAN_WORD:
        raise InputError(f"{first[0].place}: no segmenter here knows this script; put spaces between the words")
    language, spaced = language or language_of(first), 2 * sum(map(_is_unspaced, first)) < len(first)
    for caption in chain(first, captions):
        yield caption if spaced and sum(_letters(caption)) <= _CLAUSE else segment(caption, language)


def _letters(caption: Caption) -> Sequence[int]:
    """The kana and Chinese characters in each token; nothing if the caption is mostly in another script."""
    if "".join(caption.tokens).isascii():
        return ()
    counts = [len(CJK.findall(token)) for token in caption.tokens]
    others = sum(not count and any(map(str.isalpha, word)) for word, count in zip(caption.tokens, counts, strict=True))
    return counts if sum(counts) > 2 * others else ()


def _is_unspaced(caption: Caption) -> bool:
    """A tree or a phrase counts the words as they stand, so a caption that has one is never cut."""
    if caption.tree is not None or caption.phrases or not (counts := _letters(caption)):
        return False
    return not any(map(all, pairwise(counts))) or sum(counts) >= _CLAUSE * sum(map(bool, counts))


@cache
def _segmenter(language: str | None) -> Callable[[str], list[str]]:
    if language != "japanese":
        return import_module("rjieba").cut
    folder = Path(import_module("unidic_lite").DICDIR).as_posix()  # or fugashi would prefer any other UniDic
    tagger = import_module("fugashi").GenericTagger(f'-Owakati -d "{folder}" -r "{folder}/mecabrc"')
    return lambda run: tagger.parse(run).split()
