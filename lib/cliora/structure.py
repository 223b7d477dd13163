"""Spans, boxes and parses: the vocabulary that every stage shares.

A span ``(i, j)`` is half-open: it covers words i to j − 1. A box is ``(x1, y1, x2, y2)`` in 0-based pixels.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

Span = tuple[int, int]
Tree = tuple[Span, ...]  # all 2n − 1 nodes, each parent before its children
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Parse:
    """One caption's binary tree and, from a system that grounds, its boxes.

    Attributes:
        spans: all 2n − 1 nodes, root and leaves included, each parent before its children. Empty from a system
            that only grounds.
        boxes: the box of each node, parallel to `spans`.
        word_boxes: each word's best region.
        word_scores: how well each word matches that region.
        phrase_boxes: the box of every span, in the tree or not, from a system that does not follow Eq. 7.
        unknown: the positions of the words that the model read as ``<unk>``.
    """

    spans: tuple[Span, ...]
    boxes: tuple[Box, ...] | None = None
    word_boxes: tuple[Box, ...] | None = None
    word_scores: tuple[float, ...] | None = None
    phrase_boxes: Mapping[Span, Box] | None = field(default=None, repr=False, hash=False)
    unknown: tuple[int, ...] = field(default=(), repr=False, compare=False)

    def unknown_words(self, tokens: Sequence[str]) -> tuple[str, ...]:
        """In order, each once."""
        return tuple(dict.fromkeys(tokens[k] for k in self.unknown))

    def is_guess(self, span: Span) -> bool:
        """Whether the phrase's box was chosen without knowing all its words. Any may be the one that names a thing."""
        return bool(self.boxes or self.phrase_boxes) and any(span[0] <= k < span[1] for k in self.unknown)

    def ground(self, span: Span) -> Box:
        """The box of a given phrase, in the tree or not: by default that of its highest-scoring word (Eq. 7)."""
        if self.phrase_boxes is not None:
            return self.phrase_boxes[span]
        if self.word_boxes is not None and self.word_scores is not None:
            return self.word_boxes[max(range(*span), key=self.word_scores.__getitem__)]
        if self.boxes is None or not (box := box_by_nodes(span, dict(zip(self.spans, self.boxes, strict=True)))):
            raise ValueError("this parse was made without an image, so it has no boxes")
        return box

    def grounded_by(self, other: Self) -> Self:
        """This tree with another system's boxes."""
        return replace(other, spans=self.spans, boxes=tuple(map(other.ground, self.spans)))

    def mirrored(self, n: int) -> Self:
        """This parse, for its caption of `n` words read backwards."""
        spans = top_down((n - j, n - i) for i, j in self.spans)
        boxes = self.boxes and tuple(self.boxes[self.spans.index((n - j, n - i))] for i, j in spans)
        phrases = self.phrase_boxes and {(n - j, n - i): box for (i, j), box in self.phrase_boxes.items()}
        words, scores = self.word_boxes and self.word_boxes[::-1], self.word_scores and self.word_scores[::-1]
        return type(self)(spans, boxes, words, scores, phrases, tuple(n - 1 - k for k in reversed(self.unknown)))

    def with_boxes(self, move: Callable[[Box], Box]) -> Self:
        """This parse with `move` applied to every box."""
        nodes, words = (boxes and tuple(map(move, boxes)) for boxes in (self.boxes, self.word_boxes))
        phrases = self.phrase_boxes and {span: move(box) for span, box in self.phrase_boxes.items()}
        return replace(self, boxes=nodes, word_boxes=words, phrase_boxes=phrases)


def box_by_nodes(span: Span, nodes: Mapping[Span, Box]) -> Box | None:
    """The box of a phrase where only nodes have boxes: its own node's or, if it is no node, its last word's."""
    return nodes.get(span) or nodes.get((span[1] - 1, span[1]))


def top_down(spans: Iterable[Span]) -> tuple[Span, ...]:
    """A tree's distinct spans in the order of `Parse`: parents first, left to right."""
    return tuple(sorted(set(spans), key=lambda span: (span[0], -span[1])))


def tree_from_merges(positions: list[int]) -> tuple[Span, ...]:
    """The tree that comes of joining the item at each of `positions` to the next, until one is left."""
    items = [(i, i + 1) for i in range(len(positions) + 1)]
    spans = list(items)
    for k in positions:
        items[k : k + 2] = [(items[k][0], items[k + 1][1])]
        spans.append(items[k])
    return top_down(spans)
