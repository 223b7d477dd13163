"""The PCFG's chart against a list of every labelled tree."""

import itertools
import math

import pytest
import torch

from cliora.chart import best_trees, cell_spans
from cliora.comparison.pcfg_chart import FactoredRules, Rules, decode, labelled_marginals, log_likelihood

N, T = 2, 3


def random_rules(n, batch=2, spread=1.0, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)

    def table(*shape):
        return (spread * torch.randn(batch, *shape, generator=generator, dtype=dtype)).log_softmax(-1)

    return Rules(table(N), table(N, (N + T) ** 2).unflatten(-1, (N + T, N + T)), table(T, n + 1)[..., :n].mT)


def derivations(binary, emission, i, j):
    """Each labelled tree over (i, j): its top symbol, its log probability, and its labelled spans."""
    if j - i == 1:
        return [(N + t, emission[i][t], ()) for t in range(T)]
    return [
        (a, binary[a][x][y] + p + q, ((i, j, a), *left, *right))
        for k in range(i + 1, j)
        for (x, p, left), (y, q, right) in itertools.product(
            derivations(binary, emission, i, k), derivations(binary, emission, k, j)
        )
        for a in range(N)
    ]


@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_likelihood_marginals_and_both_decoders_equal_enumeration(n):
    rules = random_rules(n, spread=2.0, seed=n)
    total, marginals = labelled_marginals(rules)
    cells = cell_spans(n)[n:]
    for b in range(2):
        trees = derivations(rules.binary[b].tolist(), rules.emission[b].tolist(), 0, n)
        root = rules.root[b].tolist()
        log_p = torch.tensor([root[a] + p for a, p, _ in trees], dtype=torch.float64)
        expected = {(i, j, a): 0.0 for i, j in cells for a in range(N)}
        for p, (_, _, nodes) in zip(log_p.softmax(0).tolist(), trees, strict=True):
            for node in nodes:
                expected[node] += p
        assert total[b].item() == pytest.approx(log_p.logsumexp(0).item())
        assert marginals[b].flatten().tolist() == pytest.approx(list(expected.values()))

        shapes = [{(i, j) for i, j, _ in nodes} for _, _, nodes in trees]
        safest = max(map(frozenset, shapes), key=lambda shape: sum(expected[*s, a] for s in shape for a in range(N)))
        assert set(decode(rules)[b]) & set(cells) == shapes[log_p.argmax()]
        assert set(decode(rules, minimum_risk=True)[b]) & set(cells) == safest


@pytest.mark.parametrize("lengths", [None, [9, 1, 2, 5]])
def test_the_scaled_pass_equals_the_plain_one_in_marginals_and_their_gradients(lengths, monkeypatch):
    shapes = (4, N), (N, N + T, N + T), (4, N + T, N + T), (4, 9, T)
    tables = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    factored = FactoredRules(*tables, lengths and torch.tensor(lengths))

    def results(rules):
        total, marginals = labelled_marginals(rules)
        return total, marginals, torch.autograd.grad(total.sum() + (marginals**2).sum(), tables)

    expected = results(Rules(factored.root, factored.binary, factored.emission, factored.lengths))
    monkeypatch.delattr("cliora.comparison.pcfg_chart._log_inside")
    torch.testing.assert_close(results(factored), expected)


def test_gradients_flow_through_the_marginals():
    tables = [table.clone().requires_grad_() for table in random_rules(4, batch=1)[:3]]
    assert torch.autograd.gradcheck(lambda *t: labelled_marginals(Rules(*t)), tables, fast_mode=True)


def test_padding_plays_no_part():
    rules, lengths = random_rules(7, batch=4), torch.tensor([7, 1, 2, 5])
    padded = rules._replace(lengths=lengths)
    total, marginals = labelled_marginals(padded)
    for b, n in enumerate(lengths.tolist()):
        alone = Rules(rules.root[b : b + 1], rules.binary[b : b + 1], rules.emission[b : b + 1, :n])
        assert total[b].item() == pytest.approx(log_likelihood(alone).item())
        assert marginals[b].sum().item() == pytest.approx(n - 1)
        assert decode(padded)[b] == decode(alone)[0]


@pytest.mark.parametrize("spread", [0.0, 30.0, 1e4, 1e30])
@pytest.mark.parametrize("factored", [False, True])
def test_extreme_scores_give_no_nan(spread, factored):
    root, binary, emission, _ = random_rules(30, spread=spread, dtype=torch.float32)
    binary[:, :, 0] = -torch.inf
    tables = [table.requires_grad_() for table in (root, binary, emission)]
    rules = FactoredRules(root, binary[0], binary[:, 1], emission) if factored else Rules(*tables)
    total, marginals = labelled_marginals(rules)
    gradients = torch.autograd.grad(total.sum() + (marginals**2).sum(), tables)
    assert all(x.isfinite().all() for x in (total, marginals, *gradients))
    torch.testing.assert_close(marginals.sum((1, 2)), torch.full((2,), 29.0), atol=1e-2, rtol=0)
    assert [len(tree) for tree in decode(rules)] == [59, 59]


def test_best_trees_follow_the_span_scores():
    wanted = ((0, 4), (0, 3), (0, 1), (1, 3), (1, 2), (2, 3), (3, 4))
    assert best_trees(torch.tensor([[float(span in wanted) for span in cell_spans(4)]]), 4) == [wanted]


@pytest.mark.parametrize("n", [10, 20, 40, 160])
def test_a_symbol_far_below_its_cell_s_best_is_not_lost(n):
    """A → P A | P P and B → Q B | Q Q. The root is B, whose words are ten times less likely: there is one tree."""
    binary = torch.full((1, 2, 4, 4), -math.inf)
    binary[0, 0, 2, 0] = binary[0, 0, 2, 2] = binary[0, 1, 3, 1] = binary[0, 1, 3, 3] = math.log(0.5)
    emission = torch.tensor([0.5, 0.05]).log().expand(1, n, 2)
    rules = FactoredRules(torch.tensor([[-math.inf, 0.0]]), binary[0], torch.zeros(1, 4, 4), emission)
    total, marginals = labelled_marginals(rules)
    assert total.item() == pytest.approx((n - 1) * math.log(0.5) + n * math.log(0.05), rel=1e-6)
    assert marginals[0, :, 1].tolist() == pytest.approx([float(j == n) for _, j in cell_spans(n)[n:]], abs=1e-4)
    assert {span for span in decode(rules)[0] if span[1] - span[0] > 1} == {(i, n) for i in range(n - 1)}


@pytest.mark.parametrize("spread", [1.0, 10.0, 30.0, 300.0])
@pytest.mark.parametrize("factored", [False, True])
def test_float32_is_right_whatever_the_range(spread, factored):
    generator = torch.Generator().manual_seed(1)
    shapes = (2, N), (N, N + T, N + T), (2, N + T, N + T), (2, 4, T)
    tables = [(spread * torch.randn(shape, generator=generator)).requires_grad_() for shape in shapes]
    rules, exact = FactoredRules(*tables), FactoredRules(*(table.double() for table in tables))
    trees = [derivations(exact.binary[b], exact.emission[b], 0, 4) for b in range(2)]
    expected = torch.stack([torch.stack([exact.root[b, a] + p for a, p, _ in trees[b]]).logsumexp(0) for b in range(2)])
    found = log_likelihood(rules if factored else Rules(rules.root, rules.binary, rules.emission))
    torch.testing.assert_close(found, expected.float(), rtol=1e-5, atol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), tables) for x in (found, expected)), rtol=0, atol=1e-3)
