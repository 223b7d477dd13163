"""A softer word loss. Under the paper's maximum, a word that starts on a wrong region can stay there."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cliora.models import Cliora, ForwardPass, ModelConfig, parameter
from cliora.models.losses import best_region_scores, image_cross_entropy


@dataclass(frozen=True, kw_only=True)
class SoftWordsConfig(ModelConfig):
    scaled_word_score: bool = parameter(True, "word-to-region scores are divided by √D", images=True)
    soft_word_score: bool = parameter(True, "a word's score in an image is a soft maximum of regions", images=True)
    per_word_weight: float = parameter(1.0, "within the word loss, of a further softmax for each word", images=True)


class SoftWords(Cliora):
    config_type = SoftWordsConfig

    def region_keys(self, features: Tensor) -> Tensor:
        scaled = self.config.scaled_word_score and self.to_query is not None
        return super().region_keys(features) * (self.config.dim**-0.5 if scaled else 1)

    def word_loss(self, state: ForwardPass, queries: Tensor, keys: Tensor) -> Tensor:
        mask, is_negative = state.batch.mask, state.batch.is_negative()
        if self.config.soft_word_score:
            scores = (queries @ keys.flatten(0, 1).T).unflatten(-1, keys.shape[:2])  # [B, n, B, M]
            similarity = (scores if mask is None else scores.masked_fill(~mask, -torch.inf)).logsumexp(-1)
        else:
            similarity = best_region_scores(queries, keys, mask, self.chart.backend)  # [B, n, B]
        per_word = image_cross_entropy(similarity, is_negative)
        per_caption = image_cross_entropy(similarity.mean(1, keepdim=True), is_negative)
        # A caption's softmax lets one word answer for the others.
        loss = per_word if self.form.softmax_per_word else per_caption
        return loss + self.config.per_word_weight * per_word / similarity.shape[1]
