"""The models that the workbook trains, by name."""

from dataclasses import dataclass, field, replace
from typing import Any

from cliora.models import FORMULATIONS, Formulation

# Weights that start at Normal(0, 1) need other rates than ours. These are the `laptop` preset's, chosen on validation.
RELEASED_RATES = {"diora_rate": 5e-2, "cliora_rate": 1e-5}


@dataclass(frozen=True)
class Recipe:
    system: str
    variant: str = ""  # what its rows add to the settings' own variant
    parent: str | None = None  # the recipe that it goes on from, on CLIORA's schedule
    switches: dict[str, Any] = field(default_factory=dict)  # of its model's configuration
    formulation: Formulation | None = None  # in place of the settings' own
    laptop_rates: dict[str, float] = field(default_factory=dict)  # in place of that preset's, to suit `formulation`
    shuffled: bool = False
    random_words: bool = False
    reads_encoder: bool = False
    untrained: bool = False
    weights_of: str | None = None  # it is that recipe's trained model, decoded with `decoding`
    decoding: dict[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """Of its model."""
        kinds = {"diora": "cliora", "cpcfg": "pcfg", "vcpcfg": "pcfg", "vgnsl_hi": "vgnsl"}
        return kinds.get(self.system, self.system)

    @property
    def uses_regions(self) -> bool:
        return self.system not in ("diora", "cpcfg")


def _ablation(name: str, **switches: Any) -> Recipe:
    return Recipe("cliora", name, "diora", switches)


ABLATIONS = {
    # Table 4, without the word loss
    "flf": _ablation("flf", score_fusion=False, word_loss=False),
    "slf": _ablation("slf", feature_fusion=False, word_loss=False),
    "flf_slf": _ablation("flf_slf", word_loss=False),
    # Table 6: what the two fusions see
    "global": _ablation("global", context="global"),
    "none": _ablation("none", context="none"),
    "language": _ablation("language", context="language"),
    # The controls: the same extra steps without images, and with the wrong images
    "continued": Recipe("diora", "continued", "diora"),
    "shuffled": Recipe("cliora", "shuffled", "diora", shuffled=True),
}

COMPARISONS = {
    "cpcfg": Recipe("cpcfg"),
    "cpcfg_encoder": Recipe("cpcfg", "pretrained_encoder", reads_encoder=True),
    "cpcfg_uniform": Recipe("cpcfg", "uniform_start", switches={"head_initial": 0.0}),
    "vcpcfg": Recipe("vcpcfg"),
    "vgnsl": Recipe("vgnsl"),
    "vgnsl_hi": Recipe("vgnsl_hi", switches={"head_initial": 20.0}),
    "maf_star": Recipe("maf_star"),
    "maf": Recipe("maf"),
    "diora_random_words": Recipe("diora", "random_words", random_words=True),
    "cliora_random_words": Recipe("cliora", "random_words", "diora_random_words", random_words=True),
}

_RELEASED, _DEFAULT = FORMULATIONS["released"], FORMULATIONS["default"]
_POOLED = replace(_RELEASED, composition="pooled", initialisation="fan_in")
_EQ_7: dict[str, Any] = {"region_prior": 0.0, "head_word": False, "plural_boxes": 1}
_RELEASED_WORDS = replace(_DEFAULT, label_weight=0.0, scaled_word_score=False, unit_words=True, **_EQ_7)


def _decoded(system: str, variant: str, **decoding: Any) -> Recipe:
    return Recipe(system, variant, weights_of=system, decoding=decoding)


# From the release to the default, one change at a time: first the trees, which end at `diora`, then the boxes,
# which end at `cliora`.
INGREDIENTS = {
    "diora_released": Recipe("diora", "released", formulation=_RELEASED, laptop_rates=RELEASED_RATES),
    "to_pooled": Recipe("diora", "to_pooled", formulation=_POOLED),
    "to_zero_scores": Recipe("diora", "to_zero_scores", formulation=replace(_POOLED, score_init=0.0)),
    "to_averaging": _decoded("diora", "to_averaging", minimum_risk=False),
    "to_minimum_risk": _decoded("diora", "to_minimum_risk", right_edge=0.0),
    "untrained": Recipe("diora", "untrained", untrained=True),  # a control: what the decoder finds by itself
    "cliora_released": Recipe(
        "cliora", "released", "diora_released", formulation=_RELEASED, laptop_rates=RELEASED_RATES
    ),
    "to_our_chart": Recipe(
        "cliora", "to_our_chart", "diora", formulation=_RELEASED_WORDS, laptop_rates={"cliora_rate": 2e-4}
    ),
    "to_labels": _decoded("cliora", "to_labels", **_EQ_7),
    "to_prior": _decoded("cliora", "to_prior", head_word=False, plural_boxes=1),
    "to_head_word": _decoded("cliora", "to_head_word", plural_boxes=1),
}

RECIPES = {"diora": Recipe("diora"), "cliora": Recipe("cliora", parent="diora")} | ABLATIONS | COMPARISONS | INGREDIENTS

# VLGrammar and its ablations. Those with a parent start from the seed's SCAN.
PART_RECIPES = {
    "vlgrammar": Recipe("vlgrammar", parent="scan"),
    "lpcfg": Recipe("lpcfg", switches={"vision": "none"}),
    "vpcfg": Recipe("vpcfg", parent="scan", switches={"language": "none"}),
    "lpcfg_grounded": Recipe("lpcfg", "grounded", "scan", {"vision": "global"}),
    "vpcfg_grounded": Recipe("vpcfg", "grounded", "scan", {"language": "global"}),
    "no_scan": Recipe("vlgrammar", "no_scan", switches={"clustering_rate": 1.0}),
}
