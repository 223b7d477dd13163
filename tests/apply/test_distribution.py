"""A parse as a distribution, from Python and from the command, against a list of every tree."""

import math
import runpy
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from cliora import InputError, parse
from cliora.apply import data_frame, distribution
from cliora.boxes import area
from cliora.chart import cell_spans
from cliora.comparison import CompoundPcfg, PcfgConfig, Vgnsl, VgnslConfig
from cliora.models import Batch, Checkpoint, save_checkpoint
from cliora.regions import BlobExtractor

WORDS = ("<unk>", *"abcdefghijklmnopqrs")


def all_splits(i, j):
    """Each tree over (i, j), as its splits (i, k, j)."""
    if j - i == 1:
        return [()]
    return [((i, k, j), *a, *b) for k in range(i + 1, j) for a in all_splits(i, k) for b in all_splits(k, j)]


def spans_of(splits, n):
    spans = {(0, n)} | {span for i, k, j in splits for span in ((i, k), (k, j))}
    return tuple(sorted(spans, key=lambda span: (span[0], -span[1])))


def under_chart(state, splits):
    return math.prod(state.cells.split_scores[j - i - 2][0, i].softmax(0)[k - i - 1].item() for i, k, j in splits)


def under_grammar(rules, splits, n):
    """p(words, tree): the sum over every way to label the tree's nodes with one of two symbols each."""
    root, binary, emission = (x[0].double().exp().tolist() for x in (rules.root, rules.binary, rules.emission))
    spans, total = spans_of(splits, n), 0.0
    for labels in product(range(2), repeat=len(spans)):
        symbol = {(i, j): label + 2 * (j - i == 1) for (i, j), label in zip(spans, labels, strict=True)}
        words = math.prod(emission[i][symbol[i, i + 1] - 2] for i in range(n))
        total += (
            root[labels[0]] * words * math.prod(binary[symbol[i, j]][symbol[i, k]][symbol[k, j]] for i, k, j in splits)
        )
    return total


def check(found, truth):
    """`truth` has the probability of each tree."""
    n, ranked = len(found.tokens), sorted(truth, key=truth.get, reverse=True)
    marginals = {span: sum(p for tree, p in truth.items() if span in tree) for span in cell_spans(n)}
    assert found.marginals == pytest.approx({(i, j): p for (i, j), p in marginals.items() if j - i > 1}, abs=1e-5)
    assert found.probabilities == pytest.approx([marginals[span] for span in found.spans], abs=1e-5)
    for count in (1, 3, 7, 1000):
        trees, log_p = zip(*found.top(count), strict=True)
        assert len(set(trees)) == len(trees)
        assert log_p == pytest.approx([math.log(truth[tree]) for tree in trees], abs=1e-4)
        assert log_p == pytest.approx([math.log(truth[tree]) for tree in ranked[:count]], abs=1e-4)


@pytest.fixture
def pcfg(tmp_path):
    sizes = {"nonterminals": 2, "preterminals": 2, "symbol_dim": 8, "latent_dim": 2, "lstm_dim": 4}
    model = CompoundPcfg(PcfgConfig(vocabulary_size=20, **sizes)).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    save_checkpoint(Checkpoint(model, WORDS), tmp_path / "pcfg")
    return model


@pytest.mark.parametrize("formulation", ["plus", "released"])
@pytest.mark.parametrize("n", [1, 2, 3, 7])
def test_a_charts_distribution_equals_enumeration(formulation, n, make_model, tmp_path):
    model = make_model(formulation, feature_dim=0).eval()
    model.chart.backend = "torch"
    torch.nn.init.normal_(model.chart.bilinear, std=2)
    save_checkpoint(Checkpoint(model, WORDS), tmp_path / "model")
    _, found = parse(["s " * n, " ".join(WORDS[1 : n + 1])], model=tmp_path / "model")
    state = model.encode(Batch(torch.arange(1, n + 1)[None]))
    check(found, truth := {spans_of(splits, n): under_chart(state, splits) for splits in all_splits(0, n)})
    assert found.entropy == pytest.approx(-sum(p * math.log(p) for p in truth.values()), abs=1e-4)
    assert found.log_probability is None


