import pytest
from hypothesis import given
from hypothesis import strategies as st

from cliora import InputError
from cliora.corpus import Caption, Constituent, Phrase, Vocabulary, read_trees
from cliora.corpus.text import tokenise
from cliora.evaluation import trivial_parses
from cliora.evaluation.predictions import format_prediction, read_predictions


@pytest.mark.parametrize(
    ("line", "tokens"),
    [
        ("A man's T-shirt, (red).", "a man 's t-shirt , ( red ) ."),
        ("The dogs’ bowl isn’t in the U.S.", "the dogs ' bowl is n't in the u.s."),
        ("A man 's dog on Main Ave. runs -LRB- fast -RRB- .", "a man 's dog on main ave. runs ( fast ) ."),
        ('"Stop" costs $1,000.50! Two lines. Mr. Li', '" stop " costs $ 1,000.50 ! two lines . mr. li'),
        ("a <unk> cafe\u0301", "a <unk> café"),
    ],
)
def test_tokenise(line, tokens):
    assert tokenise(line) == tuple(tokens.split())


@given(st.text("ab1 .,'’\"()-é!$sn", max_size=30))
def test_tokenising_loses_nothing_and_leaves_tokenised_text_alone(line):
    tokens = tokenise(line)
    assert "".join(tokens) == line.replace(" ", "").replace("’", "'")
    assert tokenise(" ".join([*tokens, "."])) == (*tokens, ".")


def test_removing_punctuation_moves_trees_and_phrases():
    tree = (Constituent((0, 6), "S"), Constituent((0, 3), "NP"), Constituent((4, 6), "X"))
    caption = Caption(('"', "a", "t-shirt", "hangs", ")", "."), tree=tree, phrases=(Phrase((1, 3), ()),))
    assert caption.without_punctuation() == Caption(
        ("a", "t-shirt", "hangs"), tree=(((0, 3), "S"), ((0, 2), "NP")), phrases=(((0, 2), ()),)
    )


@pytest.mark.parametrize(
    "text",
    [
        "(S (NP (DT A) (NN cat)) (VBZ sleeps) (. .))",
        "(ROOT\n  (S\n    (NP-SBJ (DT A) (NN cat) (-NONE- *T*))\n\n    (VBZ sleeps)))\n",
        "( (S (NP (DT A) (NN cat)) (VBZ sleeps)))",
        "( ( A cat ) sleeps . )",
        "((A cat) sleeps)",
        "(X (X a cat) sleeps)",
    ],
)
def test_tree_notations_agree(text, tmp_path):
    (tmp_path / "trees").write_text(text)
    (caption,) = read_trees(tmp_path / "trees")
    assert caption.tokens == ("a", "cat", "sleeps")
    assert [span for span, _ in caption.tree] == [(0, 3), (0, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("( a b )\n( a ( b c )\n( d e )", "line 2: .* lacks 1 closing"),
        ("( a b ) )", "line 1: a '\\)' closes nothing"),
        ("( a b )\nhello", "line 2: a tree must start"),
        ("( a b ) ( c d )", "line 1: expected one bracketed tree"),
        ("(" * 5000 + "a" + ")" * 5000, "line 1: .* over 400 brackets deep"),
        ("(S (NN (s)) (VB go))", "line 1: '\\(s\\)' holds no word"),
        ("", "holds no trees"),
    ],
    ids=range(7),
)
def test_bad_trees_are_named(text, message, tmp_path):
    (tmp_path / "trees").write_text(text)
    with pytest.raises(InputError, match=message):
        read_trees(tmp_path / "trees")


def test_the_deepest_allowed_tree_is_read(tmp_path):
    (tmp_path / "trees").write_text("(X " * 400 + "a b" + ")" * 400)
    assert read_trees(tmp_path / "trees")[0].tokens == ("a", "b")


@given(
    st.lists(st.lists(st.sampled_from(["a", "'s", "f(x)", "7", "é", "<unk>"]), min_size=1, max_size=9), min_size=1),
    st.sampled_from(["json", "brackets"]),
)
def test_written_predictions_read_back(tmp_path_factory, sentences, form):
    captions, path = [Caption(tuple(tokens)) for tokens in sentences], tmp_path_factory.getbasetemp() / "predicted"
    parses = trivial_parses(captions, "random")
    path.write_text("\n".join(format_prediction(c, p, form) for c, p in zip(captions, parses, strict=True)))
    assert read_predictions(path, captions, False) == parses


def test_the_vocabulary_is_the_commonest_words_and_unk():
    captions = [Caption(tuple("aaabbccd"))]
    assert Vocabulary.build(captions).words == ("<unk>", "a", "b", "c")
    assert Vocabulary.build(captions, size=3).encode("abcz") == [1, 2, 0, 0]


def test_moved_spans_are_plain_integers():
    caption = Caption(("a", "big", "dog", "."), tree=(Constituent((1, 3), "NP"),), phrases=(Phrase((0, 1), ()),))
    moved = caption.without_punctuation()
    assert repr([moved.tree[0].span, moved.phrases[0].span]) == "[(1, 3), (0, 1)]"  # not True, which equals 1
