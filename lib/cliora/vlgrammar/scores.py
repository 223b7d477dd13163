"""VLGrammar's measures, from 0 to 100: both trees, the clustering of parts, and retrieval."""

from collections.abc import Sequence

import numpy as np

from cliora.corpus.types import Caption
from cliora.evaluation.metrics import f1_scores, span_counts
from cliora.structure import Parse

CANDIDATES = 8  # in retrieval, so chance is 12.5


def tree_scores(side: str, sequences: Sequence[Caption], parses: Sequence[Parse]) -> dict[str, float]:
    """``<side>_corpus_f1`` and ``<side>_instance_f1``. A sequence of one or two items has an instance F1 of 100."""
    scores = f1_scores([span_counts(*pair) for pair in zip(sequences, parses, strict=True)])
    return {f"{side}_corpus_f1": scores["corpus_f1"], f"{side}_instance_f1": scores["sentence_f1"]}


def clustering_accuracy(clusters: Sequence[int], classes: Sequence[str]) -> float:
    """The share of parts that are right under the best one-to-one match of clusters to classes."""
    from scipy.optimize import linear_sum_assignment  # slow to import
    from scipy.stats.contingency import crosstab

    table = crosstab(clusters, classes).count
    return 100 * float(table[linear_sum_assignment(table, maximize=True)].sum()) / len(classes)


def retrieval(similarity: np.ndarray) -> dict[str, float]:
    """Top-1 accuracy among the right answer and seven fixed others, from `similarity` [objects, sentences].

    An answer that ties with others gets its share of the point.
    """
    size, rng = len(similarity), np.random.default_rng(0)
    others = [(own + 1 + rng.permutation(size - 1)[: CANDIDATES - 1]) % size for own in range(size)]
    candidates = np.column_stack([np.arange(size), others]).astype(int)

    def accuracy(scores: np.ndarray) -> float:
        offered = np.take_along_axis(scores, candidates, 1)
        best = offered == offered.max(1, keepdims=True)
        return 100 * float((best[:, 0] / best.sum(1)).mean())

    return {"retrieval_sentence": accuracy(similarity), "retrieval_object": accuracy(similarity.T)}
