"""One caption's prediction as a line of a file: writing ours, and reading any program's. See docs/parsing.md."""

import json
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, compress
from pathlib import Path
from typing import Any, NamedTuple

from cliora.corpus.decoding import TextFile
from cliora.corpus.text import is_punctuation, normalise
from cliora.corpus.trees import REMARKS, checked_spans, stream_trees
from cliora.corpus.types import Caption
from cliora.errors import InputError
from cliora.structure import Box, Parse, Span, box_by_nodes

_DECIMALS = 4  # with fewer, a box now and then crosses the IoU threshold on its way through a file


class Line(NamedTuple):
    """What a file says of one caption. A failed parse has no tokens."""

    place: str
    tokens: tuple[str, ...]
    spans: Sequence[Span] = ()
    image: str | None = None
    nodes: Mapping[Span, Box] = {}
    phrases: Mapping[Span, Box] = {}
    error: str | None = None  # why a line with a tree has no boxes
    inner_only: bool = False  # the release's format, which has no place for the box of a leaf or of the root

    @property
    def boxes(self) -> list[Box]:
        return [*self.nodes.values(), *self.phrases.values()]

    def ground(self, span: Span) -> Box | None:
        return self.phrases.get(span) or box_by_nodes(span, self.nodes)

    def without_punctuation(self) -> "Line":
        keep = [not is_punctuation(token) for token in self.tokens]
        at = list(accumulate(keep, initial=0))

        def moved(boxes: Mapping[Span, Box]) -> dict[Span, Box]:
            """Of spans that differ only in punctuation, the narrowest keeps its box."""
            widest_first = sorted(boxes, key=lambda span: span[0] - span[1])
            return {(at[i], at[j]): boxes[i, j] for i, j in widest_first if at[i] < at[j]}

        spans = [(at[i], at[j]) for i, j in self.spans if at[i] < at[j]]
        # Beside nodes, phrases are exceptions, and that of "a dog ," says nothing of "a dog".
        phrases = {(i, j): box for (i, j), box in self.phrases.items() if not self.nodes or (keep[i] and keep[j - 1])}
        tokens = tuple(compress(self.tokens, keep))
        return self._replace(tokens=tokens, spans=spans, nodes=moved(self.nodes), phrases=moved(phrases))


def format_prediction(caption: Caption, parse: Parse, form: str, error: str | None = None, **extras: Any) -> str:
    """One line: our ``json``, unlabelled ``brackets``, or the ``release``'s parse.jsonl.

    `error` says why the caption has no tree or no boxes. `extras` are further keys. Brackets have no place for either.
    """
    n, boxes = len(caption.tokens), list(map(rounded, parse.boxes or ()))
    if form == "brackets":
        words = [token.replace("(", "-LRB-").replace(")", "-RRB-") for token in caption.tokens] if parse.spans else []
        return nested(parse, words, _bracketed) if len(words) > 1 else _bracketed(words)
    entry: dict[str, Any]
    if form == "json":
        entry = {"image": caption.image, "tokens": caption.tokens, "spans": parse.spans}
        if parse.boxes is not None:
            entry["boxes"] = boxes
        if phrases := _other_phrases(parse, n):
            entry["phrases"] = phrases
        guesses = list(filter(parse.is_guess, parse.spans))
    else:
        inner = [index for index, (i, j) in enumerate(parse.spans) if 1 < j - i < n]
        entry = {
            "example_id": caption.image,
            "tree": nested(parse, caption.tokens),
            "tree_index_conll": nested(parse, range(n)),
            "sentence": caption.tokens,
            "gold_spans": [(i, j - 1) for (i, j), _ in reversed(caption.tree or ())],  # inclusive, root last
            "pred_spans": [(parse.spans[index][0], parse.spans[index][1] - 1) for index in inner],
            "pred_boxes": [boxes[index] for index in inner if boxes],
        }
        guesses = [span for span in entry["pred_spans"] if parse.is_guess((span[0], span[1] + 1))]
    notes = {"unknown_words": parse.unknown_words(caption.tokens), "guesses": guesses, "error": error}
    return json.dumps(entry | extras | {key: note for key, note in notes.items() if note})


def _other_phrases(parse: Parse, n: int) -> list[dict[str, Any]]:
    """The spans that `parse` grounds otherwise than `box_by_nodes` would."""
    if parse.phrase_boxes is None and parse.word_boxes is None:
        return []
    nodes = dict(zip(parse.spans, parse.boxes or (), strict=False))
    spans = parse.phrase_boxes or [(i, j) for i in range(n) for j in range(i + 1, n + 1)]
    boxes = ((span, parse.ground(span)) for span in spans)
    return [
        {"span": span, "box": rounded(box)} | ({"guess": True} if parse.is_guess(span) else {})
        for span, box in boxes
        if box != box_by_nodes(span, nodes)
    ]


