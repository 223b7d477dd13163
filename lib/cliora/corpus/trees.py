"""Bracketed trees, labelled as in the Penn Treebank or unlabelled as in ``( ( a cat ) sleeps )``."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nltk import Tree

from cliora.corpus.text import check_length, normalise, read_lines
from cliora.corpus.types import Caption, Constituent
from cliora.errors import InputError
from cliora.structure import Span

MAX_DEPTH = 400
_WRAPPERS = {"", "S1", "ROOT", "TOP"}
_LABELLED_BRACKET = re.compile(r"\([^\sa-z()]+[\s(]")


def read_trees(path: str | Path, *, keep_punctuation: bool = False) -> list[Caption]:
    """The captions that a file of bracketed trees spells, each with its tree. A tree may span lines."""
    captions = [caption for _, caption in numbered_trees(Path(path))]
    return captions if keep_punctuation else [caption.without_punctuation() for caption in captions]


def numbered_trees(path: Path) -> list[tuple[int, Caption]]:
    """Each tree, punctuation kept, with the line that it starts on."""
    sources = list(_split(path))
    if not sources:
        raise InputError(f"{path}: holds no trees")
    # One tree can be ambiguous, as in (A man); a file is not.
    text = " ".join(source for _, source in sources)
    labelled = 2 * len(_LABELLED_BRACKET.findall(text)) > text.count("(")
    trees = []
    for number, source in sources:
        try:
            tree = Tree.fromstring(source if labelled else source.replace("(", "(X "))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: expected one bracketed tree and nothing else") from error
        while labelled and tree.label() in _WRAPPERS and len(tree) == 1 and isinstance(tree[0], Tree):
            tree = tree[0]
        tokens: list[str] = []
        constituents = tuple(_flatten(tree, tokens, labelled))
        check_length(tuple(tokens), f"{path}, line {number}")
        trees.append((number, Caption(tuple(tokens), tree=constituents, place=f"{path}, line {number}")))
    return trees


def _split(path: Path) -> Iterator[tuple[int, str]]:
    pending: list[str] = []
    depth = first = 0
    for number, line in read_lines(path):
        if not pending:
            first = number
            if not line.startswith("("):
                raise InputError(f"{path}, line {number}: a tree must start with '(', not {line[:30]!r}")
        pending.append(line)
        for bracket in re.findall(r"[()]", line):
            depth += 1 if bracket == "(" else -1
            if depth < 0:
                raise InputError(f"{path}, line {number}: a ')' closes nothing")
            if depth > MAX_DEPTH:
                raise InputError(f"{path}, line {first}: the tree is over {MAX_DEPTH} brackets deep")
        if depth == 0:
            yield first, " ".join(pending)
            pending = []
    if pending:
        raise InputError(f"{path}, line {first}: the tree that starts here lacks {depth} closing bracket(s)")


def _flatten(node: Tree | str, tokens: list[str], labelled: bool) -> list[Constituent]:
    """The constituents under `node`, whose words are appended to `tokens`."""
    if isinstance(node, str):
        tokens.append(normalise(node))
        return []
    if node.label() == "-NONE-":  # a treebank's trace, which is no word
        return []
    start, below = len(tokens), []
    for child in node:
        below += _flatten(child, tokens, labelled)
    if len(tokens) == start or (len(node) == 1 and isinstance(node[0], str)):
        return below
    label = re.split(r"(?<=.)[-=]", node.label())[0] if labelled else ""  # NP-SBJ is an NP
    return [Constituent((start, len(tokens)), label), *below]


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


def attach_trees(captions: Sequence[Caption], path: Path, keep_punctuation: bool) -> list[Caption]:
    """`captions`, each with its tree from `path`, which must spell the same words.

    A caption without phrases may be cut into tokens differently from its tree, and then takes the tree's.
    """
    trees = numbered_trees(path)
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
