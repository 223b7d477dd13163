"""`chart.table.Table` with all the work of a width as one operation that has its own backward pass.

Autograd would keep several [c, B, K, D] tensors for every width. This operation keeps no per-split vector:
it rebuilds them from the table's cells. Beside the cells it holds each split's score and weight, and for
``per_split`` one bit per unit of the outer ReLU, which saves repeating the largest matrix product.

The table is filled in place, outside autograd. What autograd sees is a *handle*, which the weights give and which
every width consumes and returns anew. That chain orders the backward pass: its end makes the buffers for the
gradients of the table and the weights, each width adds to them in place, and its start hands over the weights'.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cliora.chart import Chart
from cliora.chart.table import Mixed, Weights
from cliora.kernels import widths_numba as kernels

_CHUNK = 1 << 21  # per-split vectors exist only in chunks of about this many numbers, which the shared cache holds


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """For the two big buffers. NumPy asks Linux for huge pages, which saves a tenth of a step in page faults."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = torch.from_numpy(np.empty(size + 64, np.uint8))
    return raw[-raw.data_ptr() % 64 :][:size].view(dtype).view(shape)  # starts on a cache line


def _add_product(total: Tensor, a: Tensor, b: Tensor) -> None:
    """Add `a` [M, K] times `b` [K, N] to `total`, which may be more exact than they are."""
    if a.dtype == total.dtype:
        total.addmm_(a, b)
    else:
        total.add_(a @ b)


class _Gradients(NamedTuple):
    vectors: Tensor  # [R, B, 2, D]
    scores: Tensor  # [R, B]
    weights: Weights  # its `outer_bias` is [B, D]: a row for each caption, so that threads share none


