"""Tables and figures. Those of a `Report` are drawn from results files alone."""

from cliora.figures.breakdown import grounding_table, plot_grounding
from cliora.figures.cases import case_study, parse_figure
from cliora.figures.chart_view import chart_stepper, draw_chart, draw_step
from cliora.figures.latex import Typeset
from cliora.figures.paper import Paper
from cliora.figures.part_tables import part_tables
from cliora.figures.part_views import draw_object, draw_parts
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
from cliora.figures.table import Table
from cliora.figures.tables import paper_tables
from cliora.figures.tree_files import forest, save_tree
from cliora.figures.trees import draw_tree

__all__ = [
    "Paper",
    "Report",
    "Table",
    "Typeset",
    "case_study",
    "chart_stepper",
    "draw_boxes",
    "draw_chart",
    "draw_object",
    "draw_parts",
    "draw_step",
    "draw_tree",
    "forest",
    "gallery",
    "grounding_table",
    "paper_tables",
    "parse_figure",
    "part_tables",
    "plot_ablations",
    "plot_comparison",
    "plot_constituents",
    "plot_curves",
    "plot_grounding",
    "plot_punctuation",
    "plot_recall_by_label",
    "plot_recall_by_length",
    "save_figure",
    "save_tree",
    "use_style",
]
