"""How likely each span is, under the distribution over trees that the inside pass defines."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cliora.chart import layout


def span_marginals(split_scores: Sequence[Tensor]) -> Tensor:
    """[B, C]: the probability that each cell is a node, if each node draws its split from softmax(s_k).

    The root and the leaves have probability one, and a caption's cells sum to 2n − 1.

    Args:
        split_scores: for width w = 2 … n, [B, n − w + 1, w − 1], as in `Cells`; n is at least 2.
    """
    n, top = len(split_scores) + 1, split_scores[-1]
    marginals = top.new_zeros(len(top), n * (n + 1) // 2)
    marginals[:, -1] = 1
    for width in range(n, 1, -1):  # each cell hands its probability down to the children of its splits
        parents = marginals[:, layout.level_start(n, width) : layout.level_start(n, width + 1), None]
        share = (parents * split_scores[width - 2].softmax(-1)).flatten(1)
        both = torch.cat(layout.children(n, width, top.device)).flatten()
        marginals = marginals.index_add(1, both, share.repeat(1, 2))
    return marginals
