"""What a model is given, which is captions of one length and their images' regions, and what CLIORA makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from cliora.chart import Cells, span_marginals, unit
from cliora.errors import InputError
from cliora.structure import Parse, Tree


@dataclass(frozen=True)
class Batch:
    """B captions of n words each. It has no place for a reference tree or a reference box."""

    tokens: Tensor  # [B, n] word ids
    negatives: Tensor | None = None  # [N] word ids that reconstruction ranks against; for losses only
    features: Tensor | None = None  # [B, M, F]
    boxes: Tensor | None = None  # [B, M, 4] the regions' x1, y1, x2, y2 in the annotation's pixels; best first
    mask: Tensor | None = None  # [B, M], False on padding; None if nothing is padded
    images: Tensor | None = None  # [B] ids; captions with equal ids are not each other's negatives
    labels: Tensor | None = None  # [B, M] the word id of the detector's name for each region; −1 for none
    sentences: Tensor | None = None  # [B, E] a pretrained encoder's vector of each caption
    phrases: Tensor | None = None  # [B, P, 2] reference phrases, padded with (0, 0); given to MAF alone
    contextual: Tensor | None = None  # [B, n, K] what the model's `contextual_vectors` gave each word
    groups: int = 1  # equal runs of captions. As on the authors' GPUs, a caption meets only its own group's images
    as_tested: bool = False  # see `ForwardPass.word_sides`

    def to(self, device: torch.device | str) -> Self:
        return replace(self, **{name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)})  # type: ignore[arg-type]

    def is_negative(self) -> Tensor:
        """[B, B]: True where an image may serve as a negative for a caption: it is in its group, and not its own."""
        rows = torch.arange(len(self.tokens), device=self.tokens.device)
        images, group = rows if self.images is None else self.images, rows * self.groups // len(rows)
        return (images[:, None] != images) & (group[:, None] == group)

    def for_losses(self, config: Any) -> Self:
        """This batch, if it has what the losses of a DIORA or CLIORA of this `config` need."""
        if self.negatives is None:
            raise InputError("the losses need a batch with negatives")
        if config.feature_dim and self.features is None:
            raise InputError("CLIORA's losses need a batch with region features")
        return self

    def regions(self) -> Tensor:
        """The `features`, for a model that cannot do without them."""
        if self.features is None:
            raise InputError("this model needs a batch with region features")
        return self.features

    def mean_features(self) -> Tensor:
        """[B, F]: one vector for each whole image."""
        features = self.regions()
        real = torch.ones_like(features[..., :1]) if self.mask is None else self.mask[..., None]
        return (features * real).sum(1) / real.sum(1)

    def without_padding(self, scores: Tensor) -> Tensor:
        """`scores` [B, …, M], with −∞ on padded regions."""
        return scores if self.mask is None else scores.masked_fill(~self.mask[:, None], -torch.inf)

    def best_boxes(self, scores: Tensor) -> Tensor:
        """[B, K, 4]: the box of the best region by each row of `scores` [B, K, M]."""
        assert self.boxes is not None
        return self.boxes.take_along_dim(scores.argmax(-1, keepdim=True), 1)


@dataclass(frozen=True)
class ForwardPass:
    """What `Cliora.encode` computes, and every loss and decoder reads. What a model or a batch lacks is None."""

    batch: Batch
    words: Tensor  # [B, n, E]
    cells: Cells
    context: Tensor | Any  # [B, M, D], what the fusions see
    mask: Tensor | None  # [B, M], False on the padding of `context`
    queries: Tensor | Any = None  # [B, n, D], the words and
    keys: Tensor | Any = None  # [B, M, D], the regions, as the word loss compares them

    @cached_property
    def marginals(self) -> Tensor:
        """[B, C]: the probability that each span is a node of the tree."""
        splits = self.cells.split_scores
        return span_marginals(splits) if splits else torch.ones_like(self.cells.inside_score)

    @cached_property
    def word_scores(self) -> Tensor:
        """[B, n, M]: the logits of each word's region in its own image, −∞ on padding."""
        return self.batch.without_padding(self.queries @ self.keys.mT)

    def word_sides(self, with_leaves: bool) -> tuple[Tensor, Tensor]:
        """The words and regions of the word loss. The authors validate it on the scores that they ground by.

        So in a batch `as_tested`, words have unit length, and `with_leaves` their leaves' scores are added (Eq. 7).
        """
        if not self.batch.as_tested:
            return self.queries, self.keys
        if not with_leaves:
            return unit(self.queries), self.keys
        leaves = (self.cells.inside_vector + self.cells.outside_vector)[:, : self.words.shape[1]]
        return torch.cat([unit(self.queries), leaves], -1), torch.cat([self.keys, self.context], -1)


def grounded_parses(trees: Sequence[Tree], node_boxes: Tensor, word_boxes: Tensor, word_scores: Tensor) -> list[Parse]:
    """From the boxes of the nodes [B, 2n − 1, 4] and of the words [B, n, 4], and the words' scores [B, n, M]."""
    rows = zip(trees, *(x.tolist() for x in (node_boxes, word_boxes, word_scores.amax(-1))), strict=True)
    return [
        Parse(tree, tuple(map(tuple, nodes)), tuple(map(tuple, words)), tuple(scores))
        for tree, nodes, words, scores in rows
    ]
