"""Both passes of a small chart as one operation, on a CPU.

While vectors are short, calling PyTorch for each width takes longer than the width's arithmetic. So the kernels
of `small_numba` do all of it, the paper's fusion included. Any other fusion takes `fused`, a width at a time.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from cliora.chart import Cells, Chart, layout
from cliora.chart.table import Weights, unit
from cliora.kernels import small_numba

LARGEST_DIM = 192  # beyond it, the weights no longer stay in a core's cache
_CHUNK = 48  # splits, whose vectors stay in a core's nearest cache
_GROUPS = 8  # at most. Each has four captions or more and its own sums of gradients, so threads change nothing


class Attention(NamedTuple):
    """The fusion of Eq. 1, as a value that the kernels can read."""

    context: Tensor  # [B, M, D]
    mask: Tensor | None  # [B, M], False on padding
    gamma: float
    dropout: float


def small_passes(chart: Chart, leaves: Tensor, attention: Attention | None, outside: bool) -> Cells:
    """`Chart.forward`."""
    batch, n, dim = leaves.shape
    if attention is None:
        context, penalty, noise = leaves.new_empty(batch, 0, dim), leaves.new_empty(batch, 0), leaves.new_empty(0, 0, 0)
    else:  # the dropout draws what it would draw a width at a time
        context, penalty = attention.context, leaves.new_zeros(attention.context.shape[:2])
        if attention.mask is not None:
            penalty.masked_fill_(~attention.mask, -torch.inf)
        gammas = (leaves.new_full((batch, count, context.shape[1]), attention.gamma) for count in range(n, 0, -1))
        noise = torch.cat([F.dropout(gamma, attention.dropout, inplace=True) for gamma in gammas], 1)
    plan, root = _plan(n, outside, chart.sibling_first), unit(chart.root) if outside else None
    filled = _Passes.apply(
        plan, chart.composition == "per_split", penalty, noise, leaves, root, context, *chart.weights()
    )
    inner, score, outer, outer_score, *splits = filled
    return Cells(inner, score, splits, outer, outer_score) if outside else Cells(inner, score, splits)


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # cached, so training may meet these tensors later
def _plan(n: int, outside: bool, sibling_first: bool) -> tuple[Tensor, Tensor]:
    """The widths in the order of the passes, and the table rows [2, S] of all their splits.

    A width's line is its first cell, its cells, its first split, a cell's splits, and the table row where it is
    put as first and as second operand, or −1.
    """
    size, lines, operands, done = n * (n + 1) // 2, [], [], 0
    order: layout.Order = "sibling_first" if sibling_first else "parent_first"
    for inside, widths in ((True, range(1, n + 1)), (False, range(n * outside, 0, -1))):
        for width in widths:
            start = layout.level_start(n, width)
            rows = torch.stack(layout.operand_rows(n, width, "children" if inside else order, torch.device("cpu")))
            roles = -1, -1
            if inside and width < n:
                roles = start, size + start
            elif not inside and width > 1:
                roles = (-1, 2 * size + start) if sibling_first else (2 * size + start, -1)
            lines.append((start if inside else size + start, n - width + 1, done, rows.shape[2], *roles))
            operands.append(rows.flatten(1))
            done += rows[0].numel()
    return torch.tensor(lines), torch.cat(operands, 1)


def by_width(split_values: Tensor, n: int) -> list[Tensor]:
    """The inside pass's [B, n − w + 1, w − 1] for w = 2 … n, as views of [B, S]."""
    shapes = [(n - width + 1, width - 1) for width in range(2, n + 1)]
    parts = split_values[:, : (n**3 - n) // 6].split([cells * splits for cells, splits in shapes], 1) if shapes else ()
    return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        plan: tuple[Tensor, Tensor],
        per_split: bool,
        penalty: Tensor,
        noise: Tensor,
        leaves: Tensor,
        root: Tensor | None,
        context: Tensor,
        *weights: Tensor,
    ) -> tuple[Tensor, ...]:
        (batch, n, dim), new = leaves.shape, leaves.new_empty
        size = n * (n + 1) // 2
        cells = size if root is None else 2 * size
        vectors, scores = new(batch, cells, dim), leaves.new_zeros(batch, cells, 1)
        splits = new(batch, 2, plan[1].shape[1])
        vectors[:, :n] = leaves
        if root is not None:
            vectors[:, -1] = root
        state = (
            *(context.contiguous(), context.mT.contiguous()),
            *(new(batch, size + cells, 2 * dim), new(batch, size + cells, 1), vectors, scores, splits),
            new(batch, 0 if per_split else cells, dim),
            new(batch, cells if per_split else 0, (n + 7) // 8, dim, dtype=torch.uint8),
            *(new(batch, 2, cells, 1), new(batch, noise.shape[1], dim), torch.empty_like(noise), noise),
        )
        transposed = (weight.t().contiguous() for weight in weights)
        scratch = new(batch, n, dim), new(batch, 2, max(n, _CHUNK) * per_split, dim)
        small_numba.forward(batch, *plan, *transposed, leaves.new_zeros(dim), penalty, *scratch, per_split, *state)
        ctx.n, ctx.plan, ctx.per_split = n, plan, per_split
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*weights[:2], *weights[3:], *state)
        outputs = vectors[:, :size], scores[:, :size, 0], vectors[:, size:], scores[:, size:, 0]
        return tuple(output.clone() for output in (*outputs, *by_width(splits[:, 0], n)))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        weights, state = [x.contiguous() for x in ctx.saved_tensors[:4]], ctx.saved_tensors[4:]
        context, _, tables, table_scores, vectors, scores, splits, *_ = state
        n, (batch, cells, dim), new = ctx.n, vectors.shape, vectors.new_empty
        size, groups = n * (n + 1) // 2, min(-(-batch // 4), _GROUPS)
        d_vectors, d_scores, d_splits, d_context = map(torch.zeros_like, (vectors, scores, splits, context))
        places = d_vectors[:, :size], d_scores[:, :size, 0], d_vectors[:, size:], d_scores[:, size:, 0]
        for place, grad in zip((*places, *by_width(d_splits[:, 0], n)), grads, strict=True):
            if grad is not None:
                place.copy_(grad)
        sums = [vectors.new_zeros(groups, rows, dim) for rows in (2 * dim, dim, dim, 3)]
        by_split = 2, max(n, _CHUNK) * ctx.per_split, dim
        shapes = tables.shape[1:], table_scores.shape[1:], (3, cells, dim), by_split, (size, context.shape[1])
        scratch = (new(groups, *shape) for shape in shapes)
        gradients = d_vectors, d_scores, d_splits, d_context, *sums
        small_numba.backward(groups, *ctx.plan, *weights, ctx.per_split, *state, *gradients, *scratch)
        d_first, d_second, d_outer, d_biases = (total.sum(0) for total in sums)
        d_root = d_vectors[:, -1].sum(0) if cells > size else None
        d_weights = Weights(d_first, d_second, d_biases[0], d_outer, d_biases[1])
        return None, None, None, None, d_vectors[:, :n], d_root, d_context, *d_weights
