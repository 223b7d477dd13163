"""What the geometry has learned of each word."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.figure import Figure

from cliora.figures.style import fonts, page
from cliora.models.geometry import DIRECTIONS, DISTANCES, Geometry


def draw_layouts(geometry: Geometry, words: Sequence[str], count: int = 7) -> Figure:
    """For the `count` words that say most of the layout: where the second thing is expected, seen from the first."""
    expected = geometry.expected(torch.arange(len(geometry.refers))).detach().cpu()  # [V, BINS]
    chosen = torch.special.entr(expected).sum(1).argsort()[:count].tolist()
    size = page().text, 1.3 * page().text / (count + 1)
    figure, panels = plt.subplots(1, len(chosen), figsize=size, subplot_kw={"projection": "polar"}, squeeze=False)
    angles = (np.arange(DIRECTIONS + 1) - 0.5) * 2 * np.pi / DIRECTIONS
    for axes, word in zip(panels[0], chosen, strict=True):
        shares = expected[word].view(DISTANCES, DIRECTIONS)
        axes.grid(False)
        mesh = axes.pcolormesh(angles, range(DISTANCES + 1), shares, cmap="Blues", vmin=0, vmax=expected.max().item())
        axes.set(theta_direction=-1, xticks=[], yticks=[])  # y grows downwards, as in the picture
        axes.set_title(words[word], family=fonts(), parse_math=False)
    figure.colorbar(mesh, ax=panels[0], shrink=0.7, aspect=10, label="Probability")
    return figure
