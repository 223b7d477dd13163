"""The geometry's sums against enumeration, and what it learns from a toy language in either order."""

from dataclasses import replace
from itertools import product

import pytest
import torch

from cliora.chart import cell_spans, span_marginals
from cliora.errors import InputError
from cliora.models import Batch
from cliora.plus import GeometricCliora, PlusConfig
from cliora.plus.geometry import BINS, displacement_bins, head_probabilities, inside


def trees(i, j):
    """Each binary tree over (i, j), as its (k, i, j) splits."""
    if j - i == 1:
        return [[]]
    return [[(k, i, j), *a, *b] for k in range(i + 1, j) for a in trees(i, k) for b in trees(k, j)]


def test_inside_equals_enumeration():
    n, cells = 5, cell_spans(5)
    spans, joints = torch.randn(1, len(cells)).double(), torch.randn(1, 6, 6, 6).double()
    every = trees(0, n)
    scores = torch.stack([sum(joints[0, k, i, j] + spans[0, cells.index((i, j))] for k, i, j in t) for t in every])
    holds = torch.tensor([[j - i == 1 or (i, j) in [split[1:] for split in t] for i, j in cells] for t in every])
    splits, total = inside(spans, joints)
    torch.testing.assert_close(total[0], scores.logsumexp(0))
    torch.testing.assert_close(span_marginals(splits)[0], scores.softmax(0) @ holds.double())


def test_heads_equal_enumeration():
    refers, first, expected = torch.randn(1, 4), torch.tensor(0.7), torch.zeros(5, 5, 4)
    for flags in product((False, True), repeat=4):
        p = torch.where(torch.tensor(flags), refers, -refers).sigmoid().prod()
        for i, j in cell_spans(4):
            if referring := [k for k in range(i, j) if flags[k]]:
                expected[i, j, referring[0]] += p * first.sigmoid()
                expected[i, j, referring[-1]] += p * (1 - first.sigmoid())
    torch.testing.assert_close(head_probabilities(refers, first)[0], expected)


def test_bins_ignore_scale_and_padding():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [90, 0, 100, 10], [0, 20, 10, 30], [0, 0, 900, 900]]])
    bins = displacement_bins(boxes, torch.tensor([[True, True, True, False]]))[0]
    assert bins[0].tolist() == [BINS, 5 * 8 + 0, 1 * 8 + 2, BINS]  # far to the right, and a little below
    assert bins[:, 0].tolist() == [BINS, 5 * 8 + 4, 1 * 8 + 6, BINS]
    assert torch.equal(displacement_bins(7 * boxes[:, :3], None)[0], bins[:3, :3])


def geometric(**sizes):
    sizes = {"vocabulary_size": 6, "word_dim": 4, "dim": 4, "feature_dim": 3} | sizes
    return GeometricCliora(PlusConfig(region_prior=0.0, teacher_weight=0.0, **sizes))


def toy(size):
    """ "1 r 2 r 3" over three regions. Word 4 says that the next thing is to the right of its host, and 5 the left."""
    low, relations = torch.rand(size) < 0.5, torch.randint(2, (size, 2))
    relations[:, 1] = torch.where(low, 1 - relations[:, 0], relations[:, 0])  # then the other host is wrong
    middle = 30.0 * (1 - 2 * relations[:, 0])
    x = 50 + torch.stack([0 * middle, middle, middle / 2], 1)
    corners = torch.stack([x, 0 * x], -1)
    tokens = torch.tensor([1, 4, 2, 4, 3]).repeat(size, 1)
    tokens[:, 1::2] += relations
    return Batch(tokens, None, torch.eye(3).repeat(size, 1, 1), torch.cat([corners, corners + 10], -1)), low


@pytest.mark.parametrize("backwards", [False, True])
def test_it_learns_which_words_refer_and_which_end_is_the_head(backwards):
    model = geometric()
    model.to_query.weight.zero_()
    model.own_query.weight[1:4, :3] = torch.eye(3)
    model.region_to_key.weight[:3] = torch.eye(3)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    optimiser = torch.optim.Adam(model.geometry.parameters(), 0.2)

    def draw():
        batch, low = toy(32)
        return replace(batch, tokens=batch.tokens.flip(1) if backwards else batch.tokens), low

    for _ in range(60):
        optimiser.zero_grad()
        model(draw()[0]).total.backward()
        optimiser.step()
    batch, low = draw()
    assert [((0, 3) if backwards else (2, 5)) in parse.spans for parse in model.parse(batch)] == low.tolist()
    changed = {name for name, weight in model.state_dict().items() if not torch.equal(weight, before[name])}
    assert changed == {"geometry.refers", "geometry.layouts", "geometry.head_first"}


def test_one_word_one_region_and_no_picture(make_batch):
    model = geometric(vocabulary_size=20, feature_dim=5)
    for batch in (make_batch(1, 1), make_batch(2, 4, regions=1)):
        model(batch).total.backward()
        assert all(weight.grad is None or weight.grad.isfinite().all() for weight in model.parameters())
        assert len(model.parse(batch)[0].spans) == len(model.parse(Batch(batch.tokens))[0].spans)
    with pytest.raises(InputError, match="boxes"):
        model(replace(batch, boxes=None))
    with pytest.raises(InputError, match="word loss"):
        geometric(word_loss=False)
