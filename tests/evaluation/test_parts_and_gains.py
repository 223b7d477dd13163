import numpy as np
import pytest

from cliora import InputError, Parse
from cliora.comparison.ensemble import choose_members
from cliora.corpus import Caption, Constituent, Phrase
from cliora.evaluation import evaluate, paired_gain
from cliora.evaluation.intervals import gain_interval
from cliora.structure import tree_from_merges
from cliora.vlgrammar.scores import clustering_accuracy, retrieval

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
    found = paired_gain(captions(20), [mixed, [RIGHT] * 20], [mixed, [WRONG] * 20])
    # The seeds gain 0 and 100, whatever the image, which leaves Student's interval with one degree of freedom.
    assert found == pytest.approx({"gain": 50, "low": 50 - 12.706 * 50, "high": 50 + 12.706 * 50}, abs=0.1)
    with pytest.raises(InputError, match="two images"):
        paired_gain(captions(1), [[RIGHT]], [[WRONG]])


@pytest.mark.parametrize(
    ("seeds", "of_seeds", "of_images", "least"),
    [
        (2, 0.5, 0, 0.02),
        (4, 0.5, 0, 0.035),
        (8, 0.2, 0, 0.035),
        (4, 0, 0, 0.005),
        (4, 0.2, 1.5, 0.015),
        (1, 0, 1, 0.035),
    ],
)
def test_two_sets_of_seeds_of_one_system_differ_about_one_time_in_twenty(seeds, of_seeds, of_images, least):
    """Images differ in difficulty, and seeds in skill. With `of_images`, each side also has images that suit it."""
    rng, significant = np.random.default_rng(0), 0
    for _ in range(1500):
        sizes = rng.integers(1, 20, 100)
        logits = rng.normal(size=100) + rng.normal(0, of_seeds, (2, seeds, 1)) + rng.normal(0, of_images, (2, 1, 100))
        right = rng.binomial(sizes, 1 / (1 + np.exp(-logits)))
        found = gain_interval(*np.stack([right, np.broadcast_to(sizes, right.shape)], -1))
        significant += not found["low"] <= 0 <= found["high"]
    assert least < significant / 1500 < 0.065


def test_any_metric_has_an_interval():
    box, other = (0, 0, 9, 9), (20, 20, 30, 30)
    boxed = [Caption(tuple("abc"), str(k), phrases=(Phrase((1, 3), (box,)),)) for k in range(400)]
    hit, miss = (RIGHT.grounded_by(Parse((), phrase_boxes=dict.fromkeys(RIGHT.spans, own))) for own in (box, other))
    for metric in ("grounding_accuracy", "ccrr"):
        found = paired_gain(boxed, [[hit, miss] * 200], [[miss] * 400], metric)
        assert found == pytest.approx({"gain": 50, "low": 50 - 1.96 * 2.5, "high": 50 + 1.96 * 2.5}, abs=0.05)
    with pytest.raises(InputError, match="references for corpus_f1"):
        paired_gain(boxed, [[hit] * 400], [[miss] * 400])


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
