"""Where each span lives in a flat chart, and which cells each split joins.

A caption of n words has C = n(n + 1)/2 cells, ordered by width and then by start.
"""

from functools import cache, lru_cache
from typing import Literal, TypeVar

import torch
from torch import Tensor

from cliora.structure import Span

Width = TypeVar("Width", int, Tensor)
Order = Literal["children", "sibling_first", "parent_first"]


@cache
def cell_spans(n: int) -> tuple[Span, ...]:
    """The span of each cell, in chart order."""
    return tuple((i, i + width) for width in range(1, n + 1) for i in range(n - width + 1))


def level_start(n: int, width: Width) -> Width:
    """The first cell of this width."""
    return (width - 1) * n - (width - 1) * (width - 2) // 2


def membership(spans: Tensor, n: int) -> Tensor:
    """[…, n]: which of n words each of `spans` […, 2] covers."""
    position = torch.arange(n, device=spans.device)
    return (spans[..., :1] <= position) & (position < spans[..., 1:])


def cell_index(n: int, start: Width, end: Width) -> Width:
    """The cell of the span (start, end)."""
    return level_start(n, end - start) + start


@lru_cache(maxsize=4096)
@torch.inference_mode(False)  # cached, so training may meet these tensors later
def children(n: int, width: int, device: torch.device | str = "cpu") -> tuple[Tensor, Tensor]:
    """The left and the right child at each split of each cell of this width: two [cells, width − 1]."""
    i = torch.arange(n - width + 1)[:, None]
    k = i + torch.arange(1, width)
    return cell_index(n, i, k).to(device), cell_index(n, k, i + width).to(device)


def contexts(n: int, width: int) -> tuple[Tensor, Tensor]:
    """The sibling and the parent in each context of each cell of this width: two [cells, n − width].

    Cell (i, j) has i siblings on its left and n − j on its right, so all cells of a width have equally many.
    """
    i = torch.arange(n - width + 1)[:, None]
    j = i + width
    slot = torch.arange(n - width)
    on_left = slot < i
    k = torch.where(on_left, slot, slot + width + 1)  # the far end of the sibling
    sibling = torch.where(on_left, cell_index(n, k, i), cell_index(n, j, k))
    parent = torch.where(on_left, cell_index(n, k, j), cell_index(n, i, k))
    return sibling, parent


@lru_cache(maxsize=8192)
@torch.inference_mode(False)
def operand_rows(n: int, width: int, order: Order, device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows in `table.Table` of the first and of the second operand, [cells, splits].

    The table has three blocks of C rows: inside cells as first operands, inside cells as second operands,
    and outside cells in the one role that they play.
    """
    size = n * (n + 1) // 2
    if order == "children":
        left, right = children(n, width)
        first, second = left, size + right
    else:
        sibling, parent = contexts(n, width)
        parent = 2 * size + parent
        first, second = (sibling, parent) if order == "sibling_first" else (parent, size + sibling)
    return first.to(device), second.to(device)
