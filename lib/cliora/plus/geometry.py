"""CLIORA+ with a model of where things lie, so that the picture can decide between trees.

A word either refers to its best region, or may relate two others. A phrase's head is its first or its last word that
refers. Where two phrases join, the two words at the joint say where the second head's region should lie from the
first's, and the picture bears that out or not. Which words refer, which end is the head and what a word says of the
layout are all learned by telling a caption's picture from another's, summed over its trees. See docs/model.md.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.chart import layout
from cliora.errors import InputError
from cliora.models import Batch, ForwardPass, Losses
from cliora.plus.model import ClioraPlus, PlusConfig
from cliora.plus.prior import region_prior

DIRECTIONS, DISTANCES = 8, 6
BINS = DIRECTIONS * DISTANCES
_SHARPNESS = 3.0  # scales the scores when parsing, so that the best tree has nearly all the probability


def displacement_bins(boxes: Tensor, mask: Tensor | None) -> Tensor:
    """[B, M, M]: the polar bin in which the centre of each of `boxes` [B, M, 4] lies, as seen from each.

    A region with itself, and padding, get the spare bin `BINS`. The unit of distance is the proposals' extent.
    """
    real = torch.ones_like(boxes[..., 0], dtype=torch.bool) if mask is None else mask
    extent = (boxes * real[..., None]).amax((1, 2), keepdim=True).clamp_min(1)
    centres = (boxes[..., :2] + boxes[..., 2:]) / (2 * extent)
    dx, dy = (centres[:, None] - centres[:, :, None]).unbind(-1)
    direction = (dy.atan2(dx) * DIRECTIONS / math.tau).round().long() % DIRECTIONS
    distance = (dx.hypot(dy) * DISTANCES).long().clamp_max(DISTANCES - 1)
    distinct = real[:, None] & real[:, :, None] & ~torch.eye(boxes.shape[1], dtype=torch.bool, device=boxes.device)
    return torch.where(distinct, distance * DIRECTIONS + direction, BINS)


def head_probabilities(refers: Tensor, head_first: Tensor) -> Tensor:
    """[B, n + 1, n + 1, n]: at [b, i, j, k], the probability that word k is the head of span (i, j).

    `refers` [B, n] are the logits of each word's referring, and `head_first` that of the head's being the first such
    word and not the last. What is missing from a span's total is the probability that it has no head.
    """
    n = refers.shape[1]
    silent = F.pad(F.logsigmoid(-refers).cumsum(1), (1, 0))  # [B, n + 1], log P(no word before this edge refers)
    first = (silent[:, None, :-1] - silent[:, :, None]).clamp_max(0).exp()  # [B, i, k]
    last = (silent[:, :, None] - silent[:, None, 1:]).clamp_max(0).exp()  # [B, j, k]
    edges = torch.arange(n + 1, device=refers.device)
    covered = layout.membership(torch.cartesian_prod(edges, edges).view(n + 1, n + 1, 2), n)
    return (
        covered * refers.sigmoid()[:, None, None] * torch.lerp(last[:, None], first[:, :, None], head_first.sigmoid())
    )


def inside(span_scores: Tensor, joint_scores: Tensor) -> tuple[list[Tensor], Tensor]:
    """The inside algorithm over trees that sum `span_scores` [B, C] and, for (i, j) split at k, `joint_scores`
    [B, k, i, j]. Words count for nothing.

    Returns:
        Split scores as in `Cells`, whose softmax is each split's probability given its span, and log Z [B].
    """
    n, device = joint_scores.shape[1] - 1, joint_scores.device
    totals, splits = joint_scores.new_zeros(len(joint_scores), n), []  # of the cells so far
    for width in range(2, n + 1):
        left, right = (cells.to(device) for cells in layout.children(n, width))
        i = torch.arange(n - width + 1, device=device)[:, None]
        joints = joint_scores[:, i + torch.arange(1, width, device=device), i, i + width]
        splits.append(joints + totals[:, left] + totals[:, right])
        own = span_scores[:, layout.level_start(n, width) : layout.level_start(n, width + 1)]
        totals = torch.cat([totals, own + splits[-1].logsumexp(-1)], 1)
    return splits, totals[:, -1]


class Geometry(nn.Module):
    """The weights that the extension adds. At zero, as they start, no picture is evidence for any tree."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.refers = nn.Parameter(torch.zeros(words))  # logits
        self.layouts = nn.Parameter(torch.zeros(words, BINS))  # logits of the bins
        self.head_first = nn.Parameter(torch.zeros(()))  # a logit

    def expected(self, tokens: Tensor) -> Tensor:
        """[…, BINS]: where each of `tokens` […] expects the second thing. One that refers expects nothing."""
        return (self.layouts[tokens] * torch.sigmoid(-self.refers[tokens, None])).softmax(-1)

    def forward(self, tokens: Tensor, between: Tensor, chance: Tensor) -> Tensor:
        """[B, k, i, j]: the log of how much likelier than chance the layout is, if span (i, j) is split at k.

        Args:
            tokens: [B, n].
            between: [B, n, n], the bin of each word's region as seen from each word's; `BINS` for no evidence.
            chance: [B, BINS], the share of the picture's pairs of regions in each bin.
        """
        n = tokens.shape[1]
        tokens = tokens.where(tokens < len(self.refers), 0)  # a word that was added after training is <unk>
        expected = self.expected(tokens)
        ratios = F.pad(expected / (expected @ chance[..., None]).clamp_min(1e-9), (0, 0, 1, 1), value=1)
        gain = F.pad(ratios[:, :-1] * ratios[:, 1:] - 1, (0, 1))  # [B, k, BINS + 1], of the two words at each joint
        gain = gain.take_along_dim(between.flatten(1)[:, None], 2).unflatten(2, (n, n))  # [B, k, n, n]
        heads = head_probabilities(self.refers[tokens], self.head_first)
        return (1 + heads.transpose(1, 2) @ gain @ heads.mT).clamp_min(1e-6).log()


