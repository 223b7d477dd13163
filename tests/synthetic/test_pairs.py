"""The minimal pairs are true of the written scenes, and only the picture tells a pair's trees apart."""

import pytest

from cliora.corpus import load_corpus
from cliora.errors import InputError
from cliora.evaluation import trivial_parses
from cliora.evaluation.attachment import attachment_outcomes, attachment_scores, attachment_tallies
from cliora.structure import Parse
from cliora.synthetic import minimal_pairs, write_scenes
from cliora.synthetic.grammar import RELATIONS
from cliora.synthetic.shapes import Thing

IMAGES = [f"val{number:05d}" for number in range(40)]
PAIRS = minimal_pairs(IMAGES)


def reference(caption):
    return Parse(tuple(span for span, _ in caption.tree))


def test_the_boxes_are_those_of_the_written_scenes(tmp_path):
    write_scenes(tmp_path / "scenes", train=1, held_out=20)
    written = {}
    for caption in load_corpus(tmp_path / "scenes").splits["val"]:
        written |= {(caption.image, caption.tokens[j - 1]): boxes for (_, j), boxes in caption.phrases}
    ours = {(c.image, c.tokens[j - 1]): boxes for c in minimal_pairs(IMAGES[:20]) for (_, j), boxes in c.phrases}
    shared = ours.keys() & written.keys()
    assert len(shared) > 10
    assert {key: ours[key] for key in shared} == {key: written[key] for key in shared}


def test_each_tree_attaches_the_last_phrase_to_the_thing_that_it_is_true_of():
    assert len(PAIRS) > 40
    for index, caption in enumerate(PAIRS):
        (first, middle, last), spans = caption.phrases, reference(caption).spans
        low = (middle.span[0], last.span[1]) in spans
        assert low == bool(index % 2) == ((0, middle.span[1]) not in spans)
        assert caption.tokens == PAIRS[index ^ 1].tokens
        a, b, c = (
            Thing("", "", False, False, (x1 + x2) / 2, (y1 + y2) / 2, 0)
            for x1, y1, x2, y2 in (phrase.boxes[0] for phrase in (first, middle, last))
        )
        margin = RELATIONS[caption.tokens[middle.span[1]]]
        # A box's centre is within two pixels of its thing's.
        assert margin(b if low else a, c) > -5 and margin(a if low else b, c) < -10


@pytest.mark.parametrize("pairs", [PAIRS, [caption.mirrored() for caption in PAIRS]])
def test_text_alone_scores_exactly_half(pairs):
    for seed in range(5):
        blind = [parse for parse in trivial_parses(pairs[::2], "random", seed) for _ in range(2)]
        assert attachment_scores(pairs, blind) == {"attachment_accuracy": 50}
    right, wrong = ([reference(pairs[index ^ swap]) for index in range(len(pairs))] for swap in (0, 1))
    assert attachment_scores(pairs, right) == {"attachment_accuracy": 100}
    assert attachment_scores(pairs, wrong) == {"attachment_accuracy": 0}
    (tallies,) = attachment_tallies(pairs, right).values()
    assert len(tallies) == len({caption.image for caption in pairs})
    assert [*map(sum, zip(*tallies, strict=True))] == [len(pairs)] * 2


def test_a_tree_with_neither_attachment_gets_half():
    pair, n = PAIRS[:2], len(PAIRS[0].tokens)
    assert attachment_outcomes(pair, [Parse(((0, n), (1, n)))] * 2) == [0.5, 0.5]
    assert attachment_scores([], []) == attachment_tallies([], []) == {}
    for captions in ([PAIRS[0]] * 2, PAIRS[1:3], PAIRS[:1]):
        with pytest.raises(InputError, match="minimal pair"):
            attachment_outcomes(captions, [*map(reference, captions)])
