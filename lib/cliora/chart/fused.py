"""`table.Table` with all the per-split work of a width as one operation that has its own backward pass.

Autograd would keep several [c, B, K, D] tensors for every width. This operation keeps no per-split vector:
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

import numpy as np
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


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """For the two big buffers. NumPy asks Linux for huge pages, which saves a tenth of a step in page faults."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, str(dtype).removeprefix("torch.")))
    return torch.zeros(shape, dtype=dtype, device=device)


class _Store(NamedTuple):
    vectors: Tensor  # [R, B, 2, D]: hidden, key
    scores: Tensor  # [R, B]
    kernels: ModuleType


class FusedTable:
    """The interface of `table.Table`, on the kernels of one device."""

    def __init__(self, like: Tensor, rows: int, kernels: ModuleType) -> None:
        batch, _, dim = like.shape
        # Under bf16 autocast the vectors are stored in bf16. Scores, sums and gradients never are.
        exact = torch.promote_types(like.dtype, torch.float32)
        stored = torch.get_autocast_dtype("cuda") if like.is_cuda and torch.is_autocast_enabled() else exact
        vectors = _zeros((rows, batch, 2, dim), stored, like.device)
        scores = like.new_empty(rows, batch, dtype=exact)
        self._store = _Store(vectors, scores, kernels)
        zero = scores.new_zeros(())
        self._handles = (zero.expand(vectors.shape), zero.expand(scores.shape))

    def put(self, start: int, vector: Tensor, score: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self._handles = _Put.apply(*self._handles, self._store, start, vector, score, weight, bias)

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
        vector: Tensor,
        score: Tensor,
        weight: Tensor,
        bias: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        ctx.rows = rows = slice(start, start + len(score))
        dim, stored = vector.shape[-1], store.vectors.dtype
        x, weight = vector.reshape(-1, dim).to(stored), weight.to(stored)
        out = store.vectors[rows].view(-1, 2 * dim)  # the products go straight into the table
        if bias is None:
            torch.mm(x, weight.T, out=out)
        else:
            torch.addmm(bias.to(stored), x, weight.T, out=out[:, :dim])
            out[:, dim:] = x
        store.scores[rows] = score
        ctx.save_for_backward(x, weight)
        return vectors.detach(), scores.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_table: Tensor, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        dim, d_score = x.shape[1], d_scores[ctx.rows].clone()
        # Every reader of these rows is later in the chain, so their gradient is complete.
        d_out = d_table[ctx.rows].view(-1, 2 * dim).to(x.dtype)
        if len(weight) == 2 * dim:
            d_x, d_weight, d_bias = d_out @ weight, d_out.T @ x, None
        else:
            d_hidden, d_key = d_out.split(dim, 1)
            d_x, d_weight, d_bias = torch.addmm(d_key, d_hidden, weight), d_hidden.T @ x, d_hidden.sum(0)
        return d_table, d_scores, None, None, d_x.view(*d_score.shape, dim), d_score, d_weight, d_bias


def _chunks(p: Tensor, dim: int) -> list[slice]:
    """Slices of the cells of `p` [c, B, K]."""
    step = max(_CHUNK[p.device.type] // (p[0].numel() * dim), 1)
    return [slice(start, start + step) for start in range(0, len(p), step)]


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
        (_, batch, _, dim), (cells, splits) = table.shape, first.shape
        split_scores, p = (store.scores.new_empty(cells, batch, splits) for _ in range(2))
        score, vector = p.new_empty(cells, batch), p.new_empty(cells, batch, dim)
        kernels.weigh(table, store.scores, first, second, split_scores, p, score)
        active = None
        if weight is None or bias is None:
            kernels.pool(table, first, second, p, vector)
        else:
            active = p.new_empty(cells, batch, (splits + 7) // 8, dim, dtype=torch.uint8)
            cast = weight.to(table.dtype)
            for part in _chunks(p, dim):
                hidden = table.new_empty(*p[part].shape, dim)
                kernels.expand(table, first[part], second[part], hidden)
                kernels.collect(F.linear(hidden, cast), bias, p[part], vector[part], active[part])
        ctx.store = store
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(first, second, split_scores, p, score, weight, bias, active)
        return vectors.detach(), scores.detach(), vector, score, split_scores

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, d_table: Tensor | None, d_scores: Tensor | None, *grads: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        table, scores, kernels = ctx.store
        first, second, split_scores, p, score, weight, bias, active = ctx.saved_tensors
        if d_table is None or d_scores is None:  # the end of the chain
            d_table, d_scores = _zeros(table.shape, scores.dtype, table.device), torch.zeros_like(scores)
        dim, d_p = table.shape[-1], torch.zeros_like(p)
        d_vector, d_score, d_splits = (
            p.new_zeros(shape) if grad is None else grad.contiguous()
            for grad, shape in zip(grads, ((*score.shape, dim), score.shape, p.shape), strict=True)
        )
        d_weight = d_bias = None
        if weight is None:
            kernels.pool_backward(table, first, second, p, d_vector, d_table, d_p)
        else:
            d_weight, cast = torch.zeros_like(weight), weight.to(table.dtype)
            d_biases = p.new_zeros(p.shape[1], dim)
            for part in _chunks(p, dim):
                # With m the gradient masked by the outer ReLU and z the hidden vector, a split's
                # d_p = m·(W₂z + b₂) = (W₂ᵀm)·z + m·b₂, and W₂ᵀm is needed for d_z anyway.
                masked = table.new_empty(*p[part].shape, dim)
                kernels.spread(d_vector[part], active[part], bias, p[part], masked, d_p[part], d_biases)
                buffer = masked @ cast  # W₂ᵀm, which the kernel replaces by p·z
                kernels.expand_backward(table, first[part], second[part], p[part], buffer, d_table, d_p[part])
                d_weight += masked.view(-1, dim).T @ buffer.view(-1, dim)
            d_bias = d_biases.sum(0)
        kernels.weigh_backward(table, first, second, split_scores, p, score, d_splits, d_p, d_score, d_table, d_scores)
        return d_table, d_scores, None, None, None, d_weight, d_bias
