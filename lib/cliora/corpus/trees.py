"""Bracketed trees, labelled as in the Penn Treebank or unlabelled as in ``( ( a cat ) sleeps )``."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

from cliora.corpus.decoding import TextFile
from cliora.corpus.text import normalise
from cliora.corpus.types import Caption, Constituent, constituent
from cliora.errors import InputError
from cliora.structure import Span

MAX_DEPTH = 400
REMARKS = ("*x*", "#", "%", ";", "//", "<")  # a line between trees: a banner, a comment or an SGML tag
_WRAPPERS = {"", "S1", "ROOT", "TOP"}
_NO_WORDS = {"-NONE-", "-DFL-", "ID", "CODE", "METADATA"}  # traces, disfluency marks, and the treebank's own notes
_LITERAL = {"", "X", "T", "SYM", "NFP", "PU", "PUNCT", "NN", "NNS", "NNP", "JJ", "RB", "UH", "LS"}  # * is no trace here
_CAPITALS = re.compile(r"[!-`{-~]+")  # ASCII without lower case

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


def numbered_trees(path: Path, encoding: str | None = None) -> list[tuple[int, Caption]]:
    """Each tree, punctuation kept, with the line that it starts on."""
    return list(stream_trees(TextFile(path, encoding)))


def stream_trees(file: TextFile) -> Iterator[tuple[int, Caption]]:
    # One tree can be ambiguous, as in (A man); a file is not.
    sample = [source for _, source in islice(_sources(file), 200)]
    if not sample:
        raise InputError(f"{file.path}: holds no trees")
    labelled, name = _has_labels(" ".join(sample)), str(file.path)
    for number, source in _sources(file):
        yield number, _caption(source, labelled, f"{name}, line {number}")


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
        if "\\" in line or " ))" in line or line.count("(") > line.count(" (") + 1 or " ()" in line:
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
    capitals = sum(bool(_CAPITALS.fullmatch(head)) for head in re.findall(r"\(([^\s()]+)[\s(]", text))
    phrases = len(re.findall(r"\((?:\s*(?:S|[NVP]P|NT|X)|s|[nvp]p|nt)(?:-[\w-]+)?[\s(]", text))
    untagged = re.search(r"\)\s*[^\s()]|[^\s()]\s+[^\s()]+\s+[^\s)]|\(\s*\([^()]*\)", text, re.ASCII)
    tagged = not untagged and re.search(r"\)\s*\([^()]*\)\)", text)
    return 2 * capitals > text.count("(") or 5 * phrases > text.count("(") or bool(tagged)


@lru_cache(maxsize=1 << 12)
def _category(label: str) -> str:
    """NP-SBJ, NP=2 and np are all NP."""
    return label.upper() if label.startswith("-") else re.split(r"(?<=.)[-=;]", label.upper())[0]


def _is_trace(leaf: str, parent: str) -> bool:
    """Whether a leaf that starts with * or 0 is an empty element which has lost its -NONE-, or never had one."""
    if leaf[0] == "0":
        return leaf == "0" and parent.startswith(("SBAR", "WH"))
    return parent not in _LITERAL or bool(re.fullmatch(r"\*([A-Z?]+\*)?-\d+|\*([TU]|(?i:pro))\*", leaf))


def _caption(source: str, labelled: bool, place: str) -> Caption:
    tokens: list[str] = []
    nodes: list[Any] = []  # the constituents, parents first; None for a bracket that is none, or is still open
    stack: list[tuple[str, int, int]] = []  # each open bracket's label, first token, and slot in `nodes`
    roots = 0
    for label, word, other in (_LABELLED if labelled else _UNLABELLED).findall(source):
        if not stack and (roots := roots + 1) > 1:
            raise InputError(f"{place}: expected one bracketed tree and nothing else")
        if word:  # a tag and its word
            tag = _category(label)
            if tag not in _NO_WORDS and not (word[0] in "*0" and _is_trace(word, tag)):
                tokens.append(normalise(word))
        elif not other:
            stack.append((label, len(tokens), len(nodes)))
            nodes.append(None)
        elif other == ")":
            label, start, slot = stack.pop()
            category = _category(label)
            if category in _NO_WORDS:
                del tokens[start:], nodes[slot:]
            elif len(tokens) > start and (labelled or len(tokens) > start + 1 or slot < len(nodes) - 1):
                nodes[slot] = constituent(start, len(tokens), category)
        elif not (other[0] in "*0" and _is_trace(other, _category(stack[-1][0]))):
            tokens.append(normalise(other))
    if len(nodes) >= MAX_DEPTH and max(accumulate((c == "(") - (c == ")") for c in source)) > MAX_DEPTH:
        raise InputError(f"{place}: the tree is over {MAX_DEPTH} brackets deep")
    if labelled and tokens and None in nodes and (empty := _EMPTY.search(source)):
        raise InputError(f"{place}: {empty[0]!r} holds no word; write a bracket that is a word as -LRB- or -RRB-")
    tree = list(filter(None, nodes))
    while labelled and tree and tree[0].label in _WRAPPERS and (len(tokens) == 1 or _is_unary(tree)):
        del tree[0]
    return Caption(tuple(tokens), tree=tuple(tree), place=place)


def _is_unary(tree: list[Constituent]) -> bool:
    return len(tree) > 1 and tree[0].span == tree[1].span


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


def attach_trees(
    captions: Sequence[Caption], path: Path, keep_punctuation: bool, encoding: str | None
) -> list[Caption]:
    """`captions`, each with its tree from `path`, which must spell the same words.

    A caption without phrases may be cut into tokens differently from its tree, and then takes the tree's.
    """
    trees = numbered_trees(path, encoding)
    attached = []
    for index, (caption, (number, tree)) in enumerate(zip(captions, trees, strict=False), start=1):
        tree = tree if keep_punctuation else tree.without_punctuation()
        if caption.tokens != tree.tokens and (caption.phrases or _letters(caption) != _letters(tree)):
            owner = f" (image {caption.image})" if caption.image else ""
            raise InputError(
                f"{path}, line {number}: the tree spells {' '.join(tree.tokens)!r}, but caption "
                f"{index}{owner} is {' '.join(caption.tokens)!r}"
            )
        attached.append(replace(caption, tokens=tree.tokens, tree=tree.tree))
    if len(trees) != len(captions):
        raise InputError(f"{path}: {len(trees)} trees for {len(captions)} captions")
    return attached


def _letters(caption: Caption) -> str:
    return "".join(filter(str.isalnum, "".join(caption.tokens)))
