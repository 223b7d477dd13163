import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cliora.chart import best_trees, cell_spans, span_marginals
from cliora.plus import Taught
from cliora.plus.grammar import SimpleRules, inside_outside
from cliora.plus.teacher import Edges, Teacher, TeacherConfig
from cliora.training import Examples, Schedule, predict, train


def trees(i, j):
    """Every binary tree over words i to j, as its splits (i, k, j), parents first."""
    if j - i == 1:
        return [()]
    return [((i, k, j), *a, *b) for k in range(i + 1, j) for a in trees(i, k) for b in trees(k, j)]


def weight(tree, rules, potentials, b):
    """One tree's probability, summed over its labels."""
    size, splits, cells = len(rules.root), {(i, j): k for i, k, j in tree}, cell_spans(len(rules.emission))

    def symbols(i, j):
        if j - i == 1:
            return torch.cat([torch.zeros(size), rules.emission[i, b]])
        left, right = symbols(i, splits[i, j]), symbols(splits[i, j], j)
        own = (left @ rules.children[:, :size]) * (right @ rules.children[:, size:])
        return torch.cat([own * potentials[b, cells.index((i, j))].exp(), torch.zeros(rules.emission.shape[2])])

    return symbols(0, len(rules.emission))[:size] @ rules.root


@pytest.mark.parametrize("n", [2, 3, 5])
def test_the_posterior_and_the_counts_are_those_of_enumeration(n):
    rules = SimpleRules(*(torch.rand(shape).double().requires_grad_() for shape in ((3,), (7, 6), (n, 2, 4))))
    potentials = torch.randn(2, n * (n + 1) // 2).double()
    with torch.no_grad():
        found = inside_outside(rules, potentials)
    weights = torch.stack([torch.stack([weight(tree, rules, potentials, b) for tree in trees(0, n)]) for b in (0, 1)])
    expected = [torch.zeros_like(level) for level in found.splits]
    for tree, p in zip(trees(0, n), (weights / weights.sum(1, keepdim=True)).T.detach(), strict=True):
        for i, k, j in tree:
            expected[j - i - 2][:, i, k - i - 1] += p
    torch.testing.assert_close(found.splits, expected)
    gradients = torch.autograd.grad(weights.sum(1).log().sum(), rules)
    torch.testing.assert_close(list(found.counts), [x * d for x, d in zip(rules, gradients, strict=True)])


def test_the_loss_is_the_cross_entropy_over_whole_trees():
    n = 5
    ours, theirs = ([torch.randn(1, n - w + 1, w - 1) for w in range(2, n + 1)] for _ in range(2))

    def log_p(scores, tree):
        return sum(scores[j - i - 2][0, i].log_softmax(0)[k - i - 1] for i, k, j in tree)

    nodes = span_marginals(theirs)[:, n:].split(list(range(n - 1, 0, -1)), 1)
    wanted = [node[..., None] * scores.softmax(-1) for node, scores in zip(nodes, theirs, strict=True)]
    expected = -sum(log_p(theirs, tree).exp() * log_p(ours, tree) for tree in trees(0, n))
    state = SimpleNamespace(cells=SimpleNamespace(split_scores=ours), batch=SimpleNamespace(tokens=None))
    teacher = SimpleNamespace(posterior=lambda _: SimpleNamespace(splits=wanted))
    torch.testing.assert_close(Taught.teacher_loss(None, state, teacher) * (n - 1), expected)


def test_the_edges_of_a_small_corpus_by_hand_and_in_the_mirror():
    captions = torch.tensor([[0, 1, 2], [0, 2, 1], [0, 2, 3], [0, 1, 4]])
    edges, mirrored = Edges.of([captions], 6), Edges.of([captions.flip(1)], 6)
    assert edges.entropies == pytest.approx((0, 2))
    assert edges.branches_right
    assert not mirrored.branches_right
    assert edges.openness.tolist() == pytest.approx([1 / 6, 1 / 2, 1 / 2, 2 / 3, 2 / 3, 1 / 2])
    order = [cell_spans(3).index((3 - j, 3 - i)) for i, j in cell_spans(3)]
    torch.testing.assert_close(mirrored.scores(captions.flip(1))[:, order], edges.scores(captions))


def sentences(count):
    """(article noun) (verb (article noun))."""
    rng, kinds = np.random.default_rng(0), [(0, 2), (2, 12), (12, 16), (0, 2), (2, 12)]
    return torch.tensor([[int(rng.integers(*kind)) for kind in kinds] for _ in range(count)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("backwards", [False, True])
def test_the_teacher_learns_which_way_a_language_branches(backwards, seed):
    """Its guide knows the two noun phrases, and not which of them the verb joins."""
    torch.manual_seed(seed)
    tokens, teacher = sentences(1024).flip(1) if backwards else sentences(1024), Teacher(16)
    guide = torch.tensor([{(0, 2): 1, (3, 5): 1, (0, 3): 0.5, (2, 5): 0.5}.get(span, 0) for span in cell_spans(5)])
    teacher.fit(tokens.split(128), lambda batch: guide.expand(len(batch), -1))
    found = dict(zip(cell_spans(5), teacher.marginals(tokens).mean(0).tolist(), strict=True))
    assert min(found[0, 2], found[3, 5], found[(0, 3) if backwards else (2, 5)]) > 0.9


def test_the_chart_learns_the_trees_of_its_teacher():
    examples = Examples((tokens := sentences(1024)).tolist())
    model = Taught(TeacherConfig(vocabulary_size=16, word_dim=16, dim=16))
    history = train(model, examples, Examples(examples.tokens[:32]), Schedule(epochs=2, rate=0.02, negatives=8))
    assert [parse.spans for parse in predict(model, examples)] == best_trees(model.teacher.marginals(tokens), 5)
    assert history[-1]["val_teacher"] < math.log(14) / 4 / 2  # half of what guessing among the 14 trees would cost


def test_an_epoch_before_the_teacher_joins_is_not_kept_for_its_lower_loss():
    model = Taught(TeacherConfig(vocabulary_size=9, word_dim=4, dim=4, teacher_weight=100.0))
    examples = Examples(np.random.default_rng(0).integers(9, size=(16, 5)).tolist())
    first, second = train(model, examples, examples, Schedule(epochs=2, rate=1e-3, batch_size=8))
    assert first["val_loss"] < second["val_loss"]
    assert model.teacher.is_fitted


def test_a_run_of_one_epoch_meets_its_teacher_halfway():
    model = Taught(TeacherConfig(vocabulary_size=9, word_dim=4, dim=4, teacher_after=5))
    examples = Examples(np.random.default_rng(0).integers(9, size=(16, 5)).tolist())
    (epoch,) = train(model, examples, examples, Schedule(epochs=1, rate=1e-3, batch_size=4))
    assert epoch["train_teacher"] > 0
