"""Scores for parses, from 0 to 100, and the results file. Nothing here knows of models."""

from typing import TYPE_CHECKING

from cliora.aliases import lazy_names
from cliora.evaluation.baselines import ceilings, largest_box, trivial_parses
from cliora.evaluation.intervals import paired_gain
from cliora.evaluation.metrics import evaluate, protocol
from cliora.evaluation.nesting import nesting_scores

if TYPE_CHECKING:  # these load pandas, which scoring does not need
    from cliora.evaluation.analysis import outcomes
    from cliora.evaluation.results import read_results, summarise

__all__ = [
    "ceilings",
    "evaluate",
    "largest_box",
    "nesting_scores",
    "outcomes",
    "paired_gain",
    "protocol",
    "read_results",
    "summarise",
    "trivial_parses",
]
__getattr__ = lazy_names(__name__)
