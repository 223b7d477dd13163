"""Spans, boxes and parses: the vocabulary that every stage shares.

A span ``(i, j)`` is half-open: it covers words i to j − 1. A box is ``(x1, y1, x2, y2)`` in 0-based pixels.
"""

from dataclasses import dataclass

Span = tuple[int, int]
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Parse:
    """One caption's binary tree and, from a system that grounds, its boxes.

    Attributes:
        spans: all 2n − 1 nodes, root and leaves included, each parent before its children.
        boxes: the box of each node, parallel to `spans`.
        word_boxes: each word's best region.
        word_scores: how well each word matches that region.
    """

    spans: tuple[Span, ...]
    boxes: tuple[Box, ...] | None = None
    word_boxes: tuple[Box, ...] | None = None
    word_scores: tuple[float, ...] | None = None

    def ground(self, span: Span) -> Box:
        """The box of a given phrase, in the tree or not: that of its highest-scoring word (Eq. 7)."""
        if self.word_boxes is None or self.word_scores is None:
            raise ValueError("this parse was made without an image, so it has no boxes")
        return self.word_boxes[max(range(*span), key=self.word_scores.__getitem__)]
