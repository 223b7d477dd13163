"""Objects: their part images, and their two trees side by side."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from matplotlib.patches import ConnectionPatch

from cliora.corpus.partit import PartObject
from cliora.figures.style import GREY, PALETTE
from cliora.figures.trees import draw_tree, tree_width
from cliora.structure import Parse, Span

_SIDE, _LEAF_INCHES = 64, 0.42


def draw_parts(rows: Sequence[np.ndarray], labels: Sequence[str]) -> Figure:
    """Rows of inverted part images, each [parts, side, side], under their labels."""
    widest = max(map(len, rows))
    figure, panels = plt.subplots(len(rows), figsize=(max(0.5 * widest, 6), 0.72 * len(rows)), squeeze=False)
    for axes, pixels, label in zip(panels[:, 0], rows, labels, strict=True):
        framed = np.pad(pixels, ((0, 0), (1, 1), (1, 1)), constant_values=30)
        axes.imshow(np.concatenate(list(framed), 1), cmap="Greys", vmin=0, vmax=255, extent=(0, len(pixels), 0, 1))
        axes.set(xlim=(0, max(widest, 12)))
        axes.set_title(label, loc="left", size=8, pad=2, parse_math=False)
        axes.set_axis_off()
    return figure


def draw_object(thing: PartObject, parts: Parse, words: Parse, links: Sequence[tuple[Span, Span]] = ()) -> Figure:
    """The tree over the part images beside the tree over the words. `links` pair a node of each."""
    pixels = thing.pixels(_SIDE)
    widths = 1.2, max(_LEAF_INCHES * len(pixels), 1.2), tree_width(thing.words.tokens)
    figure, (whole, left, right) = plt.subplots(1, 3, figsize=(sum(widths), 2.8), width_ratios=widths)
    whole.imshow(pixels.max(0), cmap="Greys", vmin=0, vmax=255)
    whole.set_axis_off()
    colours = [dict(zip(spans, PALETTE, strict=False)) for spans in zip(*links, strict=True)] or [{}, {}]
    at_parts = draw_tree(left, [""] * len(pixels), parts.spans, colours=colours[0])
    at_words = draw_tree(right, thing.words.tokens, words.spans, colours=colours[1])
    for axes in (left, right):  # both rows of leaves stand at one height, with room for the images
        axes.set_ylim(bottom=-0.22 * axes.get_ylim()[1])
    for k, image in enumerate(pixels):
        leaf = OffsetImage(image, zoom=0.85 * 72 * _LEAF_INCHES / _SIDE, cmap="Greys", norm=plt.Normalize(0, 255))
        frame = {"edgecolor": GREY, "linewidth": 0.5}
        left.add_artist(AnnotationBbox(leaf, at_parts[k, k + 1], box_alignment=(0.5, 1), pad=0, bboxprops=frame))
    for (of_parts, of_words), colour in zip(links, PALETTE, strict=False):
        ends = at_parts[of_parts], at_words[of_words], left.transData, right.transData
        line = ConnectionPatch(*ends, color=colour, linestyle="--", linewidth=1, connectionstyle="arc3,rad=-0.12")
        figure.add_artist(line).set_in_layout(False)
    return figure
