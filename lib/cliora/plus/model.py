"""CLIORA+: the paper's model with all of our additions. Without regions it is DIORA+."""

from dataclasses import dataclass, make_dataclass
from functools import cache
from typing import Any

from torch import Tensor

from cliora.models import Formulation, ForwardPass
from cliora.plus.labels import Labelled, LabelsConfig
from cliora.plus.lexicon import Lexical, LexiconConfig, Phrases
from cliora.plus.minimum_risk import MinimumRisk, RiskConfig
from cliora.plus.prior import BoxPrior, PriorConfig
from cliora.plus.queries import OwnQueries, QueriesConfig
from cliora.plus.rules import EnglishRules, RulesConfig
from cliora.plus.soft_words import SoftWords, SoftWordsConfig
from cliora.plus.spans import SpansConfig, WordSpans
from cliora.plus.teacher import Taught, TeacherConfig

# The authors' code, but for the composition, the first weights, the spans in the loss and the words' scaling.
_FORMULATION = Formulation(
    composition="pooled", initialisation="fan_in", score_init=0.0, all_spans=True, unit_words=False
)


@dataclass(frozen=True, kw_only=True)
class DecodersConfig(RiskConfig, PriorConfig, RulesConfig):
    pass


class Decoders(MinimumRisk, BoxPrior, EnglishRules):
    """The additions that need no training, and so can be given to the paper's trained model too."""

    kind, config_type = "cliora_helped", DecodersConfig


@dataclass(frozen=True, kw_only=True)
class PlusConfig(
    LexiconConfig, LabelsConfig, SoftWordsConfig, QueriesConfig, SpansConfig, TeacherConfig, DecodersConfig
):
    formulation: Formulation = _FORMULATION


class ClioraPlus(Lexical, Labelled, SoftWords, OwnQueries, WordSpans, Taught, Decoders):
    kind, config_type = "cliora_plus", PlusConfig

    def phrases(self, state: ForwardPass, scores: Tensor) -> Phrases | None:
        """A rule of English, if one is asked for, overrules the lexicon."""
        return None if self.config.head_word or self.config.plural_boxes > 1 else super().phrases(state, scores)


@cache
def combined(model: Any, addition: Any) -> Any:
    """The class that is both of these subclasses of `Cliora`, with the fields of both. `model` has the last word."""
    if issubclass(model, addition) or issubclass(addition, model):
        return model if issubclass(model, addition) else addition
    name, config = model.__name__ + addition.__name__, addition.config_type
    if not issubclass(config, model.config_type):
        config = make_dataclass(f"{name}Config", [], bases=(model.config_type, config), frozen=True, kw_only=True)
    return type(name, (model, addition), {"config_type": config, "__module__": model.__module__})
