"""Batched CKY: the best binary tree under scores that belong to splits, or to spans."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cliora.chart import layout
from cliora.structure import Tree


@torch.no_grad()
def cky(split_scores: Sequence[Tensor], batch: int) -> list[Tree]:
    """For each of `batch` captions, the tree that maximises Σ (s_k − max_k s_k) over its splits.

    Args:
        split_scores: for width w = 2 … n, [B, n − w + 1, w − 1], as in `Cells`. Empty for one word.

    Returns:
        All 2n − 1 spans of each tree, parents first, left to right.
    """
    n = len(split_scores) + 1
    splits = [scores - scores.amax(-1, keepdim=True) for scores in (s.cpu().double() for s in split_scores)]
    return _best(torch.zeros(batch, n * (n + 1) // 2), splits, n, [n] * batch)


@torch.no_grad()
def best_trees(span_scores: Tensor, n: int, lengths: Tensor | None = None) -> list[Tree]:
    """The trees that maximise the sum of their nodes' `span_scores` [B, C], each over its first `lengths` words.

    With span marginals or votes for scores, this is minimum-risk decoding.
    """
    return _best(span_scores, None, n, [n] * len(span_scores) if lengths is None else lengths.tolist())


def _best(span_scores: Tensor, splits: list[Tensor] | None, n: int, lengths: list[int]) -> list[Tree]:
    # The tables are small and the walk down is sequential, so this runs on the CPU whatever the device.
    best = span_scores.cpu().to(torch.float64, copy=True)
    choice = torch.zeros_like(best, dtype=torch.long)
    for width in range(2, n + 1):
        left, right = layout.children(n, width)
        total = best[:, left] + best[:, right] + (splits[width - 2] if splits else 0)  # [B, c, w − 1]
        level = slice(layout.level_start(n, width), layout.level_start(n, width + 1))
        below, choice[:, level] = total.max(-1)
        best[:, level] += below
    return [_walk(n, length, choices) for length, choices in zip(lengths, choice.tolist(), strict=True)]


def _walk(n: int, length: int, choices: list[int]) -> Tree:
    spans, pending = [], [(0, length)]
    while pending:
        i, j = pending.pop()
        spans.append((i, j))
        if j - i > 1:
            k = i + 1 + choices[layout.level_start(n, j - i) + i]
            pending += [(k, j), (i, k)]
    return tuple(spans)
