"""The CPU kernels of `fused`. Threads take whole captions, so none shares a gradient and results repeat.

Shapes, for the c cells of one width with K splits each:
``table`` [R, B, 2, D] (hidden, key); ``scores`` [R, B]; ``first``, ``second`` [c, K], rows of the table;
``split_scores``, ``p`` [c, B, K]; ``active`` [c, B, ⌈K/8⌉, D], one bit a split. ``d_x`` is the gradient of x.
Each kernel is written for one caption b, and called with B. The innermost loops compile to vector instructions.
"""

import math

import numpy as np
from numpy import ndarray as Array

from cliora.kernels.support import kernel, read, write

HIDDEN, KEY = 0, 1


@kernel
def mix(
    b: int,
    table: Array,
    scores: Array,
    first: Array,
    second: Array,
    split_scores: Array,
    p: Array,
    score: Array,
    hidden: Array,
    per_split: bool,
) -> None:
    """Each split's score (Eq. 2), their softmax p, and `score` [c, B], their mean under p (Eq. 3).

    With z_k = ReLU(the sum of the operands' hidden vectors), `hidden` [c, B, K or 1, D] is each z_k, or Σ_k p_k·z_k.
    """
    zero, dim = p.dtype.type(0), table.shape[3]
    cells, splits = first.shape
    for c in range(cells):
        own, weights, best = split_scores[c, b], p[c, b], p.dtype.type(-math.inf)
        for k in range(splits):
            i, j = first[c, k], second[c, k]
            x, y, dot = table[i, b, KEY], table[j, b, KEY], zero
            for d in range(dim):
                dot += read(x, d) * read(y, d)
            own[k] = dot + scores[i, b] + scores[j, b]
            best = max(best, own[k])
        total = mean = 0.0
        for k in range(splits):
            weights[k] = math.exp(own[k] - best)
            total += weights[k]
        for k in range(splits):
            weights[k] /= total
            mean += weights[k] * (own[k] - best)
        score[c, b] = best + mean
        for k in range(splits):
            x, y, weight = table[first[c, k], b, HIDDEN], table[second[c, k], b, HIDDEN], weights[k]
            out = hidden[c, b, k if per_split else 0]
            if per_split or k == 0:
                weight = p.dtype.type(1) if per_split else weight
                for d in range(dim):
                    write(out, d, weight * max(read(x, d) + read(y, d), zero))
            else:
                for d in range(dim):
                    write(out, d, read(out, d) + weight * max(read(x, d) + read(y, d), zero))


@kernel
def mix_backward(
    b: int,
    table: Array,
    first: Array,
    second: Array,
    split_scores: Array,
    p: Array,
    score: Array,
    d_splits: Array,
    d_p: Array,
    d_score: Array,
    d_hidden: Array,
    d_table: Array,
    d_scores: Array,
    per_split: bool,
) -> None:
    """Add the gradient of `mix` to `d_table` and `d_scores`.

    With `per_split`, `d_hidden` comes without the factor p_k, and is replaced by p_k·z_k.
    """
    zero, dim = p.dtype.type(0), table.shape[3]
    cells, splits = first.shape
    for c in range(cells):
        mean = 0.0
        for k in range(splits):
            i, j, weight, grad = first[c, k], second[c, k], p[c, b, k], d_hidden[c, b, k if per_split else 0]
            x, y, d_x, d_y = table[i, b, HIDDEN], table[j, b, HIDDEN], d_table[i, b, HIDDEN], d_table[j, b, HIDDEN]
            dot = zero
            for d in range(dim):
                z, passed = read(x, d) + read(y, d), read(grad, d)
                passed = passed if z > zero else zero
                dot += passed * z
                d_x[d] += weight * passed
                d_y[d] += weight * passed
            if per_split:
                for d in range(dim):
                    write(grad, d, weight * max(read(x, d) + read(y, d), zero))
            d_p[c, b, k] += dot
            mean += weight * d_p[c, b, k]
        for k in range(splits):
            through_score = d_score[c, b] * (1 + (split_scores[c, b, k] - score[c, b]))
            d_split = p.dtype.type(d_splits[c, b, k] + p[c, b, k] * (d_p[c, b, k] - mean + through_score))
            i, j = first[c, k], second[c, k]
            d_scores[i, b] += d_split
            d_scores[j, b] += d_split
            x, y, d_x, d_y = table[i, b, KEY], table[j, b, KEY], d_table[i, b, KEY], d_table[j, b, KEY]
            for d in range(dim):
                d_x[d] += d_split * read(y, d)
                d_y[d] += d_split * read(x, d)


