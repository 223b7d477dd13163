"""The CUDA kernels of `fused`, with the names, shapes and meaning of `kernels_numba`'s.

They are tested in Triton's interpreter and compiled ahead of time, but have not been run on a GPU.

One program serves one cell of one caption, and walks over its splits with a whole vector in registers.
Cells share operands, so gradients are added atomically, in no fixed order. Arithmetic is float32 even where
the table is bf16.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _program(batch: tl.tensor, splits: tl.tensor) -> Any:
    """This program's cell in [c·B], its first split in [c·B·K] and in [c·K], and its caption."""
    cell = tl.program_id(0).to(tl.int64)
    return cell, cell * splits, cell // batch * splits, cell % batch


@triton.jit
def _load(vectors: tl.tensor, index: tl.tensor, dim: tl.tensor, BLOCK: tl.constexpr) -> Any:
    d = tl.arange(0, BLOCK)
    return tl.load(vectors + index * dim + d, mask=d < dim, other=0).to(tl.float32)


@triton.jit
def _store(vectors: tl.tensor, index: tl.tensor, value: tl.tensor, dim: tl.tensor, BLOCK: tl.constexpr) -> None:
    d = tl.arange(0, BLOCK)
    tl.store(vectors + index * dim + d, value.to(vectors.dtype.element_ty), mask=d < dim)


@triton.jit
def _add(vectors: tl.tensor, index: tl.tensor, value: tl.tensor, dim: tl.tensor, BLOCK: tl.constexpr) -> None:
    d = tl.arange(0, BLOCK)
    tl.atomic_add(vectors + index * dim + d, value, mask=d < dim, sem="relaxed")


# Below, i and j count the table's entries in [R·B]. Entry i has vectors 2i (hidden) and 2i + 1 (key).


