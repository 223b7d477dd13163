"""The kernels of `small`: a thread takes one caption through both passes, while its table stays in cache.

A caption's C inside cells are followed by its C outside cells, if there are any, and its S splits lie in one row.
`plan` has a line for each width of each pass: see `small._plan`. The arrays that `widths_numba` reads have an
axis for the captions, which here has length one. ``d_x`` is the gradient of x. Under ``per_split``, a width's cells go
in chunks, whose splits fill the Q rows of `by_split`.
"""

import math

from numpy import ndarray as Array

from cliora.kernels import widths_numba
from cliora.kernels.support import accumulate, helper, kernel

_mix, _mix_backward = widths_numba.mix.body, widths_numba.mix_backward.body
_normalise, _normalise_backward = widths_numba.normalise.body, widths_numba.normalise_backward.body
_collect, _spread = widths_numba.collect.body, widths_numba.spread.body


@helper
def _fill(out: Array, row: Array) -> None:
    """Start each row of `out` with `row`."""
    for c in range(len(out)):
        for d in range(len(row)):
            out[c, d] = row[d]


@helper
def _copy(out: Array, column: int, x: Array) -> None:
    """Copy the rows of `x` into those of `out`, from `column` on."""
    for c in range(len(x)):
        target = out[c, column:]
        for d in range(x.shape[1]):
            target[d] = x[c, d]


@helper
def _clear(out: Array) -> None:
    flat = out.reshape(out.size)
    for d in range(len(flat)):
        flat[d] = 0


@helper
def _softmax(attention: Array, noise: Array) -> None:
    """`attention` [c, M] turns from logits into their softmax, and `noise` is multiplied by that."""
    for c in range(len(attention)):
        row, best, total = attention[c], attention[c, 0], attention.dtype.type(0)
        for m in range(len(row)):
            best = max(best, row[m])
        for m in range(len(row)):
            row[m] = math.exp(row[m] - best)
            total += row[m]
        for m in range(len(row)):
            row[m] /= total
            noise[c, m] *= row[m]


@helper
def _softmax_backward(attention: Array, weighted: Array, d_weighted: Array) -> None:
    """`d_weighted` [c, M] turns into the gradient of the logits."""
    for c in range(len(attention)):
        grad, mean = d_weighted[c], attention.dtype.type(0)
        for m in range(len(grad)):
            grad[m] *= weighted[c, m]
            mean += grad[m]
        for m in range(len(grad)):
            grad[m] -= attention[c, m] * mean


