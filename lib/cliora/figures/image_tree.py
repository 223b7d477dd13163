"""The tree over an image, linked to its caption's tree."""

from collections.abc import Mapping, Sequence
from itertools import chain, combinations
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from cliora.boxes import iou
from cliora.corpus import Caption, Picture
from cliora.errors import InputError
from cliora.figures.marks import marks_of
from cliora.figures.style import GREY, PLACED, page
from cliora.figures.tree_layout import LEVEL, Leaves, levels
from cliora.figures.trees import draw_parse
from cliora.regions import ImageTree, Regions
from cliora.structure import Parse, Span

PORTRAIT_PATCHES = Path(__file__).with_name("portrait_patches.npy")
# In points.
_TILE, _GAP, _PICTURE, _LINKS = 46, 7, (120, 100), 26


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

    across = 72 * (width or page().text)
    shown = [side * min(_PICTURE[0] / frame[0], _PICTURE[1] / frame[1], across / 3 / frame[0]) for side in frame]
    leaves, highest = Leaves.of(tokens, across - shown[0] - _GAP), levels(len(tokens), parse.spans)[0, len(tokens)]
    left, across = shown[0] + _GAP, shown[0] + _GAP + leaves.width
    starts = [(leaves.edges[mark.span[0]] + leaves.edges[mark.span[1]]) / 2 for mark in marks]
    children = _pruned(tree, [*linked, *own[:count]])
    places = _places(children, {node: left + x for node, x in zip(linked, starts, strict=True)})
    columns, rows = len(places), max(height for _, height in places.values())
    step = min(across / columns, 1.5 * _TILE)
    tile = np.array(frame) * min((step - 4) / frame[0], _TILE / frame[1])
    pitch = tile[1] / 2 + 5
    upper, lower = max(shown[1], LEVEL * 0.7 * highest + leaves.depth), rows * pitch + tile[1]
    total = upper + _LINKS + lower
    figure = plt.figure(figsize=(across / 72, total / 72), layout=PLACED)

    def axes_at(x: float, y: float, right: float, down: float) -> Axes:
        return figure.add_axes((x / across, 1 - (y + down) / total, right / across, down / total))

    words, below = axes_at(left, 0, leaves.width, upper), axes_at(0, upper, across, _LINKS + lower)
    options = {"phrases": phrases, "width": (leaves.width + 1e-6) / 72}
    draw_parse(axes_at(0, 0, *shown), words, caption, parse, picture, **options)  # type: ignore[arg-type]
    words.set_ylim(-(highest + 0.5) * leaves.depth / (upper - leaves.depth), highest + 0.5)
    margin = min(left + (leaves.width - columns * step) / 2, across - columns * step)
    tops = {node: (margin + (x + 0.5) * step, y * pitch) for node, (x, y) in places.items()}
    _draw_nodes(below, image, tree, children, tops, tile)
    below.set(xlim=(0, across), ylim=(lower, -_LINKS), aspect="auto")
    for k, (mark, node, start) in enumerate(zip(marks, linked, starts, strict=True)):
        (x, y), earlier = tops[node], linked[:k].count(node)
        inset, end = 1.5 * earlier, x + 4 * (earlier - (linked.count(node) - 1) / 2)
        corner = x - tile[0] / 2 + inset, y + inset
        style: dict[str, Any] = {"color": mark.colour, "lw": 1.3, "clip_on": False}
        below.add_patch(Rectangle(corner, *(tile - 2 * inset), fill=False, zorder=4, **style))
        below.plot([left + start, end, end], [1 - _LINKS, -5, y], zorder=3, **style)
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


def _draw_nodes(
    axes: Axes,
    image: Image.Image,
    tree: ImageTree,
    children: Mapping[int, list[int]],
    tops: Mapping[int, tuple[float, float]],
    tile: np.ndarray,
) -> None:
    """A tile under each of `tops`: the picture, faded outside the node's patches."""
    size, masks, (across, down) = (16 * tree.side,) * 2, tree.masks(), tile
    pixels = np.asarray(image.resize(size), np.float32) / 255
    for node, (x, y) in tops.items():
        mask = np.kron(masks[node], np.ones((16, 16)))[..., None]
        faded = mask * pixels + (1 - mask) * (0.86 + 0.14 * pixels.mean(-1, keepdims=True))
        axes.imshow(faded.clip(0, 1), extent=(x - across / 2, x + across / 2, y + down, y), zorder=2)
        axes.add_patch(Rectangle((x - across / 2, y), across, down, fill=False, color=GREY, lw=0.4, zorder=2))
        for child_x, child_y in map(tops.__getitem__, children[node]):
            axes.plot([x, child_x, child_x], [y + down / 2, y + down / 2, child_y + down], "#707070", lw=0.7, zorder=1)
    axes.set_axis_off()
