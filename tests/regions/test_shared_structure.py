from dataclasses import replace
from itertools import permutations

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

from cliora import InputError, Parse
from cliora.analysis.nesting import nesting_scores, parent_phrases
from cliora.corpus import Caption, Phrase
from cliora.figures import linked_trees
from cliora.regions.patches import patch_regions
from cliora.structure import tree_from_merges

TOKENS, PHRASES = ("man", "in", "hat", "on", "bike"), [(0, 1), (2, 3), (4, 5)]
HIGH, LOW = tree_from_merges([1, 0, 1, 0]), tree_from_merges([3, 2, 1, 0])  # where "on bike" attaches
MAN, HAT, BIKE = (0, 0, 40, 60), (10, 0, 30, 20), (40, 40, 80, 80)


def caption_of(boxes):
    return Caption(TOKENS, phrases=tuple(Phrase(span, (box,)) for span, box in zip(PHRASES, boxes, strict=True)))


def parse_of(boxes, tree=HIGH):
    return Parse(tree, tuple(boxes[i // 2] for i, _ in tree))


def test_the_tree_decides_a_phrases_parent():
    assert parent_phrases(PHRASES, HIGH) == [(1, 0), (2, 0)] and parent_phrases(PHRASES, LOW) == [(1, 0), (2, 1)]
    assert parent_phrases(PHRASES[::-1], LOW) == [(1, 2), (0, 1)]


def test_nesting_is_not_met_by_one_box_for_everything():
    found = nesting_scores([caption_of([MAN, HAT, BIKE])], [parse_of([MAN] * 3)])
    expected = {"nesting": 0, "nesting_shuffled": 0, "nesting_reference": 50, "nesting_reference_shuffled": 100 / 6}
    assert found == pytest.approx(expected)
    assert nesting_scores([caption_of([MAN, HAT, BIKE])], [Parse(HIGH)]) == {}


@pytest.mark.parametrize("tree", [HIGH, LOW])
def test_the_control_is_the_mean_over_all_permutations(tree):
    boxes, caption = [MAN, HAT, (0, 0, 80, 80)], caption_of([MAN, HAT, BIKE])
    dealt = [nesting_scores([caption], [parse_of(own, tree)])["nesting"] for own in permutations(boxes)]
    assert nesting_scores([caption], [parse_of(boxes, tree)])["nesting_shuffled"] == pytest.approx(np.mean(dealt))
    assert len(set(dealt)) > 1


def test_each_phrase_is_linked_to_the_tile_of_its_patches():
    patches = np.tile([1.0, 0, 0, 0], (8, 8, 1))
    patches[:6, :4], patches[:2, 1:3], patches[4:, 4:] = (0, 2, 0, 0), (0, 2, 1, 0), (0, 0, 0, 1)
    regions, caption, parse = patch_regions(patches, 8), caption_of([MAN, HAT, BIKE]), parse_of([MAN, HAT, BIKE])
    axes = linked_trees(caption, parse, Image.new("RGB", (80, 80)), regions).axes[-1]
    for link, box in zip(axes.lines[-3:], (MAN, HAT, BIKE), strict=True):
        x, y = link.get_xydata()[-1]
        (tile,) = (own for own in axes.images if (e := own.get_extent())[0] < x < e[1] and e[3] == y)
        rows, columns = np.nonzero(tile.get_array()[::16, ::16, 0] == 0)  # black, where it is not faded
        assert tuple(10 * np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])) == box
    plt.close()
    for wrong in ((parse, regions.with_tree(None)), (replace(parse, boxes=None), regions)):
        with pytest.raises(InputError, match="linked trees need"):
            linked_trees(caption, wrong[0], Image.new("RGB", (80, 80)), wrong[1])
