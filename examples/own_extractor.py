"""New regions: the cells of a grid, each described by its colours. No detector has a say.

cliora run ablations -p ablations "" -p systems examples/own_extractor.py
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from cliora.regions import Regions
from cliora.systems import SYSTEMS


class Grid:
    def __init__(self, side: int) -> None:
        self.side = side
        self.name = f"colour-grid-{side}"  # two extractors of one name must give the same features

    def __call__(self, images: Sequence[Image.Image], count: int) -> list[Regions]:
        """Up to `count` regions of each image, with boxes as fractions of its width and height."""
        cells = [(x, y, x + 1, y + 1) for y in range(self.side) for x in range(self.side)][:count]
        found = []
        for image in images:
            small = image.resize((4 * self.side, 4 * self.side))
            features = [np.asarray(small.crop((4 * x, 4 * y, 4 * x + 4, 4 * y + 4))).ravel() for x, y, _, _ in cells]
            found.append(Regions(np.array(cells) / self.side, np.array(features, np.float32) / 128 - 1))
        return found


grid = SYSTEMS["cliora"].vary("grid", extractor=Grid(4))
