"""``cliora score``: predicted or trivial parses against a file of reference trees, or against a corpus."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from cliora.apply.predictions import Predicted, read_corpus_predictions
from cliora.corpus import Corpus, load_corpus, read_trees
from cliora.errors import InputError, unknown_name
from cliora.evaluation import evaluate, protocol, trivial_parses
from cliora.progress import log
from cliora.structure import Parse


def score(args: Namespace) -> dict[str, Any]:
    """`args` are the command's flags. Without a split, it is the held-out one that the predictions cover."""
    path, split = args.references, args.split
    reading = {"keep_punctuation": args.keep_punctuation, "encoding": args.encoding}
    if is_corpus := split or path.is_dir():
        corpus = load_corpus(path, **reading)
    else:
        split, corpus = "test", Corpus(path.name, path.parent, {"test": read_trees(path, **reading)})
    if split and split not in corpus.splits:
        raise unknown_name("split", split, corpus.splits)
    found: Mapping[str, list[Parse]]
    if args.pred:
        frame = {"annotation_pixels": args.annotation_pixels, "box_grid": args.box_grid}
        found = read_corpus_predictions(args.pred, corpus, split, **frame, **reading)
    else:
        found = {split: trivial_parses(corpus.splits[split], args.baseline, args.seed)} if split else {}
    if len(found) != 1:
        raise InputError(f"{path}: say which split to score, with --split ({', '.join(found or corpus.splits)})")
    ((split, parses),) = found.items()
    captions = corpus.splits[split]
    if wordless := [caption.place for caption in captions if not caption.tokens]:
        log.warning("trees without words are left out: %d, the first at %s", len(wordless), wordless[0])
    scores = {name: value for name, value in evaluate(captions, parses).items() if not name.startswith("recall_")}
    if not scores:
        lacks = "boxed phrases" if parses[0].phrase_boxes else "reference trees with words"
        raise InputError(f"{path}: has no {lacks}{f' in its {split} split' if is_corpus else ''}, so nothing is scored")
    counts: dict[str, Any] = {"captions": len(captions) - len(wordless)}
    if is_corpus:
        counts = {"split": split, **counts, "boxed_phrases": sum(len(caption.phrases) for caption in captions)}
    counts |= parses.lacks if isinstance(parses, Predicted) else {}
    return scores | counts | {"protocol": protocol(args.keep_punctuation)}
