"""A new grounder: a phrase is the mean of its words, and takes the region that matches it best.

cliora run comparison -p comparisons "" -p systems examples/own_grounder.py
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cliora import Box, Span
from cliora.chart import cell_spans
from cliora.models import Batch, Losses, Model
from cliora.systems import System


@dataclass(frozen=True, kw_only=True)
class BagConfig:
    vocabulary_size: int  # this and the next are filled in from the corpus
    feature_dim: int
    dim: int = 32


class BagOfWords(Model):
    config_type = BagConfig

    def __init__(self, config: BagConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocabulary_size, config.dim)
        self.regions = nn.Linear(config.feature_dim, config.dim)

    def scores(self, batch: Batch) -> Tensor:
        """[B captions, n, B images, M]: each word against each region of every image; −∞ on padding."""
        scores = torch.einsum("bnd,amd->bnam", self.words(batch.tokens), self.regions(batch.regions()))
        scores = scores / self.config.dim**0.5
        return scores if batch.mask is None else scores.masked_fill(~batch.mask, -torch.inf)

    def forward(self, batch: Batch) -> Losses:
        """Each caption must pick out its own image, by the mean of its words' best regions."""
        logits = self.scores(batch).amax(-1).mean(1)  # [B, B]
        loss = cross_entropy(logits, torch.arange(len(logits), device=logits.device))
        return Losses(loss, {"matching": loss})

    @torch.no_grad()
    def ground(self, batch: Batch) -> list[dict[Span, Box]]:
        assert batch.boxes is not None
        own = self.scores(batch).diagonal(dim1=0, dim2=2).permute(2, 0, 1)  # [B, n, M]
        return [
            {(i, j): tuple(boxes[scores[i:j].mean(0).argmax()].tolist()) for i, j in cell_spans(len(scores))}
            for scores, boxes in zip(own, batch.boxes, strict=True)
        ]


bag = System("bag_of_words", BagOfWords, label="Bag of words", reads=("regions",), fields={"epochs": 2, "rate": 1e-2})
