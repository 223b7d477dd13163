"""A loss on boxes and span probabilities: a phrase's box should lie inside its parent's.

cliora run ablations -p ablations "" -p systems examples/nested_boxes.py

Neither the tree nor the boxes are chosen in training, so the loss is an expectation over both, and both learn from it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cliora.chart import layout
from cliora.models import Cliora, ForwardPass, ModelConfig
from cliora.systems import SYSTEMS


def share_outside(boxes: Tensor) -> Tensor:
    """[B, M, M]: at [b, m, k], how much of box m lies outside box k, for `boxes` [B, M, 4]."""
    inner, outer = boxes[:, :, None], boxes[:, None]
    shared = (inner[..., 2:].minimum(outer[..., 2:]) - inner[..., :2].maximum(outer[..., :2])).relu().prod(-1)
    return 1 - shared / (inner[..., 2:] - inner[..., :2]).prod(-1).clamp_min(1e-6)


@dataclass(frozen=True, kw_only=True)
class NestedConfig(ModelConfig):
    nesting_weight: float = 0.5

    def loss_weights(self) -> dict[str, float]:
        return super().loss_weights() | {"nesting": self.nesting_weight}


class Nested(Cliora):
    config_type = NestedConfig

    def loss_terms(self, state: ForwardPass) -> dict[str, Tensor]:
        return super().loss_terms(state) | {"nesting": self.nesting_loss(state)}

    def nesting_loss(self, state: ForwardPass) -> Tensor:
        """The expected share of a child's box that lies outside its parent's, as a mean over a tree's 2n − 2 edges."""
        assert state.batch.boxes is not None
        words, n = state.word_scores, state.words.shape[1]  # [B, n, M]
        # Eq. 7, made soft: a span scores a region as the best of its words does.
        regions = torch.cat([words.unfold(1, width, 1).amax(-1) for width in range(1, n + 1)], 1).softmax(-1)
        outside = regions @ share_outside(state.batch.boxes).to(regions) @ regions.mT  # [B, C children, C parents]
        total = words.new_zeros(len(words))
        for width, scores in enumerate(state.cells.split_scores, 2):
            parents = layout.level_start(n, width) + torch.arange(n - width + 1, device=words.device)[:, None]
            left, right = layout.children(n, width, words.device)  # [c, w − 1]
            in_tree = state.marginals[:, parents] * scores.softmax(-1)  # the probability of each split, [B, c, w − 1]
            total = total + (in_tree * (outside[:, left, parents] + outside[:, right, parents])).sum((1, 2))
        return total.mean() / max(2 * n - 2, 1)


nested = SYSTEMS["cliora"].vary("nested_boxes", model=Nested)