@kernel
def forward(
    b: int,
    plan: Array,
    operands: Array,  # [2, S]: the table rows of each split
    first: Array,  # this and the next four: `Weights`, transposed
    second: Array,
    second_bias: Array,
    outer: Array,
    outer_bias: Array,
    no_bias: Array,
    penalty: Array,  # [B, M]: −∞ on padded regions. Without a fusion, M is zero
    scratch: Array,  # [B, n, D]
    by_split: Array,  # [B, 2, Q, D]
    per_split: bool,
    context: Array,  # [B, M, D]
    context_t: Array,  # [B, D, M]
    tables: Array,  # [B, R, 2D]
    table_scores: Array,  # [B, R, 1]
    vectors: Array,  # [B, 2C, D], which comes with the leaves and the root
    scores: Array,  # [B, 2C, 1]
    splits: Array,  # [B, 2, S]: each split's score and weight
    hidden: Array,  # [B, 2C, D]: Σ_k p_k·z_k, under `pooled`
    active: Array,  # [B, 2C, ⌈n/8⌉, D]: where the outer ReLU passed, under `per_split`
    scales: Array,  # [B, 2, 2C, 1]: what gave each cell unit length, before the fusion and after
    unfused: Array,  # [B, C, D]
    attention: Array,  # [B, C, M]
    weighted: Array,  # [B, C, M], which comes as γ times the dropout's factors, and is multiplied by the attention
) -> None:
    dim, table = len(outer), tables[b]
    for line in range(len(plan)):
        start, end, count, k = plan[line, 0], plan[line, 0] + plan[line, 1], plan[line, 1], plan[line, 3]
        x, score, total = vectors[b, start:end], scores[b, start:end], scratch[b, :count]
        lifted = count, 1, dim
        if k:  # Eq. 2 to 5
            step = by_split.shape[2] // k if per_split else count
            for at in range(0, count, step):
                c = min(step, count - at)
                i, j, each = plan[line, 2] + at * k, plan[line, 2] + (at + c) * k, k if per_split else 1
                z, p = (
                    by_split[b, 0, : c * k] if per_split else hidden[b, start:end],
                    splits[b, 1, i:j].reshape(c, 1, k),
                )
                _mix(
                    0,
                    table.reshape(len(table), 1, 2, dim),
                    table_scores[b],
                    operands[0, i:j].reshape(c, k),
                    operands[1, i:j].reshape(c, k),
                    splits[b, 0, i:j].reshape(c, 1, k),
                    p,
                    score[at : at + c],
                    z.reshape(c, 1, each, dim),
                    per_split,
                )
                products = by_split[b, 1, : c * k] if per_split else total
                _clear(products)
                accumulate(products, z, outer, False)
                if per_split:
                    bits = active[b, start + at : start + at + c].reshape(c, 1, active.shape[2], dim)
                    _collect(
                        0, products.reshape(c, 1, k, dim), outer_bias, p, total[at : at + c].reshape(c, 1, dim), bits
                    )
            bias = no_bias if per_split else outer_bias
            _normalise(0, total.reshape(lifted), bias, x.reshape(lifted), scales[b, 0, start:end])
        if start < unfused.shape[1]:  # Eq. 1
            _copy(unfused[b, start:end], 0, x)
            _copy(total, 0, x)
            _fill(attention[b, start:end], penalty[b])
            accumulate(attention[b, start:end], x, context_t[b], False)
            _softmax(attention[b, start:end], weighted[b, start:end])
            accumulate(total, weighted[b, start:end], context[b], False)
            _normalise(0, total.reshape(lifted), no_bias, x.reshape(lifted), scales[b, 1, start:end])
        for role in range(2):
            row = plan[line, 4 + role]
            if row >= 0:
                rows = table[row : row + count]
                if role == 0:
                    _clear(rows)
                else:
                    _fill(rows, second_bias)
                    _copy(rows, dim, x)
                accumulate(rows, x, second if role else first, False)
                _copy(table_scores[b, row : row + count], 0, score)


