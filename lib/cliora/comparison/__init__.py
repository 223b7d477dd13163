"""The systems that the paper compares CLIORA with: the PCFGs, VG-NSL and MAF; an ensemble; and trees from counts."""

from cliora.comparison.ensemble import vote
from cliora.comparison.maf import Maf, MafConfig, MafStar
from cliora.comparison.pcfg import CompoundPcfg, PcfgConfig
from cliora.comparison.vgnsl import Vgnsl, VgnslConfig

__all__ = ["CompoundPcfg", "Maf", "MafConfig", "MafStar", "PcfgConfig", "Vgnsl", "VgnslConfig", "vote"]
