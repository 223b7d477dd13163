"""Bracketing F1, recall by label and length, grounding accuracy and CCRR (Section 2)."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import fsum
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cliora.boxes import iou, merge
from cliora.errors import InputError
from cliora.structure import Box, Parse, Span

if TYPE_CHECKING:
    from cliora.corpus import Caption, Phrase

MIN_IOU = 0.5
LABELS = ("NP", "VP", "PP", "SBAR", "ADJP", "ADVP")  # those of Figure 3
LONGEST = 20  # recall by length counts longer constituents with this one
LONG_SUBJECT = 5  # words in a caption's first constituent, as in "a man in a hat | is running"


def protocol(keep_punctuation: bool = False) -> str:
    """How the scores are counted, in one line to print beside them."""
    return (
        f"lowercase; punctuation {'kept' if keep_punctuation else 'removed'}; unlabelled span sets without "
        f"one-word and whole-caption spans; every caption scored; merged boxes at IoU >= {MIN_IOU}"
    )


def scored_spans(spans: Iterable[Span], n: int) -> set[Span]:
    """The spans on which two trees of n words can differ."""
    return {(i, j) for i, j in spans if 1 < j - i < n}


def reference_spans(caption: "Caption") -> set[Span]:
    return scored_spans((span for span, _ in caption.tree or ()), len(caption.tokens))


def paired(captions: Sequence["Caption"], parses: Sequence[Parse]) -> Iterator[tuple["Caption", Parse]]:
    if len(captions) != len(parses):
        raise InputError(f"{len(parses)} parses for {len(captions)} captions")
    return zip(captions, parses, strict=True)


def span_counts(caption: "Caption", parse: Parse) -> tuple[int, int, int]:
    """How many spans are shared, predicted and in the reference."""
    reference, predicted = reference_spans(caption), scored_spans(parse.spans, len(caption.tokens))
    return len(reference & predicted), len(predicted), len(reference)


def f1_scores(counts: Sequence[tuple[int, int, int]]) -> dict[str, float]:
    """Corpus and sentence F1 from each caption's counts of (shared, predicted, reference) spans."""

    def f1(shared: int, predicted: int, reference: int) -> float:
        return 200 * shared / (predicted + reference) if predicted + reference else 100.0

    return {"corpus_f1": f1(*map(sum, zip(*counts, strict=True))), "sentence_f1": fmean(f1(*c) for c in counts)}


def hits(boxes: ArrayLike, phrase: "Phrase") -> np.ndarray:
    """Which of `boxes` […, 4] ground `phrase`, by the merged-box rule."""
    return iou(boxes, merge(phrase.boxes)) >= MIN_IOU


@lru_cache(maxsize=1 << 16)  # systems and epochs mostly choose the same boxes
def _judged(box: Box, references: tuple[Box, ...]) -> tuple[bool, bool]:
    """Whether `box` is right by the merged-box rule, and by the any-box rule."""
    merged, *each = (iou(box, [merge(references), *references]) >= MIN_IOU).tolist()  # type: ignore[arg-type]
    return merged, any(each)


def tallies(caption: "Caption", parse: Parse) -> dict[str, tuple[float, int]]:
    """One caption's (numerator, denominator) of each metric that it counts towards.

    Every score is 100 · Σ numerators / Σ denominators. Only corpus F1 can have a denominator of 0, and is then 100.
    """
    found: dict[str, tuple[float, int]] = {}

    def count(name: str, right: object) -> None:
        numerator, denominator = found.get(name, (0, 0))
        found[name] = numerator + bool(right), denominator + 1

    if caption.tree is not None and parse.spans:
        reference, predicted = reference_spans(caption), scored_spans(parse.spans, len(caption.tokens))
        shared, both = 2 * len(reference & predicted), len(reference) + len(predicted)
        found = {"corpus_f1": (shared, both), "sentence_f1": (shared / both if both else 1, 1)}
        for i, j in reference:
            count(f"recall_length_{min(j - i, LONGEST)}", (i, j) in predicted)
        if (subject := max((j for i, j in reference if i == 0), default=0)) >= LONG_SUBJECT:
            count("long_subject_recall", (0, subject) in predicted)
        for span, label in set(caption.tree):
            if label in LABELS and span in reference:
                count(f"recall_{label}", span in predicted)
    if parse.boxes is not None or parse.phrase_boxes is not None:
        nodes = dict(zip(parse.spans, parse.boxes or (), strict=True))
        for phrase in caption.phrases:
            merged, any_box = _judged(tuple(parse.ground(phrase.span)), phrase.boxes)
            count("grounding_accuracy", merged)
            count("grounding_accuracy_any_box", any_box)
            if nodes:
                count("ccrr", phrase.span in nodes and _judged(tuple(nodes[phrase.span]), phrase.boxes)[0])
    return found


def evaluate(captions: Sequence["Caption"], parses: Sequence[Parse]) -> dict[str, float]:
    """Every metric that the references and the parses allow.

    With reference trees: ``corpus_f1``, ``sentence_f1``, ``long_subject_recall``, ``recall_<label>`` and
    ``recall_length_<words>``.
    With boxed phrases and grounded parses: ``grounding_accuracy``, ``grounding_accuracy_any_box`` and, if the
    parses have trees, ``ccrr``.
    """
    by_metric: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for number, (caption, parse) in enumerate(paired(captions, parses), start=1):
        n = len(caption.tokens)
        if (covered := max((j for _, j in parse.spans or parse.phrase_boxes or ()), default=0)) != n:
            raise InputError(f"caption {number} has {n} words, but its parse covers {covered}")
        for name, tally in tallies(caption, parse).items():
            by_metric[name].append(tally)
    scores = {}
    for name in sorted(by_metric, key=lambda name: (not name.endswith("_f1"), name)):
        numerator, denominator = map(fsum, zip(*by_metric[name], strict=True))
        scores[name] = 100 * numerator / denominator if denominator else 100.0
    return scores
