"""What the explorer adds to a parse: its mistakes, and where one node looks."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from cliora.corpus import Caption, Picture
from cliora.evaluation.metrics import reference_spans
from cliora.figures.marks import marks_of
from cliora.figures.pictures import DASHED, draw_boxes
from cliora.figures.style import SMALLEST, WRONG, fonts
from cliora.figures.trees import Leaves, under_tree
from cliora.structure import Box, Parse, Span

_GRID = 128


class Mistake(NamedTuple):
    """A reference constituent that a tree lacks or, with the two boxes, a phrase that is grounded wrongly."""

    span: Span
    box: Box | None = None
    reference: Box | None = None


def find_mistakes(caption: Caption, parse: Parse) -> list[Mistake]:
    """What F1's recall and grounding accuracy count against `parse`, shortest first."""
    found = [Mistake(span) for span in reference_spans(caption) - set(parse.spans)]
    found += [Mistake(mark.span, mark.box, mark.missed) for mark in marks_of(caption, parse) if mark.missed]
    return sorted(found, key=lambda mistake: (mistake.span[1] - mistake.span[0], mistake.span))


def lanes(mistakes: Sequence[Mistake]) -> list[int]:
    """For each mistake, the first line under the words on which its bracket meets no earlier one."""
    chosen: list[int] = []
    for (i, j), *_ in mistakes:
        taken = {lane for ((a, b), *_), lane in zip(mistakes, chosen, strict=False) if a < j and i < b}
        chosen.append(min(set(range(len(taken) + 1)) - taken))
    return chosen


def draw_faults(axes: Axes, caption: Caption, parse: Parse, unknown: Sequence[str], width: float) -> None:
    """Under a tree that is `width` inches wide: a bracket for each missed constituent, and the `unknown` words."""
    leaves = Leaves.of(caption.tokens, 72 * width)
    missed = [mistake for mistake in find_mistakes(caption, parse) if mistake.box is None]
    depths, under = [leaves.depth + 5 + 6 * lane for lane in lanes(missed)], under_tree(axes)  # in points
    style: dict = {
        "color": WRONG,
        "linestyle": DASHED,
        "linewidth": 0.8,
        "marker": 2,
        "markersize": 3,
        "clip_on": False,
    }
    for ((i, j), *_), depth in zip(missed, depths, strict=True):
        axes.plot([leaves.edges[i] + 2, leaves.edges[j] - 2], [-depth, -depth], transform=under, **style)
    notes = {"Dashed": "missed constituents" if missed else "", "Unknown words": ", ".join(unknown)}
    text = "\n".join(textwrap.fill(f"{title}: {note}", int(18 * width)) for title, note in notes.items() if note)
    top = -max(depths, default=leaves.depth) - 4
    axes.text(0, top, text, transform=under, va="top", size=SMALLEST, family=fonts(), parse_math=False)


def draw_attention(
    axes: Axes, picture: Picture | Image.Image, boxes: np.ndarray, weights: list[float], box: Box
) -> None:
    """The picture, dark except where `weights` [M] fall on `boxes` [M, 4], with the `box` that was chosen."""
    draw_boxes(axes, picture, [box], colours=["white"])
    (_, width), (height, _) = axes.get_xlim(), axes.get_ylim()
    x, y = ((np.arange(_GRID) + 0.5) * side / _GRID for side in (width, height))
    across, down = ((boxes[:, [k]] <= at) & (at <= boxes[:, [k + 2]]) for k, at in enumerate((x, y)))
    light = np.einsum("m,my,mx->yx", np.array(weights), down, across)
    shade = np.zeros((_GRID, _GRID, 4))
    shade[..., 3] = 0.8 * (1 - light / max(light.max(), 1e-9))
    axes.imshow(shade, extent=(0, width, height, 0), interpolation="nearest")
