"""Losses against loops over the paper's equations, and what every configuration must satisfy."""

import itertools
from dataclasses import replace

import pytest
import torch

from cliora import InputError
from cliora.chart import cell_spans
from cliora.models import FORMULATIONS, Batch, ForwardPass
from cliora.plus.prior import region_prior
from cliora.systems.catalogue import ABLATIONS

each_formulation = pytest.mark.parametrize("formulation", [*FORMULATIONS, "plus"])


def test_printed_losses_equal_equations_6_to_13(make_model, make_batch):
    model, batch = make_model("printed").double(), make_batch(size=3, n=4)
    batch = replace(batch, features=batch.features.double())
    cells, v = model.encode(batch).cells, model.region_to_chart(batch.features)
    w = model.to_chart(model.words(batch.tokens))

    def d(image, caption, c):
        sim = (v[image] @ (cells.inside_vector[caption, c] + cells.outside_vector[caption, c])).max()
        return sim * cells.inside_score[caption, c] * cells.outside_score[caption, c] / cells.inside_score[caption, -1]

    span = sum(
        ((d(b, a, c) - d(b, b, c) + 0.2).relu() + (d(a, b, c) - d(b, b, c) + 0.2).relu()) / 3
        for a, b in itertools.permutations(range(3), 2)
        for c in range(10)
    )
    word = reconstruction = 0
    for b, i in itertools.product(range(3), range(4)):
        word -= torch.stack([(v[a] @ w[b, i]).max() for a in range(3)]).log_softmax(0)[b]
        candidates = model.to_target(model.words(torch.cat([batch.tokens[b, i : i + 1], batch.negatives])))
        reconstruction -= (candidates @ cells.outside_vector[b, i]).log_softmax(0)[0] / 4
    torch.testing.assert_close(model(batch).total, (0.5 * reconstruction + 0.5 * (span + word)) / 3)


def test_printed_leaves_and_fusion_follow_equation_1(make_model, make_batch):
    model, batch = make_model("printed"), make_batch()
    h = torch.nn.functional.normalize(model.to_chart(model.words(batch.tokens[0, 0])), dim=0)
    v = model.region_to_chart(batch.features[0])
    expected = torch.nn.functional.normalize(h + 0.5 * (v @ h).softmax(0) @ v, dim=0)
    torch.testing.assert_close(model.encode(batch).cells.inside_vector[0, 0], expected)


@each_formulation
@pytest.mark.parametrize("context", ["regions", "global"])
def test_padded_regions_change_nothing(formulation, context, make_model, make_batch):
    model, batch = make_model(formulation, context=context), make_batch()
    padded = replace(
        batch,
        features=torch.cat([batch.features, 50 * torch.randn(3, 2, 5)], 1),
        boxes=torch.cat([batch.boxes, torch.zeros(3, 2, 4)], 1),
        mask=(torch.arange(6) < 4).expand(3, 6),
    )
    torch.testing.assert_close(model(padded).parts, model(batch).parts)
    assert [p.boxes for p in model.parse(padded)] == [p.boxes for p in model.parse(batch)]


@each_formulation
def test_captions_of_one_image_are_not_negatives(formulation, make_model, make_batch):
    parts = make_model(formulation)(replace(make_batch(), images=torch.zeros(3))).parts
    assert parts["span"] == 0 and parts["word"] == 0


@each_formulation
@pytest.mark.parametrize("context", ["regions", "global", "language"])
def test_a_warm_started_cliora_is_exactly_its_diora(formulation, context, make_model, make_batch):
    diora, batch = make_model(formulation, feature_dim=0), make_batch()
    cliora = type(diora)(replace(diora.config, feature_dim=5, context=context))
    cliora.warm_start(diora)
    torch.testing.assert_close(cliora.encode(batch).cells, diora.encode(batch).cells)
    with pytest.raises(InputError, match="cannot warm-start"):
        make_model(formulation, dim=9).warm_start(diora)


