"""Systems side by side, caption by caption and phrase by phrase, as data frames that add up to their scores.

A system's columns end in its name. A value is missing where the corpus has no reference, or the system no answer.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cliora.boxes import iou, merge
from cliora.corpus import Caption
from cliora.errors import InputError
from cliora.evaluation.metrics import evaluate, f1_scores, hits, reference_spans, scored_spans, span_counts
from cliora.structure import Parse

Parses = Mapping[str, Sequence[Parse]]  # by system


def by_caption(captions: Sequence[Caption], parses: Parses) -> pd.DataFrame:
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


def by_phrase(captions: Sequence[Caption], parses: Parses) -> pd.DataFrame:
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
        for name, parse in ((name, own[index]) for name, own in parses.items()):
            if parse.boxes or parse.phrase_boxes:
                box = parse.ground(phrase.span)
                row |= {f"box_{name}": box, f"iou_{name}": float(iou(box, reference))}
                row[f"right_{name}"] = bool(hits(box, phrase))
            if nodes := dict(zip(parse.spans, parse.boxes or (), strict=False)):
                row[f"recalled_{name}"] = phrase.span in nodes and bool(hits(nodes[phrase.span], phrase))
        rows.append(row)
    return pd.DataFrame(rows).convert_dtypes()


def _check(captions: Sequence[Caption], parses: Parses) -> None:
    for name, own in parses.items():
        try:
            evaluate(captions, own)
        except InputError as error:
            raise InputError(f"{name} reads other words, such as punctuation: {error}") from None
