"""DIORA and CLIORA, which are one model with or without regions, and the systems that they are compared with."""

from cliora.models.base import Grounder, Losses, Model, Parser
from cliora.models.batch import Batch
from cliora.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from cliora.models.cliora import Cliora, Encoding, ForwardPass
from cliora.models.config import FORMULATIONS, Formulation, ModelConfig
from cliora.models.ensemble import vote
from cliora.models.geometry import GeometricCliora
from cliora.models.maf import Maf, MafConfig, MafStar
from cliora.models.pcfg import CompoundPcfg, PcfgConfig
from cliora.models.released import import_released
from cliora.models.vgnsl import Vgnsl, VgnslConfig
from cliora.models.vlgrammar import VlGrammar, VlGrammarConfig

__all__ = [
    "FORMULATIONS",
    "Batch",
    "Checkpoint",
    "Cliora",
    "CompoundPcfg",
    "Encoding",
    "Formulation",
    "ForwardPass",
    "GeometricCliora",
    "Grounder",
    "Losses",
    "Maf",
    "MafConfig",
    "MafStar",
    "Model",
    "ModelConfig",
    "Parser",
    "PcfgConfig",
    "Vgnsl",
    "VgnslConfig",
    "VlGrammar",
    "VlGrammarConfig",
    "import_released",
    "load_checkpoint",
    "save_checkpoint",
    "vote",
]
