"""An extractor for plain drawings, such as the built-in scenes. It needs no download and sees only pixels."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from PIL import Image

from cliora.regions.store import Regions

_SIDE, _GRID, _HUES = 128, 8, 12
Window = tuple[int, int, int, int]  # half-open: left, top, right, bottom


class BlobExtractor:
    """Proposes each patch that differs from the background, each pair of patches, and the whole picture.

    A region's features are its silhouette on an 8×8 grid, its hues, brightness, stripiness and position.
    """

    name = "blobs-1"

    def __call__(self, images: Sequence[Image.Image], count: int) -> list[Regions]:
        return [self._regions(image.resize((_SIDE, _SIDE)), count) for image in images]

    def _regions(self, image: Image.Image, count: int) -> Regions:
        from scipy import ndimage  # slow to import

        pixels = np.asarray(image, np.float32) / 255
        background = np.median([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]], axis=(0, 1))
        ink = np.abs(pixels - background).max(-1) > 0.15
        patches, _ = ndimage.label(ink, np.ones((3, 3)))
        windows: list[Window] = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(patches)]
        windows = sorted((w for w in windows if _area(w) >= 25), key=_area, reverse=True)[:count]
        pairs = [
            (min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])) for a, b in combinations(windows, 2)
        ]
        windows = list(dict.fromkeys([*windows, (0, 0, _SIDE, _SIDE), *sorted(pairs, key=_area)]))[:count]
        hsv = np.asarray(image.convert("HSV"), np.float32) / 255
        colours = _colours(hsv, ink)
        features = np.stack([_describe(colours, ink, window) for window in windows])
        return Regions(np.array(windows, np.float32) / _SIDE, features.astype(np.float16))


def _area(window: Window) -> int:
    return (window[2] - window[0]) * (window[3] - window[1])


def _colours(hsv: np.ndarray, ink: np.ndarray) -> np.ndarray:
    """[inked pixels, 17]: x, y, the step in saturation from an inked pixel above, value, saturation and hues."""
    (y, x), (hue, saturation, value) = ink.nonzero(), hsv[ink].T
    step = np.abs(saturation - hsv[y - 1, x, 1]) * ink[y - 1, x]
    gap = np.abs((hue[:, None] * _HUES - np.arange(_HUES) + _HUES / 2) % _HUES - _HUES / 2)  # around the wheel
    return np.column_stack([x, y, step, value, saturation, np.maximum(1 - gap, 0)])


def _describe(colours: np.ndarray, ink: np.ndarray, window: Window) -> np.ndarray:
    """Each group of features is scaled to a magnitude of about one."""
    (left, top, right, bottom), (x, y, steps) = window, colours.T[:3]
    mask, within = ink[top:bottom, left:right], (left <= x) & (x < right) & (top <= y) & (y < bottom)
    silhouette = np.asarray(Image.fromarray(mask.astype(np.float32)).resize((_GRID, _GRID), Image.Resampling.BOX))
    shares = within / max(within.sum(), 1)
    means, stripiness = shares @ colours[:, 3:], shares @ (steps * (y > top))
    tone, hues = [4 * means[0] - 3, 4 * means[1] - 3, 10 * stripiness], means[2:]
    place = np.array([left + right, top + bottom, 2 * (right - left), 2 * (bottom - top)]) * 2 / _SIDE - 2
    return np.concatenate([2 * silhouette.ravel() - 1, 4 * hues, tone, place])
