"""Reading a corpus backwards."""

import pytest

from cliora.corpus import Caption, Phrase, load_corpus, read_trees
from cliora.evaluation import evaluate, read_results, trivial_parses
from cliora.systems import SYSTEMS
from cliora.workbook import Settings, Study


def test_words_constituents_and_phrases_turn_together(tmp_path):
    (path := tmp_path / "trees.txt").write_text("(S (NP (DT a) (NN dog)) (VP (VBZ eats) (S (NP (NN meat)))))")
    turned = read_trees(path)[0].mirrored()
    assert turned.tokens == ("meat", "eats", "dog", "a")
    assert turned.tree == (((0, 4), "S"), ((0, 2), "VP"), ((0, 1), "S"), ((0, 1), "NP"), ((2, 4), "NP"))

    dog, meat = ((0, 0, 1, 1),), ((1, 1, 2, 2),)
    phrases, types = (Phrase((0, 2), dog), Phrase((3, 4), meat)), (("animals",), ("other",))
    turned = Caption(("a", "dog", "eats", "meat"), phrases=phrases, phrase_types=types).mirrored()
    assert turned.tree is None
    assert turned.phrases == (((0, 1), meat), ((2, 4), dog))
    assert turned.phrase_types == (("other",), ("animals",))


def test_mirroring_twice_changes_nothing_and_once_swaps_the_trivial_trees(scenes):
    corpus = load_corpus(scenes)
    assert corpus.mirrored().mirrored() == corpus != corpus.mirrored()
    forwards, backwards = corpus.splits["val"], corpus.mirrored().splits["val"]
    for one, other in (("left", "right"), ("right", "left")):
        one_sided = {"long_subject_recall": None}  # it reads the first constituent, which is then the last
        expected = evaluate(forwards, trivial_parses(forwards, one)) | one_sided
        assert evaluate(backwards, trivial_parses(backwards, other)) | one_sided == expected


def test_both_directions_share_a_results_folder(scenes, tmp_path):
    given = {"data": scenes, "out": tmp_path / "out", "preset": "quick", "word_vectors": "contexts", "device": "cpu"}
    forwards, backwards = (Study(Settings(**given, mirror=mirror)) for mirror in (False, True))
    assert backwards.corpus == forwards.corpus.mirrored()
    for study in (forwards, backwards):
        study.record_baselines()
        study.train("diora")
    forwards.train(own := SYSTEMS["diora"].vary("x", mirror=True))
    swept = forwards.sweep("mirror=false,true", "diora")

    assert len(list(tmp_path.glob("out/artefacts/*/model.safetensors"))) == 2
    assert forwards.stale() == backwards.stale() == {}
    rows = read_results(tmp_path / "out").query("metric == 'corpus_f1' and split == 'val'")
    f1 = rows.set_index(["system", "variant"]).value
    plain = forwards.settings.variant("diora")
    assert f1["right", "mirror"] == f1["left", "default"] != f1["right", "default"]
    assert f1["diora", f"{plain}+mirror"] == f1["diora", f"{plain}+x"] != f1["diora", plain]
    turned_back = evaluate(forwards.corpus.splits["val"], forwards.parses(own))["corpus_f1"]
    assert turned_back == pytest.approx(f1["diora", f"{plain}+x"], abs=1e-3)
    assert forwards.checkpoint(own).record["mirror"] and not forwards.checkpoint("diora").record["mirror"]
    assert set(zip(swept.mirror, swept.variant, strict=True)) == {(False, plain), (True, f"{plain}+mirror")}
