"""A rough score for each span, from counts alone. It is written for captions that branch to the right.

It applies three of the linguist's tests: a phrase can stand alone, it can be left out, and it does not reach across
the start of the predicate. Likelihood cannot stand in for the last: a grammar explains "a man in a hat | is running"
as well without the subject's node.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cliora.chart import cell_spans
from cliora.plus.neighbours import Neighbours

_ROUNDS = 30  # of EM, for the pivots


class Pivots:
    """Each caption has one pivot, the word that begins its predicate, but any number of modifiers.

    There is one distribution for the words before the pivot, one for the pivot, and one for the words after it. The
    word before the pivot ends a phrase, so a position is the likelier the better that word closes a caption.
    """

    def __init__(self, captions: Sequence[Tensor], closes: Tensor) -> None:
        """By EM from a flat start, on batches of word ids [B, n]. `closes` [V] is `Neighbours.closes`."""
        self.closes, self.log_p = closes, torch.zeros(3, len(closes))  # before, at and after the pivot
        by_length = groupby(sorted(captions, key=lambda x: x.shape[1]), key=lambda x: x.shape[1])
        groups = [torch.cat(list(batches)) for n, batches in by_length if n > 2]
        for _ in range(_ROUNDS):
            counts, by_chance = torch.full_like(self.log_p, 0.1), torch.full_like(closes, 0.1)
            for tokens in groups:
                so_far = (at := self.posterior(tokens)).cumsum(1)
                counts.index_add_(1, tokens.flatten(), torch.stack([1 - so_far, at, so_far - at]).flatten(1).relu())
                by_chance += tokens.flatten().bincount(minlength=len(closes)) / tokens.shape[1]
            self.log_p = F.normalize(counts, p=1).log()
        self.lift = counts[1] / by_chance  # [V]: how many times as often as by chance a word is the pivot

    def posterior(self, tokens: Tensor) -> Tensor:
        """[B, n]: the probability that each word is the pivot, which is neither the first nor the last."""
        before, at, after = self.log_p[:, tokens]
        scores = (before.cumsum(1) - before) + at + (after.sum(1, keepdim=True) - after.cumsum(1))
        scores = scores[:, 1:-1] + self.closes[tokens[:, :-2]].log()
        return F.pad(scores.softmax(1), (1, 1))


class Tests(NamedTuple):
    """A value [B, C] of each span by each test, or the tests' weights."""

    ends_well: Tensor | float  # its last word can close a caption
    starts_badly: Tensor | float  # so can its first, as "dog" in "dog in a park"
    after_opener: Tensor | float  # the word before it opens captions, and so wants to be in it
    removable: Tensor | float  # its two neighbours suit each other better than they suit it
    reaches_end: Tensor | float  # a modifier tends to belong to the nearest phrase
    holds_pivot: Tensor | float  # the caption's pivot is among its words, the first aside
    holds_like_pivot: Tensor | float  # words that are pivots elsewhere are, as in a sentence of several clauses


WEIGHTS = Tests(0.4, -0.5, -1.5, 0.5, 0.3, -1.5, -0.5)


class Guide:
    def __init__(self, captions: Sequence[Tensor], words: int) -> None:
        """From batches of word ids [B, n], which are below `words`."""
        self.neighbours = Neighbours(captions, words)
        self.pivots = Pivots(captions, self.neighbours.closes)

    def tests(self, tokens: Tensor) -> Tests:
        """Of the spans of `tokens` [B, n]."""
        opens, closes, affinity = self.neighbours.opens, self.neighbours.closes, self.neighbours.affinity
        start, end = torch.tensor(cell_spans(n := tokens.shape[1])).T
        padded = self.neighbours.padded(tokens)
        before, first, last, after = (padded[:, at] for at in (start, start + 1, end, end + 1))  # [B, C]

        def within(values: Tensor) -> Tensor:
            """The sum of `values` [B, n] over each span's words but the first."""
            return (sums := values.cumsum(1))[:, end - 1] - sums[:, start]

        return Tests(
            ends_well=closes[last].log(),
            starts_badly=closes[first],
            after_opener=opens[before],
            removable=affinity(before, after) - affinity(before, first) - affinity(last, after),
            reaches_end=(end == n).float(),
            holds_pivot=within(self.pivots.posterior(tokens)),
            holds_like_pivot=within((self.pivots.lift[tokens] * closes[padded[:, :n]]).log().relu()),
        )

    def scores(self, tokens: Tensor) -> Tensor:
        """[B, C]: the weighted sum of the `tests`."""
        return sum(map(torch.mul, self.tests(tokens), WEIGHTS), torch.zeros(()))
