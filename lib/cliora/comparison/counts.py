"""Trees from a table of counts. Nothing is trained, so a parser that is trained has to beat it."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from cliora.chart import best_trees, cell_spans
from cliora.corpus import Caption, Vocabulary
from cliora.plus.neighbours import Neighbours, edge_entropies
from cliora.structure import Parse

_REACHING = 0.375  # what a span gains by reaching the edge that phrases branch towards


def counted_parses(training: Sequence[Caption], captions: Sequence[Caption]) -> list[Parse]:
    """The best tree of each of `captions`, by which words open and close the `training` captions.

    Where phrases branch to the right, a span loses by how well its first word closes a caption, and gains by reaching
    the end. Where they branch to the left, it is the mirror image.
    """
    vocabulary = Vocabulary.build(training)
    known = [tokens for _, tokens in _by_length(training, vocabulary) if tokens.shape[1] > 1]
    first, last = edge_entropies(known)
    neighbours, parses = Neighbours(known, len(vocabulary)), dict[int, Parse]()
    for indices, tokens in _by_length(captions, vocabulary):
        start, end = torch.tensor(cell_spans(n := tokens.shape[1])).T
        if first <= last:
            scores = _REACHING * (end == n) - neighbours.closes[tokens[:, start]]
        else:
            scores = _REACHING * (start == 0) - neighbours.opens[tokens[:, end - 1]]
        parses |= dict(zip(indices, map(Parse, best_trees(scores, n)), strict=True))
    return [parses.get(index, Parse(())) for index in range(len(captions))]


def _by_length(captions: Sequence[Caption], vocabulary: Vocabulary) -> list[tuple[list[int], Tensor]]:
    """For each length, the captions' indices and their word ids [B, n]."""
    groups = defaultdict(list)
    for index, caption in enumerate(captions):
        groups[len(caption.tokens)].append(index)
    return [(own, torch.tensor([vocabulary.encode(captions[k].tokens) for k in own])) for n, own in groups.items() if n]