@triton.jit
def _dot(
    table: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    scores: tl.tensor,
    split_scores: tl.tensor,
    batch: tl.tensor,
    splits: tl.tensor,
    dim: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    _, split, slot, b = _program(batch, splits)
    for k in range(splits):
        i, j = tl.load(first + slot + k) * batch + b, tl.load(second + slot + k) * batch + b
        dot = tl.sum(_load(table, 2 * i + 1, dim, BLOCK) * _load(table, 2 * j + 1, dim, BLOCK))
        tl.store(split_scores + split + k, dot + tl.load(scores + i) + tl.load(scores + j))


@triton.jit
def _dot_backward(
    table: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    d_splits: tl.tensor,
    d_table: tl.tensor,
    d_scores: tl.tensor,
    batch: tl.tensor,
    splits: tl.tensor,
    dim: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    _, split, slot, b = _program(batch, splits)
    for k in range(splits):
        i, j = tl.load(first + slot + k) * batch + b, tl.load(second + slot + k) * batch + b
        d_split = tl.load(d_splits + split + k)
        tl.atomic_add(d_scores + i, d_split, sem="relaxed")
        tl.atomic_add(d_scores + j, d_split, sem="relaxed")
        _add(d_table, 2 * i + 1, d_split * _load(table, 2 * j + 1, dim, BLOCK), dim, BLOCK)
        _add(d_table, 2 * j + 1, d_split * _load(table, 2 * i + 1, dim, BLOCK), dim, BLOCK)


@triton.jit
def _pool(
    table: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    p: tl.tensor,
    out: tl.tensor,
    batch: tl.tensor,
    splits: tl.tensor,
    dim: tl.tensor,
    BLOCK: tl.constexpr,
    SUM: tl.constexpr,
) -> None:
    cell, split, slot, b = _program(batch, splits)
    total = tl.zeros([BLOCK], tl.float32)
    for k in range(splits):
        i, j = tl.load(first + slot + k) * batch + b, tl.load(second + slot + k) * batch + b
        z = tl.maximum(_load(table, 2 * i, dim, BLOCK) + _load(table, 2 * j, dim, BLOCK), 0.0)
        if SUM:
            total += tl.load(p + split + k) * z
        else:
            _store(out, split + k, z, dim, BLOCK)
    if SUM:
        _store(out, cell, total, dim, BLOCK)


@triton.jit
def _pool_backward(
    table: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    p: tl.tensor,
    grad: tl.tensor,
    d_table: tl.tensor,
    d_p: tl.tensor,
    batch: tl.tensor,
    splits: tl.tensor,
    dim: tl.tensor,
    BLOCK: tl.constexpr,
    PER_SPLIT: tl.constexpr,
) -> None:
    cell, split, slot, b = _program(batch, splits)
    for k in range(splits):
        i, j = tl.load(first + slot + k) * batch + b, tl.load(second + slot + k) * batch + b
        z = _load(table, 2 * i, dim, BLOCK) + _load(table, 2 * j, dim, BLOCK)
        passed = tl.where(z > 0, _load(grad, split + k if PER_SPLIT else cell, dim, BLOCK), 0.0)
        tl.atomic_add(d_p + split + k, tl.sum(passed * z), sem="relaxed")
        weighted = tl.load(p + split + k) * passed
        _add(d_table, 2 * i, weighted, dim, BLOCK)
        _add(d_table, 2 * j, weighted, dim, BLOCK)
        if PER_SPLIT:
            _store(grad, split + k, tl.load(p + split + k) * tl.maximum(z, 0.0), dim, BLOCK)


@triton.jit
def _collect(
    products: tl.tensor,
    bias: tl.tensor,
    p: tl.tensor,
    vector: tl.tensor,
    active: tl.tensor,
    splits: tl.tensor,
    dim: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64)
    offset = _load(bias, 0, dim, BLOCK)
    total, bits = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.int32)
    for k in range(splits):
        y = _load(products, cell * splits + k, dim, BLOCK) + offset
        total += tl.load(p + cell * splits + k) * tl.maximum(y, 0.0)
        bits = bits | ((y > 0).to(tl.int32) << (k % 8))
        if (k % 8 == 7) | (k == splits - 1):
            _store(active, cell * ((splits + 7) // 8) + k // 8, bits, dim, BLOCK)
            bits = tl.zeros([BLOCK], tl.int32)
    _store(vector, cell, total, dim, BLOCK)


@triton.jit
def _spread(
    d_vector: tl.tensor,
    active: tl.tensor,
    bias: tl.tensor,
    p: tl.tensor,
    masked: tl.tensor,
    d_p: tl.tensor,
    d_biases: tl.tensor,
    batch: tl.tensor,
    splits: tl.tensor,
    dim: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64)
    offset, grad = _load(bias, 0, dim, BLOCK), _load(d_vector, cell, dim, BLOCK)
    d_bias = tl.zeros([BLOCK], tl.float32)
    for k in range(splits):
        bits = _load(active, cell * ((splits + 7) // 8) + k // 8, dim, BLOCK).to(tl.int32)
        passed = tl.where(((bits >> (k % 8)) & 1) == 1, grad, 0.0)
        _store(masked, cell * splits + k, passed, dim, BLOCK)
        tl.atomic_add(d_p + cell * splits + k, tl.sum(passed * offset), sem="relaxed")
        d_bias += tl.load(p + cell * splits + k) * passed
    _add(d_biases, cell % batch, d_bias, dim, BLOCK)


def _over_splits(kernel: Any, table: Tensor, first: Tensor, *tensors: Tensor, **constants: bool) -> None:
    (_, batch, _, dim), (cells, splits) = table.shape, first.shape
    block = triton.next_power_of_2(dim)
    kernel[(batch * cells,)](table, first, *tensors, batch, splits, dim, BLOCK=block, **constants)


def mix(
    batch: int,
    table: Tensor,
    scores: Tensor,
    first: Tensor,
    second: Tensor,
    split_scores: Tensor,
    p: Tensor,
    score: Tensor,
    hidden: Tensor,
    per_split: bool,
) -> None:
    _over_splits(_dot, table, first, second, scores, split_scores)
    p.copy_(split_scores.softmax(-1))
    score.copy_((p * split_scores).sum(-1))
    _over_splits(_pool, table, first, second, p, hidden, SUM=not per_split)


def mix_backward(
    batch: int,
    table: Tensor,
    first: Tensor,
    second: Tensor,
    split_scores: Tensor,
    p: Tensor,
    score: Tensor,
    d_splits: Tensor,
    d_p: Tensor,
    d_score: Tensor,
    d_hidden: Tensor,
    d_table: Tensor,
    d_scores: Tensor,
    per_split: bool,
) -> None:
    _over_splits(_pool_backward, table, first, second, p, d_hidden, d_table, d_p, PER_SPLIT=per_split)
    through_score = d_score[..., None] * (1 + (split_scores - score[..., None]))
    total = d_splits + p * (d_p - (p * d_p).sum(-1, keepdim=True) + through_score)
    _over_splits(_dot_backward, table, first, second, total, d_table, d_scores)


def normalise(batch: int, x: Tensor, bias: Tensor, vector: Tensor, scale: Tensor) -> None:
    y = x + bias
    scale.copy_(y.norm(dim=-1).clamp_min(1e-8).reciprocal())
    vector.copy_(y * scale[..., None])


def normalise_backward(
    batch: int, vector: Tensor, scale: Tensor, d_vector: Tensor, d_x: Tensor, d_biases: Tensor
) -> None:
    grad = (d_vector - vector * (d_vector * vector).sum(-1, keepdim=True)) * scale[..., None]
    d_x.copy_(grad)
    d_biases += grad.sum(0)


def collect(batch: int, products: Tensor, bias: Tensor, p: Tensor, vector: Tensor, active: Tensor) -> None:
    cells, _, splits, dim = products.shape
    _collect[(batch * cells,)](products, bias, p, vector, active, splits, dim, BLOCK=triton.next_power_of_2(dim))


def spread(
    batch: int, d_vector: Tensor, active: Tensor, bias: Tensor, p: Tensor, masked: Tensor, d_p: Tensor, d_biases: Tensor
) -> None:
    cells, _, splits, dim = masked.shape
    block = triton.next_power_of_2(dim)
    _spread[(batch * cells,)](d_vector, active, bias, p, masked, d_p, d_biases, batch, splits, dim, BLOCK=block)
