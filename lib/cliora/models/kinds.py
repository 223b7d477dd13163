"""Every kind of model, under the name that its files carry."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from cliora.models.base import Model
from cliora.models.cliora import Cliora
from cliora.models.clustering import ClusteringConfig, PartClusters
from cliora.models.config import ModelConfig
from cliora.models.maf import Maf, MafConfig, MafStar
from cliora.models.pcfg import CompoundPcfg, PcfgConfig
from cliora.models.vgnsl import Vgnsl, VgnslConfig
from cliora.models.vlgrammar import VlGrammar, VlGrammarConfig

_KINDS: dict[str, tuple[Any, Any]] = {
    "cliora": (Cliora, ModelConfig),
    "pcfg": (CompoundPcfg, PcfgConfig),
    "vgnsl": (Vgnsl, VgnslConfig),
    "maf": (Maf, MafConfig),
    "maf_star": (MafStar, MafConfig),
    "clustering": (PartClusters, ClusteringConfig),
    "vlgrammar": (VlGrammar, VlGrammarConfig),
}


def kind_of(model: Model) -> str:
    return next(kind for kind, (own, _) in _KINDS.items() if isinstance(model, own))


def read_config(kind: str, stored: dict[str, Any]) -> Any:
    """The inverse of ``dataclasses.asdict``."""
    config = _KINDS[kind][1]
    return config.from_dict(stored) if hasattr(config, "from_dict") else config(**stored)


def build(kind: str, config: Any, word_vectors: Tensor | None, words: Sequence[str]) -> Model:
    """A new model. Each kind takes as much of `word_vectors` [V, E] and the vocabulary as it reads."""
    if kind == "cliora":  # its table may have rows that no word names
        return Cliora(config, word_vectors, [*words, *[""] * (config.vocabulary_size - len(words))])
    model = _KINDS[kind][0]
    return model(config, word_vectors) if kind.startswith("maf") else model(config)
