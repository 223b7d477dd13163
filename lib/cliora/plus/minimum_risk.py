"""The tree with the most expected spans, in the place of CKY's. It is the tree of least expected error."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from cliora.chart import best_trees, cell_spans
from cliora.models import Cliora, ForwardPass, ModelConfig, parameter
from cliora.structure import Tree


@dataclass(frozen=True, kw_only=True)
class RiskConfig(ModelConfig):
    minimum_risk: bool = parameter(
        True,
        "the tree with the most expected spans; otherwise CKY",
        decoding=True,
        helps=("trees", "minimum-risk decoding"),
    )
    right_edge: float = parameter(
        0.0,
        "a rule of English: a bonus for spans that end the caption",
        decoding=True,
        needs="minimum_risk",
        helps=("trees", "a right-edge bonus"),
    )


class MinimumRisk(Cliora):
    config_type = RiskConfig

    def expected_spans(self, state: ForwardPass) -> Tensor:
        """[B, C]: what each span adds to a tree's score."""
        n = state.words.shape[1]
        ends_caption = state.marginals.new_tensor([j == n for _, j in cell_spans(n)])
        return state.marginals + self.config.right_edge * ends_caption

    def decode_trees(self, state: ForwardPass) -> Sequence[Tree]:
        if not self.config.minimum_risk:
            return super().decode_trees(state)
        return best_trees(self.expected_spans(state), state.words.shape[1])
