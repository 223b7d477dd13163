"""Scores for parses, from 0 to 100, and the results file. Nothing here knows of models."""

from importlib import import_module
from typing import Any

from cliora.evaluation.baselines import ceilings, largest_box, trivial_parses
from cliora.evaluation.intervals import paired_gain
from cliora.evaluation.metrics import evaluate, protocol
from cliora.evaluation.nesting import nesting_scores

__all__ = ["ceilings", "evaluate", "largest_box", "nesting_scores", "paired_gain", "protocol", "trivial_parses"]


def __getattr__(name: str) -> Any:
    """These names load pandas, which scoring does not need."""
    if name not in ("outcomes", "read_results", "summarise"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".analysis" if name == "outcomes" else ".results", __name__), name)
