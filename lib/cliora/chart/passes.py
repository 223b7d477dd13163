"""The inside and outside passes that DIORA and CLIORA share (Eq. 2 to 5), one span width at a time."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from cliora.chart import layout
from cliora.chart.backends import Backend, make_table, resolve_backend
from cliora.chart.small import LARGEST_DIM, Attention, small_passes
from cliora.chart.table import Weights

Composition = Literal["per_split", "pooled"]


class _Unit(torch.autograd.Function):
    """Autograd's own form of this makes twice as many passes over memory, and it runs at every width."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        scale = torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp_min_(1e-8).reciprocal_()
        ctx.save_for_backward(y := x * scale, scale)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        y, scale = ctx.saved_tensors
        return torch.addcmul(grad, y, (grad * y).sum(-1, keepdim=True), value=-1).mul_(scale)


def unit(x: Tensor) -> Tensor:
    """N(x) = x / max(‖x‖, 1e-8), along the last axis."""
    return _Unit.apply(x)


class Cells(NamedTuple):
    """A filled chart, in the order of `cell_spans`. After the inside pass alone, the outside is None."""

    inside_vector: Tensor  # [B, C, D]
    inside_score: Tensor  # [B, C]
    split_scores: list[Tensor]  # for width w = 2 … n, [B, n − w + 1, w − 1]
    outside_vector: Tensor | None = None  # [B, C, D]
    outside_score: Tensor | None = None  # [B, C]


def _joined(levels: list[Tensor]) -> Tensor:
    """[B, C, …] from each width's [c, B, …]."""
    return torch.cat(levels).transpose(0, 1)


class Chart(nn.Module):
    """Fills the chart of B captions of n words each.

    Args:
        dim: D, the size of a cell's vector.
        composition: ``per_split`` is the released f, with a ReLU after both layers. ``pooled`` drops the
            outer ReLU, so that W₂ commutes with the sum over splits and is applied once per cell.
        sibling_first: the outside pass composes (sibling, parent), as released, or (parent, sibling), as
            Eq. 4 prints it.
        backend: ``auto`` takes the fused kernels of the device where they are installed; ``torch``,
            ``numba`` and ``triton`` force one. All compute the same function.
    """

    def __init__(
        self,
        dim: int,
        composition: Composition = "pooled",
        *,
        sibling_first: bool = True,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        if composition not in ("per_split", "pooled"):
            raise ValueError(f"composition must be 'per_split' or 'pooled', not {composition!r}")
        self.composition, self.sibling_first, self.backend = composition, sibling_first, backend
        self.layer1 = nn.Linear(2 * dim, dim)  # W₁, b₁
        self.layer2 = nn.Linear(dim, dim)  # W₂, b₂
        self.bilinear = nn.Parameter(torch.randn(dim, dim))  # W
        self.root = nn.Parameter(torch.randn(dim))

    def takes_small(self, leaves: Tensor) -> bool:
        """Whether `small` serves these `leaves`, if they have no fusion or an `Attention`. It never takes bf16."""
        numba = leaves.is_cpu and resolve_backend(self.backend, "cpu") == "numba"
        return numba and leaves.shape[-1] <= LARGEST_DIM

    def forward(self, leaves: Tensor, fuse: Callable[[Tensor], Tensor] | None = None, *, outside: bool = True) -> Cells:
        """Run the passes over unit vectors `leaves` [B, n, D].

        `fuse` maps the inside vectors of one width, [B, c, D], to their fused form (Eq. 1).
        """
        batch, n, dim = leaves.shape
        size, per_split = n * (n + 1) // 2, self.composition == "per_split"
        left, right = self.layer1.weight.split(dim, dim=1)
        first = torch.cat([left, self.bilinear.T])
        weights = Weights(first, right, self.layer1.bias, self.layer2.weight, self.layer2.bias)
        if self.takes_small(leaves) and (fuse is None or isinstance(fuse, Attention)):
            root = unit(self.root) if outside else None
            filled = small_passes(leaves, root, weights, fuse, self.sibling_first, per_split)
            inner, score, outer, outer_score, *splits = filled
            return Cells(inner, score, splits, outer, outer_score) if outside else Cells(inner, score, splits)
        table = make_table(self.backend, leaves, (3 if outside else 2) * size, weights, per_split)

        def fused(level: Tensor) -> Tensor:  # [c, B, D], as every level is until it is returned
            return (fuse(level.transpose(0, 1)).transpose(0, 1) if fuse else level).contiguous()

        vectors, scores, split_scores = [fused(leaves.transpose(0, 1))], [leaves.new_zeros(n, batch)], []
        for width in range(2, n + 1):
            start = layout.level_start(n, width - 1)
            table.put(vectors[-1], scores[-1], start, size + start)
            mixed = table.mix(*layout.operand_rows(n, width, "children", leaves.device))
            vectors.append(fused(mixed.vector))
            scores.append(mixed.score)
            split_scores.append(mixed.split_scores.transpose(0, 1))
        inside = Cells(_joined(vectors), _joined(scores), split_scores)
        if not outside:
            return inside

        order: layout.Order = "sibling_first" if self.sibling_first else "parent_first"
        vectors, scores = [unit(self.root).repeat(1, batch, 1)], [leaves.new_zeros(1, batch)]
        for width in range(n - 1, 0, -1):
            start = 2 * size + layout.level_start(n, width + 1)
            table.put(vectors[-1], scores[-1], *((None, start) if self.sibling_first else (start, None)))
            mixed = table.mix(*layout.operand_rows(n, width, order, leaves.device))
            vectors.append(mixed.vector)
            scores.append(mixed.score)
        return inside._replace(outside_vector=_joined(vectors[::-1]), outside_score=_joined(scores[::-1]))
