"""The CPU kernels of `fused`. Threads take whole captions, so none shares a gradient and results repeat.

Shapes, for the c cells of one width with K splits each:
``table`` [B, R, 2, D] (hidden, key); ``scores`` [B, R]; ``first``, ``second`` [c, K], rows of the table;
``split_scores``, ``p`` [B, c, K]; ``active`` [B, c, ⌈K/8⌉, D], one bit a split. ``d_x`` is the gradient of x.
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
    """Each split's score (Eq. 2), their softmax p, and `score` [B, c], their mean under p (Eq. 3)."""
    zero = p.dtype.type(0)
    cells, splits = first.shape
    for b in prange(len(table)):
        for c in range(cells):
            best = -math.inf
            for k in range(splits):
                i, j = first[c, k], second[c, k]
                x, y, dot = table[b, i, KEY], table[b, j, KEY], zero
                for d in range(len(x)):
                    dot += x[d] * y[d]
                split_scores[b, c, k] = dot + scores[b, i] + scores[b, j]
                best = max(best, split_scores[b, c, k])
            total = mean = 0.0
            for k in range(splits):
                p[b, c, k] = math.exp(split_scores[b, c, k] - best)
                total += p[b, c, k]
            for k in range(splits):
                p[b, c, k] /= total
                mean += p[b, c, k] * (split_scores[b, c, k] - best)
            score[b, c] = best + mean


@_kernel
def weigh_backward(
    table: Array,
    first: Array,
    second: Array,
    split_scores: Array,
    p: Array,
    score: Array,
    d_p: Array,
    d_score: Array,
    d_table: Array,
    d_scores: Array,
) -> None:
    """Add the gradient of `weigh` to the operands' keys and scores."""
    cells, splits = first.shape
    for b in prange(len(table)):
        for c in range(cells):
            mean = 0.0
            for k in range(splits):
                mean += p[b, c, k] * d_p[b, c, k]
            for k in range(splits):
                through_score = d_score[b, c] * (1 + (split_scores[b, c, k] - score[b, c]))
                d_split = p.dtype.type(p[b, c, k] * (d_p[b, c, k] - mean + through_score))
                i, j = first[c, k], second[c, k]
                d_scores[b, i] += d_split
                d_scores[b, j] += d_split
                x, y, d_x, d_y = table[b, i, KEY], table[b, j, KEY], d_table[b, i, KEY], d_table[b, j, KEY]
                for d in range(len(x)):
                    d_x[d] += d_split * y[d]
                    d_y[d] += d_split * x[d]


@_kernel
def pool(table: Array, first: Array, second: Array, p: Array, vector: Array) -> None:
    """`vector` [B, c, D] = Σ_k p_k·z_k, where z_k = ReLU(the sum of the operands' hidden vectors)."""
    zero = p.dtype.type(0)
    cells, splits = first.shape
    for b in prange(len(table)):
        for c in range(cells):
            out = vector[b, c]
            for d in range(len(out)):
                out[d] = zero
            for k in range(splits):
                x, y, weight = table[b, first[c, k], HIDDEN], table[b, second[c, k], HIDDEN], p[b, c, k]
                for d in range(len(x)):
                    out[d] += weight * max(x[d] + y[d], zero)


@_kernel
def pool_backward(
    table: Array, first: Array, second: Array, p: Array, grad: Array, d_table: Array, d_p: Array
) -> None:
    """Add the gradient of Σ_k p_k·(grad_k·z_k) to `d_table` and `d_p`. `grad` is [B, c, K or 1, D]."""
    zero = p.dtype.type(0)
    cells, splits = first.shape
    for b in prange(len(table)):
        for c in range(cells):
            for k in range(splits):
                i, j, weight, dot = first[c, k], second[c, k], p[b, c, k], zero
                g = grad[b, c, min(k, grad.shape[2] - 1)]
                x, y = table[b, i, HIDDEN], table[b, j, HIDDEN]
                d_x, d_y = d_table[b, i, HIDDEN], d_table[b, j, HIDDEN]
                for d in range(len(x)):
                    z, passed = x[d] + y[d], g[d]
                    passed = passed if z > zero else zero
                    dot += passed * z
                    d_x[d] += weight * passed
                    d_y[d] += weight * passed
                d_p[b, c, k] += dot


@_kernel
def expand(table: Array, first: Array, second: Array, scale: Array, hidden: Array) -> None:
    """`hidden` [B, c, K, D] = scale_k·z_k."""
    zero = scale.dtype.type(0)
    cells, splits = first.shape
    for b in prange(len(table)):
        for c in range(cells):
            for k in range(splits):
                x, y = table[b, first[c, k], HIDDEN], table[b, second[c, k], HIDDEN]
                out, weight = hidden[b, c, k], scale[b, c, k]
                for d in range(len(x)):
                    out[d] = weight * max(x[d] + y[d], zero)


@_kernel
def collect(products: Array, bias: Array, p: Array, vector: Array, active: Array) -> None:
    """`vector` [B, c, D] = Σ_k p_k·ReLU(products_k + bias); `active` records where the ReLU passed."""
    zero = p.dtype.type(0)
    batch, cells, splits, dim = products.shape
    for b in prange(batch):
        for c in range(cells):
            out = vector[b, c]
            for d in range(dim):
                out[d] = zero
            for k in range(splits):
                product, bits, weight = products[b, c, k], active[b, c, k >> 3], p[b, c, k]
                bit, keep = np.uint8(1 << (k & 7)), np.uint8(255 if k & 7 else 0)
                for d in range(dim):
                    y = product[d] + bias[d]
                    out[d] += weight * max(y, zero)
                    bits[d] = (bits[d] & keep) | (bit if y > zero else np.uint8(0))


@_kernel
def spread(
    d_vector: Array, active: Array, bias: Array, p: Array, masked: Array, d_p: Array, d_biases: Array
) -> None:
    """`masked` [B, c, K, D] = `d_vector` where `active`. Adds the bias's terms to `d_p`, `d_biases` [B, D]."""
    zero = p.dtype.type(0)
    batch, cells, splits, dim = masked.shape
    for b in prange(batch):
        d_bias = d_biases[b]
        for c in range(cells):
            for k in range(splits):
                g, bits, out, weight = d_vector[b, c], active[b, c, k >> 3], masked[b, c, k], p[b, c, k]
                bit, dot = np.uint8(1 << (k & 7)), zero
                for d in range(dim):
                    passed = g[d]
                    passed = passed if np.uint8(bits[d] & bit) else zero
                    out[d] = passed
                    dot += passed * bias[d]
                    d_bias[d] += weight * passed
                d_p[b, c, k] += dot
