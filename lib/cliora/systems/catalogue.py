"""The built-in systems. Each is written as a user would write their own."""

from dataclasses import replace
from typing import Any, NamedTuple

from cliora.comparison import CompoundPcfg, Maf, MafStar, Vgnsl
from cliora.errors import unknown_name
from cliora.models import Cliora, GeometricCliora, Model
from cliora.systems import presets
from cliora.systems.parameters import sizes_of
from cliora.systems.system import System
from cliora.vlgrammar.clustering import PartClusters
from cliora.vlgrammar.model import VlGrammar

_CHART = {name: name for name in ("dim", "batch_size", "max_length", "negatives", "bf16", "averaging", "plateau")}
_CHART |= {"formulation": "formulation_fields"}
diora = System("diora", Cliora, label="DIORA", parameters=_CHART | {"epochs": "diora_epochs", "rate": "diora_rate"})
cliora = System(
    "cliora",
    Cliora,
    label="CLIORA",
    reads=("regions",),
    start=diora,
    parameters=_CHART | {"epochs": "cliora_epochs", "rate": "cliora_rate"},
)


def _by_name(*systems: Any) -> dict[str, Any]:
    return {system.name: system for system in systems}


_shuffled = cliora.vary("shuffled", label="CLIORA, shuffled images", shuffled=True)
_geometry = cliora.vary("geometry", label="CLIORA + geometry", model=GeometricCliora, start=cliora, rate=0.1)
ABLATIONS: dict[str, System] = _by_name(
    # Table 4, without the word loss, and with the paper's span loss: the one that acts on the chart's scores
    cliora.vary("flf", label="FLF", score_fusion=False, word_loss=False),
    cliora.vary("slf", label="SLF", feature_fusion=False, word_loss=False, word_spans=False),
    cliora.vary("flf_slf", label="FLF + SLF", word_loss=False, word_spans=False),
    # Table 6: what the two fusions see
    cliora.vary("global", label="Global image vector", context="global"),
    cliora.vary("none", label="No context", context="none"),
    cliora.vary("language", label="Language context", context="language"),
    # The controls: the same extra steps without images, and with the wrong images
    cliora.vary(
        "continued", system="diora", name="continued", label="DIORA, same extra steps", reads=("image_captions",)
    ),
    _shuffled,
    # Not in the paper: the layout of the regions weighs the trees
    _geometry,
    _geometry.vary("geometry_shuffled", label="CLIORA + geometry, shuffled images", start=_shuffled, shuffled=True),
)


def _comparison(system: str, model: type[Model], label: str, sizes: presets.Sizes, *reads: str, **fixed: Any) -> System:
    parameters = sizes_of(model) | {"epochs": "comparison_epochs", "max_length": "max_length", "plateau": "plateau"}
    fixed |= {"negatives": 0}
    return System(system, model, label=label, fields=fixed, reads=reads, parameters=parameters, presets=sizes)


_cpcfg = _comparison("cpcfg", CompoundPcfg, "C-PCFG", presets.PCFG)
_random_words = diora.vary("random_words", label="DIORA†", word_vectors="random")
COMPARISONS: dict[str, System] = _by_name(
    _cpcfg,
    _cpcfg.vary("pretrained_encoder", name="cpcfg_encoder", label="C-PCFG, pretrained encoder", reads=("encoder",)),
    _cpcfg.vary("uniform_start", name="cpcfg_uniform", label="C-PCFG, uniform start", head_initial=0),
    _comparison("vcpcfg", CompoundPcfg, "VC-PCFG", presets.PCFG, "regions"),
    _comparison("vgnsl", Vgnsl, "VG-NSL", presets.VGNSL, "regions"),
    _comparison("vgnsl_hi", Vgnsl, "VG-NSL+HI", presets.VGNSL, "regions", head_initial=20),
    _comparison("maf_star", MafStar, "MAF*", presets.MAF_STAR, "regions"),
    _comparison("maf", Maf, "MAF (trained on given phrases)", presets.MAF, "regions", "phrases"),
    _random_words,
    cliora.vary(
        "random_words", name="cliora_random_words", label="CLIORA†", start=_random_words, word_vectors="random"
    ),
)


def _step(base: System, variant: str, label: str, **changes: Any) -> System:
    return base.vary(variant, name=variant, label=label, **changes)


