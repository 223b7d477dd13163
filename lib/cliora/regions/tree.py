"""A binary tree over an image's patches, built by merging neighbours."""

from dataclasses import dataclass
from math import isqrt

import numpy as np

_TRIMMED = 0.015  # of a node's area lies beyond each edge of its box, so that one stray patch does not stretch it
_SIZE_POWER = 0.3  # small clusters merge first; 1 would be like Ward's method


@dataclass(frozen=True, eq=False)
class ImageTree:
    """Nodes 0 to P − 1 are the patches of a square grid over the whole image, row by row. The root is the last.

    Attributes:
        merges: [P − 1, 2]; row k holds the children of node P + k.
        nodes: [m], the node of each of the image's regions; −1 for a region that is none.
    """

    merges: np.ndarray
    nodes: np.ndarray

    @property
    def side(self) -> int:
        return isqrt(len(self.merges) + 1)

    def masks(self) -> np.ndarray:
        """[2P − 1, side, side]: the patches of each node."""
        patches = len(self.merges) + 1
        masks = np.eye(2 * patches - 1, patches, dtype=bool)
        for node, (a, b) in enumerate(self.merges.tolist(), start=patches):
            masks[node] = masks[a] | masks[b]
        return masks.reshape(-1, self.side, self.side)

    def boxes(self) -> np.ndarray:
        """[2P − 1, 4]: the box around all but the outermost of each node's patches, as fractions of the image."""
        masks = self.masks()
        counts = np.stack([masks.sum(1), masks.sum(2)], 1)  # [2P − 1, 2, side]: by column, and by row
        counts = np.hstack([counts, counts[..., ::-1]])  # from each of the four sides inwards
        left = _TRIMMED * counts.sum(-1, keepdims=True) - (counts.cumsum(-1) - counts)  # to trim, before each line
        margins = (left / counts.clip(1e-9)).clip(0, 1).mean(-1)
        return np.hstack([margins[:, :2], 1 - margins[:, 2:]])

    def parents(self) -> np.ndarray:
        """[2P − 1]; −1 for the root."""
        parents = np.full(2 * len(self.merges) + 1, -1)
        parents[self.merges] = np.arange(len(self.merges) + 1, len(parents))[:, None]
        return parents


def merge_patches(patches: np.ndarray) -> tuple[ImageTree, np.ndarray]:
    """The tree over `patches` [side, side, F], with no regions yet, and each merge's cost [P − 1].

    The two adjacent clusters that cost least are merged, until one is left. Clusters of n_a and n_b patches cost
    (1 − cos) · (n_a · n_b / (n_a + n_b))^0.3, with the cosine between their mean vectors.
    """
    side, count = len(patches), len(patches) ** 2
    vectors = patches.reshape(count, -1).astype(np.float64)
    # A cluster lives in the row of one of its patches. Products of sums add up, so the vectors are read only once.
    products, sizes, nodes = vectors @ vectors.T, np.ones(count), np.arange(count)
    rows, columns = np.divmod(nodes, side)
    ends = np.stack(np.nonzero(np.triu(abs(rows - rows[:, None]) + abs(columns - columns[:, None]) == 1)))  # [2, E]
    merges, costs = np.zeros((count - 1, 2), np.int32), np.zeros(count - 1)
    for k in range(count - 1):
        (a, b), norms = ends, np.sqrt(products.diagonal().clip(1e-12))
        cosines = products[a, b] / (norms[a] * norms[b])
        cost = (1 - cosines) * (sizes[a] * sizes[b] / (sizes[a] + sizes[b])) ** _SIZE_POWER
        kept, gone = ends[:, cost.argmin()]
        merges[k], costs[k] = (nodes[kept], nodes[gone]), cost.min()
        products[kept] += products[gone]
        products[:, kept] += products[:, gone]
        sizes[kept], nodes[kept] = sizes[kept] + sizes[gone], count + k
        ends[ends == gone] = kept
        ends = ends[:, ends[0] != ends[1]]
    return ImageTree(merges, np.zeros(0, np.int32)), costs
