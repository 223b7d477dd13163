"""The label loss: each region must pick out the detector's name for it, among the names in the batch.

**This is supervision that the paper's model does not have**: the detector learned those names from labelled boxes.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from cliora.models import Cliora, ForwardPass, ModelConfig, parameter


@dataclass(frozen=True, kw_only=True)
class LabelsConfig(ModelConfig):
    label_weight: float = parameter(
        1.0,
        "of the loss that matches regions to the detector's names",
        images=True,
        needs="word_loss",
        helps=("boxes", "a loss on any names that a supervised detector gave the regions"),
    )

    def loss_weights(self) -> dict[str, float]:
        return super().loss_weights() | {"label": self.label_weight}


class Labelled(Cliora):
    config_type = LabelsConfig

    def loss_terms(self, state: ForwardPass) -> dict[str, Tensor]:
        terms = super().loss_terms(state)
        named = state.batch.labels is not None and self.to_query is not None
        if self.config.label_weight and named and "word" in terms:
            terms["label"] = self.label_loss(state, state.keys)
        return terms

    def label_loss(self, state: ForwardPass, keys: Tensor) -> Tensor:
        """Of the regions' `keys` [B, M, D], as the mean over images of the mean over their named regions."""
        assert state.batch.labels is not None
        named = state.batch.labels >= 0  # [B, M]
        names, labels = state.batch.labels.clamp_min(0).unique(return_inverse=True)  # <unk> is only ever a negative
        scores = keys @ self.word_queries(names).T  # [B, M, L]
        errors = F.cross_entropy(scores.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
        return ((errors * named).sum(1) / named.sum(1).clamp_min(1)).mean()