class _Store:
    """What the widths share. It holds no handle, so it goes when the graph does."""

    def __init__(self, chart: Chart, like: Tensor, rows: int, weights: Weights) -> None:
        batch, _, dim = like.shape
        # Under bf16 the vectors are stored and multiplied in bf16. Scores, sums and gradients never are.
        stored, self.exact = torch.bfloat16 if chart.bf16 else like.dtype, like.dtype
        self.vectors = _empty((rows, batch, 2, dim), stored)  # hidden, key
        self.scores = like.new_empty(rows, batch, dtype=self.exact)
        self.weights = Weights(*(weight.detach().to(stored).contiguous() for weight in weights))
        self.transposed = Weights(*(weight.t().contiguous() for weight in self.weights))
        self.outer_bias, self.no_bias = weights.outer_bias.detach(), self.scores.new_zeros(dim)
        self.per_split = chart.composition == "per_split"
        self.gradients: _Gradients | None = None

    def zero_gradients(self) -> None:
        (_, batch, _, dim), zeros = self.vectors.shape, self.scores.new_zeros
        self.gradients = _Gradients(
            _empty(self.vectors.shape, self.exact).zero_(),
            zeros(self.scores.shape),
            Weights(zeros(2 * dim, dim), zeros(dim, dim), zeros(dim), zeros(dim, dim), zeros(batch, dim)),
        )

    def chunks(self, p: Tensor) -> list[slice]:
        """Slices of the cells of `p` [c, B, K]."""
        step = max(_CHUNK // (p[0].numel() * self.vectors.shape[-1]), 1)
        return [slice(start, start + step) for start in range(0, len(p), step)]


class FusedTable:
    """The interface of `Table`. Each `mix` follows one `put`."""

    def __init__(self, chart: Chart, like: Tensor, rows: int) -> None:
        weights = chart.weights()
        self._store = _Store(chart, like, rows, weights)
        self._handle = _Start.apply(self._store, *weights)

    def put(self, vector: Tensor, score: Tensor, as_first: int | None, as_second: int | None) -> None:
        self._cells = vector, score, as_first, as_second

    def mix(self, first: Tensor, second: Tensor) -> Mixed:
        self._handle, *mixed = _Width.apply(self._handle, *self._cells, first, second, self._store)
        return Mixed(*mixed)


class _Start(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, store: _Store, *weights: Tensor) -> Tensor:
        ctx.store = store
        ctx.save_for_backward(*weights)  # so that autograd notices a change to them before the backward pass
        return store.scores.new_empty(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        _, d_weights, ctx.store.gradients = ctx.saved_tensors, ctx.store.gradients.weights, None
        return None, *d_weights[:-1], d_weights.outer_bias.sum(0)


class _Width(torch.autograd.Function):
    """Put the cells of the last width into the table, and mix the next."""

    @staticmethod
    def forward(
        ctx: Any,
        handle: Tensor,
        cells: Tensor,
        cell_scores: Tensor,
        as_first: int | None,
        as_second: int | None,
        first: Tensor,
        second: Tensor,
        store: _Store,
    ) -> tuple[Tensor, ...]:
        table, weights = store.vectors, store.transposed
        (_, batch, _, dim), (count, splits), new = table.shape, first.shape, store.scores.new_empty
        x = cells.reshape(-1, dim).to(table.dtype)
        if as_first is not None:  # the products go straight into the table
            rows = slice(as_first, as_first + len(cells))
            torch.mm(x, weights.first, out=table[rows].view(-1, 2 * dim))
            store.scores[rows] = cell_scores
        if as_second is not None:
            rows = slice(as_second, as_second + len(cells))
            hidden, key = table[rows].view(-1, 2, dim).unbind(1)
            _add_product(hidden.copy_(weights.second_bias), x, weights.second)
            key.copy_(x)
            store.scores[rows] = cell_scores

        split_scores, p, score = new(count, batch, splits), new(count, batch, splits), new(count, batch)
        vector, scale = new(count, batch, dim), new(count, batch)
        if store.per_split:
            kept, total = new(count, batch, (splits + 7) // 8, dim, dtype=torch.uint8), new(count, batch, dim)
            for part in store.chunks(p):
                hidden = table.new_empty(*p[part].shape, dim)
                outputs = split_scores[part], p[part], score[part], hidden
                kernels.mix(batch, table, store.scores, first[part], second[part], *outputs, True)
                products = torch.mm(hidden.view(-1, dim), weights.outer).view_as(hidden)
                kernels.collect(batch, products, store.outer_bias, p[part], total[part], kept[part])
            kernels.normalise(batch, total, store.no_bias, vector, scale)
        else:
            hidden = new(count, batch, 1, dim)
            kernels.mix(batch, table, store.scores, first, second, split_scores, p, score, hidden, False)
            kept = hidden.view(-1, dim).to(table.dtype)
            kernels.normalise(batch, torch.mm(kept, weights.outer).view_as(vector), store.outer_bias, vector, scale)
        ctx.store, ctx.starts = store, (as_first, as_second)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, first, second, split_scores, p, score, vector, scale, kept)
        return new(0), vector, score, split_scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_handle: Tensor | None, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        store, (as_first, as_second) = ctx.store, ctx.starts
        table, weights = store.vectors, store.weights
        x, first, second, split_scores, p, score, vector, scale, kept = ctx.saved_tensors
        if d_handle is None:  # the end of the chain
            store.zero_gradients()
        (d_table, d_scores, d_weights), (count, batch, dim) = store.gradients, vector.shape
        d_vector, d_score, d_splits = (
            torch.zeros_like(output) if grad is None else grad.contiguous()
            for grad, output in zip(grads, (vector, score, p), strict=True)
        )
        d_p = torch.zeros_like(p)
        by_cell = first, second, split_scores, p, score, d_splits, d_p, d_score
        if store.per_split:
            d_total = torch.empty_like(vector)
            kernels.normalise_backward(batch, vector, scale, d_vector, d_total, p.new_zeros(batch, dim))
            for part in store.chunks(p):
                # With m the gradient masked by the outer ReLU and z the hidden vector, a split's
                # d_p = m·(W₂z + b₂) = (W₂ᵀm)·z + m·b₂, and W₂ᵀm is needed for d_z anyway.
                masked = table.new_empty(*p[part].shape, dim)
                sums = d_p[part], d_weights.outer_bias
                kernels.spread(batch, d_total[part], kept[part], store.outer_bias, p[part], masked, *sums)
                buffer = torch.mm(masked.view(-1, dim), weights.outer)  # W₂ᵀm, which the kernel replaces by p·z
                own = (tensor[part] for tensor in by_cell)
                kernels.mix_backward(batch, table, *own, buffer.view_as(masked), d_table, d_scores, True)
                _add_product(d_weights.outer, masked.view(-1, dim).T, buffer)
        else:
            d_total = table.new_empty(count * batch, dim)
            kernels.normalise_backward(batch, vector, scale, d_vector, d_total.view_as(vector), d_weights.outer_bias)
            _add_product(d_weights.outer, d_total.T, kept)
            d_hidden = torch.mm(d_total, weights.outer).view(count, batch, 1, dim)
            kernels.mix_backward(batch, table, *by_cell, d_hidden, d_table, d_scores, False)

        # Every reader of the rows that this width put is later in the chain, so their gradient is complete.
        count = len(x) // batch
        if as_second is not None:
            rows = slice(as_second, as_second + count)
            d_hidden, d_key = d_table[rows].view(-1, 2, dim).unbind(1)
            d_weights.second_bias.add_(d_hidden.sum(0))
            d_x, d_cell_scores, d_hidden = d_key.clone(), d_scores[rows], d_hidden.to(x.dtype)
            _add_product(d_x, d_hidden, weights.second)
            _add_product(d_weights.second, d_hidden.T, x)
        else:
            d_x, d_cell_scores = p.new_zeros(x.shape), p.new_zeros(count, batch)
        if as_first is not None:
            rows = slice(as_first, as_first + count)
            d_both, d_cell_scores = d_table[rows].view(-1, 2 * dim).to(x.dtype), d_cell_scores + d_scores[rows]
            _add_product(d_x, d_both, weights.first)
            _add_product(d_weights.first, d_both.T, x)
        return p.new_empty(0), d_x.view(count, batch, dim), d_cell_scores, None, None, None, None, None
