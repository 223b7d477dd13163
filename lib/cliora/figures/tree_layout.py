"""Where a tree's words and nodes stand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import radians, sin, tan
from typing import Self

from cliora.errors import InputError
from cliora.figures.style import SMALL, SMALLEST, text_width
from cliora.structure import Span

LEVEL = 9  # points from a node to its parent
_UPRIGHT = ((SMALL, 4.5, 11), (SMALLEST, 4, 10), (SMALLEST, 3, 7))  # type size, gap and narrowest slot, in points
_SLANTS = (40, 55, 70, 90)


@dataclass(frozen=True)
class Leaves:
    """How a row of words is set. Lengths are in points."""

    edges: tuple[float, ...]  # of the n words' slots
    width: float
    size: float
    slant: float  # degrees; 0 is upright
    depth: float  # how far the words reach below the tree

    @classmethod
    def of(cls, tokens: Sequence[str], width: float | None = None) -> Self:
        """Upright if the words fit in `width`, or else slanted. If even that is too tight, they take more."""
        for size, gap, narrowest in _UPRIGHT:
            slots = [max(text_width(token, size) + gap, narrowest) for token in tokens]
            if width is None or sum(slots) <= width:
                spare = 0 if width is None else (width - sum(slots)) / len(slots)
                edges = tuple(accumulate((slot + spare for slot in slots), initial=0.0))
                return cls(edges, edges[-1], size, 0, size + 6)
        assert width is not None
        for slant in _SLANTS:
            overhang = cls.reach(tokens[-3:], slant) / tan(radians(slant))
            step, least = (width - overhang) / len(tokens), (SMALLEST + 0.6) / sin(radians(slant))
            if step >= least:
                break
        step = max(step, least)
        edges = tuple(k * step for k in range(len(tokens) + 1))
        return cls(edges, edges[-1] + overhang, SMALLEST, slant, cls.reach(tokens, slant) + 1)

    @staticmethod
    def reach(tokens: Sequence[str], slant: float) -> float:
        """How far below the tree the longest of these words ends, when slanted."""
        return 7 + max(text_width(token, SMALLEST) for token in tokens) * sin(radians(slant))


def children_of(n: int, spans: Iterable[Span]) -> dict[Span, list[Span]]:
    """The children of each node of two or more words, lowest nodes first. The root need not be in `spans`."""
    tops, children = {(i, i + 1) for i in range(n)}, {}  # still without a parent
    for i, j in sorted({*map(tuple, spans), (0, n)} - tops, key=lambda span: (span[1] - span[0], span)):
        own = children[i, j] = sorted(span for span in tops if i <= span[0] and span[1] <= j)
        if not own or (own[0][0], own[-1][1]) != (i, j):
            raise InputError(f"the span {(i, j)} crosses another, or is not within the {n} words")
        tops = tops.difference(own) | {(i, j)}
    return children


def levels(n: int, spans: Iterable[Span]) -> dict[Span, int]:
    """How high each node stands over the words."""
    heights = {(i, i + 1): 0 for i in range(n)}
    for span, children in children_of(n, spans).items():
        heights[span] = 1 + max(heights[child] for child in children)
    return heights
