"""The inside and outside passes that DIORA and CLIORA share (Eq. 2 to 5), one span width at a time."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from cliora.chart import layout
from cliora.chart.table import Table, Weights, unit
from cliora.dispatch import has_kernel

Composition = Literal["per_split", "pooled"]
Backend = Literal["auto", "torch"]


class Cells(NamedTuple):
    """A filled chart, in the order of `cell_spans`. After the inside pass alone, the outside is None."""

    inside_vector: Tensor  # [B, C, D]
    inside_score: Tensor  # [B, C]
    split_scores: list[Tensor]  # for width w = 2 … n, [B, n − w + 1, w − 1]
    outside_vector: Tensor | Any = None  # [B, C, D]
    outside_score: Tensor | Any = None  # [B, C]


class Chart(nn.Module):
    """Fills the chart of B captions of n words each.

    Args:
        dim: D, the size of a cell's vector.
        composition: ``per_split`` is the released f, with a ReLU after both layers. ``pooled`` drops the
            outer ReLU, so that W₂ commutes with the sum over splits and is applied once per cell.
        sibling_first: the outside pass composes (sibling, parent), as released, or (parent, sibling), as
            Eq. 4 prints it.
        backend: ``torch`` turns the kernels off. They compute the same function.
    """

    bf16 = False  # whether the table's products are in bfloat16. The trainer sets it

    def __init__(
        self, dim: int, composition: Composition = "pooled", *, sibling_first: bool = True, backend: Backend = "auto"
    ) -> None:
        super().__init__()
        if composition not in ("per_split", "pooled"):
            raise ValueError(f"composition must be 'per_split' or 'pooled', not {composition!r}")
        self.composition, self.sibling_first, self.backend = composition, sibling_first, backend
        self.layer1 = nn.Linear(2 * dim, dim)  # W₁, b₁
        self.layer2 = nn.Linear(dim, dim)  # W₂, b₂
        self.bilinear = nn.Parameter(torch.randn(dim, dim))  # W
        self.root = nn.Parameter(torch.randn(dim))

    def weights(self) -> Weights:
        left, right = self.layer1.weight.chunk(2, dim=1)
        first = torch.cat([left, self.bilinear.T])
        return Weights(first, right, self.layer1.bias, self.layer2.weight, self.layer2.bias)

    @has_kernel
    def new_table(self, leaves: Tensor, rows: int) -> Table:
        return Table(leaves, rows, self.weights(), self.composition == "per_split")

    @has_kernel
    def forward(
        self, leaves: Tensor, fuse: Callable[..., Tensor] | None = None, *seen: Tensor | None, outside: bool = True
    ) -> Cells:
        """Run the passes over unit vectors `leaves` [B, n, D].

        ``fuse(vectors, *seen)`` maps the inside vectors of one width, [B, c, D], to their fused form (Eq. 1).
        """
        batch, n, _ = leaves.shape
        size = n * (n + 1) // 2
        table = self.new_table(leaves, (3 if outside else 2) * size)
        precision = torch.autocast(leaves.device.type, torch.bfloat16) if self.bf16 else nullcontext()

        def fused(level: Tensor) -> Tensor:  # [c, B, D], as every level is until it is returned
            return (fuse(level.transpose(0, 1), *seen).transpose(0, 1) if fuse else level).contiguous()

        def joined(levels: list[Tensor]) -> Tensor:
            return torch.cat(levels).transpose(0, 1)

        # Inside, from the words up: a span mixes its splits into two children (Eq. 2 and 3).
        vectors, scores, split_scores = [fused(leaves.transpose(0, 1))], [leaves.new_zeros(n, batch)], []
        for width in range(2, n + 1):
            start = layout.level_start(n, width - 1)
            with precision:
                table.put(vectors[-1], scores[-1], start, size + start)
                mixed = table.mix(*layout.operand_rows(n, width, "children", leaves.device))
            vectors.append(fused(mixed.vector))
            scores.append(mixed.score)
            split_scores.append(mixed.split_scores.transpose(0, 1))
        inside = Cells(joined(vectors), joined(scores), split_scores)
        if not outside:
            return inside

        # Outside, from the root down: a span mixes its contexts, each a sibling and a parent (Eq. 4 and 5).
        order: layout.Order = "sibling_first" if self.sibling_first else "parent_first"
        vectors, scores = [unit(self.root).repeat(1, batch, 1)], [leaves.new_zeros(1, batch)]
        for width in range(n - 1, 0, -1):
            start = 2 * size + layout.level_start(n, width + 1)
            as_first, as_second = (None, start) if self.sibling_first else (start, None)
            with precision:
                table.put(vectors[-1], scores[-1], as_first, as_second)
                mixed = table.mix(*layout.operand_rows(n, width, order, leaves.device))
            vectors.append(mixed.vector)
            scores.append(mixed.score)
        return inside._replace(outside_vector=joined(vectors[::-1]), outside_score=joined(scores[::-1]))
