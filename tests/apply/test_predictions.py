"""`cliora score`, and the files of predictions that it reads."""

import json
import random
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cliora import InputError
from cliora.apply.lines import format_prediction
from cliora.apply.predictions import read_corpus_predictions
from cliora.boxes import rescale
from cliora.corpus import Caption, Corpus, Vocabulary, load_corpus, read_trees
from cliora.evaluation import evaluate, trivial_parses
from cliora.evaluation.metrics import f1_scores, span_counts, tallies
from cliora.models import Checkpoint, save_checkpoint
from cliora.regions import BlobExtractor, extract_regions
from cliora.synthetic import write_scenes
from cliora.training import Examples, predict

GOAT = "(S (NP (DT A) (JJ small) (NN goat)) (VP (VBZ climbs) (NP (DT the) (NN fence))) (. .))"
COOKS = "(S (NP (CD Two) (NNS cooks)) (VP (VBP stand) (PP (IN in) (NP (DT a) (NN kitchen)))) (. .))"
SUNSET = "(NP (NN Sunset) (. .))"
GOAT_TREE = [[["A", ["small", "goat"]], [["climbs", "the"], "fence"]], "."]
COOKS_TREE = [[["Two", "cooks"], [["stand", "in"], ["a", "kitchen"]]], "."]
GOAT_BRACKETS = "( ( a ( small goat ) ) ( ( climbs the ) fence ) )"
COOKS_BRACKETS = "( ( two cooks ) ( ( stand in ) ( a kitchen ) ) )"


def write(path, lines):
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return path


def read_predictions(path, captions):
    return read_corpus_predictions(path, Corpus("trees", path.parent, {"test": captions}))["test"]


@pytest.mark.parametrize(
    ("references", "predicted", "corpus_f1", "sentence_f1"),
    [
        ([GOAT, COOKS], [{"example_id": "0", "tree": GOAT_TREE}, {"tree": COOKS_TREE}], 66.67, 66.07),
        ([GOAT, COOKS], [{"example_id": "1", "tree": COOKS_TREE}, {"tree": GOAT_TREE}], 66.67, 66.07),
        ([GOAT, COOKS], [COOKS_BRACKETS.replace("cooks", "<unk>"), GOAT_BRACKETS], 66.67, 66.07),
        ([GOAT, COOKS], ["# epoch 9", {"tree": GOAT_TREE}, {"tree": COOKS_TREE}], 66.67, 66.07),
        ([GOAT, COOKS], [[{"tree": GOAT_TREE}, {"tree": COOKS_TREE}]], 66.67, 66.07),
        ([GOAT, COOKS], ["```text", GOAT_BRACKETS, COOKS_BRACKETS, "```"], 66.67, 66.07),
        ([COOKS], [{"tokens": ["Two ", "cooks", "stand", "in", "a", "kitchen"], "spans": [[0.0, 2.0]]}], 40, 40),
        ([GOAT, COOKS], [f"( {GOAT} )", "(())"], 60, 50),
        ([GOAT, SUNSET, COOKS], [f"( {GOAT} )", "(())"], 60, 66.67),
        ([GOAT, SUNSET, COOKS], [GOAT_BRACKETS, COOKS_BRACKETS], 66.67, 77.38),
        ([GOAT, "(X (: --) (. .))", COOKS], [GOAT_BRACKETS, COOKS_BRACKETS], 66.67, 66.07),
        ([GOAT, "(X (: --) (. .))", COOKS], [GOAT_BRACKETS, "( -- . )", COOKS_BRACKETS], 66.67, 66.07),
        ([GOAT, "(X (: --) (. .))", COOKS], None, 66.67, 66.07),
        ([GOAT, "( (S (NP-SBJ (-NONE- *)) (VP (-NONE- *?*))) )", COOKS], None, 66.67, 66.07),
    ],
)
def test_other_programs_files(references, predicted, corpus_f1, sentence_f1, cliora, tmp_path):
    source = ["--pred", write(tmp_path / "pred", predicted)] if predicted else ["--baseline", "right"]
    (scores,) = cliora("score", write(tmp_path / "trees", references), *source)
    assert (scores["corpus_f1"], scores["sentence_f1"]) == pytest.approx((corpus_f1, sentence_f1), abs=0.005)


