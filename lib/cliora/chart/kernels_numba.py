"""The CPU kernels of `fused`. Threads take whole captions, so none shares a gradient and results repeat.

Shapes, for the c cells of one width with K splits each:
``table`` [R, B, 2, D] (hidden, key); ``scores`` [R, B]; ``first``, ``second`` [c, K], rows of the table;
``split_scores``, ``p`` [c, B, K]; ``active`` [c, B, ⌈K/8⌉, D], one bit a split. ``d_x`` is the gradient of x.
Outputs come last. The innermost loops run over D and compile to vector instructions.
"""

import math
from collections.abc import Callable
from functools import wraps

import numba
import numpy as np
import torch
from numba import prange
from numpy import ndarray as Array
from torch import Tensor

HIDDEN, KEY = 0, 1


def _kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function`, and call it on tensors with as many threads as PyTorch uses."""
    # Reordering sums is what allows vectorising them. NaN and infinity keep their meaning.
    compiled = numba.njit(parallel=True, cache=True, fastmath={"reassoc", "contract", "nsz"})(function)

    @wraps(function)
    def call(*tensors: Tensor) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        compiled(*(tensor.detach().numpy() for tensor in tensors))
        if torch.get_num_threads() != threads:  # starting Numba's pool resets a shared OpenMP runtime
            torch.set_num_threads(threads)

    return call


@_kernel
def weigh(
    table: Array, scores: Array, first: Array, second: Array, split_scores: Array, p: Array, score: Array
) -> None:
    """Each split's score (Eq. 2), their softmax p, and `score` [c, B], their mean under p (Eq. 3)."""
    zero = p.dtype.type(0)
    cells, splits = first.shape
    for b in prange(table.shape[1]):
        for c in range(cells):
            best = -math.inf
            for k in range(splits):
                i, j = first[c, k], second[c, k]
                x, y, dot = table[i, b, KEY], table[j, b, KEY], zero
                for d in range(len(x)):
                    dot += x[d] * y[d]
                split_scores[c, b, k] = dot + scores[i, b] + scores[j, b]
                best = max(best, split_scores[c, b, k])
            total = mean = 0.0
            for k in range(splits):
                p[c, b, k] = math.exp(split_scores[c, b, k] - best)
                total += p[c, b, k]
            for k in range(splits):
                p[c, b, k] /= total
                mean += p[c, b, k] * (split_scores[c, b, k] - best)
            score[c, b] = best + mean


@_kernel
def weigh_backward(
    table: Array,
    first: Array,
    second: Array,
    split_scores: Array,
    p: Array,
    score: Array,
    d_splits: Array,
    d_p: Array,
    d_score: Array,
    d_table: Array,
    d_scores: Array,
) -> None:
    """Add the gradient of `weigh` to the operands' keys and scores."""
    cells, splits = first.shape
    for b in prange(table.shape[1]):
        for c in range(cells):
            mean = 0.0
            for k in range(splits):
                mean += p[c, b, k] * d_p[c, b, k]
            for k in range(splits):
                through_score = d_score[c, b] * (1 + (split_scores[c, b, k] - score[c, b]))
                d_split = p.dtype.type(d_splits[c, b, k] + p[c, b, k] * (d_p[c, b, k] - mean + through_score))
                i, j = first[c, k], second[c, k]
                d_scores[i, b] += d_split
                d_scores[j, b] += d_split
                x, y, d_x, d_y = table[i, b, KEY], table[j, b, KEY], d_table[i, b, KEY], d_table[j, b, KEY]
                for d in range(len(x)):
                    d_x[d] += d_split * y[d]
                    d_y[d] += d_split * x[d]


@_kernel
def pool(table: Array, first: Array, second: Array, p: Array, vector: Array) -> None:
    """`vector` [c, B, D] = Σ_k p_k·z_k, where z_k = ReLU(the sum of the operands' hidden vectors)."""
    zero = p.dtype.type(0)
    cells, splits = first.shape
    for b in prange(table.shape[1]):
        for c in range(cells):
            out = vector[c, b]
            for d in range(len(out)):
                out[d] = zero
            for k in range(splits):
                x, y, weight = table[first[c, k], b, HIDDEN], table[second[c, k], b, HIDDEN], p[c, b, k]
                for d in range(len(x)):
                    out[d] += weight * max(x[d] + y[d], zero)


@numba.njit(inline="always")
def _pass_back(table: Array, i: int, j: int, b: int, weight: float, grad: Array, d_table: Array) -> float:
    """Add the gradient of weight·(grad·z) to the hidden vectors of rows i and j. Returns grad·z."""
    x, y, d_x, d_y = table[i, b, HIDDEN], table[j, b, HIDDEN], d_table[i, b, HIDDEN], d_table[j, b, HIDDEN]
    dot = zero = x.dtype.type(0)
    for d in range(len(x)):
        z, passed = x[d] + y[d], grad[d]
        passed = passed if z > zero else zero
        dot += passed * z
        d_x[d] += weight * passed
        d_y[d] += weight * passed
    return dot


@_kernel
def pool_backward(
    table: Array, first: Array, second: Array, p: Array, d_vector: Array, d_table: Array, d_p: Array
) -> None:
    """Add the gradient of `pool` to `d_table` and `d_p`."""
    cells, splits = first.shape
    for b in prange(table.shape[1]):
        for c in range(cells):
            for k in range(splits):
                d_p[c, b, k] += _pass_back(table, first[c, k], second[c, k], b, p[c, b, k], d_vector[c, b], d_table)


@_kernel
def expand(table: Array, first: Array, second: Array, hidden: Array) -> None:
    """`hidden` [c, B, K, D] = z_k."""
    zero = table.dtype.type(0)
    cells, splits = first.shape
    for b in prange(table.shape[1]):
        for c in range(cells):
            for k in range(splits):
                x, y, out = table[first[c, k], b, HIDDEN], table[second[c, k], b, HIDDEN], hidden[c, b, k]
                for d in range(len(x)):
                    out[d] = max(x[d] + y[d], zero)


@_kernel
def expand_backward(
    table: Array, first: Array, second: Array, p: Array, buffer: Array, d_table: Array, d_p: Array
) -> None:
    """`pool_backward` with a gradient for each split, in `buffer` [c, B, K, D], which ends up as p_k·z_k."""
    zero = p.dtype.type(0)
    cells, splits = first.shape
    for b in prange(table.shape[1]):
        for c in range(cells):
            for k in range(splits):
                i, j, weight, own = first[c, k], second[c, k], p[c, b, k], buffer[c, b, k]
                d_p[c, b, k] += _pass_back(table, i, j, b, weight, own, d_table)
                x, y = table[i, b, HIDDEN], table[j, b, HIDDEN]
                for d in range(len(x)):
                    own[d] = weight * max(x[d] + y[d], zero)


@_kernel
def collect(products: Array, bias: Array, p: Array, vector: Array, active: Array) -> None:
    """`vector` [c, B, D] = Σ_k p_k·ReLU(products_k + bias); `active` records where the ReLU passed."""
    zero = p.dtype.type(0)
    cells, batch, splits, dim = products.shape
    for b in prange(batch):
        for c in range(cells):
            out = vector[c, b]
            for d in range(dim):
                out[d] = zero
            for k in range(splits):
                product, bits, weight = products[c, b, k], active[c, b, k >> 3], p[c, b, k]
                bit, keep = np.uint8(1 << (k & 7)), np.uint8(255 if k & 7 else 0)
                for d in range(dim):
                    y = product[d] + bias[d]
                    out[d] += weight * max(y, zero)
                    bits[d] = (bits[d] & keep) | (bit if y > zero else np.uint8(0))


@_kernel
def spread(d_vector: Array, active: Array, bias: Array, p: Array, masked: Array, d_p: Array, d_biases: Array) -> None:
    """`masked` [c, B, K, D] = `d_vector` where `active`. Adds the bias's terms to `d_p`, `d_biases` [B, D]."""
    zero = p.dtype.type(0)
    cells, batch, splits, dim = masked.shape
    for b in prange(batch):
        d_bias = d_biases[b]
        for c in range(cells):
            for k in range(splits):
                g, bits, out, weight = d_vector[c, b], active[c, b, k >> 3], masked[c, b, k], p[c, b, k]
                bit, dot = np.uint8(1 << (k & 7)), zero
                for d in range(dim):
                    passed = g[d]
                    passed = passed if np.uint8(bits[d] & bit) else zero
                    out[d] = passed
                    dot += passed * bias[d]
                    d_bias[d] += weight * passed
                d_p[c, b, k] += dot