class GeometricCliora(ClioraPlus):
    """Starts from a trained CLIORA+, whose weights stay as they are, and trains only its `geometry`."""

    kind, decoding = "geometric_cliora", ()
    chart_weight = 1.5  # of a span's marginal: the chart's log-probabilities have no floor, and would always win
    evidence_weight = 2.0  # of the log-evidence when parsing; 1 in training
    layout_penalty = 0.05  # on the squared logits, which silences the words that say nothing of the layout

    def __init__(self, config: PlusConfig, word_vectors: Tensor | None = None, words: Sequence[str] = ()) -> None:
        super().__init__(config, word_vectors, words)
        if not (config.feature_dim and config.word_loss):
            raise InputError("the geometry needs a CLIORA that grounds its words: regions, and the word loss")
        self.requires_grad_(False)
        self.geometry = Geometry(config.vocabulary_size)

    def forward(self, batch: Batch) -> Losses:
        """Each caption's trees must fit its own picture better than the next caption's."""
        if batch.features is None or batch.boxes is None:
            raise InputError("the geometry's loss needs a batch with region features and boxes")
        with torch.no_grad():
            state = super().encode(batch, outside=False)
            prior = self.chart_weight * self.expected_spans(state)
            between, chance = map(torch.cat, zip(self._layout(state), self._layout(state, roll=1), strict=True))
            # Whether two words share a region tells the pictures apart too, but says nothing of where things lie.
            between = between.masked_fill((between == BINS).unflatten(0, (2, -1)).any(0).repeat(2, 1, 1), BINS)
        _, fit = inside(prior.repeat(2, 1), self.geometry(batch.tokens.repeat(2, 1), between, chance))
        own, other = fit.chunk(2)
        loss, size = F.softplus(other - own).mean(), self.geometry.layouts[batch.tokens].square().mean()
        return Losses(loss + self.layout_penalty * size, {"geometry": loss})

    def encode(self, batch: Batch, *, outside: bool = True) -> ForwardPass:
        """Given boxes, the split scores are those of the best tree under the chart and the picture."""
        state = super().encode(batch, outside=outside)
        if batch.features is None or batch.boxes is None:
            return state
        evidence = self.evidence_weight * self.geometry(batch.tokens, *self._layout(state))
        splits, _ = inside(_SHARPNESS * self.chart_weight * self.expected_spans(state), _SHARPNESS * evidence)
        return replace(state, cells=state.cells._replace(split_scores=splits))

    def _layout(self, state: ForwardPass, roll: int = 0) -> tuple[Tensor, Tensor]:
        """`between` and `chance` for `Geometry`, in the picture of the caption `roll` rows before each."""
        batch = state.batch
        assert batch.boxes is not None
        scores = state.queries.roll(-roll, 0) @ state.keys.mT  # [B, n, M], in the pictures' order
        scores = scores + self.config.region_prior * region_prior(batch.boxes)[:, None]
        regions, bins = batch.without_padding(scores).argmax(-1), displacement_bins(batch.boxes, batch.mask)
        between = bins.take_along_dim(regions[..., None], 1).take_along_dim(regions[:, None], 2)
        counts = scores.new_zeros(len(bins), BINS + 1, dtype=torch.long)
        counts = counts.scatter_add_(1, bins.flatten(1), torch.ones_like(bins).flatten(1))[:, :BINS]
        return between.roll(roll, 0), F.normalize(counts.to(self.geometry.layouts), 1, 1).roll(roll, 0)
