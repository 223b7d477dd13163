import itertools
import json

import pandas as pd
import pytest

from cliora import InputError, Parse
from cliora.apply.lines import format_prediction
from cliora.corpus import Caption, Constituent, Phrase
from cliora.evaluation import ceilings, evaluate, read_results, summarise, trivial_parses
from cliora.evaluation.recording import record


def caption(n, *nodes, phrases=()):
    return Caption(("w",) * n, "image", tuple(Constituent(*node) for node in nodes), phrases)


def test_f1_and_recall_by_hand():
    captions = [
        caption(5, ((0, 5), "S"), ((0, 5), "S"), ((0, 2), "NP"), ((2, 5), "VP"), ((2, 5), "S"), ((4, 5), "NP")),
        caption(2, ((0, 2), "NP")),
        caption(3, ((0, 3), "NP")),
    ]
    # Right branching has (1,5) (2,5) (3,5), then nothing, then (1,3).
    assert evaluate(captions, trivial_parses(captions, "right")) == pytest.approx(
        {
            "corpus_f1": 200 * 1 / (4 + 2),
            "sentence_f1": (40 + 100 + 0) / 3,
            "recall_NP": 0,
            "recall_VP": 100,
            "recall_length_2": 0,
            "recall_length_3": 100,
        }
    )


def test_a_long_subject_is_the_whole_first_constituent_of_five_words_or_more():
    found = caption(6, ((0, 6), "S"), ((0, 5), "NP"))
    missed = caption(8, ((0, 8), "S"), ((0, 6), "NP"), ((0, 5), "NP"))  # the shorter one is only part of it
    short = caption(6, ((0, 6), "S"), ((0, 4), "NP"))
    parses = [Parse(((0, 6), (0, 5))), Parse(((0, 8), (0, 5))), Parse(((0, 6), (0, 4)))]
    assert evaluate([found, missed, short], parses)["long_subject_recall"] == 50


def test_the_ceiling_is_the_best_of_all_binary_trees():
    reference = caption(6, ((0, 6), "S"), ((1, 4), "NP"), ((4, 6), "PP"))
    trees = set(trivial_parses([reference] * 3000, "random"))
    assert len(trees) == 42
    assert ceilings([reference])["corpus_f1"] == max(evaluate([reference], [tree])["corpus_f1"] for tree in trees)


def test_grounding_and_ccrr_by_hand():
    a, b, both = (0, 0, 10, 10), (30, 0, 40, 10), (0, 0, 40, 10)
    phrases = (
        Phrase((0, 1), (a,)),  # one word, right: counts everywhere
        Phrase((0, 2), ((0, 0, 20, 10),)),  # right at IoU 0.5 exactly, but not a node
        Phrase((1, 3), (a, b)),  # its words find one of its boxes; its node has their union
        Phrase((2, 3), (a,)),  # wrong
    )
    parse = Parse(((0, 3), (0, 1), (1, 3), (1, 2), (2, 3)), (a, a, both, b, b), (a, b, b), (2, 1, 0))
    scores = evaluate([Caption(("w",) * 3, "image", None, phrases)], [parse])
    assert scores == {"grounding_accuracy": 50, "grounding_accuracy_any_box": 75, "ccrr": 50}


def test_the_releases_line_has_inclusive_spans_without_the_root():
    reference = Caption(("a", "dog", "runs"), "7", (Constituent((0, 3), "S"), Constituent((1, 3), "X")))
    parse = Parse(((0, 3), (0, 2), (0, 1), (1, 2), (2, 3)), tuple((k,) * 4 for k in range(5)))
    assert json.loads(format_prediction(reference, parse, "release")) == {
        "example_id": "7",
        "tree": [["a", "dog"], "runs"],
        "tree_index_conll": [[0, 1], 2],
        "sentence": ["a", "dog", "runs"],
        "gold_spans": [[1, 2], [0, 2]],
        "pred_spans": [[0, 1]],
        "pred_boxes": [[1, 1, 1, 1]],
    }


@pytest.mark.parametrize(
    ("trees", "options", "expected"),
    [
        ("flickr/trees/val.txt", "--baseline right", 51.03),
        ("flickr/trees/test.txt", "--baseline right", 50.19),
        *(
            (f"mscoco-text/{name}", *case)
            for name, case in itertools.product(
                ("trees/test.txt", "test_ground-truth.txt"),
                [
                    ("--baseline left", 14.39),
                    ("--baseline right", 50.80),
                    ("--baseline left --keep-punctuation", 13.64),
                    ("--baseline right --keep-punctuation", 11.43),
                ],
            )
        ),
    ],
)
def test_score_gives_the_documented_figures(trees, options, expected, real_data, cliora):
    (scores,) = cliora("score", real_data / trees, *options.split())
    assert scores["corpus_f1"] == pytest.approx(expected, abs=0.005)
    assert f"punctuation {'kept' if 'keep' in options else 'removed'}" in scores["protocol"]


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        ("( a ( cat runs ) )", "line 1: spells 'a cat runs'"),
        ("( a ( dog runs ) )\n( a b )", "line 2: spells 'a b', which is no caption"),
        ('{"tokens": ["a", "dog", "runs"], "spans": [[0, 2], [1, 3]]}', "line 1: span [1, 3] crosses"),
        ('{"tokens": ["a", "dog", "runs"], "spans": [[0, 4]]}', "line 1: [0, 4] is not a half-open span"),
    ],
)
def test_score_refuses_predictions_that_do_not_fit(predicted, message, cliora, tmp_path):
    (tmp_path / "trees").write_text("(S (NP (DT A) (NN dog)) (VBZ runs) (. .))")
    (tmp_path / "pred").write_text(predicted)
    assert message in cliora("score", tmp_path / "trees", "--pred", tmp_path / "pred", fails=True)


def test_rows_replace_their_own_run_and_other_studies_are_set_aside(tmp_path):
    def rows(*values):
        return {"results": [('=NA, "x"', "diora", "default", "val", seed, "f1", value) for seed, value in values]}

    record(tmp_path, {"preset": "quick"}, rows((0, 9), (1, 2)))
    record(tmp_path, {"preset": "quick"}, rows((0, 1), (2, 6)))
    (summary,) = summarise(read_results(tmp_path)).itertuples()
    assert (summary.corpus, summary.mean, summary.std, summary.seeds) == ('=NA, "x"', 3, pytest.approx(7**0.5), 3)
    assert (tmp_path / "results.csv").read_text().count("\n\"'=NA") == 3
    before = read_results(tmp_path)
    record(tmp_path, {"preset": "laptop"}, rows((0, 50)))
    assert read_results(tmp_path).value.tolist() == [50]
    pd.testing.assert_frame_equal(read_results(next((tmp_path / "earlier").iterdir())), before)


def test_the_metrics_import_no_corpus_and_no_model(run_python):
    done = run_python("""
        import sys
        sys.modules.update(dict.fromkeys("torch cliora.corpus cliora.regions cliora.apply".split()))
        import cliora.analysis, cliora.evaluation.attachment
    """)
    assert done.returncode == 0, done.stderr[-2000:]


def test_a_bad_results_file_is_named(tmp_path):
    (tmp_path / "results.csv").write_text("corpus,system,variant,split,seed,metric,value\n\nc,s,v,val,0,f1,high\n")
    with pytest.raises(InputError, match=r"results\.csv, line 3: 'high' is not a valid value"):
        read_results(tmp_path)
