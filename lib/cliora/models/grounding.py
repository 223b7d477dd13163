"""From trees and region scores to boxes (Eq. 7 and Eq. 8)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cliora.chart.layout import level_start
from cliora.structure import Box, Parse, Span


def region_prior(boxes: Tensor) -> Tensor:
    """[B, M]: log(area / rank) of `boxes` [B, M, 4], best first, with area as a share of the largest.

    The contrastive losses are as content with a dog's ear as with the dog. Captions mean whole, salient things.
    """
    area = (boxes[..., 2:] - boxes[..., :2]).prod(-1).clamp_min(1)
    rank = torch.arange(1, boxes.shape[1] + 1, device=boxes.device)
    return (area / area.amax(1, keepdim=True) / rank).log()


def ground(
    trees: Sequence[tuple[Span, ...]], word_scores: Tensor, cell_scores: Tensor | None, boxes: Tensor
) -> list[Parse]:
    """Give every node and every word of each tree a box.

    Args:
        word_scores: [B, n, M], −∞ on padded regions.
        cell_scores: [B, C, M] for Eq. 8; None for Eq. 7, where a node takes its best word's region.
        boxes: [B, M, 4].
    """
    word_scores, boxes = word_scores.cpu(), boxes.cpu()
    batch, n, _ = word_scores.shape
    caption = torch.arange(batch)[:, None]
    confidence, word_region = word_scores.max(-1)  # [B, n]
    start, end = torch.tensor(trees).unbind(-1)  # [B, 2n − 1]
    covered = (start[..., None] <= torch.arange(n)) & (torch.arange(n) < end[..., None])
    best_word = torch.where(covered, confidence[:, None], -torch.inf).argmax(-1)  # k* of Eq. 7
    node_scores = word_scores[caption, best_word]  # [B, 2n − 1, M]
    if cell_scores is not None:
        cells = torch.tensor([[level_start(n, j - i) + i for i, j in tree] for tree in trees])
        node_scores = node_scores + cell_scores.cpu()[caption, cells]
    node_boxes, word_boxes = boxes[caption, node_scores.argmax(-1)], boxes[caption, word_region]
    return [
        Parse(tree, _boxes(node_boxes[b]), _boxes(word_boxes[b]), tuple(confidence[b].tolist()))
        for b, tree in enumerate(trees)
    ]


def _boxes(rows: Tensor) -> tuple[Box, ...]:
    return tuple(map(tuple, rows.tolist()))
