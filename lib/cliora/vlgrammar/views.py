"""Objects: their part images, and their two trees."""

from collections.abc import Sequence
from string import ascii_uppercase

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cliora.figures.style import GREY, PALETTE, PLACED, SMALL, page
from cliora.figures.trees import draw_tree
from cliora.structure import Parse, Span
from cliora.vlgrammar.partit import PartObject

_SIDE, _INK, _LEAF_INCHES = 192, 40, 0.4  # a pixel darker than `_INK` belongs to a part


def part_tiles(thing: PartObject) -> np.ndarray:
    """[parts, side, side, 3] in [0, 1]: each part in colour, in its place on the pale object, without the margins."""
    pixels = thing.pixels(_SIDE)
    places = np.nonzero(pixels.max(0) > _INK)
    if len(places[0]):  # enlarge the smallest square that holds them all, to fill the frame
        reach = np.linspace(-0.53, 0.53, _SIDE) * max(np.ptp(axis) for axis in places)
        rows, columns = (((axis.min() + axis.max()) / 2 + reach).round().astype(int) for axis in places)
        pixels = pixels.take(rows, 1, mode="clip").take(columns, 2, mode="clip")
    pixels = pixels[..., None] / 255
    pale = 1 - 0.2 * pixels.max(0)
    coloured = np.array(to_rgb(PALETTE[3])) * np.minimum(1.6 - 0.8 * pixels, 1)
    return np.where(pixels > 2 * _INK / 255, coloured, pale)


def _strip(axes: Axes, images: np.ndarray, slots: int) -> None:
    for k, image in enumerate(images):
        axes.imshow(image, cmap="Greys", vmin=0, vmax=255, extent=(k + 0.04, k + 0.96, 0.04, 0.96))
        axes.add_patch(Rectangle((k + 0.02, 0.02), 0.96, 0.96, fill=False, edgecolor=GREY, linewidth=0.4))
    axes.set(xlim=(0, slots), ylim=(0, 1))
    axes.set_axis_off()


def draw_parts(rows: Sequence[np.ndarray], labels: Sequence[str]) -> Figure:
    """Rows of inverted part images [parts, side, side], or of `part_tiles`, each under its label."""
    widest = max(map(len, rows))
    columns = min(max(10 // widest, 1), len(rows))
    lines = -(-len(rows) // columns)
    size = 0.66 * widest * columns + 0.1, 0.86 * lines
    figure, panels = plt.subplots(lines, columns, figsize=size, squeeze=False)
    for axes in panels.flat:
        axes.set_axis_off()
    for axes, images, label in zip(panels.flat[: len(rows)], rows, labels, strict=True):
        _strip(axes, images, widest)
        axes.set_title(label, loc="left", size=SMALL, pad=2, parse_math=False)
    return figure


def draw_object(
    thing: PartObject, parts: Parse, words: Parse, links: Sequence[tuple[Span, Span]] = (), *, width: float = 0
) -> Figure:
    """The tree over the part images, above the tree over the words. A letter marks the two nodes of each link.

    `width` is in inches; by default the page's, unless the parts need more.
    """
    tiles = part_tiles(thing)
    width = max(width or page().text, min(_LEAF_INCHES * len(tiles), 12))
    heights = 1.15, min(width / len(tiles), 0.9), 0.1, 1.5
    figure = plt.figure(figsize=(width, sum(heights)), layout=PLACED)
    grid = figure.add_gridspec(4, left=0, right=1, bottom=0, top=1, hspace=0, height_ratios=heights)
    upper, strip, lower = (figure.add_subplot(grid[k]) for k in (0, 1, 3))
    _strip(strip, tiles, len(tiles))
    sides = (upper, [""] * len(tiles), parts), (lower, thing.words.tokens, words)
    for side, (axes, tokens, parse) in enumerate(sides):
        linked = [link[side] for link in links]
        labels, colours = dict(zip(linked, ascii_uppercase, strict=False)), dict(zip(linked, PALETTE, strict=False))
        draw_tree(axes, tokens, parse.spans, labels=labels, colours=colours, width=width)
    margin = (width / (heights[1] * len(tiles)) - 1) / 2 * upper.get_xlim()[1]  # few parts do not fill the width
    upper.set(xlim=(-margin, upper.get_xlim()[1] + margin), ylim=(0, upper.get_ylim()[1]))
    lower.set_ylim(bottom=-0.3 * lower.get_ylim()[1])
    return figure