def _bracketed(parts: list[str]) -> str:
    return f"( {' '.join(parts)} )"


def rounded(box: Box) -> list[float]:
    return [round(float(x), _DECIMALS) for x in box]


def nested(parse: Parse, leaves: Sequence[Any], join: Callable[[list], Any] = list) -> Any:
    """The binary tree as nested pairs, or as what `join` makes of each pair."""
    stack: list[Any] = []
    for i, j in reversed(parse.spans):
        stack.append(leaves[i] if j - i == 1 else join([stack.pop(), stack.pop()]))
    return stack[0] if stack else []


def read_lines(path: Path, keep_punctuation: bool, encoding: str | None) -> list[Line]:
    """Bracketed trees, or JSON lines: ours, DIORA's or the CLIORA release's."""
    file = TextFile(path, encoding)
    texts = {f"{path}, line {number}": text for number, text in file.filled() if not text.startswith(REMARKS)}
    if not (first := next(iter(texts.values()), "")):
        raise InputError(f"{path}: holds no predictions")
    if first.startswith("{"):
        lines = [_from_json(_decoded(text, place), place) for place, text in texts.items()]
    elif first.startswith("["):
        entries = enumerate(_decoded("\n".join(texts.values()), str(path)), start=1)
        lines = [_from_json(entry, f"{path}, item {number}") for number, entry in entries]
    else:
        lines = [Line(c.place, c.tokens, [span for span, _ in c.tree or ()]) for _, c in stream_trees(file)]
    return lines if keep_punctuation else list(map(Line.without_punctuation, lines))


def _decoded(text: str, place: str) -> Any:
    """Array libraries write whole numbers as 7.0, which is as good as 7 for a position or an image id."""
    try:
        return json.loads(text, parse_float=lambda x: int(x[:-2]) if x.endswith(".0") else float(x))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: not valid JSON ({error})") from error


def _from_json(entry: Any, place: str) -> Line:
    match entry:
        case {"tokens": list(words)} if "spans" in entry or "phrases" in entry:
            spans = checked_spans(entry.get("spans", []), len(words), place, inclusive=False)
            image, nodes = entry.get("image"), _boxes(spans, entry.get("boxes"), place)
        case {"tree": list() | str() as tree}:
            (words, spans), image, nodes = _from_nested(tree), None, {}
            if boxes := entry.get("pred_boxes"):  # the release's. DIORA's example_id names no image
                boxed = checked_spans(entry.get("pred_spans"), len(words), place, inclusive=True)
                image, nodes = entry.get("example_id"), _boxes(boxed, boxes, place)
        case _:
            raise InputError(f"{place}: expected an object with a tree, or with a list of tokens and spans or phrases")
    if not all(isinstance(word, str) for word in words):
        raise InputError(f"{place}: the tokens must be a list of strings, not {words!r:.60}")
    if entry.get("error") and not spans:
        return Line(place, ())
    try:
        pairs = [(phrase["span"], phrase["box"]) for phrase in entry.get("phrases") or ()]
    except (KeyError, TypeError) as error:
        raise InputError(f"{place}: the phrases must be a list of objects, each with a span and a box") from error
    given = [checked_spans([pair], len(words), place, inclusive=False)[0] for pair, _ in pairs]  # phrases may cross
    tokens, phrases = tuple(normalise(word.strip()) for word in words), _boxes(given, [box for _, box in pairs], place)
    image = None if image is None else str(image)
    return Line(place, tokens, spans, image, nodes, phrases, entry.get("error"), "pred_boxes" in entry)


def _from_nested(tree: list | str) -> tuple[list, list[Span]]:
    words, spans, pending = list[Any](), list[Span](), list[Any]([tree])
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += [(len(words),), *reversed(node)]  # JSON has no tuples, so one can mark the node's end
        elif not isinstance(node, tuple):
            words.append(node)
        elif node[0] < len(words):
            spans.append((node[0], len(words)))
    return words, spans


def _boxes(spans: list[Span], boxes: Any, place: str) -> dict[Span, Box]:
    """The box of each of `spans` that has one."""
    if boxes and not (isinstance(boxes, list) and len(boxes) == len(spans)):
        raise InputError(f"{place}: the boxes must be a list with one for each of the {len(spans)} spans")
    given = {span: box for span, box in zip(spans, boxes or (), strict=False) if box is not None}
    for box in given.values():
        numbers = isinstance(box, list) and all(type(x) in (int, float) and abs(x) < 1e9 for x in box)
        if not numbers or len(box) != 4 or box[2] < box[0] or box[3] < box[1]:
            raise InputError(f"{place}: {box!r:.60} is not a box [x1, y1, x2, y2] with x1 <= x2 and y1 <= y2")
    return {span: tuple(box) for span, box in given.items()}
