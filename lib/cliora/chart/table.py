"""The per-split work of both passes, in readable PyTorch. `fused.FusedTable` computes the same, faster.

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
from torch import Tensor, nn


class Mixed(NamedTuple):
    """The c cells of one width, each mixed over its K splits (Eq. 3 and Eq. 5)."""

    vector: Tensor  # [c, B, D]
    score: Tensor  # [c, B]
    split_scores: Tensor  # [c, B, K]


class Table:
    """R rows of operands for each caption of `like` [B, n, D], written one width at a time."""

    def __init__(self, like: Tensor, rows: int) -> None:
        batch, _, dim = like.shape
        self.hidden = like.new_zeros(rows, batch, dim)
        self.key = like.new_zeros(rows, batch, dim)
        self.score = like.new_zeros(rows, batch)

    def put(self, start: int, vector: Tensor, score: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        """Project the cells `vector` [c, B, D] with `score` [c, B] into the c rows from `start`.

        As first operands, `weight` is [W₁ᴸ; Wᵀ] and there is no `bias`; as second operands, W₁ᴿ and b₁.
        """
        rows, projected = slice(start, start + len(score)), F.linear(vector, weight, bias)
        self.hidden[rows], self.key[rows] = projected.chunk(2, -1) if bias is None else (projected, vector)
        self.score[rows] = score

    def mix(self, first: Tensor, second: Tensor, layer: nn.Linear | None) -> Mixed:
        """Score the splits whose operands are rows `first` and `second` [c, K], and average them.

        With `layer`, each split passes through it and a ReLU before the average.
        """
        scores = (self.key[first] * self.key[second]).sum(-1) + self.score[first] + self.score[second]
        weights = scores.softmax(1)  # [c, K, B]
        vectors = torch.relu(self.hidden[first] + self.hidden[second])  # [c, K, B, D]
        if layer is not None:
            vectors = torch.relu(layer(vectors))
        return Mixed((weights[..., None] * vectors).sum(1), (weights * scores).sum(1), scores.transpose(1, 2))
