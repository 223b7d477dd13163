"""A binary tree over an image's patches, built by merging neighbours."""

from dataclasses import dataclass
from math import isqrt

import numpy as np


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
        """[2P − 1, 4]: the box around each node's patches, as fractions of the width and the height."""
        masks = self.masks()
        used = np.stack([masks.any(1), masks.any(2)], 1)  # [2P − 1, 2, side]: columns, rows
        return np.hstack([used.argmax(-1), self.side - used[..., ::-1].argmax(-1)]) / self.side

    def parents(self) -> np.ndarray:
        """[2P − 1]; −1 for the root."""
        parents = np.full(2 * len(self.merges) + 1, -1)
        parents[self.merges] = np.arange(len(self.merges) + 1, len(parents))[:, None]
        return parents


def merge_patches(patches: np.ndarray) -> tuple[ImageTree, np.ndarray]:
    """The tree over `patches` [side, side, F], with no regions yet, and each merge's cost [P − 1].

    The two adjacent clusters that cost least are merged, until one is left. Clusters of n_a and n_b patches cost
    (1 − cos) · √(n_a · n_b / (n_a + n_b)), with the cosine between their mean vectors.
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
        cost = (1 - products[a, b] / (norms[a] * norms[b])) * np.sqrt(sizes[a] * sizes[b] / (sizes[a] + sizes[b]))
        kept, gone = ends[:, cost.argmin()]
        merges[k], costs[k] = (nodes[kept], nodes[gone]), cost.min()
        products[kept] += products[gone]
        products[:, kept] += products[:, gone]
        sizes[kept], nodes[kept] = sizes[kept] + sizes[gone], count + k
        ends[ends == gone] = kept
        ends = ends[:, ends[0] != ends[1]]
    return ImageTree(merges, np.zeros(0, np.int32)), costs
