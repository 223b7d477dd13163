"""What became of each caption, phrase and constituent, as data frames that add up to the scores.

Where systems stand side by side, a system's columns end in its name. A value is missing where the corpus has no
reference, or the system no answer.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cliora.boxes import area, iou, merge
from cliora.errors import InputError, unknown_name
from cliora.evaluation.metrics import evaluate, f1_scores, hits, paired, reference_spans, scored_spans, span_counts
from cliora.structure import Parse, Span

if TYPE_CHECKING:
    from cliora.corpus import Caption, Corpus, Phrase
    from cliora.regions import RegionStore

Parses = Mapping[str, Sequence[Parse]]  # by system
SIZES = ("smallest", "small", "large", "largest")
_COLUMNS = {
    "kind": str, "caption": int, "image": object, "start": int, "end": int, "length": int, "text": str, "label": str,
    "in_reference": "boolean", "in_tree": "boolean", "crosses": "boolean",
    "iou": float, "grounded": "boolean", "recalled": "boolean", "reachable": "boolean", "box_share": float,
}  # fmt: skip


def outcomes(
    corpus: "Corpus", split: str, parses: Sequence[Parse], regions: "RegionStore | None" = None
) -> pd.DataFrame:
    """A row for each boxed phrase, and for each scored span of the reference or the predicted tree.

    Columns, which are missing values where they do not apply:
        kind: ``phrase`` or ``constituent``.
        caption, image, start, end, length, text: its place in the split, and its words.
        label: a phrase's types or a constituent's labels, joined by ``/``.
        in_reference, in_tree: whether the span is a node of the reference tree, and of the parse.
        crosses: whether it crosses a node of the other tree; for a phrase, of the parse.
        iou, grounded, recalled: the box's overlap with the reference, and what accuracy and CCRR count.
        reachable: whether any one of the image's `regions` would ground it.
        box_share, box_size: the reference box's share of its picture, and its quarter of the split by that share.
    """
    if split not in corpus.splits:
        raise unknown_name("split", split, corpus.splits)
    captions, rows = corpus.splits[split], []
    pictures = {c.image: corpus.pictures.get(c.image or "") for c in captions if c.phrases}
    sizes = {k: p.size or (p.open().size if p.path.is_file() else None) for k, p in pictures.items() if p}
    for index, (caption, parse) in enumerate(paired(captions, parses)):
        boxes = regions[caption.image].boxes if regions is not None and caption.phrases and caption.image else None
        phrases = _phrases(caption, parse, boxes, sizes.get(caption.image))
        for (i, j), found in (*phrases, *_constituents(caption, parse)):
            place = {"caption": index, "image": caption.image, "start": i, "end": j, "length": j - i}
            rows.append(place | {"text": " ".join(caption.tokens[i:j])} | found)
    frame = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    return frame.assign(box_size=pd.cut(frame.box_share.rank(pct=True), np.linspace(0, 1, 5), labels=SIZES))


def by_caption(captions: Sequence["Caption"], parses: Parses) -> pd.DataFrame:
    """``image``, ``text`` and ``reference``, its number of scored spans; for each system ``spans``, ``predicted``,
    which counts them, ``shared`` and ``f1``.

    Sentence F1 is the mean of ``f1``, and corpus F1 is 200 · Σ shared / Σ (predicted + reference).
    """
    _check(captions, parses)
    rows = []
    for index, caption in enumerate(captions):
        row: dict[str, Any] = {"image": caption.image, "text": " ".join(caption.tokens)}
        row["reference"] = None if caption.tree is None else len(reference_spans(caption))
        for name, parse in ((name, own[index]) for name, own in parses.items() if own[index].spans):
            row[f"spans_{name}"] = sorted(scored_spans(parse.spans, len(caption.tokens)))
            if caption.tree is not None:
                shared, predicted, _ = counts = span_counts(caption, parse)
                row |= {f"predicted_{name}": predicted, f"shared_{name}": shared}
                row[f"f1_{name}"] = f1_scores([counts])["sentence_f1"]
        rows.append(row)
    return pd.DataFrame(rows).convert_dtypes().rename_axis("caption")


def by_phrase(captions: Sequence["Caption"], parses: Parses) -> pd.DataFrame:
    """``caption``, ``image``, ``start``, ``end``, ``text`` and ``reference``, its merged box; for each system ``box``,
    ``iou``, ``right`` and ``recalled``: a node of the tree, with the right box.

    Grounding accuracy is the share of ``right``, and CCRR that of ``recalled``. Boxes are in the annotation's pixels.
    """
    _check(captions, parses)
    rows = []
    for index, caption, phrase in ((k, own, phrase) for k, own in enumerate(captions) for phrase in own.phrases):
        (start, end), reference = phrase.span, tuple(map(float, merge(phrase.boxes)))
        row: dict[str, Any] = {"caption": index, "image": caption.image, "start": start, "end": end}
        row |= {"text": " ".join(caption.tokens[start:end]), "reference": reference}
        for name, own in parses.items():
            row |= {f"{column}_{name}": value for column, value in _grounding(own[index], phrase).items()}
        rows.append(row)
    return pd.DataFrame(rows).convert_dtypes()


def _check(captions: Sequence["Caption"], parses: Parses) -> None:
    for name, own in parses.items():
        try:
            evaluate(captions, own)
        except InputError as error:
            raise InputError(f"{name} reads other words, such as punctuation: {error}") from None


def _phrases(
    caption: "Caption", parse: Parse, regions: np.ndarray | None, size: tuple[int, int] | None
) -> Iterator[tuple[Span, dict[str, Any]]]:
    n = len(caption.tokens)
    reference = {(0, n), *((i, i + 1) for i in range(n)), *reference_spans(caption)}
    for phrase, types in zip(caption.phrases, caption.phrase_types or [()] * len(caption.phrases), strict=True):
        span, box = phrase.span, merge(phrase.boxes)
        row: dict[str, Any] = {"kind": "phrase", "label": "/".join(types)}
        if caption.tree is not None:
            row["in_reference"] = span in reference
        if parse.spans:
            row |= {"in_tree": span in parse.spans, "crosses": crosses(span, parse.spans)}
        row |= {"grounded" if key == "right" else key: value for key, value in _grounding(parse, phrase).items()}
        if regions is not None:
            row["reachable"] = bool(hits(regions, phrase).any())
        yield span, row | ({"box_share": float(area(box)) / (size[0] * size[1])} if size else {})


def _grounding(parse: Parse, phrase: "Phrase") -> dict[str, Any]:
    """A phrase's ``box``, its ``iou``, whether it is ``right``, and whether a node has ``recalled`` it."""
    if not (parse.boxes or parse.phrase_boxes):
        return {}
    box, nodes = parse.ground(phrase.span), dict(zip(parse.spans, parse.boxes or (), strict=False))
    found = {"box": box, "iou": float(iou(box, merge(phrase.boxes))), "right": bool(hits(box, phrase))}
    return found | ({"recalled": phrase.span in nodes and bool(hits(nodes[phrase.span], phrase))} if nodes else {})


def _constituents(caption: "Caption", parse: Parse) -> Iterator[tuple[Span, dict[str, Any]]]:
    if caption.tree is None or not parse.spans:
        return
    reference, predicted = reference_spans(caption), scored_spans(parse.spans, len(caption.tokens))
    for span in sorted(reference | predicted):
        label = "/".join(dict.fromkeys(name for own, name in caption.tree if own == span and name))
        found = {"in_reference": span in reference, "in_tree": span in predicted}
        yield span, {"kind": "constituent", "label": label, "crosses": crosses(span, reference | predicted)} | found


def crosses(span: Span, others: Iterable[Span]) -> bool:
    i, j = span
    return any(i < a < j < b or a < i < b < j for a, b in others)
