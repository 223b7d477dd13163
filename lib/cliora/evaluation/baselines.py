"""The floors and the ceilings that a score should be read between."""

from collections.abc import Callable, Sequence
from functools import cache
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from cliora.boxes import area
from cliora.errors import unknown_name
from cliora.evaluation.metrics import f1_scores, hits, reference_spans
from cliora.structure import Parse, tree_from_merges

if TYPE_CHECKING:
    from cliora.corpus import Caption
    from cliora.regions import RegionStore

TRIVIAL_TREES = ("left", "right", "random")


def trivial_parses(captions: Sequence["Caption"], kind: str, seed: int = 0) -> list[Parse]:
    """``left``- or ``right``-branching trees, or ``random`` ones, which join random neighbours bottom-up."""
    if kind not in TRIVIAL_TREES:
        raise unknown_name("baseline", kind, TRIVIAL_TREES)
    rng, lengths = Random(seed), [len(caption.tokens) for caption in captions]

    def tree(n: int) -> Parse:
        choices = range(n - 1, 0, -1)  # how many pairs there are to choose from
        positions = [rng.randrange(pairs) if kind == "random" else (pairs - 1) * (kind == "right") for pairs in choices]
        return Parse(tree_from_merges(positions) if n else ())

    return list(map(tree if kind == "random" else cache(tree), lengths))


def largest_box(captions: Sequence["Caption"], regions: "RegionStore") -> dict[str, float]:
    """The grounding accuracy of always answering with the image's largest region."""
    return _accuracy_among(captions, lambda image: regions[image].boxes[[area(regions[image].boxes).argmax()]])


def ceilings(captions: Sequence["Caption"], regions: "RegionStore | None" = None) -> dict[str, float]:
    """The F1 of the best binary trees and, with `regions`, the accuracy of each phrase's best region.

    A binary tree can hold every reference span, but must have n − 2 spans where the reference has fewer.
    """
    sizes = [(len(reference_spans(c)), max(len(c.tokens) - 2, 0)) for c in captions if c.tree is not None]
    scores = f1_scores([(spans, binary, spans) for spans, binary in sizes]) if sizes else {}
    return scores if regions is None else scores | _accuracy_among(captions, lambda image: regions[image].boxes)


def _accuracy_among(captions: Sequence["Caption"], boxes_of: Callable[[str], np.ndarray]) -> dict[str, float]:
    """How many of the phrases, if there are any, one of their image's boxes [m, 4] grounds."""
    boxed = [(caption.phrases, boxes_of(caption.image)) for caption in captions if caption.phrases and caption.image]
    covered = [bool(hits(boxes, phrase).any()) for phrases, boxes in boxed for phrase in phrases]
    return {"grounding_accuracy": 100 * fmean(covered)} if covered else {}
