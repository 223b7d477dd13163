"""The chart against a plain transcription of the equations, and its decoder against enumeration."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize, relu

from cliora.chart import Chart, cell_spans, cky, span_marginals


def transcription(chart, leaves, fuse):
    """Eq. 2 to 5 for one caption, a cell at a time."""

    def mix(pairs):
        vectors = torch.stack([chart.layer2(relu(chart.layer1(torch.cat([a, b])))) for (a, _), (b, _) in pairs])
        vectors = relu(vectors) if chart.composition == "per_split" else vectors
        scores = torch.stack([a @ chart.bilinear @ b + s + t for (a, s), (b, t) in pairs])
        return normalize(scores.softmax(0) @ vectors, dim=0, eps=1e-8), scores.softmax(0) @ scores

    n, zero = len(leaves), leaves.new_zeros(())
    inside = {(i, i + 1): (fuse(leaves[i]), zero) for i in range(n)}
    for width in range(2, n + 1):
        for i, j in zip(range(n), range(width, n + 1), strict=False):
            vector, score = mix([(inside[i, k], inside[k, j]) for k in range(i + 1, j)])
            inside[i, j] = fuse(vector), score
    outside = {(0, n): (normalize(chart.root, dim=0), zero)}
    for width in range(n - 1, 0, -1):
        for i, j in zip(range(n), range(width, n + 1), strict=False):
            pairs = [(inside[k, i], outside[k, j]) for k in range(i)]
            pairs += [(inside[j, k], outside[i, k]) for k in range(j + 1, n + 1)]
            outside[i, j] = mix(pairs if chart.sibling_first else [pair[::-1] for pair in pairs])
    return [
        torch.stack([cells[span][part] for span in cell_spans(n)]) for cells in (inside, outside) for part in (0, 1)
    ]


def outputs(cells):
    return [cells.inside_vector, cells.inside_score, cells.outside_vector, cells.outside_score]


def gradients(results, inputs):
    generator = torch.Generator().manual_seed(1)
    loss = sum((x * torch.randn(x.shape, generator=generator, dtype=x.dtype)).sum() for x in results)
    return torch.autograd.grad(loss, inputs, retain_graph=True, materialize_grads=True)


@pytest.mark.parametrize("backend", ["torch", "auto"])
@pytest.mark.parametrize("composition", ["per_split", "pooled"])
@pytest.mark.parametrize("sibling_first", [True, False])
@pytest.mark.parametrize("n", [1, 2, 3, 10])
def test_chart_equals_the_equations(backend, composition, sibling_first, n):
    chart = Chart(11, composition, sibling_first=sibling_first, backend=backend).double()
    leaves = normalize(torch.randn(3, n, 11, dtype=torch.float64), dim=-1).requires_grad_()

    def fuse(h):
        return normalize(h + 0.3 * h.roll(1, -1), dim=-1)

    fast = outputs(chart(leaves, fuse))
    slow = [torch.stack(parts) for parts in zip(*(transcription(chart, x, fuse) for x in leaves), strict=True)]
    torch.testing.assert_close(fast, slow)
    inputs = [leaves, *chart.parameters()]
    torch.testing.assert_close(gradients(fast, inputs), gradients(slow, inputs))


def test_huge_scores_stay_finite():
    chart = Chart(8)
    chart.bilinear.data *= 1e4
    leaves = normalize(torch.randn(2, 9, 8), dim=-1).requires_grad_()
    results = outputs(chart(leaves))
    assert all(x.isfinite().all() for x in (*results, *gradients(results, [leaves])))


def test_a_length_first_met_in_inference_mode_can_be_trained():
    chart, leaves = Chart(4), torch.randn(1, 17, 4)
    with torch.inference_mode():
        span_marginals(chart(leaves).split_scores)
    span_marginals(chart(leaves).split_scores)[0, 20].backward()
    assert chart.bilinear.grad.any()


def all_trees(values, i, j):
    """Each tree's spans, and the sum of `values` over its splits."""
    if j - i == 1:
        return [({(i, j)}, 0.0)]
    return [
        ({(i, j)} | left | right, a + b + values[j - i - 2][i][k - i - 1])
        for k in range(i + 1, j)
        for left, a in all_trees(values, i, k)
        for right, b in all_trees(values, k, j)
    ]


def random_scores(n, seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(2, n - w + 1, w - 1, generator=generator, dtype=torch.float64) for w in range(2, n + 1)]


@given(st.integers(1, 8), st.integers(0, 999))
def test_cky_equals_enumeration(n, seed):
    scores = random_scores(n, seed)
    for b, tree in enumerate(cky(scores, 2)):
        trees = all_trees([(s[b] - s[b].amax(-1, keepdim=True)).tolist() for s in scores], 0, n)
        assert len(trees) == math.comb(2 * n - 2, n - 1) // n  # a Catalan number
        assert list(tree) == sorted(max(trees, key=lambda t: t[1])[0], key=lambda span: (span[0], -span[1]))


@given(st.integers(2, 7), st.integers(0, 999))
def test_marginals_equal_enumeration(n, seed):
    scores = random_scores(n, seed)
    trees = all_trees([s[1].log_softmax(-1).tolist() for s in scores], 0, n)
    expected = [sum(math.exp(log_p) for spans, log_p in trees if span in spans) for span in cell_spans(n)]
    assert span_marginals(scores)[1].tolist() == pytest.approx(expected)
