"""Which words stand beside which, and which stand at the edges of a caption."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

# The outermost word alone is unsteady where captions are of two kinds. Were the next to count as much, "a dog sees a
# cat" would look alike from both ends.
_NEXT = 0.75


class Neighbours:
    """Counts of adjacent words, in batches of word ids [B, n]. A caption's edge is a word, with the id `edge`."""

    def __init__(self, captions: Sequence[Tensor], words: int) -> None:
        self.edge = words
        padded = [self.padded(tokens) for tokens in captions]
        pairs = torch.cat([self._pair(tokens[:, :-1], tokens[:, 1:]).flatten() for tokens in padded])
        self.pairs, self.together = pairs.unique(return_counts=True)
        self.counts = torch.cat([tokens[:, 1:].flatten() for tokens in padded]).bincount(minlength=words + 1).float()
        every, edge = torch.arange(words + 1), torch.tensor(words)
        self.opens, self.closes = self.affinity(edge, every), self.affinity(every, edge)  # [V + 1]

    def padded(self, tokens: Tensor) -> Tensor:
        """[B, n + 2]: with the edge on both sides."""
        return F.pad(tokens, (1, 1), value=self.edge)

    def affinity(self, first: Tensor, second: Tensor) -> Tensor:
        """r / (1 + r), where `second` follows `first` r times as often as by chance.

        So it is near 0 for never and ½ for chance. One is added to both counts, which leaves rare words near ½.
        """
        pair = self._pair(first, second)
        at = torch.searchsorted(self.pairs, pair).clamp_max(len(self.pairs) - 1)
        seen = torch.where(self.pairs[at] == pair, self.together[at], 0) + 1
        by_chance = self.counts[first] * self.counts[second] / self.counts.sum() + 1
        return seen / (seen + by_chance)

    def _pair(self, first: Tensor, second: Tensor) -> Tensor:
        return first * (self.edge + 1) + second


def edge_entropies(captions: Sequence[Tensor]) -> tuple[float, float]:
    """How varied the captions' two edges are, in bits: the entropy of the outermost word, and most of the next one's.

    Function words are few, and stand at one edge of their phrases: "a" begins an English one, and a particle ends a
    Japanese one. Phrases branch towards the other edge, whose words are the more varied.
    """

    def bits(position: int) -> float:
        counts = torch.cat([tokens[:, position] for tokens in captions]).bincount()
        return float(torch.special.entr(counts / counts.sum()).sum()) / math.log(2)

    return bits(0) + _NEXT * bits(1), bits(-1) + _NEXT * bits(-2)
