"""A new parser: a bigram model joins first the neighbours that surprise it least.

cliora run comparison -p comparisons "" -p systems examples/own_parser.py
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cliora import Parse
from cliora.chart import best_trees, cell_spans
from cliora.models import Batch, Losses, Model
from cliora.systems import System


@dataclass(frozen=True, kw_only=True)
class BigramConfig:
    vocabulary_size: int  # filled in from the corpus
    dim: int = 32


class Bigrams(Model):
    config_type = BigramConfig

    def __init__(self, config: BigramConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocabulary_size + 1, config.dim)  # the last stands before a caption
        self.next_word = nn.Linear(config.dim, config.vocabulary_size)

    def surprisal(self, tokens: Tensor) -> Tensor:
        """[B, n]: −log p(word | the word before)."""
        before = nn.functional.pad(tokens[:, :-1], (1, 0), value=self.config.vocabulary_size)
        return cross_entropy(self.next_word(self.words(before)).transpose(1, 2), tokens, reduction="none")

    def forward(self, batch: Batch) -> Losses:
        loss = self.surprisal(batch.tokens).mean()
        return Losses(loss, {"next_word": loss})

    @torch.no_grad()
    def parse(self, batch: Batch) -> list[Parse]:
        """The tree whose spans hold the least surprise."""
        surprisal, n = self.surprisal(batch.tokens), batch.tokens.shape[1]
        scores = torch.stack([-surprisal[:, i + 1 : j].sum(1) / (j - i) for i, j in cell_spans(n)], 1)  # [B, C]
        return [Parse(tree) for tree in best_trees(scores, n)]


bigrams = System("bigrams", Bigrams, label="Bigram surprisal", fields={"epochs": 2, "rate": 1e-2})
