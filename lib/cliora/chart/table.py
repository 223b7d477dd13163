"""The per-split work of both passes, in readable PyTorch.

With W₁ = [W₁ᴸ W₁ᴿ], the composition and the score of a split (a, b) are

    f(a, b) = ReLU(W₂·ReLU(W₁ᴸa + (W₁ᴿb + b₁)) + b₂)        g(a, b) = (aᵀW)·b

so each operand can be projected once per cell, not once per split. A table row holds a cell, projected
for one of the two roles: as first operand, hidden = W₁ᴸa and key = aᵀW; as second operand,
hidden = W₁ᴿb + b₁ and key = b. A split is then just a pair of rows.

Here the caption is the second axis, so that the cells of one width are one block of memory.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


def unit(x: Tensor) -> Tensor:
    """N(x) = x / max(‖x‖, 1e-8), along the last axis."""
    return F.normalize(x, dim=-1, eps=1e-8)


class Weights(NamedTuple):
    """The chart's weights, as the table applies them."""

    first: Tensor  # [2D, D]: W₁ᴸ above Wᵀ
    second: Tensor  # [D, D]: W₁ᴿ
    second_bias: Tensor  # [D]: b₁
    outer: Tensor  # [D, D]: W₂
    outer_bias: Tensor  # [D]: b₂


class Mixed(NamedTuple):
    """The c cells of one width, each mixed over its K splits (Eq. 3 and Eq. 5)."""

    vector: Tensor  # [c, B, D], of unit length
    score: Tensor  # [c, B]
    split_scores: Tensor  # [c, B, K]


class Table:
    """R rows of operands for each caption of `like` [B, n, D], written one width at a time.

    With `per_split`, W₂ and a ReLU act on each split. Without, W₂ alone acts on the splits' average.
    """

    def __init__(self, like: Tensor, rows: int, weights: Weights, per_split: bool) -> None:
        batch, _, dim = like.shape
        self.weights, self.per_split = weights, per_split
        self.hidden = like.new_zeros(rows, batch, dim)
        self.key = like.new_zeros(rows, batch, dim)
        self.score = like.new_zeros(rows, batch)

    def put(self, vector: Tensor, score: Tensor, as_first: int | None, as_second: int | None) -> None:
        """Project the cells `vector` [c, B, D], with `score` [c, B], into the c rows from the start of each role."""
        w = self.weights
        if as_first is not None:
            rows = slice(as_first, as_first + len(score))
            self.hidden[rows], self.key[rows] = F.linear(vector, w.first).chunk(2, -1)
            self.score[rows] = score
        if as_second is not None:
            rows = slice(as_second, as_second + len(score))
            self.hidden[rows], self.key[rows] = F.linear(vector, w.second, w.second_bias), vector
            self.score[rows] = score

    def mix(self, first: Tensor, second: Tensor) -> Mixed:
        """Score the splits whose operands are rows `first` and `second` [c, K], and average them."""
        w = self.weights
        scores = (self.key[first] * self.key[second]).sum(-1) + self.score[first] + self.score[second]
        p = scores.softmax(1)  # [c, K, B]
        z = torch.relu(self.hidden[first] + self.hidden[second])  # [c, K, B, D]
        if self.per_split:
            vector = (p[..., None] * torch.relu(F.linear(z, w.outer, w.outer_bias))).sum(1)
        else:
            vector = F.linear((p[..., None] * z).sum(1), w.outer, w.outer_bias)
        return Mixed(unit(vector.to(p.dtype)), (p * scores).sum(1), scores.transpose(1, 2))