@pytest.mark.parametrize("n", [2, 3, 5])
def test_a_pcfgs_distribution_equals_enumeration(n, pcfg, tmp_path):
    _, found = parse(["s " * n, " ".join(WORDS[1 : n + 1])], model=tmp_path / "pcfg")
    tokens = torch.arange(1, n + 1)[None]
    rules = pcfg.rules(tokens, pcfg.moments(Batch(tokens))[:, :2])
    joint = {spans_of(splits, n): under_grammar(rules, splits, n) for splits in all_splits(0, n)}
    check(found, {tree: p / sum(joint.values()) for tree, p in joint.items()})
    assert found.log_probability == pytest.approx(math.log(sum(joint.values())), abs=1e-4)


def test_a_pcfgs_line_for_one_word_and_for_a_search_that_gives_up(pcfg, cliora, tmp_path, monkeypatch):
    monkeypatch.setattr(distribution, "_PATIENCE", 3)
    (tmp_path / "captions.txt").write_text("a\na b c d e f\n")
    command = "parse", tmp_path / "captions.txt", "--model", tmp_path / "pcfg"
    word, long = cliora(*command, "--top", 2, "--log-probability", "--marginals")
    assert (word["log_probability"], word["marginals"]) == (None, [])
    assert word["alternatives"] == [{"spans": [[0, 1]], "log_probability": 0}]
    assert long["alternatives"] == [] and long["log_probability"] < 0 and len(long["marginals"]) == 15
    assert "--entropy needs a model of the class Cliora" in cliora(*command, "--entropy", fails=True)


def test_the_commands_keys(model, cliora, scenes):
    image = next((scenes / "images").iterdir())
    (scenes / "own.csv").write_text(f"image,caption\n{image.name},a b c d\n{image.name},?!\nlost.png,a b\n")
    command = "parse", scenes / "own.csv", "--model", model, "--images", scenes
    plain, found = cliora(*command)[0], parse("a b c d", image, model=model)
    assert cliora(*command, "--marginals")[0] == plain | {"marginals": [[*s, p] for s, p in found.marginals.items()]}
    trees = [{"spans": list(map(list, spans)), "log_probability": log_p} for spans, log_p in found.top(3)]
    assert cliora(*command, "--top", 3)[0] == plain | {"alternatives": trees}
    line, bad, lost = cliora(*command, "--entropy", "--vectors", "--top-regions", 2, "--top", 1, "--marginals")
    assert line["entropy"] == found.entropy and [tuple(row[:2]) for row in line["vectors"]] == list(cell_spans(4))
    assert line["vectors"][5][2] == pytest.approx(found.vector((1, 3)), abs=1e-6)
    for span, regions in zip(found.spans, line["regions"], strict=True):
        expected = [[*box, score] for box, score in found.ranked_regions(span, 2)]
        np.testing.assert_allclose([[*own["box"], own["score"]] for own in regions], expected, atol=1e-4)
    assert [bad[key] for key in ("entropy", "vectors", "regions", "alternatives", "marginals")] == [None, *[[]] * 4]
    assert lost["regions"] == [] and lost["marginals"] == [[0, 2, 1]]
    assert "--top needs --format json" in cliora(*command, "--top", 2, "--format", "brackets", fails=True)
    assert "needs --images" in cliora(*command[:4], "--top-regions", 2, fails=True)
    with pytest.raises(SystemExit):
        cliora(*command, "--top", 0)


