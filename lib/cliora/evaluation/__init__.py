"""Scores for parses, from 0 to 100, and the results file. Nothing here knows of models."""

from importlib import import_module
from typing import Any

from cliora.evaluation.baselines import ceilings, largest_box, trivial_parses
from cliora.evaluation.intervals import paired_gain
from cliora.evaluation.metrics import evaluate, protocol

__all__ = ["ceilings", "evaluate", "largest_box", "nesting_scores", "paired_gain", "protocol", "trivial_parses"]


def __getattr__(name: str) -> Any:
    """These names load pandas, which scoring does not need."""
    if name in ("outcomes", "nesting_scores"):
        return getattr(import_module("cliora.analysis"), name)
    if name in ("read_results", "summarise"):
        return getattr(import_module("cliora.evaluation.results"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