@kernel
def backward(
    group: int,
    plan: Array,
    operands: Array,
    first: Array,  # this and the next three: of `Weights`
    second: Array,
    outer: Array,
    outer_bias: Array,
    per_split: bool,
    context: Array,  # from here to `weighted`, as `forward` left them
    context_t: Array,
    tables: Array,
    table_scores: Array,
    vectors: Array,
    scores: Array,
    splits: Array,
    hidden: Array,
    active: Array,
    scales: Array,
    unfused: Array,
    attention: Array,
    weighted: Array,
    d_vectors: Array,  # ends with the gradient of the leaves and the root in their places
    d_scores: Array,
    d_splits: Array,  # [B, 2, S]: of the splits' scores, and zero
    d_context: Array,
    d_first: Array,  # from here on, each of G groups of captions has its own
    d_second: Array,
    d_outer: Array,
    d_biases: Array,  # [G, 3, D]: of b₁, of b₂, and of no use
    d_tables: Array,
    d_table_scores: Array,
    scratch: Array,  # [G, 3, 2C, D]
    by_split: Array,  # [G, 2, Q, D]
    d_attention: Array,  # [G, C, M]
) -> None:
    dim, d_table, rows = len(outer), d_tables[group], tables.shape[1]
    n, size = plan[0, 1], rows - vectors.shape[1]
    for b in range(group, len(tables), len(d_tables)):
        _clear(d_table)
        _clear(d_table_scores[group])
        for line in range(len(plan) - 1, -1, -1):
            start, end, count, k = plan[line, 0], plan[line, 0] + plan[line, 1], plan[line, 1], plan[line, 3]
            x, d_x, d_score = vectors[b, start:end], d_vectors[b, start:end], d_scores[b, start:end]
            d_total, d_fused, d_hidden = (
                scratch[group, 0, start:end],
                scratch[group, 1, start:end],
                scratch[group, 2, :count],
            )
            lifted = count, 1, dim
            grad, passed = d_x.reshape(lifted), d_total.reshape(lifted)
            for role in range(2):  # every reader of these rows came later, so their gradient is complete
                row = plan[line, 4 + role]
                if row >= 0:
                    d_rows = d_table[row : row + count]
                    accumulate(d_x, d_rows, second if role else first, False)
                    for c in range(count):
                        d_score[c, 0] += d_table_scores[group, row + c, 0]
                        d_key = d_rows[c, dim:]
                        for d in range(dim * role):
                            d_x[c, d] += d_key[d]
                            d_biases[group, 0, d] += d_rows[c, d]
            if start < unfused.shape[1]:
                scale, d_logits = scales[b, 1, start:end], d_attention[group, start:end]
                _normalise_backward(0, x.reshape(lifted), scale, grad, d_fused.reshape(lifted), d_biases[group, 2:])
                x = unfused[b, start:end]
                _clear(d_logits)
                accumulate(d_logits, d_fused, context_t[b], False)
                _softmax_backward(attention[b, start:end], weighted[b, start:end], d_logits)
                _copy(d_x, 0, d_fused)
                accumulate(d_x, d_logits, context[b], False)
            if k:
                scale, d_bias = scales[b, 0, start:end], d_biases[group, 2 if per_split else 1 :]
                _normalise_backward(0, x.reshape(lifted), scale, grad, passed, d_bias)
                step = by_split.shape[2] // k if per_split else count
                for at in range(0, count, step):
                    c = min(step, count - at)
                    i, j, each = plan[line, 2] + at * k, plan[line, 2] + (at + c) * k, k if per_split else 1
                    p, d_p = splits[b, 1, i:j].reshape(c, 1, k), d_splits[b, 1, i:j].reshape(c, 1, k)
                    d_products, d_z = d_total, d_hidden
                    if per_split:  # as in `fused`
                        d_products, d_z = by_split[group, 0, : c * k], by_split[group, 1, : c * k]
                        bits = active[b, start + at : start + at + c].reshape(c, 1, active.shape[2], dim)
                        masked = d_products.reshape(c, 1, k, dim)
                        _spread(0, passed[at : at + c], bits, outer_bias, p, masked, d_p, d_biases[group, 1:])
                    _clear(d_z)
                    accumulate(d_z, d_products, outer, False)
                    _mix_backward(
                        0,
                        tables[b].reshape(rows, 1, 2, dim),
                        operands[0, i:j].reshape(c, k),
                        operands[1, i:j].reshape(c, k),
                        splits[b, 0, i:j].reshape(c, 1, k),
                        p,
                        scores[b, start + at : start + at + c],
                        d_splits[b, 0, i:j].reshape(c, 1, k),
                        d_p,
                        d_score[at : at + c],
                        d_z.reshape(c, 1, each, dim),
                        d_table.reshape(rows, 1, 2, dim),
                        d_table_scores[group],
                        per_split,
                    )
                    if per_split:
                        accumulate(d_outer[group], d_products, d_z, True)
        # Sums over the whole caption, so that each gradient is read and written once and not for every width.
        accumulate(d_first[group], d_table[:size], vectors[b, :size], True)
        accumulate(d_second[group], d_table[size : 2 * size], vectors[b, :size], True)
        outside = rows > 2 * size
        if outside:
            d_weight = d_second[group] if plan[n, 5] >= 0 else d_first[group]
            accumulate(d_weight, d_table[2 * size + n :], vectors[b, size + n :], True)
        if not per_split:
            composed = slice(n, vectors.shape[1] - outside)  # all but the leaves and the root
            accumulate(d_outer[group], scratch[group, 0, composed], hidden[b, composed], True)
        if unfused.shape[1]:
            accumulate(d_context[b], weighted[b], scratch[group, 1, :size], True)
            accumulate(d_context[b], d_attention[group], unfused[b], True)
