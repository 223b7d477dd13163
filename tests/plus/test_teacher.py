from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cliora.chart import best_trees, cell_spans, span_marginals
from cliora.plus import Taught
from cliora.plus.grammar import SimpleRules, inside_outside
from cliora.plus.teacher import Teacher, TeacherConfig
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


def test_float32_serves_for_a_long_caption_whose_probability_it_cannot_hold():
    rules = SimpleRules(torch.rand(3), torch.rand(7, 6) / 50, torch.rand(80, 1, 4) / 50)
    potentials = 10 * torch.randn(1, 80 * 81 // 2)
    exact = inside_outside(SimpleRules(*(x.double() for x in rules)), potentials.double())
    found = inside_outside(rules, potentials)
    torch.testing.assert_close(found.splits, [p.float() for p in exact.splits], atol=1e-3, rtol=0)
    assert sum(p.sum() for p in found.splits) == pytest.approx(79, abs=1e-3)


def test_the_loss_is_the_cross_entropy_over_whole_trees(make_model):
    n = 5
    ours, theirs = ([torch.randn(1, n - w + 1, w - 1) for w in range(2, n + 1)] for _ in range(2))

    def log_p(scores, tree):
        return sum(scores[j - i - 2][0, i].log_softmax(0)[k - i - 1] for i, k, j in tree)

    nodes = span_marginals(theirs)[:, n:].split(list(range(n - 1, 0, -1)), 1)
    wanted = [node[..., None] * scores.softmax(-1) for node, scores in zip(nodes, theirs, strict=True)]
    expected = -sum(log_p(theirs, tree).exp() * log_p(ours, tree) for tree in trees(0, n))
    state = SimpleNamespace(
        cells=SimpleNamespace(split_scores=ours), batch=SimpleNamespace(tokens=torch.tensor([[1] * n]))
    )
    teacher = SimpleNamespace(root=[0, 1], splits=lambda _, grammar, backend: {1: wanted}[int(grammar)])
    torch.testing.assert_close(make_model().teacher_loss(state, teacher) * (n - 1), expected)


def sentences(count):
    """((article noun) (preposition (article noun))*) (verb (preposition (article noun))*), in batches of one length."""
    rng, by_length = np.random.default_rng(0), {}

    def words(*kinds):
        return [int(rng.integers(*{"D": (0, 2), "N": (2, 10), "P": (10, 13), "V": (13, 16)}[kind])) for kind in kinds]

    for _ in range(count):
        caption = words(*"DN", *"PDN" * rng.integers(2), "V", *"PDN" * rng.integers(1, 3))
        by_length.setdefault(len(caption), []).append(caption)
    return [batch for captions in by_length.values() for batch in torch.tensor(captions).split(64)]


@pytest.fixture(scope="module")
def fitted():
    torch.manual_seed(0)
    teacher = Teacher(16)
    teacher.fit(sentences(512))
    return teacher


def test_the_teacher_finds_noun_phrases_and_long_subjects(fitted):
    tokens = torch.tensor([[0, 2, 10, 1, 3, 13, 11, 0, 4]])  # a man in the hat runs on a beach
    (tree,) = best_trees(fitted.marginals(tokens), 9)
    assert {span for span in tree if span[1] - span[0] > 1} == {
        *((0, 9), (0, 5), (5, 9)),
        *((0, 2), (2, 5), (3, 5), (6, 9), (7, 9)),
    }


def test_the_teacher_of_reversed_captions_is_the_mirror_image_and_says_so(fitted, caplog):
    torch.manual_seed(0)
    mirrored, tokens = Teacher(16), sentences(512)[0]
    with caplog.at_level("INFO", "cliora"):
        mirrored.fit([batch.flip(1) for batch in sentences(512)])
    assert "phrases branch to the left" in caplog.text
    spans = cell_spans(n := tokens.shape[1])
    order = [spans.index((n - j, n - i)) for i, j in spans]
    torch.testing.assert_close(mirrored.marginals(tokens.flip(1))[:, order], fitted.marginals(tokens))


def test_the_chart_learns_the_trees_of_its_teacher():
    examples = Examples([caption for batch in sentences(512) for caption in batch.tolist()])
    model = Taught(TeacherConfig(vocabulary_size=16, word_dim=16, dim=16))
    train(model, examples, Examples(examples.tokens[:32]), Schedule(epochs=4, rate=0.02, negatives=8))
    tokens = sentences(512)[0]
    wanted = best_trees(model.teacher.marginals(tokens), tokens.shape[1])
    assert [parse.spans for parse in predict(model, Examples(tokens.tolist()))] == wanted


def test_a_first_stage_on_short_captions_does_not_settle_the_teacher():
    long = np.random.default_rng(0).integers(9, size=(16, 6)).tolist()
    short, schedule = [caption[:3] for caption in long], Schedule(epochs=1, rate=1e-3)

    def rules(*stages):
        model = Taught(TeacherConfig(vocabulary_size=9, word_dim=4, dim=4))
        for captions, changes in stages:
            train(model, Examples(captions), Examples(short), replace(schedule, **changes))
        return model.teacher.rules

    whole = rules((short + long, {}))
    assert torch.equal(rules((short + long, {"max_length": 3})), whole)
    assert torch.equal(rules((short, {}), (short + long, {})), whole)
    assert torch.equal(rules((short + long, {}), (long + short, {"seed": 1})), whole)  # the same captions: it is kept
    assert not torch.equal(rules((short, {})), whole)


def test_an_epoch_before_the_teacher_joins_is_not_kept_for_its_lower_loss():
    model = Taught(TeacherConfig(vocabulary_size=9, word_dim=4, dim=4, teacher_weight=100.0, teacher_after=1))
    examples = Examples(np.random.default_rng(0).integers(9, size=(16, 5)).tolist())
    first, second = train(model, examples, examples, Schedule(epochs=2, rate=1e-3, batch_size=8))
    assert first["val_loss"] < second["val_loss"]
    assert model.teacher.is_fitted


def test_a_run_of_one_epoch_meets_its_teacher_halfway():
    model = Taught(TeacherConfig(vocabulary_size=9, word_dim=4, dim=4, teacher_after=5))
    examples = Examples(np.random.default_rng(0).integers(9, size=(16, 5)).tolist())
    (epoch,) = train(model, examples, examples, Schedule(epochs=1, rate=1e-3, batch_size=4))
    assert epoch["train_teacher"] > 0
