"""Pictures with boxes on them."""

import textwrap
from collections.abc import Sequence
from itertools import chain, cycle, repeat

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from cliora.boxes import area, iou, merge
from cliora.corpus import Caption, Corpus, Picture
from cliora.figures.style import PALETTE, SMALLEST, fonts, text_width
from cliora.structure import Box

DASHED = (0, (2.5, 1.5))
GUESS = "#707070"  # the colour of a phrase with an unknown word. Its box is dotted, and its label has a question mark
_TAG_HEIGHT, _TAG_PAD = SMALLEST + 2, 1.5


def scaled(picture: Picture | Image.Image, width: float, height: float) -> np.ndarray:
    """The largest size [2] within `width` and `height` that has the picture's shape, or 4:3 if that is unknown."""
    if isinstance(picture, Picture) and not picture.size and picture.path.is_file():
        picture = picture.open()
    size = np.array(picture.size or (4, 3))
    return size * min(width / size[0], height / size[1])


def draw_boxes(
    axes: Axes,
    picture: Picture | Image.Image,
    boxes: Sequence[Box],
    labels: Sequence[str] = (),
    colours: Sequence[str] = PALETTE,
    *,
    references: Sequence[tuple[Box, str, str]] = (),
) -> None:
    """The picture in the frame of its boxes, and the boxes. A picture whose file is absent is left blank.

    Args:
        references: further boxes, each with its label and colour, to draw with a broken line.
    """
    if isinstance(picture, Picture):
        image, size = picture.open() if picture.path.is_file() else None, picture.size
    else:
        image, size = picture.copy(), None
    solid = zip(boxes, chain(labels, repeat("")), cycle(colours))
    entries = [(*entry, False) for entry in solid] + [(*entry, True) for entry in references]
    reach = [max((box[k] for box, *_ in entries), default=0) or 1 for k in (2, 3)]
    width, height = size or (image.size if image else reach)
    if image:
        image.thumbnail((1200, 1200))
        axes.imshow(image, extent=(0, width, height, 0))
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    axes.set_axis_off()
    axes.apply_aspect()
    point = width / (72 * axes.bbox.width / axes.figure.dpi)  # in the picture's pixels
    frame, drawn, tags = np.array([0, 0, width, height]), list[np.ndarray](), list[np.ndarray]()
    for box, label, colour, broken in sorted(entries, key=lambda entry: (entry[3], area(entry[0]))):
        inward = point * np.array([1, 1, -1, -1])
        own = np.clip(box, np.tile((frame + inward)[:2], 2), np.tile((frame + inward)[2:], 2))
        while label and any(abs(own - other).max() < point for other in drawn) and min(own[2:] - own[:2]) > 6 * point:
            own = own + 1.5 * inward  # two phrases with one box: both outlines show
        drawn.append(own)
        line = ":" if colour == GUESS else "solid"
        outline = {"xy": own[:2], "width": own[2] - own[0], "height": own[3] - own[1], "fill": False}
        axes.add_patch(Rectangle(**outline, edgecolor="white", linewidth=1.1 if broken else 2, alpha=0.85))
        axes.add_patch(Rectangle(**outline, ec=colour, lw=1.1 if broken else 1.4, ls=DASHED if broken else line))
        if label:
            label += " ?" if colour == GUESS and not broken else ""
            extent = point * np.array([text_width(label, SMALLEST) + 2 * _TAG_PAD, _TAG_HEIGHT])
            tags.append(_free_place(own, extent, frame, tags, [entry[0] for entry in entries]))
            is_light = broken or np.dot(to_rgb(colour), (0.3, 0.59, 0.11)) > 0.5
            plate = {"facecolor": "white" if broken else colour, "edgecolor": colour, "linewidth": 0.6, "pad": 1}
            x, y = tags[-1][:2] + extent / 2
            tag = axes.text(x, y, label, ha="center", va="center", bbox=plate, in_layout=False)
            tag.set(color="black" if is_light else "white", style="italic" if broken else "normal")
            tag.set(size=SMALLEST, family=fonts(), parse_math=False)


def _free_place(
    box: np.ndarray, extent: np.ndarray, frame: np.ndarray, tags: Sequence[np.ndarray], boxes: Sequence[Box]
) -> np.ndarray:
    """The rectangle [4] for a label: on an edge of its box, in the frame, off other labels and off small boxes."""
    (x1, y1, x2, y2), (width, height) = box, extent
    ends = [(x, y) for y in (y1 - height, y1, y2, y2 - height) for x in (x1, x2 - width)]
    downs = np.linspace(y1, max(y2 - height, y1), 5)
    corners = np.array(ends + [(x, y) for y in downs for x in (x2, x1 - width, x1, x2 - width)])
    corners = np.clip(corners, 0, np.maximum(frame[2:] - extent, 0))
    places = np.hstack([corners, corners + extent])  # [P, 4], in order of preference
    over_tags, over_boxes = (iou(places[:, None], np.reshape(others, (1, -1, 4))).sum(1) for others in (tags, boxes))
    return places[np.argmin(80 * over_tags + over_boxes + 0.02 * np.arange(len(places)))]


def gallery(corpus: Corpus, captions: Sequence[Caption]) -> Figure:
    """A row of captions, each under its picture, with the reference box of each phrase."""
    figure, panels = plt.subplots(1, len(captions), figsize=(2.3 * len(captions), 3), squeeze=False)
    for axes, caption in zip(panels[0], captions, strict=True):
        boxes = [tuple(merge(phrase.boxes)) for phrase in caption.phrases]
        labels = [" ".join(caption.tokens[slice(*phrase.span)]) for phrase in caption.phrases]
        draw_boxes(axes, corpus.pictures[caption.image or ""], boxes, labels)
        text = textwrap.fill(" ".join(caption.tokens), 34)
        axes.text(0.5, -0.04, text, transform=axes.transAxes, ha="center", va="top", size=8, parse_math=False)
    return figure


def draw_attention(axes: Axes, boxes: np.ndarray, weights: Sequence[float], grid: int = 128) -> None:
    """Darken the picture of `draw_boxes`, except where `weights` [M] fall on `boxes` [M, 4]."""
    (_, width), (height, _) = axes.get_xlim(), axes.get_ylim()
    x, y = ((np.arange(grid) + 0.5) * side / grid for side in (width, height))
    across, down = ((boxes[:, [k]] <= at) & (at <= boxes[:, [k + 2]]) for k, at in enumerate((x, y)))
    light = np.einsum("m,my,mx->yx", np.array(weights), down, across)
    shade = np.zeros((grid, grid, 4))
    shade[..., 3] = 0.55 * (1 - light / max(light.max(), 1e-9))
    axes.imshow(shade, extent=(0, width, height, 0), interpolation="nearest")
