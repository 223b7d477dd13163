"""Bracketed trees, labelled as in the Penn Treebank or unlabelled as in ``( ( a cat ) sleeps )``."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cliora.corpus.decoding import TextFile
from cliora.corpus.text import normalise
from cliora.corpus.types import Caption, Constituent
from cliora.errors import InputError
from cliora.structure import Span

MAX_DEPTH = 400
REMARKS = ("*x*", "#", "%", ";", "//", "<")  # a line between trees: a banner, a comment or an SGML tag
_WRAPPERS = {"", "S1", "ROOT", "TOP"}
_NO_WORDS = {"-NONE-", "-DFL-", "ID", "CODE", "METADATA"}  # traces, disfluency marks, and the treebank's own notes
_LITERAL = {"", "X", "T", "SYM", "NFP", "PU", "PUNCT", "NN", "NNS", "NNP", "JJ", "RB", "UH", "LS"}  # * is no trace here
_FUNCTION_TAGS = re.compile(r"(?<=[^-])[-=;](?!$).*")  # NP-SBJ and NP=2 are NP, but -NONE- stays
_ANNOTATED = re.compile(r"\(lemma | 0=\S+?\)|/[A-Z]+ \+ ")  # a lemma, a position or tagged morphemes in a leaf

# Only ASCII spaces part words: a no-break space holds a leaf together.
_LABELLED = re.compile(r"\(\s*([^\s()]*)(?:\s+([^\s()]+)\s*\))?|([^\s()]+|\))", re.ASCII)
_UNLABELLED = re.compile(r"\(()()|([^\s()]+|\))", re.ASCII)
_EMPTY = re.compile(r"\((?:[^\s()]*[^\s()!-`{-~][^\s()]*)?\s*\)", re.ASCII)  # (NP ) is only a phrase that lost a trace
# Brackets that are words or within one: as NLTK escapes them, under their own tags, and as in dog(s).
_BRACKET_LEAVES = (
    (re.compile(r"\\\("), "-LRB-"),
    (re.compile(r"(?<=\S)\\\)|\\\)(?=\S)"), "-RRB-"),
    (re.compile(r"\((?:-LRB-|\(|PU|PUNCT) \(\)"), "(-LRB- -LRB-)"),
    (re.compile(r"\((?:-RRB-|\)|PU|PUNCT) \)\)"), "(-RRB- -RRB-)"),
    (re.compile(r"(?<= )([^\s()]+)\(([^\s()]*)\)"), r"\1-LRB-\2-RRB-"),
)


def read_trees(path: str | Path, *, keep_punctuation: bool = False, encoding: str | None = None) -> list[Caption]:
    """The captions that a file of bracketed trees spells, each with its tree. A tree may span lines.

    A tree without words, such as a parser's ``(())``, keeps its place, as a caption without tokens.
    """
    captions = (caption for _, caption in stream_trees(TextFile(Path(path), encoding)))
    return list(captions if keep_punctuation else map(Caption.without_punctuation, captions))


def stream_trees(file: TextFile) -> Iterator[tuple[int, Caption]]:
    """Each tree, punctuation kept, with the line that it starts on."""
    # One tree can be ambiguous, as in (A man); a file is not.
    if not (sample := " ".join(source for _, source in islice(_sources(file), 200))):
        raise InputError(f"{file.path}: holds no trees")
    if annotated := _ANNOTATED.search(sample):
        raise InputError(f"{file.path}: its leaves hold more than their words, as in {annotated[0]!r}; remove the rest")
    labelled = _has_labels(sample)
    return ((number, parse_tree(text, labelled, f"{file.path}, line {number}")) for number, text in _sources(file))


def _sources(file: TextFile) -> Iterator[tuple[int, str]]:
    pending: list[str] = []
    depth = first = 0
    for number, line in file.filled():
        if not pending:
            if line.startswith(REMARKS):
                continue
            if not line.startswith("("):
                raise InputError(f"{file.path}, line {number}: a tree must start with '(', not {line[:30]!r}")
            first = number
        for pattern, escaped in _BRACKET_LEAVES:
            line = pattern.sub(escaped, line)
        pending.append(line)
        depth += line.count("(") - line.count(")")
        if depth < 0:
            raise InputError(f"{file.path}, line {number}: a ')' closes nothing; as a word, write it -RRB-")
        if depth == 0:
            yield first, " ".join(pending)
            pending = []
    if pending:
        raise InputError(f"{file.path}, line {first}: the tree that starts here lacks {depth} closing bracket(s)")


def _has_labels(text: str) -> bool:
    """Whether brackets open with labels: mostly capitals, or the usual phrase labels, or a tag over every word."""
    text = re.sub(r"\(\s*\(\s*\)\s*\)", "", text)  # a failed parse says nothing
    capitals = len(re.findall(r"\([!-'*-`{-~]+(?=[\s(])", text))  # heads in ASCII without lower case
    phrases = len(re.findall(r"\((?:\s*(?:S|[NVP]P|NT|X)|s|[nvp]p|nt)(?:-[\w-]+)?[\s(]", text))
    untagged = re.search(r"\)\s*[^\s()]|[^\s()]\s+[^\s()]+\s+[^\s)]|\(\s*\([^()]*\)", text, re.ASCII)
    tagged = not untagged and re.search(r"\)\s*\([^()]*\)\)", text)
    return 2 * capitals > text.count("(") or 5 * phrases > text.count("(") or bool(tagged)


def _is_trace(leaf: str, parent: str) -> bool:
    """Whether a leaf is an empty element which has lost its -NONE-, or never had one."""
    if leaf[0] != "*":
        return leaf == "0" and parent.startswith(("SBAR", "WH"))
    return parent not in _LITERAL or bool(re.fullmatch(r"\*([A-Z?]+\*)?-\d+|\*([TU]|(?i:pro))\*", leaf))


def parse_tree(source: str, labelled: bool = True, place: str = "") -> Caption:
    """The caption that one balanced tree spells."""
    tokens: list[str] = []
    tree: list[Constituent] = []  # parents first
    stack: list[tuple[str, int, int]] = []  # each open bracket's category, first token, and place in `tree`
    for index, (label, word, other) in enumerate((_LABELLED if labelled else _UNLABELLED).findall(source)):
        if index and not stack:
            raise InputError(f"{place}: expected one bracketed tree and nothing else")
        if len(stack) > MAX_DEPTH:
            raise InputError(f"{place}: the tree is over {MAX_DEPTH} brackets deep")
        category = _FUNCTION_TAGS.sub("", label.upper())
        if other == ")":
            category, start, slot = stack.pop()
            if category in _NO_WORDS:
                del tokens[start:], tree[slot:]
            elif len(tokens) > start and (labelled or len(tokens) > start + 1 or tree[slot:]):
                tree.insert(slot, Constituent((start, len(tokens)), category))
        elif leaf := word or other:  # under its own tag, or bare within a phrase
            parent = category if word else stack[-1][0]
            if parent not in _NO_WORDS and not _is_trace(leaf, parent):
                tokens.append(normalise(leaf))
        else:
            stack.append((category, len(tokens), len(tree)))
    if labelled and tokens and (empty := _EMPTY.search(source)):
        raise InputError(f"{place}: {empty[0]!r} holds no word; write a bracket that is a word as -LRB- or -RRB-")
    # A wrapper goes, unless it is the only bracket around several words.
    while labelled and tree and tree[0].label in _WRAPPERS and (len(tokens) == 1 or tree[0].span in dict(tree[1:2])):
        del tree[0]
    return Caption(tuple(tokens), tree=tuple(tree), place=place)


def checked_spans(pairs: object, n: int, place: str, *, inclusive: bool) -> list[Span]:
    """Half-open spans from a file's `pairs`, which must lie within n tokens and must not cross."""
    if not isinstance(pairs, list):
        raise InputError(f"{place}: the spans must be a list of pairs")
    spans = []
    for pair in pairs:
        numbers = isinstance(pair, list) and [type(x) for x in pair] == [int, int]
        if not numbers or not 0 <= pair[0] < pair[1] + inclusive <= n:
            kind = "an inclusive" if inclusive else "a half-open"
            raise InputError(f"{place}: {pair!r:.40} is not {kind} span of {n} tokens")
        spans.append((pair[0], pair[1] + inclusive))
    ends: list[int] = []  # of the spans that are open at this one's start
    for i, j in sorted(spans, key=lambda span: (span[0], -span[1])):
        while ends and ends[-1] <= i:
            ends.pop()
        if ends and ends[-1] < j:
            raise InputError(f"{place}: span {[i, j - inclusive]} crosses another, so they are not a tree")
        ends.append(j)
    return spans
