"""The label loss: each region must pick out the detector's name for it, among the names in the batch.

**This is supervision that the paper's model does not have**: the detector learned those names from labelled boxes.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cliora.models import Cliora, ForwardPass, ModelConfig, parameter

_MOST_NAMES = 384  # in a batch; the regions with rarer ones are passed over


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
        labels = state.batch.labels
        assert labels is not None
        # The batch's distinct names, in a fixed number of places, so that the device need not say how many there are.
        ids, words = labels.clamp_min(0), self.config.vocabulary_size  # <unk> is only ever a negative
        counts = keys.new_zeros(words).index_add(0, ids.flatten(), keys.new_ones(ids.numel()))
        counts, names = counts.topk(min(_MOST_NAMES, words, ids.numel()))  # [L]
        place = ids.new_full((words,), -1).scatter(0, names, torch.arange(len(names), device=ids.device))
        targets = torch.where(labels >= 0, place[ids], -1)  # [B, M]
        scores = keys @ self.word_queries(names).T + torch.where(counts > 0, 0, -torch.inf)  # [B, M, L]
        errors = F.cross_entropy(scores.flatten(0, 1), targets.flatten(), ignore_index=-1, reduction="none")
        return (errors.view_as(targets).sum(1) / (targets >= 0).sum(1).clamp_min(1)).mean()
