import numpy as np
import pytest

from cliora import InputError, Parse
from cliora.corpus import Caption, Constituent, Phrase
from cliora.evaluation import evaluate, paired_gain
from cliora.evaluation.parts import clustering_accuracy, retrieval
from cliora.structure import tree_from_merges
from cliora.workbook.ensemble import choose_members

RIGHT, WRONG = Parse(tree_from_merges([1, 0])), Parse(tree_from_merges([0, 0]))


def captions(images, each=1):
    return [Caption(tuple("abc"), str(k), (Constituent((1, 3), ""),)) for k in range(images) for _ in range(each)]


def test_clusters_and_classes_match_one_to_one():
    assert clustering_accuracy([0, 0, 1, 1, 2, 2, 2, 2], list("aaaabbbc")) == 100 * 5 / 8


def test_retrieval_is_perfect_at_chance_or_one_sided():
    assert set(retrieval(np.eye(20)).values()) == {100} and set(retrieval(np.zeros((20, 20))).values()) == {12.5}
    scores = retrieval(np.eye(8) + 10 * np.arange(8))  # the last sentence beats every other, for every object
    assert scores == {"retrieval_sentence": 12.5, "retrieval_object": 100}


@pytest.mark.parametrize("each", [1, 5])
def test_the_interval_is_the_binomials_however_many_captions_an_image_has(each):
    system = [RIGHT] * 200 * each + [WRONG] * 200 * each
    found = paired_gain(captions(400, each), [system], [[WRONG] * 400 * each])
    assert found["gain"] == 50
    assert [found["low"], found["high"]] == pytest.approx([50 - 1.96 * 2.5, 50 + 1.96 * 2.5], abs=0.5)


def test_the_interval_is_paired_and_averages_seeds():
    mixed = [RIGHT, WRONG] * 10
    assert paired_gain(captions(20), [mixed, [RIGHT] * 20], [mixed, [WRONG] * 20]) == {
        "gain": 50,
        "low": 50,
        "high": 50,
    }
    with pytest.raises(InputError, match="two images"):
        paired_gain(captions(1), [[RIGHT]], [[WRONG]])


def test_members_are_chosen_for_what_they_add():
    candidates = {name: [WRONG if k in errors else RIGHT for k in range(6)] for name, errors in
                  {"a": {0}, "b": {1, 2}, "c": {0, 3, 4}, "d": set(range(6))}.items()}  # fmt: skip
    assert choose_members(captions(6), candidates) == ["a", "b"]


def test_a_grounder_has_no_ccrr_until_it_is_given_a_tree():
    box, other = (0, 0, 9, 9), (20, 20, 30, 30)
    caption = Caption(tuple("abc"), "0", (Constituent((1, 3), ""),), (Phrase((0, 2), (box,)), Phrase((2, 3), (box,))))
    boxes = Parse((), phrase_boxes=dict.fromkeys(RIGHT.spans, other) | {(0, 2): box, (2, 3): box})
    assert evaluate([caption], [boxes]) == {"grounding_accuracy": 100, "grounding_accuracy_any_box": 100}
    scores = evaluate([caption], [RIGHT.grounded_by(boxes)])
    assert (scores["corpus_f1"], scores["grounding_accuracy"], scores["ccrr"]) == (100, 100, 50)
