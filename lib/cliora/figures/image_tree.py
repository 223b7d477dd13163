"""The tree over an image, linked to its caption's tree."""

from collections.abc import Mapping, Sequence
from math import inf
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from cliora.boxes import iou
from cliora.corpus import Caption, Picture
from cliora.errors import InputError
from cliora.figures.cases import Panel, draw_panels
from cliora.figures.marks import marks_of
from cliora.figures.pictures import scaled
from cliora.figures.style import GREY, PLACED, page
from cliora.regions import ImageTree, Regions
from cliora.structure import Parse, Span

PORTRAIT_PATCHES = Path(__file__).with_name("portrait_patches.npy")
_TILE, _LINKS = 46, 22  # points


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
    marks, own = marks_of(caption, parse, phrases), tree.nodes[tree.nodes >= 0].tolist()
    candidates = [*own, *range(2 * len(tree.merges) + 1)]  # several nodes may have one box, and regions come first
    boxes = tree.boxes()[candidates] * (frame * 2)
    linked = [candidates[iou(boxes, np.array(mark.box)).argmax()] for mark in marks]

    starts = {node: mark.span[0] for node, mark in zip(linked, marks, strict=True)}
    (order, children), across = _pruned(tree, {*linked, *own[:count]}, starts), 72 * (width or page().text)
    step = min(across / len(order), 1.5 * _TILE)
    (wide, tall), tops = scaled(picture, step - 4, _TILE), dict[int, tuple[float, float]]()
    for node in sorted(order):  # lowest first
        x = across + step * (order.index(node) + 0.5 - len(order))
        tops[node] = x, max((tops[child][1] + tall / 2 + 5 for child in children[node]), default=_LINKS)

    panel, lower = Panel(caption, parse, picture, phrases=phrases), tops[max(order)][1] + tall + 3
    _, words, below = (figure := draw_panels(plt.figure(layout=PLACED), [panel], width, spare=lower)).axes
    pixels, masks = np.asarray(image.resize((16 * tree.side,) * 2)) / 255, tree.masks()
    faded = 0.86 + 0.14 * pixels.mean(-1, keepdims=True)
    for node, (x, y) in tops.items():  # a tile for each: the picture, faded outside the node's patches
        tile = np.where(np.kron(masks[node], np.ones((16, 16)))[..., None], pixels, faded)
        below.imshow(tile, extent=(x - wide / 2, x + wide / 2, y + tall, y), zorder=2)
        below.add_patch(Rectangle((x - wide / 2, y), wide, tall, fill=False, color=GREY, lw=0.4, zorder=2))
        for child_x, child_y in map(tops.__getitem__, children[node]):
            below.plot([x, child_x, child_x], [y + tall / 2, y + tall / 2, child_y + tall], GREY, lw=0.7, zorder=1)
    below.set(xlim=(0, across), ylim=(lower, 0), aspect="auto")
    below.set_axis_off()
    for k, (mark, node, plate) in enumerate(zip(marks, linked, words.patches, strict=True)):
        (x, y), inset = tops[node], 1.5 * linked[:k].count(node)  # the frames of one node's phrases stand apart
        outline = (x - wide / 2 + inset, y + inset), wide - 2 * inset, tall - 2 * inset
        below.add_patch(Rectangle(*outline, fill=False, color=mark.colour, lw=1.3, clip_on=False, zorder=4))
        start, end = plate.get_window_extent().transformed(below.transData.inverted()), x + 3 * inset
        line = [start.intervalx.mean(), end, end], [start.ymax, _LINKS - 5, y]
        below.plot(*line, color=mark.colour, lw=1.3, clip_on=False, zorder=3)
    figure.set_label("The caption's tree, and the image's with its root at the bottom. Lines join phrases to nodes.")
    return figure


def portrait_patches() -> np.ndarray:
    """A recording of ``PatchExtractor().encode`` on `portrait`, which spares the download of the encoder."""
    return np.load(PORTRAIT_PATCHES)


def _pruned(tree: ImageTree, wanted: set[int], starts: Mapping[int, int]) -> tuple[list[int], dict[int, list[int]]]:
    """The `wanted` nodes, those where their branches meet and the root: from left to right, and each one's children.

    Of two branches, the left is the one whose linked phrase `starts` first.
    """
    pairs = [[]] * (len(tree.merges) + 1) + tree.merges.tolist()  # each node's children, which come before it
    rows, children = list[list[int]](), {}  # a row has the nodes that are kept, at and under one node
    for node, pair in enumerate(pairs):
        branches = sorted(filter(None, (rows[k] for k in pair)), key=lambda row: min(starts.get(k, inf) for k in row))
        left, right = [[], [], *branches][-2:]
        if kept := node in wanted or left or node == len(pairs) - 1:
            children[node] = [max(branch) for branch in branches]
        rows.append([*left, node, *right] if kept else right)
    return rows[-1], children