def test_any_span_has_its_phrases_vector_and_its_best_words_regions(make_model, scenes, tmp_path):
    save_checkpoint(
        Checkpoint(make_model("default", feature_dim=83), WORDS, BlobExtractor.name), path := tmp_path / "m"
    )
    image = next((scenes / "images").iterdir())
    whole = parse("a b c d", image, model=path)
    phrases = parse([" ".join("abcd"[i:j]) for i, j in cell_spans(4)], image, model=path)
    for span, phrase in zip(cell_spans(4), phrases, strict=True):
        np.testing.assert_allclose(whole.vector(span), phrase.vectors[0], atol=1e-5)
        boxes, scores = zip(*whole.ranked_regions(span), strict=True)
        assert boxes[0] == pytest.approx(whole.parse.ground(span)) and len(boxes) == len(whole.regions.boxes)
        assert sorted(scores, reverse=True) == list(scores) and sum(scores) == pytest.approx(1)
    for ask, cause in (
        (lambda: whole.vector((2, 2)), r"\(2, 2\) is not a span of the 4 words"),
        (lambda: whole.ranked_regions((0, 5)), "not a span"),
        (lambda: whole.top(0), "at least 1"),
        (lambda: parse("a b", model=path).ranked_regions((0, 2)), "needs an image"),
    ):
        with pytest.raises(InputError, match=cause):
            ask()


def test_a_parser_without_a_distribution_says_so(tmp_path):
    model = Vgnsl(VgnslConfig(vocabulary_size=20, feature_dim=5, dim=8, hidden=8))
    save_checkpoint(Checkpoint(model, WORDS), tmp_path / "model")
    found = parse("a b c", model=tmp_path / "model")
    assert found.marginals is found.entropy is None and data_frame([found]).probability.isna().all()
    with pytest.raises(InputError, match="no distribution"):
        found.top(2)


def test_a_data_frame_has_every_node_and_every_failure(model, scenes):
    found = parse(["a b c", "?!", "d"], next((scenes / "images").iterdir()), model=model)
    frame = data_frame(found)
    assert frame.caption.tolist() == [0] * 5 + [1, 2] and "no words" in frame.error[5]
    assert tuple(zip(frame.start[:5], frame.end[:5], strict=True)) == found[0].spans
    assert (tuple(frame.box[:5]), tuple(frame.probability[:5])) == (found[0].boxes, found[0].probabilities)
    assert frame.phrase[[0, 6]].tolist() == ["a b c", "d"] and list(data_frame([])) == list(frame)


def test_an_nltk_tree_has_the_parses_phrases(model):
    pytest.importorskip("nltk")
    whole, word, bad = parse(["a b c d e", "a", "?!"], model=model)
    phrases = [list(whole.tokens[i:j]) for i, j in whole.spans if j - i > 1]
    assert [tree.leaves() for tree in whole.nltk_tree().subtrees()] == phrases
    assert (str(word.nltk_tree()), bad.nltk_tree().leaves()) == ("(X a)", [])


def test_the_example_of_nested_boxes_is_the_expectation_over_trees_and_regions(make_model, make_batch):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "nested_boxes.py"))
    model, batch = make_model("released"), make_batch(1, 4, 3)
    model.chart.backend = "torch"
    state, boxes, expected = model.encode(batch), batch.boxes[0].numpy(), 0.0
    regions = {(i, j): state.word_scores[0, i:j].amax(0).softmax(0).tolist() for i, j in cell_spans(4)}
    for splits, m, k in product(all_splits(0, 4), range(3), range(3)):
        shared = area([*np.maximum(boxes[m], boxes[k])[:2], *np.minimum(boxes[m], boxes[k])[2:]])
        pairs = sum((regions[i, at][m] + regions[at, j][m]) * regions[i, j][k] for i, at, j in splits)
        expected += under_chart(state, splits) * pairs * (1 - shared / area(boxes[m])) / 6
    loss = example["Nested"].nesting_loss(model, state)
    assert loss.item() == pytest.approx(expected, abs=1e-5)
    assert all(x.any() for x in torch.autograd.grad(loss, [model.chart.bilinear, model.region_to_key.weight]))
