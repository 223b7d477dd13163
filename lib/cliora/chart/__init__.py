"""The charts and their decoders. Tensors in, tensors out: nothing here knows of files."""

from cliora.chart.cky import best_trees, cky
from cliora.chart.layout import cell_spans
from cliora.chart.marginals import span_marginals
from cliora.chart.passes import Cells, Chart

__all__ = [
    "Cells",
    "Chart",
    "best_trees",
    "cell_spans",
    "cky",
    "span_marginals",
]
