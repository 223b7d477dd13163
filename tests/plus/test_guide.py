import math

import numpy as np
import pytest
import torch

from cliora.chart import cell_spans
from cliora.comparison.counts import counted_parses
from cliora.corpus import Caption, Vocabulary, load_corpus
from cliora.evaluation import evaluate
from cliora.plus.guide import Guide, Pivots
from cliora.plus.neighbours import Neighbours, edge_entropies

SMALL = torch.tensor([[0, 1, 2], [0, 2, 1], [0, 2, 3], [0, 1, 4]])


def test_the_affinities_and_the_entropies_of_a_small_corpus_by_hand():
    neighbours = Neighbours([SMALL], 6)  # 16 pairs, with the edges
    assert neighbours.opens[:3].tolist() == pytest.approx([5 / 7, 1 / 2.75, 1 / 2.75])
    assert neighbours.closes[:6].tolist() == pytest.approx([1 / 3, 2 / 3.75, 2 / 3.75, 2 / 3.25, 2 / 3.25, 1 / 2])
    assert neighbours.affinity(torch.tensor(0), torch.tensor(1)) == pytest.approx(3 / 4.75)
    assert edge_entropies([SMALL]) == pytest.approx((0 + 0.75, 2 + 0.75))
    assert edge_entropies([SMALL.flip(1)]) == pytest.approx((2.75, 0.75))


def test_each_test_of_a_span_by_hand():
    guide, tokens = Guide([SMALL], 6), torch.tensor([[0, 1, 2, 3]])
    opens, closes, lift = guide.neighbours.opens, guide.neighbours.closes, guide.pivots.lift

    def affinity(a, b):
        return guide.neighbours.affinity(torch.tensor(a), torch.tensor(b))

    found = [x.expand(1, -1)[0, cell_spans(4).index((1, 3))] for x in guide.tests(tokens)]
    removable = affinity(0, 3) - affinity(0, 1) - affinity(2, 3)
    pivot, like = guide.pivots.posterior(tokens)[0, 2], max(math.log(lift[2] * closes[1]), 0)
    expected = [closes[2].log(), closes[1], opens[0], removable, 0, pivot, like]
    torch.testing.assert_close(torch.tensor(found), torch.tensor(expected))


def test_the_pivot_is_the_word_that_comes_once_and_not_the_one_that_may_repeat():
    rng, (a, man, on, runs) = np.random.default_rng(0), range(4)
    counts = rng.integers(3, size=(300, 2))
    captions = [torch.tensor([[a, man, *[on, a, man] * i, runs, *[on, a, man] * (j + 1)]]) for i, j in counts]
    pivots = Pivots(captions, Neighbours(captions, 4).closes)
    for tokens in captions[:20]:
        assert pivots.posterior(tokens)[tokens == runs] > 0.9
    assert pivots.lift[runs] > 5 > 1 > pivots.lift[on]


def test_the_direction_of_chinese_does_not_depend_on_how_much_of_it_is_read(real_data):
    captions = load_corpus(real_data / "languages" / "chinese.tsv").splits["train"]
    vocabulary = Vocabulary.build(captions)
    tokens = [torch.tensor([vocabulary.encode(caption.tokens)]) for caption in captions if len(caption.tokens) > 1]
    for count in (300, 1500, 8000, None):
        first, last = edge_entropies(tokens[:count])
        assert first > last + 0.5


@pytest.mark.parametrize("backwards", [False, True])
def test_counts_give_the_trees_of_a_regular_language_in_either_direction(backwards):
    nouns, verbs = ["dog", "cat", "cow", "hen"], ["sees", "hears"]
    texts = [("a", x, verb, "a", y) for x in nouns for y in nouns for verb in verbs]
    captions = [Caption(tokens=text, tree=(((0, 2), "NP"), ((2, 5), "VP"), ((3, 5), "NP"))) for text in texts]
    captions = [caption.mirrored() for caption in captions] if backwards else captions
    assert evaluate(captions, counted_parses(captions, captions))["corpus_f1"] == 100
