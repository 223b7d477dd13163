"""Grounders without a tree: MAF (Wang et al., 2020), and MAF*, which the CLIORA paper derives from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn

from cliora.chart.layout import cell_spans, membership
from cliora.errors import InputError
from cliora.models.base import Losses, Model, ZeroLayer, parameter, word_table
from cliora.models.batch import Batch
from cliora.models.losses import best_region_scores, image_cross_entropy
from cliora.plus.prior import with_relative_prior
from cliora.plus.rules import choose_boxes, plurals
from cliora.structure import Box, Span


@dataclass(frozen=True, kw_only=True)
class MafConfig:
    vocabulary_size: int
    word_dim: int
    feature_dim: int
    dim: int = parameter(400, "of the space in which words meet regions")  # MAF* only; MAF works in the words' own
    train_words: bool = False  # MAF* only; MAF always trains them
    # The scores are plain dot products, so the inputs' sizes set the pace, and weigh MAF's labels against its features.
    word_length: float = parameter(0.0, "the first length of a word's vector; GloVe's is about 6. At 0, it is √E")
    feature_scale: float = parameter(1.0, "multiplies the regions' features")
    # Not in the papers: the help that `plus.Decoders` has under the same names.
    relative_prior: float = field(default=0.0, metadata={"helps": ("boxes", "a prior for large boxes")})
    head_word: bool = field(default=False, metadata={"helps": ("boxes", "the last word as head")})
    plural_boxes: int = field(default=1, metadata={"helps": ("boxes", "unions for plurals"), "off": 1})


class _WordMatcher(Model):
    config_type, decoding = MafConfig, ("relative_prior", "head_word", "plural_boxes")
    config: MafConfig
    plural: Tensor

    def __init__(self, config: MafConfig, word_vectors: Tensor | None = None) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("plural", torch.zeros(config.vocabulary_size, dtype=torch.bool), persistent=False)

    @classmethod
    def build(cls, config: MafConfig, word_vectors: Tensor | None, words: Sequence[str]) -> Self:
        model = cls(config, word_vectors)
        model.plural[: len(words)] = plurals(words)
        return model

    def _choose(self, scores: Tensor, batch: Batch) -> list[dict[Span, Box]]:
        """The best box for each cell's `scores` [B, C, M]. Ties go to the largest."""
        if batch.boxes is None:
            raise InputError("grounding needs a batch with boxes")
        config, spans = self.config, cell_spans(batch.tokens.shape[1])
        last = [j - 1 for _, j in spans]
        scores = scores[:, last] if config.head_word else scores
        if config.relative_prior:
            scores = with_relative_prior(scores, batch.boxes, batch.mask, config.relative_prior)
        order = (batch.boxes[..., 2:] - batch.boxes[..., :2]).prod(-1).argsort(dim=1, descending=True, stable=True)
        scores = batch.without_padding(scores).take_along_dim(order[:, None], 2)
        boxes = batch.boxes.take_along_dim(order[..., None], 1)
        chosen = choose_boxes(scores, boxes, self.plural[batch.tokens[:, last]], config.plural_boxes)
        return [dict(zip(spans, map(tuple, own), strict=True)) for own in chosen.tolist()]


class MafStar(_WordMatcher):
    """CLIORA's word loss alone. It sees neither phrase boundaries nor detector labels."""

    kind = "maf_star"

    def __init__(self, config: MafConfig, word_vectors: Tensor | None = None) -> None:
        super().__init__(config)
        self.words = word_table(config, word_vectors, train=config.train_words)
        self.to_query = nn.Linear(config.word_dim, config.dim, bias=False)
        nn.init.normal_(self.to_query.weight)
        self.to_key = ZeroLayer(config.feature_dim, config.dim, config.feature_scale)

    def forward(self, batch: Batch) -> Losses:
        best = best_region_scores(self.to_query(self.words(batch.tokens)), self.to_key(batch.regions()), batch.mask)
        loss = image_cross_entropy(best.mean(1, keepdim=True), batch.is_negative())
        return Losses(loss, {"word": loss})

    @torch.no_grad()
    def ground(self, batch: Batch) -> list[dict[Span, Box]]:
        """A phrase takes the region of its highest score over all its words."""
        scores = self.to_query(self.words(batch.tokens)) @ self.to_key(batch.regions()).transpose(1, 2)  # [B, n, M]
        widths = range(1, scores.shape[1] + 1)
        return self._choose(torch.cat([scores.unfold(1, width, 1).amax(-1) for width in widths], 1), batch)


class Maf(_WordMatcher):
    """MAF as released. **It trains on reference phrase boundaries**, and reads the detector's labels."""

    kind, supervision = "maf", (("boxes", "any names that a supervised detector gave the regions"),)

    @classmethod
    def unused(cls, *, regions: bool) -> tuple[str, ...]:
        return ("dim", "train_words") if cls is Maf else ()

    def __init__(self, config: MafConfig, word_vectors: Tensor | None = None) -> None:
        super().__init__(config)
        dim = config.word_dim
        self.words = word_table(config, word_vectors, train=True)
        self.to_key = ZeroLayer(config.feature_dim, dim, config.feature_scale)  # W_f
        self.to_phrase = nn.Linear(dim, dim, bias=False)  # W_p
        nn.init.eye_(self.to_phrase.weight)

    def forward(self, batch: Batch) -> Losses:
        if batch.phrases is None:
            raise InputError("MAF trains on given phrases, so its batches need their boundaries")
        phrases, regions = self._encode(batch, batch.phrases)
        real = batch.phrases[..., 1:] > 0  # [B, P, 1]
        best = best_region_scores(phrases, regions, batch.mask) * real  # [B, P, B]
        similarity = best.sum(1, keepdim=True) / real.sum(1, keepdim=True).clamp_min(1)
        loss = image_cross_entropy(similarity, batch.is_negative())
        return Losses(loss, {"phrase": loss})

    @torch.no_grad()
    def ground(self, batch: Batch) -> list[dict[Span, Box]]:
        spans = torch.tensor([cell_spans(batch.tokens.shape[1])], device=batch.tokens.device)
        phrases, regions = self._encode(batch, spans)
        return self._choose(phrases @ regions.transpose(1, 2), batch)

    def _encode(self, batch: Batch, spans: Tensor) -> tuple[Tensor, Tensor]:
        """Phrases [B, P, E], as their words weighted by how well each finds a region, and regions [B, M, E]."""
        words, regions = self.words(batch.tokens), self.to_key(batch.regions())
        if batch.labels is not None:
            regions = regions + self.words(batch.labels.clamp_min(0)) * (batch.labels >= 0)[..., None]
        logits = batch.without_padding(words @ regions.transpose(1, 2) / words.shape[2] ** 0.5)
        attention = logits.softmax(-1).amax(-1)[:, None].exp() * membership(spans, words.shape[1])  # [B, P, n]
        return attention / attention.sum(-1, keepdim=True).clamp_min(1e-8) @ self.to_phrase(words), regions
