"""Whether a caption's tree is mirrored in its picture: how often a phrase's box lies within its parent's."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cliora.boxes import area, merge
from cliora.evaluation.metrics import paired
from cliora.structure import Parse, Span

if TYPE_CHECKING:
    from cliora.corpus import Caption

_INSIDE = 0.9  # of a box's area


def parent_phrases(phrases: Sequence[Span], tree: Sequence[Span]) -> list[tuple[int, int]]:
    """The indices (phrase, parent) of every phrase that has a parent.

    The parent is the first phrase of the lowest node that holds both the phrase and an earlier one. In
    "(a man (in (a hat)))" that of "a hat" is "a man", which stands for the whole node.
    """
    order, pairs = sorted(range(len(phrases)), key=phrases.__getitem__), []
    upwards = sorted(tree, key=lambda span: span[1] - span[0])
    held = [[k for k in order if i <= phrases[k][0] and phrases[k][1] <= j] for i, j in upwards]
    for k in order:
        if (parent := next((own[0] for own in held if k in own[1:]), None)) is not None:
            pairs.append((k, parent))
    return pairs


def lies_within(boxes: ArrayLike) -> np.ndarray:
    """[m, m]: whether box a of `boxes` [m, 4] lies within box b, and b not within a. So equal boxes do not nest."""
    a = np.asarray(boxes, np.float64)[:, None]
    b = a.swapaxes(0, 1)
    shared = area(np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1))
    inside = (shared >= _INSIDE * area(a)) & (shared > 0)
    return inside & ~inside.T


def nesting_scores(captions: Sequence["Caption"], parses: Sequence[Parse]) -> dict[str, float]:
    """The percentage of the boxed phrases with a parent in the parse's tree whose box lies within that parent's.

    ``nesting`` is for the parses' boxes, and ``nesting_reference`` for the reference boxes of the same pairs. Each
    has a ``…_shuffled`` control: its mean over all ways to deal a caption's boxes out to its phrases.
    """
    outcomes: dict[str, list[float]] = defaultdict(list)
    for caption, parse in paired(captions, parses):
        references = {phrase.span: phrase.boxes for phrase in caption.phrases}
        if parse.boxes is None or not (pairs := parent_phrases(list(references), parse.spans)):
            continue
        found, merged = np.array([*map(parse.ground, references)]), np.array([*map(merge, references.values())])
        for name, boxes in (("nesting", found), ("nesting_reference", merged)):
            within, m = lies_within(boxes), len(references)
            outcomes[name] += [float(within[pair]) for pair in pairs]
            outcomes[f"{name}_shuffled"] += [within.sum() / (m * (m - 1))] * len(pairs)
    return {name: 100 * fmean(own) for name, own in outcomes.items()}
