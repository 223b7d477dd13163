"""The average of several parsers' trees (Shayegh et al., 2024): the binary tree with the most votes for its spans."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from cliora.chart import best_trees
from cliora.chart.layout import level_start
from cliora.errors import InputError
from cliora.structure import Parse, Span


def vote(members: Sequence[Sequence[Parse]]) -> list[Parse]:
    """One tree a caption, from each member's parses of the same captions. Ties branch to the right."""
    by_length = defaultdict(list)
    for index, parses in enumerate(zip(*members, strict=True)):
        if len({len(parse.spans) for parse in parses}) > 1:
            raise InputError(f"the members' trees of caption {index + 1} are not equally long")
        by_length[parses[0].spans[0][1]].append(index)
    voted: dict[int, tuple[Span, ...]] = {}
    for n, indices in by_length.items():
        spans = torch.tensor([[span for member in members for span in member[index].spans] for index in indices])
        cells = level_start(n, spans[..., 1] - spans[..., 0]) + spans[..., 0]
        votes = torch.zeros(len(indices), n * (n + 1) // 2).scatter_add_(1, cells, torch.ones(cells.shape))
        voted.update(zip(indices, best_trees(votes, n), strict=True))
    return [Parse(voted[index]) for index in range(len(voted))]
