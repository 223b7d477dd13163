"""`plus.grammar.expected_uses` on a CPU: a thread takes one caption up its chart and down again.

With N about 16, calling PyTorch for each width takes several times as long as the width's arithmetic.
"""

import math

import torch
from numpy import ndarray as Array
from torch import Tensor

from cliora.chart import layout
from cliora.kernels.small import by_width
from cliora.kernels.support import accumulate, helper, kernel


def expected_uses(root: Tensor, rules: Tensor, leaves: Tensor, potentials: Tensor | None) -> tuple:
    n, batch, _ = leaves.shape
    cells, size, zeros = n * (n + 1) // 2, len(root), root.new_zeros
    inside, outside = zeros(batch, cells, size), zeros(batch, cells, size)
    as_child, used = zeros(batch, cells, 2 * size), zeros(batch, cells, 2 * size)
    log_scale, splits = zeros(batch, cells), root.new_empty(batch, (n**3 - n) // 6)
    as_child[:, :n] = leaves.transpose(0, 1)
    if potentials is not None:
        log_scale[:, n:] = potentials[:, n:]
    outside[:, -1] = root
    starts = layout.level_start(n, torch.arange(1, n + 2))
    _passes(batch, starts, rules.contiguous(), rules.T.contiguous(), inside, outside, as_child, used, log_scale, splits)
    return inside.transpose(0, 1), used.transpose(0, 1), by_width(splits, n)


@helper
def _children(starts: Array, width: int, i: int, k: int) -> tuple[int, int]:
    """The cells of the split whose left child has k + 1 words."""
    return starts[k] + i, starts[width - k - 2] + i + k + 1


@kernel
def _passes(
    b: int,
    starts: Array,  # [n + 1]: the first cell of each width, and then C
    rules: Array,  # [N, 2N]
    rules_t: Array,
    inside: Array,  # [B, C, N]
    outside: Array,  # [B, C, N], which comes with the root's
    as_child: Array,  # [B, C, 2N], which comes with the leaves'
    used: Array,  # [B, C, 2N]
    log_scale: Array,  # [B, C], which comes as the potentials
    splits: Array,  # [B, S]: on the way up each split's weight, and then its probability
) -> None:
    n, size, zero, at = len(starts) - 1, len(rules), rules.dtype.type(0), 0
    for width in range(2, n + 1):
        start, end = starts[width - 1], starts[width]
        for cell in range(start, end):
            own, weights, norm = inside[b, cell], splits[b, at : at + width - 1], zero
            best = rules.dtype.type(-math.inf)
            for k in range(width - 1):
                first, second = _children(starts, width, cell - start, k)
                weights[k] = log_scale[b, first] + log_scale[b, second]
                best = max(best, weights[k])
            for k in range(width - 1):
                first, second = _children(starts, width, cell - start, k)
                weights[k] = math.exp(weights[k] - best)
                left, right, weight = as_child[b, first], as_child[b, second, size:], weights[k]
                for a in range(size):
                    own[a] += weight * left[a] * right[a]
            for a in range(size):
                norm += own[a]
            for a in range(size):
                own[a] /= norm
            for k in range(width - 1):
                weights[k] /= norm
            log_scale[b, cell] += best + math.log(norm)
            at += width - 1
        accumulate(as_child[b, start:end], inside[b, start:end], rules, False)

    total = zero
    for a in range(size):
        total += inside[b, -1, a] * outside[b, -1, a]
    for a in range(size):
        outside[b, -1, a] /= total
    for width in range(n, 0, -1):
        start, end = starts[width - 1], starts[width]
        for cell in range(start, end):
            for a in range(2 * size):
                used[b, cell, a] /= as_child[b, cell, a]
        if 1 < width < n:
            accumulate(outside[b, start:end], used[b, start:end], rules_t, False)
        for cell in range(end - 1, start - 1, -1):
            for k in range(width - 2, -1, -1):
                first, second = _children(starts, width, cell - start, k)
                at -= 1
                left, right, node = as_child[b, first], as_child[b, second, size:], outside[b, cell]
                used_left, used_right, weight, total = used[b, first], used[b, second, size:], splits[b, at], zero
                for a in range(size):
                    share = weight * left[a] * right[a] * node[a]
                    used_left[a] += share
                    used_right[a] += share
                    total += share
                splits[b, at] = total
