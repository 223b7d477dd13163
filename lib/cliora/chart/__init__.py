"""The chart and its decoders, in plain PyTorch. Tensors in, tensors out: nothing here knows of files."""

from cliora.chart.cky import best_trees, cky, node_spans
from cliora.chart.layout import cell_index, cell_spans, membership
from cliora.chart.marginals import span_marginals
from cliora.chart.passes import Backend, Cells, Chart, Composition
from cliora.chart.table import unit
