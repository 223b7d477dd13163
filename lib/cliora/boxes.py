"""Box geometry. A box is x2 − x1 wide, as in CLIORA's release; MAF's adds one."""

import numpy as np
from numpy.typing import ArrayLike

from cliora.structure import Box


def area(boxes: ArrayLike) -> np.ndarray:
    """[…, 4] → […]."""
    corners = np.asarray(boxes, np.float64)
    return np.maximum(corners[..., 2:] - corners[..., :2], 0).prod(-1)


def iou(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Intersection over union of boxes […, 4], broadcast against each other."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    shared = area(np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1))
    return shared / np.maximum(area(a) + area(b) - shared, 1e-12)


def merge(boxes: ArrayLike) -> np.ndarray:
    """The rectangle [4] that encloses `boxes` [m, 4]."""
    corners = np.asarray(boxes, np.float64)
    return np.concatenate([corners[:, :2].min(0), corners[:, 2:].max(0)])


def rescale(box: Box, size: tuple[int, int], new_size: tuple[int, int]) -> Box:
    """A `box` of a picture of `size` (width, height), once that is resized to `new_size`."""
    (x1, y1, x2, y2), (width, height), (new_width, new_height) = box, size, new_size
    return x1 * new_width / width, y1 * new_height / height, x2 * new_width / width, y2 * new_height / height


def suppress(boxes: np.ndarray, scores: np.ndarray, count: int, max_overlap: float = 0.6) -> list[int]:
    """Greedy non-maximum suppression: the indices of up to `count` of `boxes` [P, 4], best first."""
    overlaps = iou(boxes[:, None], boxes[None]) > max_overlap
    kept: list[int] = []
    for index in np.argsort(-scores, kind="stable").tolist():
        if len(kept) < count and not overlaps[index, kept].any():
            kept.append(index)
    return kept
