"""Tables and figures. Those of a `Report` are drawn from results files alone."""

from cliora.figures.cases import case_study, choose_examples, parse_figure
from cliora.figures.comparing import gather, grounding_table, plot_grounding, plot_results, results_table
from cliora.figures.image_tree import linked_trees, portrait_patches
from cliora.figures.latex import Typeset
from cliora.figures.model_views import (
    chart_stepper,
    draw_chart,
    draw_layouts,
    draw_matches,
    draw_model,
    draw_scores,
    draw_step,
)
from cliora.figures.paper import Paper
from cliora.figures.pictures import draw_boxes, gallery
from cliora.figures.plots import (
    plot_ablations,
    plot_comparison,
    plot_constituents,
    plot_curves,
    plot_punctuation,
    plot_recall_by_label,
    plot_recall_by_length,
)
from cliora.figures.report import Report
from cliora.figures.style import save_figure, use_style
from cliora.figures.sweeps import plot_sweeps, sweep_table
from cliora.figures.table import Table
from cliora.figures.tables import decoding_table, mirror_table, paper_tables
from cliora.figures.teaching import beside_flickr, committed, portrait, portrait_proposals, show_source
from cliora.figures.trees import draw_tree, forest, save_tree
