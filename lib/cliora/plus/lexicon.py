"""Which words head a phrase and which mean several things, learned from where they point in the training pictures.

Nothing here reads a word's spelling or its position, so a reversed caption gets the same boxes. See docs/model.md.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.chart import cell_index, cell_spans, membership, node_spans
from cliora.models import Cliora, ForwardPass, ModelConfig, parameter
from cliora.models.batch import grounded_parses
from cliora.structure import Parse, Tree

_DECAY = 0.999  # a step, so that what the untrained model saw is forgotten
_OWN_PICTURE = 3.0  # as how many training pictures the one at hand counts
_APART = 0.3  # two boxes are two things if they share less than this much of the smaller
_LEAST_TAIL = 0.03  # of the probability may always lie beyond an edge
_OF_THE_LEXICON = {"images": True, "decoding": True, "needs": "lexicon"}


class Traits(NamedTuple):
    """What is known of some words."""

    focus: Tensor  # the geometric mean of the probability of a word's best region; heads have the most
    plurality: Tensor  # how much a word points at look-alikes that lie apart; the average word has 1


class Phrases(NamedTuple):
    """How each of the C spans of B captions is grounded."""

    traits: Traits  # [B, n], of the words
    heads: Tensor  # [B, C, n], each word's share in the span
    regions: Tensor  # [B, C, M], the probability of each region
    tails: Tensor  # [B, C], how much of it may lie beyond each edge of the span's box


class Lexicon(nn.Module):
    """Running sums over each word's occurrences. They are no weights: no gradient reaches them."""

    sums: Tensor  # [V, 3]: the two `observations`, and their number

    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(vocabulary_size, 3))

    @torch.no_grad()
    def update(self, tokens: Tensor, observed: Tensor) -> None:
        """Count what was `observed` [B, n, 2] of `tokens` [B, n]."""
        rows = F.pad(observed, (0, 1), value=1).to(self.sums)
        self.sums.mul_(_DECAY).index_put_((tokens,), rows, accumulate=True)

    def traits(self, tokens: Tensor, observed: Tensor | None = None) -> Traits:
        """Of `tokens` […]. What is `observed` […, 2] in the picture at hand decides for rare and unseen words."""
        sums, total = self.sums[tokens], self.sums.sum(0)
        if observed is not None:
            sums = sums + _OWN_PICTURE * F.pad(observed, (0, 1), value=1)
        log_focus, twins = (sums[..., :2] / sums[..., 2:]).unbind(-1)
        return Traits(log_focus.exp(), torch.where(total[1] > 0, twins * total[2] / total[1], 0))


@torch.no_grad()
def observations(state: ForwardPass) -> Tensor:
    """[B, n, 2]: how the words fall on their own image's regions.

    First the log-probability of a word's best region. Then the expected likeness of two regions drawn for the word,
    counted only if they lie apart: "dogs" is torn between two dogs, and "dog" at most between a dog and its head.
    """
    batch, p = state.batch, state.word_scores.softmax(-1)  # [B, n, M]
    assert batch.boxes is not None
    centred = F.normalize(batch.regions() - batch.mean_features()[:, None], dim=-1)
    twins = (centred @ centred.mT).relu() * _apart(batch.boxes)  # [B, M, M]
    return torch.stack([p.amax(-1).log(), (p @ twins * p).sum(-1)], -1)


def _apart(boxes: Tensor) -> Tensor:
    """[B, M, M], for `boxes` [B, M, 4]."""
    x1, y1, x2, y2 = boxes.permute(2, 0, 1).contiguous()[..., None]  # [B, M, 1]
    shared = (x2.minimum(x2.mT) - x1.maximum(x1.mT)).relu() * (y2.minimum(y2.mT) - y1.maximum(y1.mT)).relu()
    area = (x2 - x1) * (y2 - y1)
    return shared < _APART * area.minimum(area.mT)


def weigh_phrases(scores: Tensor, traits: Traits, *, sharpness: float, reach: float, exclusion: float) -> Phrases:
    """Ground every span, from its words' `scores` [B, n, M], which are −∞ on padding, and their `traits` [B, n].

    Args:
        sharpness: a word's share in a span is proportional to its focus to this power.
        reach: how fast the box widens with the span's plurality.
        exclusion: how much a region loses for being claimed by the words outside the span.
    """
    n, padding = scores.shape[1], scores[:, :1].isinf()
    inside = membership(torch.tensor(cell_spans(n), device=scores.device), n)  # [C, n]
    heads = torch.where(inside, sharpness * traits.focus.log()[:, None], -torch.inf).softmax(-1)
    claims = (~inside * traits.focus[:, None]) @ scores.softmax(-1)  # [B, C, M]
    logits = heads @ scores.masked_fill(padding, 0) - exclusion * claims
    plurality = (heads * traits.plurality[:, None]).sum(-1)
    tails = (0.5 * torch.exp(-reach * plurality**2)).clamp_min(_LEAST_TAIL)
    return Phrases(traits, heads, logits.masked_fill(padding, -torch.inf).softmax(-1), tails)


