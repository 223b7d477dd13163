"""DIORA and CLIORA, which are one model with or without regions, and the systems that they are compared with."""

from cliora.models.base import Grounder, Losses, Model, Parser
from cliora.models.batch import Batch
from cliora.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from cliora.models.cliora import Cliora, Encoding, ForwardPass
from cliora.models.config import FORMULATIONS, Formulation, ModelConfig
from cliora.models.geometry import GeometricCliora
from cliora.models.released import import_released

__all__ = [
    "FORMULATIONS",
    "Batch",
    "Checkpoint",
    "Cliora",
    "Encoding",
    "Formulation",
    "ForwardPass",
    "GeometricCliora",
    "Grounder",
    "Losses",
    "Model",
    "ModelConfig",
    "Parser",
    "import_released",
    "load_checkpoint",
    "save_checkpoint",
]
