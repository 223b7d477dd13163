"""A span loss that the model cannot cheat.

Nothing normalises the paper's q, so training drives it, and the loss, to zero. Marginals always sum to 2n − 1. And a
fused cell holds its own image's regions, so it matches that image whatever its words. A leaf does not.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cliora.chart import cell_spans, membership, unit
from cliora.models import Cliora, ForwardPass, ModelConfig, parameter


@dataclass(frozen=True, kw_only=True)
class SpansConfig(ModelConfig):
    span_marginals: bool = parameter(True, "q is the span's probability", images=True)
    word_spans: bool = parameter(True, "a span's vector is the sum of its leaves, and q is held fixed", images=True)


class WordSpans(Cliora):
    config_type = SpansConfig

    def span_vectors(self, state: ForwardPass) -> Tensor:
        if not self.config.word_spans:
            return super().span_vectors(state)
        leaves, n = self.leaf_vectors(state.words), state.words.shape[1]
        inside = membership(torch.tensor(cell_spans(n), device=leaves.device), n)  # [C, n]
        return unit(inside.to(leaves.dtype) @ leaves)

    def span_weights(self, state: ForwardPass) -> Tensor:
        q = state.marginals if self.config.span_marginals else super().span_weights(state)
        return q.detach() if self.config.word_spans else q  # or the trees would seek the spans easiest to match