def quantile_boxes(regions: Tensor, tails: Tensor, boxes: Tensor) -> Tensor:
    """[B, C, 4]: each edge is a quantile of that edge of `boxes` [B, M, 4], under the probabilities `regions`.

    With `tails` [B, C] of a half it is the median box, which is the best region if that has most of the probability.
    With small ones it encloses every likely region.
    """
    edges = []
    for side, outermost_is_largest in enumerate((False, False, True, True)):
        values, order = boxes[..., side].sort(descending=outermost_is_largest)  # [B, M]
        beyond = regions.gather(2, order[:, None].expand_as(regions)).cumsum(-1)
        edges.append(values.gather(1, (beyond < tails[..., None]).sum(-1)))
    return torch.stack(edges, -1)


@dataclass(frozen=True, kw_only=True)
class LexiconConfig(ModelConfig):
    lexicon: bool = parameter(
        True,
        "learn which words are heads and which are plurals",
        images=True,
        helps=("boxes", "learned heads and plurals"),
    )
    head_sharpness: float = parameter(4.0, "a word's share is its focus to this power", **_OF_THE_LEXICON)
    plural_reach: float = parameter(1.0, "how fast a box widens with plurality", **_OF_THE_LEXICON)
    exclusion: float = parameter(1.0, "the cost of a region that other words claim", **_OF_THE_LEXICON)


class Lexical(Cliora):
    config_type = LexiconConfig

    def __init__(self, config: LexiconConfig, word_vectors: Tensor | None = None, words: Sequence[str] = ()) -> None:
        super().__init__(config, word_vectors, words)
        learns = config.lexicon and config.word_loss and self.to_query is not None
        self.lexicon = Lexicon(config.vocabulary_size) if learns else None

    def loss_terms(self, state: ForwardPass) -> dict[str, Tensor]:
        if self.lexicon is not None and self.training and state.batch.boxes is not None:
            self.lexicon.update(state.batch.tokens, observations(state))
        return super().loss_terms(state)

    def phrases(self, state: ForwardPass, scores: Tensor) -> Phrases | None:
        """Every span's head and regions, from the words' `scores`. None leaves the boxes to Eq. 7 and 8."""
        if self.lexicon is None or self.form.span_votes:
            return None
        config, traits = self.config, self.lexicon.traits(state.batch.tokens, observations(state))
        return weigh_phrases(
            scores, traits, sharpness=config.head_sharpness, reach=config.plural_reach, exclusion=config.exclusion
        )

    def node_scores(self, state: ForwardPass, trees: Sequence[Tree], scores: Tensor) -> Tensor:
        if (phrases := self.phrases(state, scores)) is None:
            return super().node_scores(state, trees, scores)
        return _at_nodes(phrases.regions, trees).log()

    def decode_boxes(self, state: ForwardPass, trees: Sequence[Tree]) -> list[Parse]:
        scores, n = self.grounding_scores(state), state.words.shape[1]
        if (phrases := self.phrases(state, scores)) is None or state.batch.boxes is None:
            return super().decode_boxes(state, trees)
        boxes = quantile_boxes(phrases.regions, phrases.tails, state.batch.boxes)  # [B, C, 4]
        parses = grounded_parses(trees, _at_nodes(boxes, trees), boxes[:, :n], scores)
        return [
            replace(parse, phrase_boxes=dict(zip(cell_spans(n), map(tuple, own), strict=True)))
            for parse, own in zip(parses, boxes.tolist(), strict=True)
        ]

    def add_words(self, known: Sequence[str], new: Sequence[str]) -> None:
        super().add_words(known, new)
        if self.lexicon is not None:
            self.lexicon.sums = F.pad(self.lexicon.sums, (0, 0, 0, len(new)))


def _at_nodes(values: Tensor, trees: Sequence[Tree]) -> Tensor:
    """[B, 2n − 1, …], from `values` [B, C, …]."""
    n = math.isqrt(2 * values.shape[1])  # since C = n(n + 1)/2
    return values.take_along_dim(cell_index(n, *node_spans(trees, values.device).unbind(-1))[..., None], 1)
