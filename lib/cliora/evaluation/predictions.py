"""Predictions as files: reading another program's, and writing ours."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cliora.corpus.text import normalise, read_lines
from cliora.corpus.trees import checked_spans, numbered_trees
from cliora.corpus.types import Caption, Constituent
from cliora.errors import InputError
from cliora.structure import Parse, top_down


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
        if len(tree.tokens) != len(caption.tokens) or any(ours not in (theirs, "<unk>") for ours, theirs in pairs):
            raise InputError(
                f"{path}, line {number}: spells {' '.join(tree.tokens)!r}, but reference tree {index} spells "
                f"{' '.join(caption.tokens)!r}"
            )
        n = len(tree.tokens)
        spans = {(0, n), *((i, i + 1) for i in range(n)), *(span for span, _ in tree.tree or ())}
        parses.append(Parse(top_down(spans)))
    if len(trees) != len(captions):
        raise InputError(f"{path}: {len(trees)} predictions for {len(captions)} reference trees")
    return parses


def _from_json(line: str, place: str) -> Caption:
    try:
        entry = json.loads(line)
        tokens, pairs = tuple(map(normalise, entry["tokens"])), entry["spans"]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{place}: expected a JSON object with tokens and spans") from error
    spans = checked_spans(pairs, len(tokens), place, inclusive=False)
    return Caption(tokens, tree=tuple(Constituent(span, "") for span in spans))


def format_prediction(caption: Caption, parse: Parse, form: str) -> str:
    """One line: our ``json``, unlabelled ``brackets``, or the ``release``'s parse.jsonl."""
    n, boxes = len(caption.tokens), [[round(x, 1) for x in box] for box in parse.boxes or ()]
    if form == "json":
        entry: dict[str, Any] = {"image": caption.image, "tokens": caption.tokens, "spans": parse.spans}
        return json.dumps(entry | ({} if parse.boxes is None else {"boxes": boxes}))
    if form == "brackets":
        words = [token.replace("(", "-LRB-").replace(")", "-RRB-") for token in caption.tokens]
        return _brackets(_nested(parse, words)) if n > 1 else f"( {' '.join(words)} )"
    inner = [index for index, (i, j) in enumerate(parse.spans) if 1 < j - i < n]
    entry = {
        "example_id": caption.image,
        "tree": _nested(parse, caption.tokens),
        "tree_index_conll": _nested(parse, range(n)),
        "sentence": caption.tokens,
        "gold_spans": [(i, j - 1) for (i, j), _ in reversed(caption.tree or ())],  # inclusive, root last
        "pred_spans": [(parse.spans[index][0], parse.spans[index][1] - 1) for index in inner],
        "pred_boxes": [boxes[index] for index in inner if boxes],
    }
    return json.dumps(entry)


def _nested(parse: Parse, leaves: Sequence[Any]) -> Any:
    """The binary tree as nested pairs."""
    stack: list[Any] = []
    for i, j in reversed(parse.spans):
        stack.append(leaves[i] if j - i == 1 else [stack.pop(), stack.pop()])
    return stack[0] if stack else []


def _brackets(node: Any) -> str:
    return node if isinstance(node, str) else f"( {_brackets(node[0])} {_brackets(node[1])} )"