@kernel
def normalise(b: int, x: Array, bias: Array, vector: Array, scale: Array) -> None:
    """`vector` [c, B, D] = (`x` + `bias`)·`scale` [c, B], of unit length."""
    cells, _, dim = x.shape
    for c in range(cells):
        row, out, square = x[c, b], vector[c, b], scale.dtype.type(0)
        for d in range(dim):
            out[d] = y = read(row, d) + bias[d]
            square += y * y
        scale[c, b] = factor = scale.dtype.type(1 / max(math.sqrt(square), 1e-8))
        for d in range(dim):
            out[d] *= factor


@kernel
def normalise_backward(b: int, vector: Array, scale: Array, d_vector: Array, d_x: Array, d_biases: Array) -> None:
    """The gradient of `normalise`. The bias's is added to `d_biases` [B, D]."""
    (cells, _, dim), d_bias = vector.shape, d_biases[b]
    for c in range(cells):
        y, grad, out, factor, dot = vector[c, b], d_vector[c, b], d_x[c, b], scale[c, b], scale.dtype.type(0)
        for d in range(dim):
            dot += y[d] * grad[d]
        for d in range(dim):
            passed = (grad[d] - dot * y[d]) * factor
            write(out, d, passed)
            d_bias[d] += passed


@kernel
def collect(b: int, products: Array, bias: Array, p: Array, vector: Array, active: Array) -> None:
    """`vector` [c, B, D] = Σ_k p_k·ReLU(products_k + bias); `active` records where the ReLU passed."""
    zero = p.dtype.type(0)
    cells, _, splits, dim = products.shape
    for c in range(cells):
        out = vector[c, b]
        for d in range(dim):
            out[d] = zero
        for k in range(splits):
            product, bits, weight = products[c, b, k], active[c, b, k >> 3], p[c, b, k]
            bit, keep = np.uint8(1 << (k & 7)), np.uint8(255 if k & 7 else 0)
            for d in range(dim):
                y = read(product, d) + bias[d]
                out[d] += weight * max(y, zero)
                bits[d] = (bits[d] & keep) | (bit if y > zero else np.uint8(0))


@kernel
def spread(
    b: int, d_vector: Array, active: Array, bias: Array, p: Array, masked: Array, d_p: Array, d_biases: Array
) -> None:
    """`masked` [c, B, K, D] = `d_vector` where `active`. Adds the bias's terms to `d_p`, `d_biases` [B, D]."""
    zero, d_bias = p.dtype.type(0), d_biases[b]
    cells, _, splits, dim = masked.shape
    for c in range(cells):
        for k in range(splits):
            g, bits, out, weight = d_vector[c, b], active[c, b, k >> 3], masked[c, b, k], p[c, b, k]
            bit, dot = np.uint8(1 << (k & 7)), zero
            for d in range(dim):
                passed = g[d]
                passed = passed if np.uint8(bits[d] & bit) else zero
                write(out, d, passed)
                dot += passed * bias[d]
                d_bias[d] += weight * passed
            d_p[c, b, k] += dot


# The kernels below serve `matching`: N vectors meet the M regions of each of A images.


@kernel
def best_regions(n: int, scores: Array, penalty: Array, best: Array, winners: Array) -> None:
    """`best` [N, A], the largest of `scores` [N, M, A] + `penalty` [M, A], and `winners`, the first m that has it."""
    (_, regions, images), top, own = scores.shape, best[n], winners[n]
    for a in range(images):
        top[a], own[a] = -math.inf, 0
    for m in range(regions):
        row, added = scores[n, m], penalty[m]
        for a in range(images):
            value, held, index = row[a] + added[a], top[a], own[a]
            own[a] = np.int32(m) if value > held else index
            top[a] = value if (value > held) | (value != value) else held


@kernel
def best_regions_backward(a: int, vectors: Array, winners: Array, grad: Array, d_regions: Array) -> None:
    """Add each of `vectors` [N, D], times `grad` [N, A], to its winner in `d_regions` [A, M, D]."""
    for n in range(len(vectors)):
        x, out, weight = vectors[n], d_regions[a, winners[n, a]], grad[n, a]
        if weight != 0:
            for d in range(len(x)):
                out[d] += weight * x[d]
