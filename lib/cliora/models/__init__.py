"""The paper's model, which is DIORA without regions and CLIORA with them, and what every model has in common."""

from cliora.models.base import Grounder, Losses, Model, Parser, parameter
from cliora.models.batch import Batch, ForwardPass
from cliora.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from cliora.models.cliora import Cliora
from cliora.models.config import FORMULATIONS, Formulation, ModelConfig
from cliora.models.released import import_released
