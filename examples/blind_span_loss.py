"""A control that asks what the span loss does when it has no picture to look at.

cliora run ablations -p formulation released -p ablations continued,slf -p systems examples/blind_span_loss.py

If every image scores alike, each hinge of Eq. 10 stays at its margin, and the loss is a multiple of the sum of q over
the spans that it covers. It still pulls on the chart's scores.
"""

from torch import Tensor

from cliora.models import Cliora, ForwardPass
from cliora.models.losses import span_loss, span_scores
from cliora.systems import SYSTEMS


class Blind(Cliora):
    def loss_terms(self, state: ForwardPass) -> dict[str, Tensor]:
        form, (batch, cells) = self.config.formulation, state.cells.inside_score.shape
        q = span_scores(state.cells, form)[:, : cells if form.all_spans else max(cells // 2, 1)]  # [B, c]
        alike = q.new_zeros(batch, q.shape[1], batch)
        return super().loss_terms(state) | {"span": span_loss(alike, q, state.batch.is_negative(), form)}


blind = SYSTEMS["continued"].vary("blind_span_loss", label="DIORA + span loss, no images", model=Blind)
