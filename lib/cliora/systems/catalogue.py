"""The built-in systems. Each is written as a user would write their own."""

from dataclasses import replace
from typing import Any, NamedTuple

from cliora.comparison import CompoundPcfg, Maf, MafStar, Vgnsl
from cliora.errors import unknown_name
from cliora.models import Cliora, Model
from cliora.plus import ClioraPlus, GeometricCliora
from cliora.systems import presets
from cliora.systems.system import System
from cliora.vlgrammar.clustering import PartClusters
from cliora.vlgrammar.model import VlGrammar


def _by_name(*systems: Any) -> dict[str, Any]:
    return {system.name: system for system in systems}


# The paper's model.
_CHART = {name: name for name in ("dim", "batch_size", "max_length", "negatives", "bf16", "plateau")}
_PAPER = _CHART | {name: name for name in ("formulation", "word_length")}
_WITH_IMAGES = {name: name for name in ("feature_scale", "unit_validation")}
diora = System(
    "diora",
    Cliora,
    label="DIORA",
    parameters=_PAPER | {"epochs": "diora_epochs", "rate": "diora_rate"},
    prefixes=("diora",),
)
cliora = System(
    "cliora",
    Cliora,
    label="CLIORA",
    reads=("regions",),
    start=diora,
    parameters=_PAPER | {"epochs": "cliora_epochs", "rate": "cliora_rate"} | _WITH_IMAGES,
    presets=presets.CLIORA,
    prefixes=("cliora",),
)
ABLATIONS: dict[str, System] = _by_name(
    # Table 4, without the word loss
    cliora.vary("flf", label="FLF", score_fusion=False, word_loss=False),
    cliora.vary("slf", label="SLF", feature_fusion=False, word_loss=False),
    cliora.vary("flf_slf", label="FLF + SLF", word_loss=False),
    # Table 6: what the two fusions see
    cliora.vary("global", label="Global image vector", context="global"),
    cliora.vary("none", label="No context", context="none"),
    cliora.vary("language", label="Language context", context="language"),
    # The controls: the same extra steps without images, and with the wrong images
    cliora.vary(
        "continued", system="diora", name="continued", label="DIORA, same extra steps", reads=("image_captions",)
    ),
    cliora.vary("shuffled", label="CLIORA, shuffled images", shuffled=True),
)

# Ours.
diora_plus = System(
    "diora_plus",
    ClioraPlus,
    label="DIORA+",
    parameters=_CHART,
    presets=presets.DIORA_PLUS,
    prefixes=("plus", "diora", "diora_plus"),
)
cliora_plus = System(
    "cliora_plus",
    ClioraPlus,
    label="CLIORA+",
    reads=("regions",),
    start=diora_plus,
    parameters=_CHART,
    presets=presets.CLIORA_PLUS,
    prefixes=("plus", "cliora", "cliora_plus"),
)


def _without(addition: str, label: str, **changes: Any) -> System:
    return cliora_plus.vary(f"no_{addition}", name=f"no_{addition}", label=f"without {label}", **changes)


ADDITIONS: dict[str, System] = _by_name(
    _without("teacher", "the teacher", teacher_weight=0),
    _without("minimum_risk", "minimum-risk trees", minimum_risk=False),
    _without("averaging", "weight averaging", plus_averaging=0),
    _without("pooling", "pooled composition", composition="per_split"),
    _without("word_spans", "the span loss on leaves", span_marginals=False, word_spans=False, all_spans=False),
    _without("soft_words", "the soft word loss", soft_word_score=False, per_word_weight=0),
    _without("own_queries", "a vector for each word", own_queries=False),
    _without("labels", "the label loss", label_weight=0),
    _without("prior", "the box prior", region_prior=0),
    _without("lexicon", "the lexicon", lexicon=False),
)
_shuffled = cliora_plus.vary("shuffled", name="plus_shuffled", label="CLIORA+, shuffled images", shuffled=True)
_geometry = cliora_plus.vary(
    "geometry", name="geometry", label="CLIORA+ with geometry", model=GeometricCliora, start=cliora_plus, rate=0.2
)
PLUS_VARIANTS: dict[str, System] = _by_name(
    # The controls, and what the decoder finds by itself
    cliora_plus.vary(
        "continued",
        system="diora_plus",
        name="plus_continued",
        label="DIORA+, same extra steps",
        reads=("image_captions",),
    ),
    _shuffled,
    diora_plus.vary("untrained", name="untrained", label="DIORA+, untrained", epochs=0),
    # The layout of the regions weighs the trees
    _geometry,
    _geometry.vary(
        "geometry_shuffled", name="geometry_shuffled", label="The same, shuffled images", start=_shuffled, shuffled=True
    ),
)


def _comparison(system: str, model: type[Model], label: str, sizes: presets.Sizes, *reads: str, **fixed: Any) -> System:
    return System(
        system,
        model,
        label=label,
        fields=fixed | {"negatives": 0},
        reads=reads,
        parameters={"max_length": "max_length", "plateau": "plateau"},
        presets=sizes,
        prefixes=("comparison", model.kind, system),
    )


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

_simclr = System("simclr", PartClusters, fields={"stage": "simclr"}, reads=("objects",), presets=presets.SIMCLR)
scan = replace(_simclr, system="scan", name="", fields={"stage": "scan"}, start=_simclr, presets=presets.SCAN)
_vlgrammar = System(
    "vlgrammar",
    VlGrammar,
    label="VLG",
    reads=("objects",),
    start=scan,
    presets=presets.VLGRAMMAR,
    prefixes=("vlgrammar",),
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


MAIN: dict[str, System] = _by_name(cliora, diora, cliora_plus, diora_plus)
SYSTEMS: dict[str, System] = _Catalogue(MAIN | ABLATIONS | ADDITIONS | PLUS_VARIANTS | COMPARISONS | PART_SYSTEMS)
# Every parameter that some system takes, ``<system>_<field>`` included, with its type.
TAKEN: dict[str, Any] = {name: kind for system in SYSTEMS.values() for name, kind in system.takes().items()}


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


_VOTERS = ("cpcfg_encoder", "vcpcfg", "vgnsl")  # with the two CLIORAs, every parameter of a parser acts on one
# One system's trees with another's boxes: the baseline of CCRR.
JOINED: dict[str, Untrained] = _by_name(
    Untrained("diora_maf_star", "DIORA + MAF*", members=(diora, SYSTEMS["maf_star"])),
    Untrained("diora_plus_maf_star", "DIORA+ with MAF*", members=(diora_plus, SYSTEMS["maf_star"])),
)
UNTRAINED: dict[str, Untrained] = JOINED | _by_name(
    Untrained("left", "Left branching", ("trees",)),
    Untrained("right", "Right branching", ("trees",)),
    Untrained("random", "Random", ("trees",)),
    Untrained("counts", "Counts", ("trees",)),
    Untrained("best_binary", "Best binary tree", ("trees",)),
    Untrained("largest_box", "Largest box", ("regions", "detector")),
    Untrained("best_region", "Best region", ("regions", "detector")),
    Untrained("ensemble", "Ensemble", members=(cliora, cliora_plus, *(SYSTEMS[name] for name in _VOTERS))),
)
BUILT_IN: dict[str, System | Untrained] = {**SYSTEMS, **UNTRAINED}
