from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cliora import InputError
from cliora.corpus import Caption, Constituent, Phrase, Vocabulary, read_trees
from cliora.corpus.text import tokenise


@pytest.mark.parametrize(
    ("line", "tokens"),
    [
        ("A man's T-shirt, (red).", "a man 's t-shirt , ( red ) ."),
        ("The dogs’ bowl isn’t in the U.S.", "the dogs ' bowl is n't in the u.s."),
        ("A man 's dog on Main Ave. runs -LRB- fast -RRB- .", "a man 's dog on main ave. runs ( fast ) ."),
        ('"Stop" costs $1,000.50! Two lines. Mr. Li', '" stop " costs $ 1,000.50 ! two lines . mr. li'),
        ('<p><b>A</b> <a href="x y">dog</a>&#39;s<br/>ball</p>', "a dog 's ball"),
        ("<start> a t @-@ shirt &amp;amp; cut&copy 1 < 2 > 0 <end>", "a t-shirt & cut&copy 1 < 2 > 0"),
        ("कुत्ता दौड़ता है। a\u200bdo\u00adg", "कुत्ता दौड़ता है । a dog"),
        ("a \x1b[32mdog\x1b[0m", "a dog"),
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
        "(s (np (dt a) (nn cat)) (vbz sleeps))",
        "(smain (sn (det a) (noun cat)) (verb sleeps))",
        "( S ( NP ( DT a ) ( NN cat ) ) ( VBZ sleeps ) )",
        "(S(NP(DT a)(NN cat))(VBZ sleeps))",
        "# id = 1\n<S ID=1>\n(S (NP a cat (SBAR 0 (S *T*-1))) (NP ) sleeps)\n</S>",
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


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("((一只 狗) (在 (沙滩 上)))", "一只 狗 在 沙滩 上"),
        ("( x ( s ray ) )", "x s ray"),
        ("(a (dog (runs fast)))", "a dog runs fast"),
        ("(NP (CD 0) (SYM *) (NN *sigh*) (NP *))", "0 * *sigh*"),
        (r"(NP (SYM \) (SYM :\() (NN dog))", "\\ :( dog"),
    ],
)
def test_words_that_look_like_markup_are_kept(text, words, tmp_path):
    (tmp_path / "trees").write_text(text, "utf-8")
    assert read_trees(tmp_path / "trees", keep_punctuation=True)[0].tokens == tuple(words.split())


def test_a_failed_parse_keeps_its_place(tmp_path):
    (tmp_path / "trees").write_text("(())\n(S (NN dogs) (VB run))\n()\n(ROOT ())")
    assert [caption.tokens for caption in read_trees(tmp_path / "trees")] == [(), ("dogs", "run"), (), ()]


WORDS = st.sampled_from(["a", "np", "7", "é", "犬", ".", "2\u00a01/2", "f(x)", "#1"])
LABELS = st.sampled_from(["S", "NP", "VP", "PP"])
NODES = st.recursive(WORDS, lambda below: st.tuples(LABELS, st.lists(below, min_size=1, max_size=3)), max_leaves=12)


@given(
    st.lists(st.tuples(LABELS, st.lists(NODES, min_size=2, max_size=3)), min_size=1, max_size=3),
    st.sampled_from([" ", "\n  ", "\t"]),
    st.sampled_from(["{}", "(ROOT {})", "( {} (ID 1_a;b))"]),
    st.sampled_from(["", "(NP-SBJ (-NONE- *-1))", "(NP *pro*)", "(-DFL- E_S)"]),
)
def test_a_written_treebank_reads_back(tmp_path_factory, trees, gap, wrapper, empty):
    def written(node, tokens, spans):
        if isinstance(node, str):
            tokens.append(node)
            return f"(NN {node})"
        start, slot = len(tokens), len(spans)
        children = [written(child, tokens, spans) for child in node[1]]
        spans.insert(slot, ((start, len(tokens)), node[0]))
        return f"({node[0]}-1 {empty}{gap}{gap.join(children)})"

    path, expected = tmp_path_factory.getbasetemp() / "treebank", [([], []) for _ in trees]
    lines = [wrapper.format(written(tree, *own)) for tree, own in zip(trees, expected, strict=True)]
    path.write_text("\n".join(lines), "utf-8")
    assert [(list(c.tokens), list(c.tree)) for c in read_trees(path, keep_punctuation=True)] == expected


@given(st.lists(st.sampled_from([*"(((()))) \n\\*0a\u00a0", "(NP ", "(ID ", "(-NONE- ", "(PU "]) | st.text(max_size=2)))
def test_any_text_gives_trees_or_a_refusal(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "anything"
    path.write_text(f"({''.join(pieces)})", "utf-8")
    with suppress(InputError):
        assert all(0 <= i < j <= len(c.tokens) for c in read_trees(path) for (i, j), _ in c.tree)


def test_the_deepest_allowed_tree_is_read(tmp_path):
    (tmp_path / "trees").write_text("(X " * 400 + "a b" + ")" * 400)
    assert read_trees(tmp_path / "trees")[0].tokens == ("a", "b")


def test_the_vocabulary_is_the_commonest_words_and_unk():
    captions = [Caption(tuple("aaabbccd"))]
    assert Vocabulary.build(captions).words == ("<unk>", "a", "b", "c")
    assert Vocabulary.build(captions, size=3).encode("abcz") == [1, 2, 0, 0]


def test_moved_spans_are_plain_integers():
    caption = Caption(("a", "big", "dog", "."), tree=(Constituent((1, 3), "NP"),), phrases=(Phrase((0, 1), ()),))
    moved = caption.without_punctuation()
    assert repr([moved.tree[0].span, moved.phrases[0].span]) == "[(1, 3), (0, 1)]"  # not True, which equals 1
