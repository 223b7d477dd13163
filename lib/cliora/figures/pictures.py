"""Pictures with boxes on them."""

import textwrap
from collections.abc import Sequence
from itertools import cycle

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from cliora.boxes import merge
from cliora.corpus import Caption, Corpus, Picture
from cliora.figures.style import PALETTE
from cliora.structure import Box


def draw_boxes(
    axes: Axes,
    picture: Picture | Image.Image,
    boxes: Sequence[Box],
    labels: Sequence[str] = (),
    colours: Sequence[str] = PALETTE,
) -> None:
    """The picture in the frame of its boxes, and the boxes. A picture whose file is absent is left blank."""
    if isinstance(picture, Picture):
        image, size = picture.open() if picture.path.is_file() else None, picture.size
    else:
        image, size = picture.copy(), None
    reach = max((box[2] for box in boxes), default=0) or 1, max((box[3] for box in boxes), default=0) or 1
    width, height = size or (image.size if image else reach)
    if image:
        image.thumbnail((800, 800))
        axes.imshow(image, extent=(0, width, height, 0))
    for index, ((x1, y1, x2, y2), colour) in enumerate(zip(boxes, cycle(colours))):
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour, linewidth=1.8))
        if index < len(labels):
            tag = {"facecolor": colour, "edgecolor": "none", "pad": 1}
            side = "right" if x1 > width / 2 else "left"
            axes.text(
                x2 if side == "right" else x1, y1, labels[index],
                ha=side, va="bottom", size=6.5, color="white", bbox=tag, parse_math=False,
            )  # fmt: skip
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    axes.set_axis_off()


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
