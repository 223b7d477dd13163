from dataclasses import replace

import numpy as np
import pytest

from cliora import figures
from cliora.corpus import load_corpus
from cliora.errors import InputError
from cliora.evaluation import evaluate, outcomes, trivial_parses
from cliora.regions import Regions
from cliora.structure import Parse


def test_a_row_for_each_phrase_and_constituent(case):
    corpus, caption, parse = case
    regions = {"dog": Regions(np.array([caption.phrases[0].boxes[0], caption.phrases[1].boxes[0]]), np.zeros((2, 1)))}
    frame = outcomes(corpus, "val", [parse], regions)
    phrases, spans = (frame[frame.kind == kind] for kind in ("phrase", "constituent"))
    assert phrases[["text", "label", "in_tree", "crosses", "grounded", "reachable"]].to_numpy().tolist() == [
        ["a dog", "animals", True, False, True, True],
        ["its ball", "other/toys", False, True, False, True],
        ["grass", "scene", True, False, True, False],
    ]
    assert phrases.box_share.tolist() == pytest.approx([1 / 3, 4 / 300, 1 / 3])
    assert spans[~spans.in_tree].text.tolist() == ["its ball"]
    assert dict(zip(spans[~spans.in_reference].text, spans[~spans.in_reference].crosses, strict=True)) == {
        "chases its": True,
        "chases its ball": False,
    }
    table = figures.grounding_table({"A": [frame, frame.assign(grounded=frame.grounded & False)], "B": frame})
    assert table.header == ("Phrases", "Count", "A", "B", "Best region")
    assert {("toys", "1", "0.0 ± 0.0", "0.0", "100.0"), ("scene", "1", "50.0 ± 70.7", "100.0", "0.0")} < set(table.rows)
    bars = figures.plot_grounding({"B": frame}).axes[0].containers
    assert [[bar.get_width() for bar in own] for own in bars] == [[100, 0, 0, 100], [100, 100, 100, 0]]
    assert figures.plot_grounding({"Trees": outcomes(corpus, "val", [Parse(parse.spans)])}) is None
    with pytest.raises(InputError, match="2 parses for 1 captions"):
        outcomes(corpus, "val", [parse, parse])


def test_the_rows_add_up_to_the_scores(scenes):
    corpus, rng = load_corpus(scenes), np.random.default_rng(0)
    captions, parses = corpus.splits["val"], []
    for caption, tree in zip(captions, trivial_parses(captions, "random"), strict=True):
        boxes = [phrase.boxes[0] for phrase in caption.phrases] or [(0, 0, 1, 1)]
        n = len(caption.tokens)
        words = replace(
            tree, word_boxes=[boxes[k] for k in rng.integers(len(boxes), size=n)], word_scores=rng.random(n)
        )
        parses.append(tree.grounded_by(words))
    frame, scores = outcomes(corpus, "val", parses), evaluate(captions, parses)
    spans = frame[frame.kind == "constituent"]
    shared = (spans.in_tree & spans.in_reference).sum()
    assert 200 * shared / (spans.in_tree.sum() + spans.in_reference.sum()) == pytest.approx(scores["corpus_f1"])
    assert 100 * spans[spans.label.str.contains("NP")].in_tree.mean() == pytest.approx(scores["recall_NP"])
    assert 100 * frame.grounded.mean() == pytest.approx(scores["grounding_accuracy"])
    assert 0 < 100 * frame.recalled.mean() == pytest.approx(scores["ccrr"])
    shares = frame.groupby("box_size", observed=True).box_share
    assert len(shares) == 4 and (shares.max().to_numpy()[:-1] < shares.min().to_numpy()[1:]).all()
