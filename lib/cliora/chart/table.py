"""The per-split work of both passes, in readable PyTorch. `fused.FusedTable` computes the same, faster.

With W₁ = [W₁ᴸ W₁ᴿ], the composition and the score of a split (a, b) are

    f(a, b) = ReLU(W₂·ReLU((W₁ᴸa + b₁) + W₁ᴿb) + b₂)        g(a, b) = (aᵀW)·b

so each operand can be projected once per cell, not once per split. A table row holds a cell, projected
for one of the two roles: as first operand, hidden = W₁ᴸa + b₁ and key = aᵀW; as second operand,
hidden = W₁ᴿb and key = b. A split is then just a pair of rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Mixed(NamedTuple):
    """The c cells of one width, each mixed over its K splits (Eq. 3 and Eq. 5)."""

    vector: Tensor  # [B, c, D]
    score: Tensor  # [B, c]
    split_scores: Tensor  # [B, c, K], without gradient


class Table:
    """R rows of operands for each of B captions, written one width at a time."""

    def __init__(self, like: Tensor, rows: int) -> None:
        batch, _, dim = like.shape
        self.hidden = like.new_zeros(batch, rows, dim)
        self.key = like.new_zeros(batch, rows, dim)
        self.score = like.new_zeros(batch, rows)

    def put(self, start: int, hidden: Tensor, key: Tensor, score: Tensor) -> None:
        """Write `hidden` [B, c, D], `key` [B, c, D] and `score` [B, c] to the c rows from `start`."""
        rows = slice(start, start + score.shape[1])
        self.hidden[:, rows], self.key[:, rows], self.score[:, rows] = hidden, key, score

    def mix(self, first: Tensor, second: Tensor, layer: nn.Linear | None) -> Mixed:
        """Score the splits whose operands are rows `first` and `second` [c, K], and average them.

        With `layer`, each split passes through it and a ReLU before the average.
        """
        split_scores = (self.key[:, first] * self.key[:, second]).sum(-1)  # [B, c, K]
        split_scores = split_scores + self.score[:, first] + self.score[:, second]
        weights = split_scores.softmax(-1)
        vectors = torch.relu(self.hidden[:, first] + self.hidden[:, second])  # [B, c, K, D]
        if layer is not None:
            vectors = torch.relu(layer(vectors))
        return Mixed(
            (weights[..., None] * vectors).sum(2), (weights * split_scores).sum(2), split_scores.detach()
        )