def test_a_file_that_is_cut_short_is_refused(cliora, tmp_path):
    trees, pred = write(tmp_path / "trees", [GOAT, SUNSET, COOKS]), write(tmp_path / "pred", [GOAT_BRACKETS])
    assert "1 have none, such as 'two cooks stand" in cliora("score", trees, "--pred", pred, fails=True)
    assert "an earlier line" in cliora("score", trees, "--pred", write(pred, [GOAT_BRACKETS] * 2), fails=True)


@pytest.mark.parametrize("form", ["json", "brackets", "release"])
def test_what_is_written_reads_back_in_any_order_and_by_split(form, scenes, tmp_path):
    corpus = load_corpus(scenes)
    parses = {split: trivial_parses(captions, "left") for split, captions in corpus.splits.items()}
    for splits in (["val"], ["test"], ["val", "test"], ["train", "val", "test"]):
        lines = [format_prediction(*x, form) for s in splits for x in zip(corpus.splits[s], parses[s], strict=True)]
        for order in (lines, random.Random(0).sample(lines, len(lines))):
            found = read_corpus_predictions(write(tmp_path / "pred", order), corpus)
            assert found == {split: parses[split] for split in splits if split != "train"}
    assert read_corpus_predictions(tmp_path / "pred", corpus, "test") == {"test": parses["test"]}


@pytest.mark.parametrize("formulation", ["default", "released", "printed"])
def test_scoring_our_own_lines_is_evaluating_our_parses(formulation, make_model, cliora, tmp_path):
    write_scenes(scenes := tmp_path / "scenes", train=1, held_out=8)
    for path in (scenes / "images").iterdir():
        Image.open(path).resize((224, 96), Image.Resampling.NEAREST).save(path)
    corpus = load_corpus(scenes)
    captions, vocabulary = corpus.splits["val"], Vocabulary.build(corpus.splits["val"], 20)
    model = make_model(formulation, feature_dim=83)
    save_checkpoint(Checkpoint(model, vocabulary.words, BlobExtractor.name), tmp_path / "model")
    store = extract_regions(corpus.pictures, BlobExtractor(), tmp_path / "store.h5")
    parses = predict(
        model, Examples([vocabulary.encode(c.tokens) for c in captions], [c.image for c in captions], store)
    )
    expected = evaluate(captions, parses)
    for source in (["--images", scenes / "images"], ["--regions", store.path]):
        lines = cliora("parse", scenes, "--split", "val", "--model", tmp_path / "model", *source)
        assert max(box[3] for line in lines for box in line["boxes"]) <= 96
        assert any("phrases" in line for line in lines)
        read = read_corpus_predictions(write(tmp_path / "pred", lines), corpus, "val")["val"]
        assert evaluate(captions, read) == expected
        for caption, ours, theirs in zip(captions, parses, read, strict=True):
            np.testing.assert_allclose(theirs.boxes, ours.boxes, atol=1e-3)
            for span, _ in caption.phrases:
                assert theirs.ground(span) == pytest.approx(ours.ground(span), abs=1e-3)
    (scores,) = cliora("score", scenes, "--split", "val", "--pred", tmp_path / "pred")
    assert all(scores[name] == expected[name] for name in ("corpus_f1", "sentence_f1", "grounding_accuracy", "ccrr"))


@pytest.fixture
def dog(tmp_path):
    """One photograph, annotated at 200×100 and stored at 50×50. Its three phrases have a box each."""
    for name in ("Sentences", "Annotations", "images"):
        (tmp_path / "dog" / name).mkdir(parents=True)
    folder, corners = tmp_path / "dog", "<xmin>{}</xmin><ymin>1</ymin><xmax>{}</xmax><ymax>101</ymax>"
    things = [
        f"<object><name>{k}</name><bndbox>{corners.format(40 * k + 1, 40 * k + 41)}</bndbox></object>"
        for k in (1, 2, 3)
    ]
    size = "<size><width>200</width><height>100</height></size>"
    (folder / "Annotations/7.xml").write_text(f"<annotation>{size}{''.join(things)}</annotation>")
    (folder / "Sentences/7.txt").write_text("[/EN#1/a A dog] , [/EN#2/a Rex] , bites [/EN#3/a a man] .")
    (folder / "test.txt").write_text("7")
    Image.new("RGB", (50, 50)).save(folder / "images/7.jpg")
    return folder


