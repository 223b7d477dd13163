"""The lexicon's parts, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cliora.chart import cell_spans
from cliora.models import Batch, ForwardPass
from cliora.plus.lexicon import Lexicon, Traits, observations, quantile_boxes, weigh_phrases

# Two dogs, the first one's head, and a lawn with its double.
BOXES = torch.tensor([[[0.0, 0, 4, 4], [6, 0, 10, 4], [0, 0, 2, 2], [0, 6, 10, 10], [0, 6, 10, 9], [0, 7, 10, 10]]])
FEATURES = torch.tensor([[[1.0], [1], [1], [-1], [-1], [-1]]])


def test_only_look_alikes_that_lie_apart_are_twins():
    torn = torch.zeros(1, 3, 6)
    for word, regions in enumerate(([0, 1], [0, 2], [0, 3])):
        torn[0, word, regions] = 50
    found = observations(
        ForwardPass(Batch(torch.zeros(1, 3), features=FEATURES, boxes=BOXES), *[None] * 4, torn, torch.eye(6)[None])
    )
    assert_close(found[0], torch.tensor([[math.log(0.5), twins] for twins in (0.5, 0, 0)]))


def test_traits_are_means_and_an_unseen_word_goes_by_its_picture():
    lexicon, log = Lexicon(3), math.log
    lexicon.update(torch.tensor([[0, 0, 1]]), torch.tensor([[[log(0.1), 0.1], [log(0.4), 0.1], [log(0.9), 0.4]]]))
    assert_close(torch.stack(lexicon.traits(torch.tensor([0, 1]))), torch.tensor([[0.2, 0.9], [0.5, 2]]))
    unseen = lexicon.traits(torch.tensor(2), torch.tensor([log(0.7), 0.6]))
    assert_close(torch.stack(unseen), torch.tensor([0.7, 3]))
    assert Lexicon(1).traits(torch.tensor(0), torch.tensor([-1.0, 0.5])).plurality == 0


def test_edges_are_weighted_quantiles():
    generator = torch.Generator().manual_seed(0)
    boxes, tails = torch.rand(3, 7, 4, generator=generator), torch.rand(3, 5, generator=generator) / 2
    regions = torch.randn(3, 5, 7, generator=generator).softmax(-1)
    found, inward = quantile_boxes(regions, tails, boxes), np.array([1, 1, -1, -1])
    for b, c in np.ndindex(3, 5):
        options = {"axis": 0, "method": "inverted_cdf", "weights": regions[b, c].numpy()}
        expected = inward * np.quantile(inward * boxes[b].numpy(), tails[b, c].item(), **options)
        assert found[b, c].tolist() == expected.tolist()


@pytest.mark.parametrize(("plurality", "box"), [(0, [0, 0, 4, 4]), (2, [0, 0, 10, 4])])
def test_a_plural_encloses_its_likely_regions(plurality, box):
    scores = torch.tensor([[[0.7, 0.29, 0, 0.01, 0, 0]]]).log()
    traits = Traits(torch.ones(1, 1), torch.full((1, 1), plurality))
    phrases = weigh_phrases(scores, traits, sharpness=4, reach=1, exclusion=0)
    assert quantile_boxes(phrases.regions, phrases.tails, BOXES).tolist() == [[box]]


@pytest.mark.parametrize(("exclusion", "regions"), [(0, [0, 0, 0]), (1, [1, 0, 0])])
def test_a_span_yields_a_region_to_the_words_outside_it(exclusion, regions):
    scores, traits = torch.tensor([[[0.2, 0], [9, 0]]]), Traits(torch.tensor([[0.4, 0.8]]), torch.zeros(1, 2))
    phrases = weigh_phrases(scores, traits, sharpness=2, reach=1, exclusion=exclusion)
    assert phrases.regions[0].argmax(-1).tolist() == regions
    assert_close(phrases.heads[0, cell_spans(2).index((0, 2))], torch.tensor([0.2, 0.8]))
