"""`table.Table` with all the per-split work of a width as one operation that has its own backward pass.

Autograd would keep several [B, c, K, D] tensors for every width. This operation keeps no per-split vector:
it rebuilds them from the table's cells. Beside the cells it holds each split's score and weight, and for
``per_split`` one bit per unit of the outer ReLU, which saves repeating the largest matrix product.

The table is filled in place, outside autograd. What autograd sees is a pair of *handles*, zero-stride tensors
of the table's shape, which every operation consumes and returns anew. That chain orders the backward pass, and
the handles' gradient is the table's: one buffer, handed down the chain, to which each width adds in place.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from cliora.chart.table import Mixed, Table

Backend = Literal["auto", "torch", "numba", "triton"]

# Per-split vectors exist only in chunks of about this many numbers: on a CPU, few enough to stay in cache.
_CHUNK = {"cpu": 1 << 20, "cuda": 1 << 27}


@cache
def resolve_backend(backend: Backend, device_type: str) -> str:
    """The implementation that `backend` means on this kind of device."""
    if backend != "auto":
        return backend
    native = {"cpu": "numba", "cuda": "triton"}.get(device_type)
    return native if native and find_spec(native) else "torch"


def make_table(backend: Backend, like: Tensor, rows: int) -> "Table | FusedTable":
    """An empty table for the captions of `like` [B, n, D]."""
    name = resolve_backend(backend, like.device.type)
    if name == "torch":
        return Table(like, rows)
    return FusedTable(like, rows, import_module(f"cliora.chart.kernels_{name}"))


class _Store(NamedTuple):
    vectors: Tensor  # [B, R, 2, D]: hidden, key
    scores: Tensor  # [B, R]
    kernels: ModuleType


class FusedTable:
    """The interface of `table.Table`, on the kernels of one device."""

    def __init__(self, like: Tensor, rows: int, kernels: ModuleType) -> None:
        batch, _, dim = like.shape
        # Under bf16 autocast the vectors are stored in bf16. Scores, sums and gradients never are.
        exact = torch.promote_types(like.dtype, torch.float32)
        stored = torch.get_autocast_dtype("cuda") if like.is_cuda and torch.is_autocast_enabled() else exact
        vectors = like.new_empty(batch, rows, 2, dim, dtype=stored)
        scores = like.new_empty(batch, rows, dtype=exact)
        self._store = _Store(vectors, scores, kernels)
        zero = scores.new_zeros(())
        self._handles = (zero.expand(vectors.shape), zero.expand(scores.shape))

    def put(self, start: int, hidden: Tensor, key: Tensor, score: Tensor) -> None:
        self._handles = _Put.apply(*self._handles, self._store, start, hidden, key, score)

    def mix(self, first: Tensor, second: Tensor, layer: nn.Linear | None) -> Mixed:
        weight, bias = (None, None) if layer is None else (layer.weight, layer.bias)
        outputs = _Mix.apply(*self._handles, self._store, first, second, weight, bias)
        self._handles = outputs[:2]
        return Mixed(*outputs[2:])


class _Put(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        vectors: Tensor,
        scores: Tensor,
        store: _Store,
        start: int,
        hidden: Tensor,
        key: Tensor,
        score: Tensor,
    ) -> tuple[Tensor, Tensor]:
        ctx.rows = rows = slice(start, start + score.shape[1])
        store.vectors[:, rows, 0], store.vectors[:, rows, 1], store.scores[:, rows] = hidden, key, score
        return vectors.detach(), scores.detach()

    @staticmethod
    def backward(ctx: Any, d_vectors: Tensor, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        # Every reader of these rows is later in the chain, so their gradient is complete.
        d_hidden, d_key = d_vectors[:, ctx.rows].unbind(2)
        return d_vectors, d_scores, None, None, d_hidden, d_key, d_scores[:, ctx.rows]


def _chunks(weights: Tensor, dim: int) -> list[slice]:
    """Slices of the batch. The CPU kernels give each thread whole captions, hence the multiple."""
    threads = torch.get_num_threads()
    captions = _CHUNK[weights.device.type] // (weights[0].numel() * dim)
    step = max(captions // threads, 1) * threads
    return [slice(start, start + step) for start in range(0, len(weights), step)]


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        vectors: Tensor,
        scores: Tensor,
        store: _Store,
        first: Tensor,
        second: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
    ) -> tuple[Tensor, ...]:
        table, kernels = store.vectors, store.kernels
        batch, dim, (cells, splits) = len(table), table.shape[-1], first.shape
        split_scores, p = (store.scores.new_empty(batch, cells, splits) for _ in range(2))
        score, vector = p.new_empty(batch, cells), p.new_empty(batch, cells, dim)
        kernels.weigh(table, store.scores, first, second, split_scores, p, score)
        active = None
        if weight is None or bias is None:
            kernels.pool(table, first, second, p, vector)
        else:
            active = p.new_empty(batch, cells, (splits + 7) // 8, dim, dtype=torch.uint8)
            cast = weight.to(table.dtype)
            for part in _chunks(p, dim):
                hidden = table.new_empty(*p[part].shape, dim)
                kernels.expand(table[part], first, second, torch.ones_like(p[part]), hidden)
                kernels.collect(F.linear(hidden, cast), bias, p[part], vector[part], active[part])
        ctx.store = store
        ctx.save_for_backward(first, second, split_scores, p, score, weight, bias, active)
        ctx.mark_non_differentiable(split_scores)
        return vectors.detach(), scores.detach(), vector, score, split_scores

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, d_table: Tensor, d_scores: Tensor, d_vector: Tensor, d_score: Tensor, _: Tensor
    ) -> tuple[Tensor | None, ...]:
        # At the end of the chain, autograd supplies fresh zeros for d_table and d_scores.
        table, kernels = ctx.store.vectors, ctx.store.kernels
        first, second, split_scores, p, score, weight, bias, active = ctx.saved_tensors
        dim = table.shape[-1]
        d_vector, d_p = d_vector.contiguous(), torch.zeros_like(p)
        d_weight = d_bias = None
        if weight is None:
            kernels.pool_backward(table, first, second, p, d_vector[:, :, None], d_table, d_p)
        else:
            d_weight, d_bias, cast = torch.zeros_like(weight), torch.zeros_like(bias), weight.to(table.dtype)
            for part in _chunks(p, dim):
                # With m the gradient masked by the outer ReLU and z the hidden vector, a split's
                # d_p = m·(W₂z + b₂) = (W₂ᵀm)·z + m·b₂, and W₂ᵀm is needed for d_z anyway.
                masked, weighted = (table.new_empty(*p[part].shape, dim) for _ in range(2))
                d_biases = p.new_zeros(len(masked), dim)
                kernels.spread(d_vector[part], active[part], bias, p[part], masked, d_p[part], d_biases)
                kernels.pool_backward(
                    table[part], first, second, p[part], masked @ cast, d_table[part], d_p[part]
                )
                kernels.expand(table[part], first, second, p[part], weighted)
                d_weight += masked.view(-1, dim).T @ weighted.view(-1, dim)
                d_bias += d_biases.sum(0)
        kernels.weigh_backward(
            table, first, second, split_scores, p, score, d_p, d_score.contiguous(), d_table, d_scores
        )
        return d_table, d_scores, None, None, None, d_weight, d_bias
