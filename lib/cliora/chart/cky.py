"""Batched CKY: the best binary tree under scores that belong to splits, or to spans."""

from collections.abc import Sequence
from itertools import compress

import torch
from torch import Tensor

from cliora.chart import layout
from cliora.structure import Tree, top_down


@torch.no_grad()
def cky(split_scores: Sequence[Tensor], batch: int) -> list[Tree]:
    """For each of `batch` captions, the tree that maximises Σ (s_k − max_k s_k) over its splits.

    Args:
        split_scores: for width w = 2 … n, [B, n − w + 1, w − 1], as in `Cells`. Empty for one word.

    Returns:
        All 2n − 1 spans of each tree, parents first, left to right.
    """
    n = len(split_scores) + 1
    splits = [scores - scores.amax(-1, keepdim=True) for scores in split_scores]
    return _best(splits[0].new_zeros(batch, n * (n + 1) // 2), splits, n, None) if splits else [((0, 1),)] * batch


@torch.no_grad()
def best_trees(span_scores: Tensor, n: int, lengths: Tensor | None = None) -> list[Tree]:
    """The trees that maximise the sum of their nodes' `span_scores` [B, C], each over its first `lengths` words.

    With span marginals or votes for scores, this is minimum-risk decoding.
    """
    return _best(span_scores, None, n, lengths)


def _best(span_scores: Tensor, splits: list[Tensor] | None, n: int, lengths: Tensor | None) -> list[Tree]:
    """Both passes run on the scores' device, and only the finished trees leave it."""
    best, winners = span_scores.to(torch.promote_types(span_scores.dtype, torch.float32), copy=True), []
    best[:, :n] = 0  # every tree has the leaves, so their scores would only cost precision
    for width in range(2, n + 1):
        left, right = layout.children(n, width, best.device)
        total = best[:, left] + best[:, right] + (splits[width - 2] if splits else 0)  # [B, c, w − 1]
        level = slice(layout.level_start(n, width), layout.level_start(n, width + 1))
        below, split = total.max(-1)
        best[:, level] += below
        winners.append((level, torch.cat([left.T.gather(0, split), right.T.gather(0, split)], 1)))

    root = layout.level_start(n, n) if lengths is None else layout.level_start(n, lengths.to(best.device))[:, None]
    is_node = torch.zeros_like(best) + (torch.arange(best.shape[1], device=best.device) == root)
    for level, children in reversed(winners):  # a node hands its mark to the children of its best split
        is_node.scatter_add_(1, children, is_node[:, level].repeat(1, 2))
    return [top_down(compress(layout.cell_spans(n), marks)) for marks in is_node.bool().tolist()]
