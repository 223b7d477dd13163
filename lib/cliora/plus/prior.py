"""A prior for large, highly ranked boxes.

The contrastive losses are as content with a dog's ear as with the dog. Captions mean whole, salient things.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cliora.models import Cliora, ForwardPass, ModelConfig, parameter

_HELPS = "boxes", "a prior for large boxes"


def region_prior(boxes: Tensor) -> Tensor:
    """[B, M]: log(area / rank) of `boxes` [B, M, 4], best first, with area as a share of the largest."""
    area = (boxes[..., 2:] - boxes[..., :2]).prod(-1).clamp_min(1)
    rank = torch.arange(1, boxes.shape[1] + 1, device=boxes.device)
    return (area / area.amax(1, keepdim=True) / rank).log()


def with_relative_prior(scores: Tensor, boxes: Tensor, mask: Tensor | None, weight: float) -> Tensor:
    """`scores` [B, n, M] plus `region_prior`, in units of each row's deviation over the regions in `mask` [B, M].

    So one `weight` is the same help to every model, whatever the scale of its scores.
    """
    real = scores if mask is None else scores.masked_fill(~mask[:, None], torch.nan)
    variance = (real - real.nanmean(-1, keepdim=True)).square().nanmean(-1, keepdim=True)
    return scores + weight * variance.sqrt().clamp_min(1e-6) * region_prior(boxes)[:, None]


@dataclass(frozen=True, kw_only=True)
class PriorConfig(ModelConfig):
    region_prior: float = parameter(
        0.8, "the weight of log(a box's area / its rank)", images=True, decoding=True, helps=_HELPS
    )
    relative_prior: float = parameter(
        0.0, "the same, in deviations of a word's scores", images=True, decoding=True, helps=_HELPS
    )


class BoxPrior(Cliora):
    config_type = PriorConfig

    def grounding_scores(self, state: ForwardPass) -> Tensor:
        scores, batch = super().grounding_scores(state), state.batch
        if batch.boxes is None:
            return scores
        scores = scores + self.config.region_prior * region_prior(batch.boxes)[:, None]
        return with_relative_prior(scores, batch.boxes, batch.mask, self.config.relative_prior)
