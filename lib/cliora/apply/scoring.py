"""What ``cliora score`` does: predicted or trivial parses against reference trees, or against a corpus."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cliora.apply.predictions import predicted_lines, read_corpus_predictions
from cliora.corpus import load_corpus, read_trees
from cliora.errors import InputError, unknown_name
from cliora.evaluation.baselines import trivial_parses
from cliora.evaluation.metrics import evaluate, f1_scores, protocol, reference_spans, scored_spans
from cliora.progress import log
from cliora.structure import Span


@dataclass(frozen=True, kw_only=True)
class ScoreRequest:
    """The command's arguments. There is either a `pred` or a `baseline`."""

    references: Path
    split: str | None
    pred: Path | None
    baseline: str
    seed: int
    keep_punctuation: bool
    annotation_pixels: bool
    encoding: str | None


def score(request: ScoreRequest) -> dict[str, Any]:
    found = _score_corpus(request) if request.split or request.references.is_dir() else _score_trees(request)
    return found | {"protocol": protocol(request.keep_punctuation)}


def _score_trees(request: ScoreRequest) -> dict[str, Any]:
    captions = read_trees(request.references, keep_punctuation=request.keep_punctuation, encoding=request.encoding)
    wordless = [caption for caption in captions if not caption.tokens]
    if len(wordless) == len(captions):
        raise InputError(f"{request.references}: none of its trees has a word")
    if wordless:
        log.warning("trees without words are left out: %d, the first at %s", len(wordless), wordless[0].place)
    trees: Iterable[Iterable[Span]]
    if request.pred:
        lines = predicted_lines(request.pred, captions, request.keep_punctuation, request.encoding)
        trees = (line.spans or () for line in lines)
    else:
        trees = (parse.spans for parse in trivial_parses(captions, request.baseline, request.seed))
    counts = []
    for caption, spans in zip(captions, trees, strict=True):
        if caption.tokens:
            reference, predicted = reference_spans(caption), scored_spans(spans, len(caption.tokens))
            counts.append((len(reference & predicted), len(predicted), len(reference)))
    return f1_scores(counts) | {"captions": len(counts)}


def _score_corpus(request: ScoreRequest) -> dict[str, Any]:
    """Without a split, it is the held-out one that the file covers."""
    path, split = request.references, request.split
    reading: dict[str, Any] = {"keep_punctuation": request.keep_punctuation, "encoding": request.encoding}
    corpus = load_corpus(path, **reading)
    if split is not None and split not in corpus.splits:
        raise unknown_name("split", split, corpus.splits)
    if request.pred:
        found = read_corpus_predictions(
            request.pred, corpus, split, annotation_pixels=request.annotation_pixels, **reading
        )
    else:
        found = {split: trivial_parses(corpus.splits[split], request.baseline, request.seed)} if split else {}
    if len(found) != 1:
        raise InputError(f"{path}: say which split to score, with --split ({', '.join(found or corpus.splits)})")
    ((split, parses),) = found.items()
    captions = corpus.splits[split]
    scores = {name: value for name, value in evaluate(captions, parses).items() if not name.startswith("recall_")}
    if not scores:
        given = {"reference trees": parses[0].spans, "boxed phrases": parses[0].phrase_boxes}
        lacks = " or ".join(kind for kind, predicted in given.items() if predicted)
        raise InputError(f"{path}: the {split} split has no {lacks}, so there is nothing to score")
    boxed = sum(len(caption.phrases) for caption in captions)
    return scores | {"split": split, "captions": len(captions), "boxed_phrases": boxed}
