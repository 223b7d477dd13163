"""Error analysis: what became of each phrase and each constituent, as a data frame."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cliora.boxes import area, iou, merge
from cliora.errors import unknown_name
from cliora.evaluation.metrics import MIN_IOU, hits, paired, reference_spans, scored_spans
from cliora.structure import Parse, Span

if TYPE_CHECKING:
    from cliora.corpus import Caption, Corpus
    from cliora.regions import RegionStore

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


def _phrases(
    caption: "Caption", parse: Parse, regions: np.ndarray | None, size: tuple[int, int] | None
) -> Iterator[tuple[Span, dict[str, Any]]]:
    nodes, n = dict(zip(parse.spans, parse.boxes or (), strict=False)), len(caption.tokens)
    reference = {(0, n), *((i, i + 1) for i in range(n)), *reference_spans(caption)}
    for phrase, types in zip(caption.phrases, caption.phrase_types or [()] * len(caption.phrases), strict=True):
        span, box = phrase.span, merge(phrase.boxes)
        row: dict[str, Any] = {"kind": "phrase", "label": "/".join(types)}
        if caption.tree is not None:
            row["in_reference"] = span in reference
        if parse.spans:
            row |= {"in_tree": span in parse.spans, "crosses": crosses(span, parse.spans)}
        if parse.boxes is not None or parse.phrase_boxes is not None:
            row["iou"] = float(iou(parse.ground(span), box))
            row["grounded"] = row["iou"] >= MIN_IOU
        if nodes:
            row["recalled"] = span in nodes and bool(hits(nodes[span], phrase))
        if regions is not None:
            row["reachable"] = bool(hits(regions, phrase).any())
        yield span, row | ({"box_share": float(area(box)) / (size[0] * size[1])} if size else {})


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
