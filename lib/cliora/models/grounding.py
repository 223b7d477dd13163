"""From trees and region scores to boxes (Eq. 7 and Eq. 8)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cliora.chart.layout import cell_spans, level_start, membership
from cliora.models.config import Formulation
from cliora.structure import Box, Parse, Span

_LONGEST_CHUNK = 4  # words; most base noun phrases are no longer


def region_prior(boxes: Tensor) -> Tensor:
    """[B, M]: log(area / rank) of `boxes` [B, M, 4], best first, with area as a share of the largest.

    The contrastive losses are as content with a dog's ear as with the dog. Captions mean whole, salient things.
    """
    area = (boxes[..., 2:] - boxes[..., :2]).prod(-1).clamp_min(1)
    rank = torch.arange(1, boxes.shape[1] + 1, device=boxes.device)
    return (area / area.amax(1, keepdim=True) / rank).log()


def with_relative_prior(scores: Tensor, boxes: Tensor, mask: Tensor | None, weight: float) -> Tensor:
    """`scores` [B, n, M] plus `region_prior`, in units of each row's deviation over the regions in `mask` [B, M].

    So one `weight` is the same help to every model, whatever the scale of its scores.
    """
    real = torch.ones_like(scores) if mask is None else mask[:, None].expand_as(scores).to(scores.dtype)
    share = real / real.sum(-1, keepdim=True)
    variance = (share * (scores - (share * scores).sum(-1, keepdim=True)) ** 2).sum(-1, keepdim=True)
    return scores + weight * variance.sqrt().clamp_min(1e-6) * region_prior(boxes)[:, None]


def plurals(words: Sequence[str]) -> Tensor:
    """[V]: which of a vocabulary's words are spelt like the English plural of another."""
    known = set(words)

    def is_plural(word: str) -> bool:
        if word in ("people", "children") or word.endswith("men"):
            return True
        singulars = (word[:-1], word.removesuffix("es"), word.replace("ies", "y"))
        return word.endswith("s") and not word.endswith("ss") and any(s in known for s in singulars if s != word)

    return torch.tensor([is_plural(word) for word in words])


def choose_boxes(scores: Tensor, boxes: Tensor, plural: Tensor, count: int) -> Tensor:
    """[B, n, 4]: the best of `boxes` [B, M, 4] by `scores` [B, n, M]; where `plural`, the union of `count`."""
    ranked, regions = (x[..., :count] for x in scores.sort(descending=True, stable=True))
    regions = torch.where(plural[..., None] & (ranked > -torch.inf), regions, regions[..., :1])
    chosen = boxes[torch.arange(len(boxes))[:, None, None], regions]  # [B, n, count, 4]
    return torch.cat([chosen[..., :2].amin(2), chosen[..., 2:].amax(2)], -1)


def head_of(span: Span, tree: tuple[Span, ...]) -> int:
    """The word that stands for a node: its last, except that a long node of two phrases follows the first."""
    i, j = span
    if j - i > _LONGEST_CHUNK:
        _, k = tree[tree.index(span) + 1]  # the left child
        if k - i > 1 and j - k > 1:
            return head_of((i, k), tree)
    return j - 1


def ground(
    trees: Sequence[tuple[Span, ...]],
    word_scores: Tensor,
    cell_scores: Tensor | None,
    boxes: Tensor,
    plural: Tensor,
    form: Formulation,
) -> list[Parse]:
    """Give every node and every word of each tree a box.

    Args:
        word_scores: [B, n, M], −∞ on padded regions.
        cell_scores: [B, C, M], which `span_votes` adds to a node's word's scores (Eq. 8).
        boxes: [B, M, 4].
        plural: [B, n].
    """
    word_scores, boxes, plural = word_scores.cpu(), boxes.cpu(), plural.cpu()
    batch, n, _ = word_scores.shape
    caption, confidence, nodes = torch.arange(batch)[:, None], word_scores.amax(-1), torch.tensor(trees)
    if form.head_word:
        heads = torch.tensor([[head_of(span, tree) for span in tree] for tree in trees])
    else:
        heads = torch.where(membership(nodes, n), confidence[:, None], -torch.inf).argmax(-1)  # k* of Eq. 7
    node_scores = word_scores[caption, heads]  # [B, 2n − 1, M]
    if form.span_votes and cell_scores is not None:
        start, end = nodes.unbind(-1)
        node_scores = node_scores + cell_scores.cpu()[caption, level_start(n, end - start) + start]
    node_boxes = choose_boxes(node_scores, boxes, plural[caption, heads], form.plural_boxes)
    parses = []
    for b, own in enumerate(map(_boxes, choose_boxes(word_scores, boxes, plural, form.plural_boxes))):
        phrases = {(i, j): own[j - 1] for i, j in cell_spans(n)} if form.head_word else None
        parses.append(Parse(trees[b], _boxes(node_boxes[b]), own, tuple(confidence[b].tolist()), phrases))
    return parses


def parses_with_boxes(trees: Sequence[tuple[Span, ...]], span_boxes: Tensor, word_scores: Tensor) -> list[Parse]:
    """The parses, given a box for every cell, `span_boxes` [B, C, 4], and `word_scores` [B, n, M]."""
    n, parses = word_scores.shape[1], []
    for tree, own, confidence in zip(trees, map(_boxes, span_boxes.cpu()), word_scores.amax(-1).tolist(), strict=True):
        phrases = dict(zip(cell_spans(n), own, strict=True))
        parses.append(Parse(tree, tuple(phrases[span] for span in tree), own[:n], tuple(confidence), phrases))
    return parses


def _boxes(rows: Tensor) -> tuple[Box, ...]:
    return tuple(map(tuple, rows.tolist()))
