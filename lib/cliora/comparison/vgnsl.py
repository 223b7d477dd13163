"""VG-NSL (Shi et al., 2019): a parser that joins neighbours, rewarded for constituents that match the image."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.models.base import Losses, Model, parameter
from cliora.models.batch import Batch
from cliora.models.losses import hinge
from cliora.structure import Parse, top_down, tree_from_merges


@dataclass(frozen=True, kw_only=True)
class VgnslConfig:
    """The defaults are the published sizes."""

    vocabulary_size: int
    feature_dim: int
    dim: int = parameter(512, "the size of a constituent's vector")
    hidden: int = parameter(128, "of the network that scores neighbours")
    margin: float = parameter(0.2, "of the hinge that matches constituents to images")
    head_initial: float = parameter(
        0.0, "how much an abstract right child lowers the reward; +HI has 20", helps=("trees", "a head-initial reward")
    )


class Merge(NamedTuple):
    position: Tensor  # [B], of the left item
    log_p: Tensor  # [B]
    vectors: Tensor  # [3, B, D], unit: the joined item, the left and the right


class Vgnsl(Model):
    kind, config_type = "vgnsl", VgnslConfig
    config: VgnslConfig

    def __init__(self, config: VgnslConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocabulary_size + 2, config.dim)  # the last two: start and end
        self.score = nn.Sequential(
            nn.Linear(2 * config.dim, config.hidden), nn.ReLU(), nn.Linear(config.hidden, 1, bias=False)
        )
        self.image = nn.Linear(config.feature_dim, config.dim)

    def merges(self, tokens: Tensor, *, sample: bool) -> Iterator[Merge]:
        """The n + 1 steps that reduce `tokens` [B, n], between a start and an end token, to one item."""
        start = tokens.new_full((len(tokens), 1), self.config.vocabulary_size)
        items = self.words(torch.cat([start, tokens, start + 1], 1))  # [B, n + 2, D]
        row = torch.arange(len(tokens), device=tokens.device)
        for pairs in range(items.shape[1] - 1, 0, -1):
            units = F.normalize(items, dim=-1)
            log_p = self.score(torch.cat([units[:, 1:], units[:, :-1]], -1))[..., 0].log_softmax(-1)
            j = torch.multinomial(log_p.exp(), 1)[:, 0] if sample else log_p.argmax(-1)
            left, right = items[row, j], items[row, j + 1]
            vectors = F.normalize(torch.stack([left + right, left, right]), dim=-1)
            yield Merge(j, log_p[row, j], vectors)
            place = torch.arange(pairs, device=tokens.device)
            items = items[row[:, None], place + (place > j[:, None])].index_put((row, j), vectors[0])

    def forward(self, batch: Batch) -> Losses:
        """REINFORCE for the tree and hinge losses for the vectors, summed over merges.

        The first is a surrogate whose value means nothing, so out of training only the second counts.
        """
        margin, is_negative = self.config.margin, batch.is_negative()
        _, log_p, vectors = map(torch.stack, zip(*self.merges(batch.tokens, sample=self.training), strict=True))
        images = F.normalize(self.image(batch.mean_features()), dim=-1)
        similarity = images @ vectors.transpose(-1, -2)  # [merges, 3, B images, B captions]
        errors = hinge(similarity, is_negative, margin)  # [merges, 3, B]
        matching = errors.sum((0, 1)).mean()
        if not self.training:
            return Losses(matching, {"matching": matching})
        concreteness = hinge(-similarity[:, 0].detach(), is_negative, -margin)  # by how much the own pair wins
        reward = concreteness / (1 + self.config.head_initial * errors[:, 2].detach())
        policy = -(reward * log_p).sum(0).mean()
        return Losses(matching + policy, {"matching": matching, "policy": policy})

    @torch.no_grad()
    def parse(self, batch: Batch) -> list[Parse]:
        """Greedy trees, with the start and end tokens taken out. No image is needed."""
        n = batch.tokens.shape[1]
        positions = torch.stack([merge.position for merge in self.merges(batch.tokens, sample=False)], 1)
        trees = ([(max(i - 1, 0), min(j - 1, n)) for i, j in tree_from_merges(steps)] for steps in positions.tolist())
        return [Parse(top_down((i, j) for i, j in tree if i < j)) for tree in trees]
