"""What the explorer shows of one system: its tree, its boxes, and where one node looks."""

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from cliora.corpus import Picture
from cliora.figures.pictures import draw_boxes
from cliora.figures.style import WRONG
from cliora.structure import Box

_GRID = 128


def draw_attention(
    axes: Axes, picture: Picture | Image.Image, boxes: np.ndarray, weights: list[float], box: Box
) -> None:
    """The picture, dark except where `weights` [M] fall on `boxes` [M, 4], with the `box` that was chosen."""
    draw_boxes(axes, picture, [box], colours=[WRONG])
    (_, width), (height, _) = axes.get_xlim(), axes.get_ylim()
    x, y = ((np.arange(_GRID) + 0.5) * side / _GRID for side in (width, height))
    across, down = ((boxes[:, [k]] <= at) & (at <= boxes[:, [k + 2]]) for k, at in enumerate((x, y)))
    light = np.einsum("m,my,mx->yx", np.array(weights), down, across)
    shade = np.zeros((_GRID, _GRID, 4))
    shade[..., 3] = 0.8 * (1 - light / max(light.max(), 1e-9))
    axes.imshow(shade, extent=(0, width, height, 0), interpolation="nearest")
