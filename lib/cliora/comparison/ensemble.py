"""The average of several parsers' trees (Shayegh et al., 2024): the binary tree with the most votes for its spans."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch

from cliora.chart import best_trees
from cliora.chart.layout import level_start
from cliora.errors import InputError
from cliora.evaluation.metrics import f1_scores, span_counts
from cliora.structure import Parse, Span

if TYPE_CHECKING:
    from cliora.corpus import Caption

_MOST_MEMBERS = 7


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


def choose_members(captions: Sequence["Caption"], candidates: Mapping[str, Sequence[Parse]]) -> list[str]:
    """Add, one at a time, the candidate that raises corpus F1 most, and keep the best of those ensembles."""

    def f1(names: list[str]) -> float:
        parses = vote([candidates[name] for name in names])
        counts = [span_counts(*pair) for pair in zip(captions, parses, strict=True) if pair[0].tree is not None]
        return f1_scores(counts)["corpus_f1"]

    members, scores = list[str](), []
    for _ in range(min(_MOST_MEMBERS, len(candidates))):
        score, name = max((f1([*members, name]), name) for name in candidates if name not in members)
        members.append(name)
        scores.append(score)
    return members[: scores.index(max(scores)) + 1]
