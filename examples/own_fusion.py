"""Two ideas about the fusion: a weaker one, which is a value, and one without attention, which is a subclass.

cliora run ablations -p ablations "" -p systems examples/own_fusion.py -p seeds 0,1,2
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cliora.models import Cliora
from cliora.systems import SYSTEMS


class Averaged(Cliora):
    def fuse(self, vectors: Tensor, context: Tensor, mask: Tensor | None) -> Tensor:
        """Eq. 1 with every region weighted alike: `vectors` [B, c, D], `context` [B, M, D], `mask` [B, M]."""
        real = torch.ones_like(context[..., :1]) if mask is None else mask[..., None]
        mean = (context * real).sum(1, keepdim=True) / real.sum(1, keepdim=True)  # [B, 1, D]
        return normalize(vectors + self.config.formulation.gamma * mean, dim=-1)


averaged = SYSTEMS["cliora"].vary("averaged", model=Averaged)
weak = SYSTEMS["cliora"].vary("weak_fusion", gamma=0.1)
