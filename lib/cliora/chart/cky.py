"""Batched CKY: the best binary tree under scores that belong to splits."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cliora.chart import layout
from cliora.structure import Span


@torch.no_grad()
def cky(split_scores: Sequence[Tensor], batch: int) -> list[tuple[Span, ...]]:
    """For each of `batch` captions, the tree that maximises Σ (s_k − max_k s_k) over its splits.

    Args:
        split_scores: for width w = 2 … n, [B, n − w + 1, w − 1], as in `Cells`. Empty for one word.

    Returns:
        All 2n − 1 spans of each tree, parents first, left to right.
    """
    n = len(split_scores) + 1
    # The tables are small and the walk down is sequential, so this runs on the CPU whatever the device.
    best = torch.zeros(batch, n * (n + 1) // 2, dtype=torch.float64)
    choice = torch.zeros_like(best, dtype=torch.long)
    for width, scores in enumerate(split_scores, start=2):
        scores = scores.cpu().double()
        left, right = layout.children(n, width)
        total = scores - scores.amax(-1, keepdim=True) + best[:, left] + best[:, right]  # [B, c, w − 1]
        level = slice(layout.level_start(n, width), layout.level_start(n, width + 1))
        best[:, level], choice[:, level] = total.max(-1)
    return [_walk(n, choices) for choices in choice.tolist()]


def _walk(n: int, choices: list[int]) -> tuple[Span, ...]:
    spans, pending = [], [(0, n)]
    while pending:
        i, j = pending.pop()
        spans.append((i, j))
        if j - i > 1:
            k = i + 1 + choices[layout.level_start(n, j - i) + i]
            pending += [(k, j), (i, k)]
    return tuple(spans)
