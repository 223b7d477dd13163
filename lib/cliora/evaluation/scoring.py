"""What ``cliora score`` does: predicted or trivial parses against reference trees, or against a corpus."""

from pathlib import Path
from typing import Any

from cliora.corpus import load_corpus, read_trees
from cliora.errors import InputError, unknown_name
from cliora.evaluation.baselines import trivial_parses
from cliora.evaluation.metrics import evaluate, f1_scores, protocol, reference_spans, scored_spans
from cliora.evaluation.predictions import predicted_lines, read_corpus_predictions
from cliora.progress import log


def score_trees(path: Path, predictions: Path | str, keep_punctuation: bool, seed: int) -> dict[str, Any]:
    """`predictions` is a file, or the name of a baseline."""
    captions = read_trees(path, keep_punctuation=keep_punctuation)
    wordless = [caption for caption in captions if not caption.tokens]
    if len(wordless) == len(captions):
        raise InputError(f"{path}: none of its trees has a word")
    if wordless:
        log.warning("%d trees have no words, and are left out; the first is %s", len(wordless), wordless[0].place)
    if isinstance(predictions, Path):
        trees = [line.spans for line in predicted_lines(predictions, captions, keep_punctuation)]
    else:
        trees = [parse.spans for parse in trivial_parses(captions, predictions, seed)]
    counts = []
    for caption, spans in zip(captions, trees, strict=True):
        if caption.tokens:
            reference, predicted = reference_spans(caption), scored_spans(spans or (), len(caption.tokens))
            counts.append((len(reference & predicted), len(predicted), len(reference)))
    return f1_scores(counts) | {"captions": len(counts), "protocol": protocol(keep_punctuation)}


def score_corpus(
    path: Path, split: str | None, predictions: Path | str, keep_punctuation: bool, seed: int, annotation_pixels: bool
) -> dict[str, Any]:
    """The same for one split. Without `split`, it is the held-out one that the file covers."""
    corpus = load_corpus(path, keep_punctuation=keep_punctuation)
    if split is not None and split not in corpus.splits:
        raise unknown_name("split", split, corpus.splits)
    if isinstance(predictions, Path):
        found = read_corpus_predictions(
            predictions, corpus, split, keep_punctuation=keep_punctuation, annotation_pixels=annotation_pixels
        )
    else:
        found = {split: trivial_parses(corpus.splits[split], predictions, seed)} if split else {}
    if len(found) != 1:
        raise InputError(f"{path}: say which split to score, with --split ({', '.join(found or corpus.splits)})")
    ((split, parses),) = found.items()
    captions = corpus.splits[split]
    scores = {name: value for name, value in evaluate(captions, parses).items() if not name.startswith("recall_")}
    if not scores:
        lacks = "reference trees" if parses[0].boxes is None and parses[0].spans else "references for these predictions"
        raise InputError(f"{path}: the {split} split has no {lacks}, so there is nothing to score")
    counts = {"captions": len(captions), "boxed_phrases": sum(len(caption.phrases) for caption in captions)}
    return scores | {"split": split} | counts | {"protocol": protocol(keep_punctuation)}