# From the release to the default, one change at a time and by way of `english`: first the trees, which end at
# `diora`, then the boxes, which end at `cliora`.
_released = diora.vary("released", label="DIORA as released", formulation="released")
_english = diora.vary("english", label="DIORA, English priors", formulation="english")
_cliora_english = cliora.vary(
    "english", name="cliora_english", label="CLIORA, English priors", start=_english, formulation="english"
)
_PLAIN: dict[str, Any] = {"averaging": 0, "minimum_risk": False, "right_edge": 0}
_EQ_7: dict[str, Any] = {"region_prior": 0, "head_word": False, "plural_boxes": 1}
_RELEASED_WORDS = _EQ_7 | {"label_weight": 0, "scaled_word_score": False, "unit_words": True}
_SLOWER = {"laptop": {"rate": 2e-4}}
INGREDIENTS: dict[str, System] = _by_name(
    _released,
    _step(_english, "to_pooled", "+ pooled composition, scaled start", **_PLAIN, score_init=1),
    _step(_english, "to_zero_scores", "+ W starts at zero", **_PLAIN),
    _step(_english, "to_averaging", "+ weight averaging", minimum_risk=False),
    _step(_english, "to_minimum_risk", "+ minimum-risk trees", right_edge=0),
    _english,
    _step(diora, "untrained", "DIORA, untrained", epochs=0),  # what the decoder finds by itself
    _step(_english, "untrained_english", "DIORA, untrained, English priors", epochs=0),
    cliora.vary(
        "released", name="cliora_released", label="CLIORA as released", start=_released, formulation="released"
    ),
    _step(_cliora_english, "to_our_chart", "+ our chart and span weights", **_RELEASED_WORDS, presets=_SLOWER),
    _step(_cliora_english, "to_labels", "+ label loss, scaled word scores", **_EQ_7),
    _step(_cliora_english, "to_prior", "+ size and rank prior", head_word=False, plural_boxes=1),
    _step(_cliora_english, "to_head_word", "+ last word as head", plural_boxes=1),
    _cliora_english,
    _step(cliora, "to_our_losses", "+ the default's chart and losses", head_word=True, plural_boxes=3),
)

_simclr = System("simclr", PartClusters, fields={"stage": "simclr"}, reads=("objects",), presets=presets.SIMCLR)
scan = replace(_simclr, system="scan", name="", fields={"stage": "scan"}, start=_simclr, presets=presets.SCAN)
_vlgrammar = System(
    "vlgrammar",
    VlGrammar,
    label="VLG",
    reads=("objects",),
    start=scan,
    parameters=sizes_of(VlGrammar) | {"epochs": "vlgrammar_epochs"},
    presets=presets.VLGRAMMAR,
)
_lpcfg = replace(_vlgrammar, system="lpcfg", name="", label="L-PCFG", fields={"vision": "none"}, start=None)
_vpcfg = replace(_vlgrammar, system="vpcfg", name="", label="V-PCFG", fields={"language": "none"})
PART_SYSTEMS: dict[str, System] = _by_name(
    *(_vlgrammar, _lpcfg, _vpcfg),
    _lpcfg.vary("grounded", start=scan, vision="global"),
    _vpcfg.vary("grounded", language="global"),
    _vlgrammar.vary("no_scan", name="no_scan", start=None, clustering_rate=1),
)


class _Catalogue(dict[str, System]):
    def __missing__(self, name: str) -> System:
        raise unknown_name("system", name, self)


SYSTEMS: dict[str, System] = _Catalogue(_by_name(diora, cliora) | ABLATIONS | COMPARISONS | INGREDIENTS | PART_SYSTEMS)


class Untrained(NamedTuple):
    """A row that has no model of its own: a baseline, a bound, or a combination of `members`."""

    name: str
    label: str
    inputs: tuple[str, ...] = ()
    members: tuple[System, ...] = ()
    variant: str = ""

    @property
    def system(self) -> str:
        return self.name


UNTRAINED: dict[str, Untrained] = _by_name(
    Untrained("left", "Left branching", ("trees",)),
    Untrained("right", "Right branching", ("trees",)),
    Untrained("random", "Random", ("trees",)),
    Untrained("best_binary", "Best binary tree", ("trees",)),
    Untrained("largest_box", "Largest box", ("regions", "detector")),
    Untrained("best_region", "Best region", ("regions", "detector")),
    Untrained("diora_maf_star", "DIORA + MAF*", members=(diora, SYSTEMS["maf_star"])),
    Untrained("ensemble", "Ensemble", members=(cliora, SYSTEMS["cpcfg_encoder"], SYSTEMS["vcpcfg"], SYSTEMS["vgnsl"])),
)
BUILT_IN: dict[str, System | Untrained] = {**SYSTEMS, **UNTRAINED}
