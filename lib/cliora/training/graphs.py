"""Replaying the chart's many small kernels as one CUDA graph. This code has not been run on a GPU."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from cliora.chart import Cells
from cliora.models import Cliora

# Launches dominate in small charts only, and each graph keeps its own memory.
_MAX_CELLS, _MAX_GRAPHS, _SIGHTINGS = 1 << 14, 32, 3


class _Passes(nn.Module):
    """`Cliora.passes` as capturing needs it: a module that owns its weights, from tensors to tensors."""

    def __init__(self, model: Cliora) -> None:
        super().__init__()
        self.chart, self.passes = model.chart, model.passes

    def forward(self, leaves: Tensor, context: Tensor | None = None, mask: Tensor | None = None) -> tuple:
        cells = self.passes(leaves, context, mask)
        return (
            cells.inside_vector,
            cells.inside_score,
            cells.outside_vector,
            cells.outside_score,
            *cells.split_scores,
        )


class GraphedPasses:
    """A stand-in for `Cliora.passes` in training, which captures a graph for each batch shape that recurs."""

    def __init__(self, model: Cliora) -> None:
        self.model = model
        self.seen: Counter[tuple] = Counter()
        self.graphs: dict[tuple, Any] = {}

    def __call__(self, leaves: Tensor, context: Tensor | None, mask: Tensor | None) -> Cells:
        inputs = tuple(x for x in (leaves, context, mask) if x is not None)
        shapes = tuple(x.shape for x in inputs)
        batch, n, _ = leaves.shape
        self.seen[shapes] += 1
        worthwhile = n > 1 and batch * n * (n + 1) // 2 <= _MAX_CELLS and len(self.graphs) < _MAX_GRAPHS
        if self.seen[shapes] == _SIGHTINGS and worthwhile:
            samples = tuple(x.detach().clone().requires_grad_(x.requires_grad) for x in inputs)
            self.graphs[shapes] = torch.cuda.make_graphed_callables(_Passes(self.model), samples)
        if shapes not in self.graphs:
            return self.model.passes(leaves, context, mask)
        inside_vector, inside_score, outside_vector, outside_score, *splits = self.graphs[shapes](*inputs)
        return Cells(inside_vector, inside_score, splits, outside_vector, outside_score)
