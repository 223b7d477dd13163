"""DIORA and CLIORA: one model, with or without regions."""

from cliora.models.batch import Batch
from cliora.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from cliora.models.cliora import Cliora, Encoding, Losses
from cliora.models.config import FORMULATIONS, Formulation, ModelConfig
from cliora.models.released import import_released

__all__ = [
    "FORMULATIONS",
    "Batch",
    "Checkpoint",
    "Cliora",
    "Encoding",
    "Formulation",
    "Losses",
    "ModelConfig",
    "import_released",
    "load_checkpoint",
    "save_checkpoint",
]
