"""Which words head a phrase and which mean several things, learned from where they point in the training pictures.

Nothing here reads a word's spelling or its position, so a reversed caption gets the same boxes. See docs/grounding.md.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.chart.layout import cell_spans, membership
from cliora.chart.products import exact
from cliora.models.batch import Batch

_DECAY = 0.999  # a step, so that what the untrained model saw is forgotten
_OWN_PICTURE = 3.0  # as how many training pictures the one at hand counts
_APART = 0.3  # two boxes are two things if they share less than this much of the smaller
_LEAST_TAIL = 0.03  # of the probability may always lie beyond an edge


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


@exact
@torch.no_grad()
def observations(queries: Tensor, keys: Tensor, batch: Batch) -> Tensor:
    """[B, n, 2]: how the words' `queries` [B, n, D] fall on their own image's `keys` [B, M, D].

    First the log-probability of a word's best region. Then the expected likeness of two regions drawn for the word,
    counted only if they lie apart: "dogs" is torn between two dogs, and "dog" at most between a dog and its head.
    """
    assert batch.boxes is not None
    p = batch.without_padding(queries @ keys.mT).softmax(-1)  # [B, n, M]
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
