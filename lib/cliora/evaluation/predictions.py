"""Reading another program's trees, to score them."""

import json
from collections.abc import Sequence
from pathlib import Path

from cliora.corpus.text import normalise, read_lines
from cliora.corpus.trees import numbered_trees
from cliora.corpus.types import Caption, Constituent
from cliora.errors import InputError
from cliora.structure import Parse


def read_predictions(path: Path, captions: Sequence[Caption], keep_punctuation: bool) -> list[Parse]:
    """The parse of each of `captions`, from bracketed trees or JSON lines with ``tokens`` and ``spans``.

    The file must be in the captions' order and spell their words, though ``<unk>`` may stand for any word.
    """
    lines = read_lines(path)
    if lines and lines[0][1].startswith("{"):
        trees = [(number, _from_json(line, f"{path}, line {number}")) for number, line in lines]
    else:
        trees = numbered_trees(path)
    parses = []
    for index, (caption, (number, tree)) in enumerate(zip(captions, trees, strict=False), start=1):
        tree = tree if keep_punctuation else tree.without_punctuation()
        pairs = zip(tree.tokens, caption.tokens, strict=False)
        if len(tree.tokens) != len(caption.tokens) or any(
            ours not in (theirs, "<unk>") for ours, theirs in pairs
        ):
            raise InputError(
                f"{path}, line {number}: spells {' '.join(tree.tokens)!r}, but reference tree {index} spells "
                f"{' '.join(caption.tokens)!r}"
            )
        n = len(tree.tokens)
        spans = {(0, n), *((i, i + 1) for i in range(n)), *(span for span, _ in tree.tree or ())}
        parses.append(Parse(tuple(sorted(spans, key=lambda span: (span[0], -span[1])))))
    if len(trees) != len(captions):
        raise InputError(f"{path}: {len(trees)} predictions for {len(captions)} reference trees")
    return parses


def _from_json(line: str, place: str) -> Caption:
    try:
        entry = json.loads(line)
        tokens = tuple(map(normalise, entry["tokens"]))
        spans = [(i, j) for i, j in entry["spans"]]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{place}: expected a JSON object with tokens and spans") from error
    for i, j in spans:
        if not (isinstance(i, int) and isinstance(j, int) and 0 <= i < j <= len(tokens)):
            raise InputError(f"{place}: [{i}, {j}] is not a half-open span of {len(tokens)} tokens")
        if crossed := [
            other for other in spans if all(isinstance(x, int) for x in other) and i < other[0] < j < other[1]
        ]:
            raise InputError(f"{place}: spans {[i, j]} and {list(crossed[0])} cross, so they are not a tree")
    return Caption(tokens, tree=tuple(Constituent(span, "") for span in spans))
