"""The tree over an image, linked to its caption's tree."""

from collections.abc import Mapping, Sequence
from itertools import chain, combinations
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from cliora.boxes import iou
from cliora.corpus import Caption, Picture
from cliora.errors import InputError
from cliora.figures.marks import marks_of
from cliora.figures.pictures import scaled
from cliora.figures.style import GREY, PLACED, axes_at, page
from cliora.figures.trees import LEVEL, Leaves, draw_parse, levels
from cliora.regions import ImageTree, Regions
from cliora.structure import Parse, Span

PORTRAIT_PATCHES = Path(__file__).with_name("portrait_patches.npy")
_TILE, _GAP, _LINKS = 46, 7, 26  # points


def linked_trees(
    caption: Caption,
    parse: Parse,
    picture: Picture | Image.Image,
    regions: Regions,
    *,
    phrases: Sequence[Span] | None = None,
    count: int = 4,
    width: float | None = None,
) -> Figure:
    """The caption's tree over the image's, which stands on its root. A line joins each phrase to its node.

    A phrase's node is the one whose box overlaps the phrase's most. Beside those, only the first `count` regions
    are drawn, with the nodes where their branches meet.

    Args:
        regions: the picture's, from an extractor that builds a tree.
        phrases: the spans to link; by default the caption's boxed phrases, or else the likely ones.
        width: in inches; by default that of the page's text.
    """
    if (tree := regions.tree) is None or parse.boxes is None:
        raise InputError("linked trees need a parse with boxes, and regions with a tree, as from regions = 'patches'")
    image = picture.open() if isinstance(picture, Picture) else picture.convert("RGB")
    frame = (picture.size if isinstance(picture, Picture) else None) or image.size
    tokens, marks, own = caption.tokens, marks_of(caption, parse, phrases), tree.nodes[tree.nodes >= 0].tolist()
    candidates = [*own, *range(2 * len(tree.merges) + 1)]  # several nodes may have one box, and regions come first
    boxes = tree.boxes()[candidates] * (frame * 2)
    linked = [candidates[iou(boxes, np.array(mark.box)).argmax()] for mark in marks]

    shown = scaled(picture, min(120, 24 * (width or page().text)), 100)
    left, room = shown[0] + _GAP, 72 * (width or page().text) - shown[0] - _GAP
    leaves, highest = Leaves.of(tokens, room), max(levels(len(tokens), parse.spans).values()) + 0.5
    starts = [left + (leaves.edges[mark.span[0]] + leaves.edges[mark.span[1]]) / 2 for mark in marks]
    children = _pruned(tree, [*linked, *own[:count]])
    places, across = _places(children, dict(zip(linked, starts, strict=True))), left + leaves.width
    step = min(across / len(places), 1.5 * _TILE)
    wide, tall = scaled(picture, step - 4, _TILE)
    margin = min(left + (leaves.width - len(places) * step) / 2, across - len(places) * step)
    tops = {node: (margin + (x + 0.5) * step, y * (tall / 2 + 5)) for node, (x, y) in places.items()}
    upper, lower = max(shown[1], 0.7 * LEVEL * highest + leaves.depth), max(y for _, y in tops.values()) + tall

    figure = plt.figure(figsize=(across / 72, (upper + _LINKS + lower) / 72), layout=PLACED)
    words, below = axes_at(figure, left, 0, leaves.width, upper), axes_at(figure, 0, upper, across, _LINKS + lower)
    draw_parse(axes_at(figure, 0, 0, *shown), words, caption, parse, picture, phrases=phrases, width=room / 72)
    words.set_ylim(-highest * leaves.depth / (upper - leaves.depth), highest)
    pixels, masks = np.asarray(image.resize((16 * tree.side,) * 2)) / 255, tree.masks()
    faded = 0.86 + 0.14 * pixels.mean(-1, keepdims=True)
    for node, (x, y) in tops.items():  # a tile for each: the picture, faded outside the node's patches
        tile = np.where(np.kron(masks[node], np.ones((16, 16)))[..., None], pixels, faded)
        below.imshow(tile, extent=(x - wide / 2, x + wide / 2, y + tall, y), zorder=2)
        below.add_patch(Rectangle((x - wide / 2, y), wide, tall, fill=False, color=GREY, lw=0.4, zorder=2))
        for child_x, child_y in map(tops.__getitem__, children[node]):
            below.plot([x, child_x, child_x], [y + tall / 2, y + tall / 2, child_y + tall], GREY, lw=0.7, zorder=1)
    for k, (mark, node, start) in enumerate(zip(marks, linked, starts, strict=True)):
        (x, y), earlier = tops[node], linked[:k].count(node)  # the frames and lines of one node's phrases stand apart
        inset, end = 1.5 * earlier, x + 4 * (earlier - (linked.count(node) - 1) / 2)
        outline = (x - wide / 2 + inset, y + inset), wide - 2 * inset, tall - 2 * inset
        below.add_patch(Rectangle(*outline, fill=False, color=mark.colour, lw=1.3, clip_on=False, zorder=4))
        below.plot([start, end, end], [1 - _LINKS, -5, y], color=mark.colour, lw=1.3, clip_on=False, zorder=3)
    below.set(xlim=(0, across), ylim=(lower, -_LINKS), aspect="auto")
    below.set_axis_off()
    figure.set_label("The caption's tree, and the image's with its root at the bottom. Lines join phrases to nodes.")
    return figure


def portrait_patches() -> np.ndarray:
    """A recording of ``PatchExtractor().encode`` on `portrait`, which spares the download of the encoder."""
    return np.load(PORTRAIT_PATCHES)


def _pruned(tree: ImageTree, wanted: Sequence[int]) -> dict[int, list[int]]:
    """The children of each node, in the tree of the `wanted` nodes, their lowest common ancestors and the root."""
    parents = tree.parents().tolist()

    def lineage(node: int) -> list[int]:
        return [node, *lineage(parents[node])] if node >= 0 else []

    meetings = (min(set(lineage(a)) & set(lineage(b))) for a, b in combinations(wanted, 2))
    children: dict[int, list[int]] = {node: [] for node in sorted({*wanted, *meetings, len(parents) - 1})}
    for node in list(children)[:-1]:
        children[next(above for above in lineage(node)[1:] if above in children)].append(node)
    return children


def _places(children: Mapping[int, list[int]], linked: Mapping[int, float]) -> dict[int, tuple[int, int]]:
    """Each node's own column, and its height. Branches are ordered by where their `linked` phrases stand."""
    pulls: dict[int, list[float]] = {}
    rows: dict[int, list[int]] = {}
    heights: dict[int, int] = {}
    for node, own in children.items():  # lowest first
        pulls[node] = [*(x for child in own for x in pulls[child]), *([linked[node]] if node in linked else [])]
        first, *rest = [rows[child] for child in sorted(own, key=lambda child: fmean(pulls[child] or [0]))] or [[]]
        rows[node] = [*first, node, *chain(*rest)] if rest else [node, *first]
        heights[node] = 1 + max((heights[child] for child in own), default=-1)
    return {node: (column, heights[node]) for column, node in enumerate(rows[max(children)])}
