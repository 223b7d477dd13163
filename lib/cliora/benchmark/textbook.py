"""The chart as the paper states it (Eq. 2 to 5): the yardstick for every speed-up.

Each split goes through the whole composition and the whole bilinear form. The cells of one width are one batch.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from cliora.chart import Cells, Chart, layout, unit


class TextbookChart(Chart):
    def mix(self, a: Tensor, b: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors and scores of c cells, and of their splits, from operands [B, c, K, D] and their `scores`."""
        composed = self.layer2(self.layer1(torch.cat([a, b], -1)).relu()).relu()
        scores = (a @ self.bilinear * b).sum(-1) + scores
        weights = scores.softmax(-1)
        return unit((weights[..., None] * composed).sum(2)), (weights * scores).sum(-1), scores

    def forward(
        self, leaves: Tensor, fuse: Callable[..., Tensor] | None = None, *seen: Tensor | None, outside: bool = True
    ) -> Cells:
        batch, n, _ = leaves.shape
        h, s, splits = fuse(leaves, *seen) if fuse else leaves, leaves.new_zeros(batch, n), []
        for width in range(2, n + 1):
            left, right = layout.children(n, width, leaves.device)
            vectors, scores, of_splits = self.mix(h[:, left], h[:, right], s[:, left] + s[:, right])
            h, s = torch.cat([h, fuse(vectors, *seen) if fuse else vectors], 1), torch.cat([s, scores], 1)
            splits.append(of_splits)
        o, t = unit(self.root).expand(batch, 1, -1), leaves.new_zeros(batch, 1)  # of the widths done so far
        for width in range(n - 1, 0, -1):
            sibling, parent = (cells.to(leaves.device) for cells in layout.contexts(n, width))
            parent = parent - layout.level_start(n, width + 1)
            vectors, scores, _ = self.mix(h[:, sibling], o[:, parent], s[:, sibling] + t[:, parent])
            o, t = torch.cat([vectors, o], 1), torch.cat([scores, t], 1)
        return Cells(h, s, splits, o, t)
