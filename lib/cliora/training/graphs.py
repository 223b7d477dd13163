"""Replaying the chart's many small kernels as one CUDA graph. This code has not been run on a GPU."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cliora.chart import Cells
from cliora.chart.backends import disagreement
from cliora.models import Cliora
from cliora.progress import log

# Launches dominate in small charts only, and each graph keeps its own memory.
_MAX_CELLS, _MAX_GRAPHS, _SIGHTINGS = 1 << 14, 32, 3


class _Passes(nn.Module):
    """`Cliora.passes` as capturing needs it: a module that owns its weights, from tensors to tensors."""

    def __init__(self, model: Cliora) -> None:
        super().__init__()
        # All of them: a subclass's fusion may have weights of its own, which would otherwise never be trained.
        self.weights = nn.ParameterList(weight for weight in model.parameters() if weight.requires_grad)
        self.passes = model.passes

    def forward(self, leaves: Tensor, context: Tensor | None = None, mask: Tensor | None = None) -> tuple:
        cells = self.passes(leaves, context, mask)
        return cells.inside_vector, cells.inside_score, cells.outside_vector, cells.outside_score, *cells.split_scores


class GraphedPasses:
    """A stand-in for `Cliora.passes` in training, which captures a graph for each batch shape that recurs.

    If a capture fails, or its replay differs from the plain passes, that is logged and no graph is used again.
    """

    def __init__(self, model: Cliora) -> None:
        self.model, self.failed = model, False
        self.seen: Counter[tuple] = Counter()
        self.graphs: dict[tuple, Any] = {}

    def __call__(self, leaves: Tensor, context: Tensor | None, mask: Tensor | None) -> Cells:
        inputs = tuple(x for x in (leaves, context, mask) if x is not None)
        shapes = tuple(x.shape for x in inputs)
        batch, n, _ = leaves.shape
        self.seen[shapes] += 1
        worthwhile = n > 1 and batch * n * (n + 1) // 2 <= _MAX_CELLS and len(self.graphs) < _MAX_GRAPHS
        if self.seen[shapes] == _SIGHTINGS and worthwhile and not self.failed:
            try:
                self.graphs[shapes] = self._capture(inputs)
            except RuntimeError as error:
                log.warning("training goes on without CUDA graphs: %s", error)
                self.graphs, self.failed = {}, True
        if shapes not in self.graphs:
            return self.model.passes(leaves, context, mask)
        inside_vector, inside_score, outside_vector, outside_score, *splits = self.graphs[shapes](*inputs)
        return Cells(inside_vector, inside_score, splits, outside_vector, outside_score)

    def _capture(self, inputs: tuple[Tensor, ...]) -> Callable[..., tuple]:
        def copies(shift: int) -> tuple[Tensor, ...]:
            return tuple(x.detach().roll(shift, 1).requires_grad_(x.requires_grad) for x in inputs)

        def outcome(passes: Callable[..., tuple]) -> tuple[Tensor, Tensor]:
            own = copies(1)  # not the captured inputs
            with torch.random.fork_rng(devices):  # the same dropout for both
                outputs = torch.cat([x.flatten() for x in passes(*own)])
            varied = [x for x in (*own, *plain.weights) if x.requires_grad]
            loss = outputs @ torch.arange(len(outputs), device=outputs.device).sin().to(outputs.dtype)
            grads = torch.autograd.grad(loss, varied, materialize_grads=True)
            return outputs.detach(), torch.cat([grad.flatten() for grad in grads])

        plain, devices = _Passes(self.model), [inputs[0].device] * inputs[0].is_cuda
        with torch.random.fork_rng(devices):
            graph: Any = torch.cuda.make_graphed_callables(_Passes(self.model), copies(0), allow_unused_input=True)
        if not (error := disagreement(outcome(graph), outcome(plain))) < 0.05:
            raise RuntimeError(f"a replay differs from the plain passes by {error:.0%}")
        return graph
