"""The inside-outside chart and its decoder. Tensors in, tensors out: nothing here knows of files."""

from cliora.chart.cky import cky
from cliora.chart.layout import cell_spans
from cliora.chart.marginals import span_marginals
from cliora.chart.passes import Cells, Chart

__all__ = ["Cells", "Chart", "cell_spans", "cky", "span_marginals"]
