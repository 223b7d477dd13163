"""The paper's model, which is DIORA without regions and CLIORA with them, and what every model has in common."""

from importlib import import_module
from typing import Any

from cliora.models.base import Grounder, Losses, Model, Parser, parameter
from cliora.models.batch import Batch, ForwardPass
from cliora.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from cliora.models.cliora import Cliora
from cliora.models.config import FORMULATIONS, Formulation, ModelConfig


def __getattr__(name: str) -> Any:
    """`import_released` reads the authors' files, as part of applying a model."""
    if name != "import_released":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("cliora.apply.released").import_released