A, B, C = ([10 * k, 0, 10 * k + 10, 50] for k in (1, 2, 3))
WORDS, MARKED = ["a", "dog", "rex", "bites", "a", "man"], ["A", "dog", ",", "Rex", ",", "bites", "a", "man", "."]


def phrases(*pairs):
    return [{"span": span, "box": box} for span, box in pairs]


@pytest.mark.parametrize(
    ("line", "right", "right_nodes"),
    [
        ({"tokens": WORDS, "phrases": phrases(([0, 2], A), ([2, 3], B), ([4, 6], A))}, 2, None),
        ({"tokens": MARKED, "phrases": phrases(([0, 3], A), ([6, 8], C))}, 2, None),
        ({"tokens": WORDS, "spans": [[0, 2], [2, 3], [4, 6]], "boxes": [A, B, C]}, 3, None),
        # "a man" is no node, so it takes the box of "man".
        ({"tokens": WORDS, "spans": [[0, 6], [0, 2], [1, 2], [2, 3], [5, 6]], "boxes": [B, A, B, None, C]}, 2, 1),
        ({"tokens": WORDS, "spans": [[0, 6], [0, 2]], "boxes": [A, B], "phrases": phrases(([0, 2], A))}, 1, 0),
        (
            {"tokens": MARKED, "spans": [[0, 2], [0, 3], [0, 9]], "boxes": [A, B, B], "phrases": phrases(([0, 3], C))},
            1,
            1,
        ),
    ],
)
def test_grounding_by_hand(line, right, right_nodes, dog, cliora, tmp_path):
    pred = write(tmp_path / "pred", [{"image": "7.jpg", "example_id": 7} | line])
    (scores,) = cliora("score", dog, "--pred", pred)
    assert scores["grounding_accuracy"] == pytest.approx(100 * right / 3)
    assert scores.get("ccrr") == (right_nodes and pytest.approx(100 * right_nodes / 3))


def test_the_releases_lines_lack_the_boxes_of_single_words_so_give_only_trees(dog, tmp_path):
    line = {"tree": [[["a", "<unk>"], "rex"], ["bites", ["a", "man"]]], "pred_spans": [[4, 5]], "pred_boxes": [C]}
    ((parse,),) = read_corpus_predictions(write(tmp_path / "pred", [line]), load_corpus(dog)).values()
    assert (4, 6) in parse.spans and parse.boxes is parse.phrase_boxes is None


@pytest.mark.parametrize("stored", [(50, 50), (3000, 1500)])
def test_boxes_score_in_their_own_frame_and_any_other_is_refused_with_its_name(stored, dog, cliora, tmp_path):
    Image.new("RGB", stored).save(dog / "images/7.jpg")
    frames = [
        (stored, [], "in the stored photographs' pixels"),
        ((200, 100), ["--annotation-pixels"], "in the annotation's pixels"),
        ((1000, 1000), ["--box-grid", 1000], "on a grid of 0 to 1000"),
        ((1, 1), ["--box-grid", 1], "in fractions"),
    ]
    for size, right, name in frames:
        boxes = [rescale(box, (50, 50), size) for box in (A, B, C)]
        line = {"tokens": WORDS, "phrases": phrases(*zip([[0, 2], [2, 3], [4, 6]], boxes, strict=True))}
        command = "score", dog, "--pred", write(tmp_path / "pred", [line])
        assert cliora(*command, *right)[0]["grounding_accuracy"] == 100
        for wrong in (flags for _, flags, _ in frames if flags != right):
            assert f"seem to be {name}" in cliora(*command, *wrong, fails=True)


def test_failed_parses_are_counted_and_most_of_them_are_refused(cliora, tmp_path):
    trees, pred = write(tmp_path / "trees", [GOAT, COOKS, COOKS]), tmp_path / "pred"
    assert cliora("score", trees, "--pred", write(pred, [GOAT, "(())", COOKS]))[0]["failed_parses"] == 1
    for failure in ("(())", "( )"):
        error = cliora("score", trees, "--pred", write(pred, [GOAT, failure, failure]), fails=True)
        assert "2 of 3 parses failed" in error and "line 2" in error


