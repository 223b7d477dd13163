"""One more loss, with a weight of its own: each cell should be sure of its split.

cliora run ablations -p ablations "" -p systems examples/own_loss.py -p seeds 0,1,2
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cliora.models import Cliora, ForwardPass, ModelConfig
from cliora.systems import SYSTEMS


@dataclass(frozen=True, kw_only=True)
class DecisiveConfig(ModelConfig):
    entropy_weight: float = 0.1


class Decisive(Cliora):
    config_type = DecisiveConfig
    config: DecisiveConfig

    def loss_terms(self, state: ForwardPass) -> dict[str, Tensor]:
        terms = super().loss_terms(state)
        # For each width, [B, cells, splits]. A caption of one word has none.
        log_p = [scores.log_softmax(-1) for scores in state.cells.split_scores]
        entropies = [-(own.exp() * own).sum(-1) for own in log_p] or [state.words.new_zeros(1, 1)]
        return terms | {"entropy": self.config.entropy_weight * torch.cat(entropies, 1).mean()}


decisive = [SYSTEMS["cliora"].vary(f"decisive_{weight}", model=Decisive, entropy_weight=weight) for weight in (0.1, 1)]
