"""Batched CKY: the best binary tree under scores that belong to splits, or to spans."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from cliora.chart import layout
from cliora.structure import Tree, top_down


@dataclass(eq=False, repr=False)
class Trees(Sequence[Tree]):
    """Decoded trees, which stay on their device until one is read."""

    is_node: Tensor  # [B, C]
    n: int

    @cached_property
    def _on_host(self) -> list[Tree]:
        return [top_down(compress(layout.cell_spans(self.n), marks)) for marks in self.is_node.tolist()]

    def __getitem__(self, index: Any) -> Any:
        return self._on_host[index]

    def __len__(self) -> int:
        return len(self.is_node)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._on_host == list(other)

    def __repr__(self) -> str:
        return repr(self._on_host)


def node_spans(trees: Sequence[Tree], device: torch.device) -> Tensor:
    """[B, 2n − 1, 2]: the spans of `trees` over n words each. `Trees` give them without leaving their device."""
    if not isinstance(trees, Trees):
        return torch.tensor(trees, device=device)
    spans = torch.tensor(top_down(layout.cell_spans(trees.n)), device=device)
    marks = trees.is_node.to(device)[:, layout.cell_index(trees.n, *spans.unbind(1))]
    return spans[marks.int().argsort(dim=1, descending=True, stable=True)[:, : 2 * trees.n - 1]]


@torch.no_grad()
def cky(split_scores: Sequence[Tensor], batch: int) -> Trees:
    """For each of `batch` captions, the tree that maximises Σ (s_k − max_k s_k) over its splits.

    Args:
        split_scores: for width w = 2 … n, [B, n − w + 1, w − 1], as in `Cells`. Empty for one word.

    Returns:
        All 2n − 1 spans of each tree, parents first, left to right.
    """
    n = len(split_scores) + 1
    splits = [scores - scores.amax(-1, keepdim=True) for scores in split_scores]
    return _best(splits[0].new_zeros(batch, n * (n + 1) // 2) if splits else torch.zeros(batch, 1), splits, n, None)


@torch.no_grad()
def best_trees(span_scores: Tensor, n: int, lengths: Tensor | None = None) -> Trees:
    """The trees that maximise the sum of their nodes' `span_scores` [B, C], each over its first `lengths` words.

    With span marginals or votes for scores, this is minimum-risk decoding.
    """
    return _best(span_scores, None, n, lengths)


def _best(span_scores: Tensor, splits: list[Tensor] | None, n: int, lengths: Tensor | None) -> Trees:
    """Both passes run on the scores' device."""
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
    return Trees(is_node.bool(), n)
