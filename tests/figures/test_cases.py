from dataclasses import replace
from itertools import combinations, pairwise
from math import radians, sin

import pytest
from matplotlib.text import Text

from cliora import figures
from cliora.corpus import Caption
from cliora.errors import InputError
from cliora.evaluation import trivial_parses
from cliora.figures.marks import likely_phrases, marks_of
from cliora.structure import Parse


def texts(artist):
    return [text.get_text() for text in artist.texts]


def test_each_box_bears_its_phrase_and_a_wrong_one_has_its_reference(case):
    corpus, caption, parse = case
    figure = figures.case_study(corpus, [(caption, parse)])
    picture, tree = figure.axes
    assert sorted(texts(picture)) == ["a dog", "ball", "grass", "its ball ✗"]  # and no box for "chases its"
    (broken,) = (patch for patch in picture.patches if patch.get_linestyle() != "solid")
    assert broken.get_bbox().extents.tolist() == list(caption.phrases[1].boxes[0])
    assert [plate.get_edgecolor()[3] for plate in tree.patches] == [0, 1, 0]  # only "its ball" is no node
    assert sum(line.get_marker() == "X" for line in tree.lines) == 1  # "chases its"
    assert len(texts(figure.legends[0])) == 4
    figure.canvas.draw()
    assert not any(a.overlaps(b) for a, b in combinations((text.get_window_extent() for text in picture.texts), 2))


def test_systems_and_the_reference_have_a_row_each(case):
    corpus, caption, parse = case
    systems = {
        "Trees": Parse(parse.spans),
        "Boxes": Parse((), phrase_boxes={p.span: p.boxes[0] for p in caption.phrases}),
    }
    figure = figures.case_study(corpus, [(caption, systems)], titles=["A success"], reference=True)
    assert texts(figure) == ["A success\nTrees", "Boxes", "Reference"]
    pictures, trees = figure.axes[::2], figure.axes[1::2]
    assert [len(axes.texts) for axes in pictures] == [0, 3, 3] and [bool(axes.lines) for axes in trees] == [1, 0, 1]
    assert len({axes.get_position().y0 for axes in trees}) == 3 and {"S", "VP", "PP"} < set(texts(trees[2]))
    with pytest.raises(InputError, match="no titles or one each"):
        figures.case_study(corpus, [(caption, parse)], titles=["a", "b"])


def test_without_references_only_noun_phrases_get_boxes(case):
    _, caption, parse = case
    assert likely_phrases(caption.tokens, parse) == [(0, 2), (4, 5), (6, 7)]
    bare = replace(caption, tree=None, phrases=())
    assert not figures.parse_figure(bare, parse).legends
    assert [mark.box for mark in marks_of(bare, parse, [(3, 5)])] == [parse.word_boxes[4]]
    with pytest.raises(InputError, match="not a span of the 7 words"):
        marks_of(bare, parse, [(5, 9)])


@pytest.mark.parametrize("width", [5.5, 3.25])
def test_thirty_words_stay_legible(case, long_caption, width):
    assert len(long_caption.tokens) == 30
    figure = figures.case_study(case[0], [(long_caption, *trivial_parses([long_caption], "random"))], width=width)
    assert figure.get_tightbbox().width <= width
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7
    for first, second in pairwise(figure.axes[1].texts):  # slanted words are parallel lines of type
        a, b = (text.get_transform().transform(text.get_position())[0] for text in (first, second))
        assert (b - a) * 72 / figure.dpi * sin(radians(-first.get_rotation())) >= 7


def test_examples_are_chosen_without_their_parses():
    captions = [Caption(("word",) * n, image) for n, image in zip((8, 3, 9, 9, 20, 7), "abccde", strict=True)]
    assert figures.choose_examples(captions) == [0, 2, 5] and figures.choose_examples(captions, start=3) == [3, 5, 4]
    assert figures.choose_examples(captions, (4, 1)) == [4, 1]
    with pytest.raises(InputError, match="example 6: the split has 6 captions"):
        figures.choose_examples(captions, (0, 6))


def test_a_tree_as_forest(tmp_path):
    source = figures.forest(["a", "50%", "]"], [(0, 2)], {(0, 2): "NP", (2, 3): "X=1,"})
    assert "".join(source.split()).endswith(r"[[{NP}[{a}][{50\%}]][{X=1,}[{{]}}]]]\end{forest}")
    figures.save_tree(["one"], [], tmp_path, "tree")
    assert {path.name for path in tmp_path.glob("tree*")} == {"tree.tex", "tree.pdf", "tree.svg"}
    with pytest.raises(InputError, match=r"\(1, 3\) crosses"):
        figures.forest("abcd", [(0, 2), (1, 3)])