@each_formulation
@pytest.mark.parametrize("n", [1, 2, 7])
def test_any_length_trains_and_parses_alike_alone_or_in_company(formulation, n, make_model, make_batch):
    model, batch = make_model(formulation), make_batch(n=n)
    model(batch).total.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    parse = model.parse(batch)[1]
    (alone,) = model.parse(Batch(batch.tokens[1:2], None, batch.features[1:2], batch.boxes[1:2]))
    assert (alone.spans, alone.boxes) == (parse.spans, parse.boxes)
    assert len(set(parse.spans)) == len(parse.boxes) == 2 * n - 1
    assert not any(i < a < j < b for (i, j), (a, b) in itertools.permutations(parse.spans, 2))


@pytest.mark.parametrize(
    ("name", "parts", "chart_sees_image"),
    [
        ("flf", {"reconstruction"}, True),
        ("slf", {"reconstruction", "span"}, False),
        ("flf_slf", {"reconstruction", "span"}, True),
        ("global", {"reconstruction", "span", "word"}, True),
        ("none", {"reconstruction", "word"}, False),
        ("language", {"reconstruction", "span", "word"}, False),
    ],
)
def test_ablations_switch_what_they_name(name, parts, chart_sees_image, make_model, make_batch):
    model, batch = make_model("default", **ABLATIONS[name].fields), make_batch()
    assert set(model(batch).parts) == parts
    charts = [model.encode(b).cells.inside_vector for b in (batch, replace(batch, features=batch.features + 1))]
    assert torch.equal(*charts) != chart_sees_image


def test_parsing_text_runs_no_outside_pass(make_model, make_batch):
    model, batch = make_model(), make_batch()
    expected = model.parse(Batch(batch.tokens))
    model.chart.root = None  # only the outside pass reads it
    assert model.parse(Batch(batch.tokens)) == expected
    assert expected[0].boxes is None


@pytest.mark.parametrize(("formulation", "root"), [("released", 2), ("printed", 3)])
def test_equations_7_and_8(formulation, root, make_model):
    """The second word is the head. Its best region is the second, but the root's own vote is for the third."""
    boxes = torch.tensor([[[0.0, 0, 1, 1], [0, 0, 2, 2], [0, 0, 3, 3]]])
    model, spans = make_model(formulation), torch.zeros(1, 3, 3)
    spans[0, cell_spans(2).index((0, 2)), 2] = 0.6
    model.grounding_scores, model.span_vectors = lambda _: torch.tensor([[[2.0, 0, 1.9], [0, 3, 2.5]]]), lambda _: spans
    state = ForwardPass(Batch(torch.zeros(1, 2), boxes=boxes), None, None, torch.eye(3)[None], None)
    (parse,) = model.decode_boxes(state, [((0, 2), (0, 1), (1, 2))])
    assert [box[2] for box in parse.boxes] == [root, 1, 2]
    assert parse.ground((0, 2))[2] == 2  # a given phrase always follows Eq. 7
    assert region_prior(boxes).exp()[0].tolist() == pytest.approx([1 / 9, 4 / 9 / 2, 1 / 3])


@pytest.mark.parametrize("n", [1, 5])
def test_a_loss_is_given_probabilities_scores_and_boxes(n, make_model, make_batch):
    model, batch = make_model("default"), replace(make_batch(n=n), mask=torch.arange(4) < torch.tensor([[4], [2], [3]]))
    state = model.encode(batch)
    torch.testing.assert_close(state.marginals.sum(1), torch.full((3,), 2.0 * n - 1))
    by_hand = model.to_query(model.words(batch.tokens[1])) @ model.region_to_key(batch.features[1, :2]).T
    torch.testing.assert_close(state.word_scores[1, :, :2], by_hand)
    assert state.word_scores[1, :, 2:].isneginf().all() and state.batch.boxes is batch.boxes