def test_shuffled_lines_of_unknown_words_are_matched_quickly_and_never_by_chance(tmp_path):
    captions = [Caption(("a", f"w{k}", "b", f"v{k}")) for k in range(10_000)]
    parses = trivial_parses(captions, "random")
    masked = [Caption(("<unk>", *caption.tokens[1:])) for caption in captions]
    lines = [format_prediction(*pair, "json") for pair in zip(masked, parses, strict=True)]
    start = time.process_time()
    assert read_predictions(write(tmp_path / "pred", lines[::-1]), captions) == parses
    assert time.process_time() - start < 8
    alike = [GOAT_BRACKETS, "( ( a <unk> ) b <unk> )", "( a <unk> ( b <unk> ) )"]
    with pytest.raises(InputError, match=r"line 3: .* as does .*line 2"):
        read_predictions(write(tmp_path / "pred", alike), [*captions[:2], *read_trees(write(tmp_path / "t", [GOAT]))])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "8"}, "for image '8', which is no caption"),
        ({"boxes": [A]}, "one for each of the 2 spans"),
        ({"boxes": [A, [30, 0, 10, 50]]}, "line 1: [30, 0, 10, 50] is not a box"),
        ({"boxes": [A, [0, 0, float("nan"), 1]]}, "is not a box"),
        ({"boxes": [[0, 0, 0.5, 1]] * 2}, "seem to be in fractions"),
        ({"boxes": [A, None]}, "3 of 3 phrases have no box"),
        ({"error": "lost.jpg"}, "line 1: has no boxes (lost.jpg)"),
        ({"tokens": "a dog"}, "a list of tokens"),
        ({"tokens": [1] * 6}, "a list of strings"),
        ({"phrases": [[0, 2]]}, "each with a span and a box"),
    ],
)
def test_a_bad_line_is_named(change, message, dog, cliora, tmp_path):
    pred = write(
        tmp_path / "pred", [{"image": "7", "tokens": WORDS, "spans": [[0, 6], [0, 2]], "boxes": [A, A]} | change]
    )
    assert message in cliora("score", dog, "--split", "test", "--pred", pred, fails=True)


KEYS = st.sampled_from(
    ["tokens", "spans", "boxes", "phrases", "span", "box", "tree", "pred_spans", "pred_boxes", "image", "error"]
)
VALUES = st.recursive(
    st.none() | st.integers(-1, 3) | st.sampled_from(["sunset", ".", ["sunset"], [[0, 1]]]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=8,
)


@given(entry=st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_json_gives_a_result_or_an_input_error(entry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("any")
    captions = read_trees(write(folder / "trees", [SUNSET]))
    for start in ({}, {"tokens": ["sunset"], "spans": [[0, 1]]}, {"tree": "sunset"}):
        try:
            assert read_predictions(write(folder / "pred", [start | entry]), captions)[0].spans == ((0, 1),)
        except InputError as error:
            assert "pred" in str(error)


@given(
    st.lists(st.lists(st.sampled_from(["a", "'s", "f(x)", "7", "é", "<unk>"]), min_size=1, max_size=9), min_size=1),
    st.sampled_from(["json", "brackets"]),
)
def test_written_predictions_read_back(tmp_path_factory, sentences, form):
    captions, path = [Caption(tuple(tokens)) for tokens in sentences], tmp_path_factory.getbasetemp() / "predicted"
    parses = trivial_parses(captions, "random")
    path.write_text("\n".join(format_prediction(c, p, form) for c, p in zip(captions, parses, strict=True)))
    assert read_predictions(path, captions) == parses


def test_tallies_add_up_to_f1(scenes):
    captions = load_corpus(scenes).splits["val"]
    captions.append(replace(captions[0], tokens=("a",), tree=()))
    parses = trivial_parses(captions, "random")
    for name, score in f1_scores(list(map(span_counts, captions, parses))).items():
        numerators, denominators = zip(
            *(tallies(*pair)[name] for pair in zip(captions, parses, strict=True)), strict=True
        )
        assert 100 * sum(numerators) / sum(denominators) == pytest.approx(score)


def test_a_tree_too_long_to_chart_is_scored(cliora, tmp_path):
    trees = write(tmp_path / "trees", ["(S " + "(NP (DT a) (NN dog)) " * 150 + ")"])
    (scores,) = cliora("score", trees, "--baseline", "right")
    assert scores["corpus_f1"] == pytest.approx(200 * 1 / (298 + 150))
    assert cliora("score", trees, "--pred", trees)[0]["corpus_f1"] == 100
