"""What to mark in a parse: which phrases, their boxes, and the mistakes."""

from collections.abc import Sequence
from itertools import cycle
from statistics import median
from typing import NamedTuple

from cliora.analysis.frames import crosses
from cliora.boxes import merge
from cliora.corpus import Caption
from cliora.errors import InputError
from cliora.evaluation.metrics import hits, reference_spans
from cliora.figures.pictures import GUESS
from cliora.figures.style import PALETTE
from cliora.structure import Box, Parse, Span

COLOURS = [PALETTE[index] for index in (0, 1, 2, 4, 9, 5, 8, 6)]  # none that could pass for the red of a mistake
_LONGEST_PHRASE = 4
_OPENERS = "a an the his her their its some another several many one two three four five six".split()  # noqa: SIM905
_PREPOSITIONS = (  # noqa: SIM905
    "in on at of with by to from into onto through over under near behind beside next down up off out for across "
    "along around against towards toward past inside outside between above below"
).split()
_LINKS = (*_PREPOSITIONS, "and", "or", "while", "as", "is", "are", "has", "have", "who", "it", "them", "there", "front")


class Mark(NamedTuple):
    """One phrase as it is drawn."""

    span: Span
    colour: str
    box: Box | None  # None from a system that does not ground
    missed: Box | None  # the reference box, if `box` is wrong
    is_node: bool


def likely_phrases(tokens: Sequence[str], parse: Parse) -> list[Span]:
    """The nodes that seem to name something, for a caption without marked phrases. It only chooses what to draw.

    They are the largest short nodes without an English linking word that open like a noun phrase, or whose last
    word matches a region better than most of the caption's words do.
    """
    scores, found = parse.word_scores or [0.0] * len(tokens), list[Span]()
    for i, j in parse.spans:
        words = tokens[i:j]
        if j - i > _LONGEST_PHRASE or (found and i < found[-1][1]) or words[-1] in _OPENERS:
            continue
        if any(word in _LINKS for word in words) or any(word in _OPENERS for word in words[1:]):
            continue
        is_verb = words[0].endswith("ing") or words[-1].endswith("ing") or (i > 0 and tokens[i - 1] == "to")
        follows_noun = bool(found) and found[-1][1] == i
        if words[0] in _OPENERS or (scores[j - 1] >= median(scores) and not is_verb and not follows_noun):
            found.append((i, j))
    return found


def marks_of(caption: Caption, parse: Parse, phrases: Sequence[Span] | None = None) -> list[Mark]:
    """The `phrases`, by default the caption's own or else the likely ones. Boxes are judged as in Table 2."""
    n, references = len(caption.tokens), {phrase.span: phrase for phrase in caption.phrases}
    grounds = parse.boxes is not None or parse.phrase_boxes is not None
    if phrases is None:
        phrases = list(references) or (likely_phrases(caption.tokens, parse) if grounds else [])
    nodes, marks = dict(zip(parse.spans, parse.boxes or (), strict=False)), []
    for (i, j), colour in zip(phrases, cycle(COLOURS)):
        if not 0 <= i < j <= n:
            raise InputError(f"the phrase {(i, j)} is not a span of the {n} words {' '.join(caption.tokens)!r}")
        box, missed, reference = nodes.get((i, j)), None, references.get((i, j))
        if grounds and (box is None or (reference and (parse.word_boxes or parse.phrase_boxes))):
            box = parse.ground((i, j))
        if box is not None and reference and not hits(box, reference):
            missed = tuple(merge(reference.boxes).tolist())
        is_node = not parse.spans or j - i in (1, n) or (i, j) in parse.spans
        marks.append(Mark((i, j), GUESS if parse.is_guess((i, j)) else colour, box, missed, is_node))
    return marks


def crossing(caption: Caption, parse: Parse) -> list[Span]:
    """The nodes that cross a reference constituent."""
    reference = reference_spans(caption)
    return [span for span in parse.spans if crosses(span, reference)]
