"""The comparison systems' sizes and schedules. `paper` has the published ones; the others were chosen on validation."""

from dataclasses import dataclass, replace
from typing import Any, Self

Sizes = dict[str, Any]
_PCFG, _VGNSL = {"momentum": 0.75, "clip": 3.0}, {"clip": 2.0}
_NARROW = {"symbol_dim": 32, "latent_dim": 8, "lstm_dim": 16, "joint_dim": 32}
_HEAD_INITIAL = {"head_initial": 12.0}
_SMALL_PCFG = {"nonterminals": 8, "preterminals": 16} | _NARROW | _HEAD_INITIAL

# By preset and kind of model: fields of its configuration, and fields of its `Schedule`.
SIZES: dict[str, dict[str, tuple[Sizes, Sizes]]] = {
    "paper": {
        "pcfg": ({}, _PCFG | {"epochs": 30, "rate": 1e-3, "batch_size": 5}),
        "vgnsl": ({}, _VGNSL | {"epochs": 30, "rate": 5e-4, "batch_size": 128, "decay": "halfway"}),
        "maf_star": ({}, {"epochs": 25, "rate": 1e-5, "batch_size": 64}),
        "maf": ({}, {"epochs": 25, "rate": 1e-5, "batch_size": 64}),
    },
    "laptop": {
        "pcfg": (
            {"nonterminals": 16, "preterminals": 32, "vocabulary_size": 1000, "head_initial": 24.0} | _NARROW,
            _PCFG | {"epochs": 1, "rate": 1e-2, "batch_size": 32},
        ),
        "vgnsl": ({"dim": 64, "hidden": 64}, _VGNSL | {"epochs": 4, "rate": 3e-3, "batch_size": 64}),
        "maf_star": ({}, {"epochs": 1, "rate": 1e-5, "batch_size": 64, "averaging": 0.99}),
        "maf": (
            {"word_length": 1.5, "feature_scale": 100.0},
            {"epochs": 2, "rate": 1e-5, "batch_size": 256, "averaging": 0.99},
        ),
    },
    "scenes": {  # `laptop` on the built-in corpus
        "pcfg": (_SMALL_PCFG, _PCFG | {"epochs": 1, "rate": 1e-2, "batch_size": 32}),
        "vgnsl": ({"dim": 32, "hidden": 32}, _VGNSL | {"epochs": 2, "rate": 1e-2, "batch_size": 64}),
        "maf_star": ({"dim": 32}, {"epochs": 3, "rate": 3e-3, "batch_size": 64}),
        "maf": ({}, {"epochs": 3, "rate": 1e-2, "batch_size": 64}),
    },
    "quick": {
        "pcfg": (_SMALL_PCFG, _PCFG | {"epochs": 1, "rate": 1e-2, "batch_size": 64}),
        "vgnsl": ({"dim": 16, "hidden": 16}, _VGNSL | {"epochs": 1, "rate": 1e-2, "batch_size": 64}),
        "maf_star": ({"dim": 16}, {"epochs": 1, "rate": 1e-3, "batch_size": 64}),
        "maf": ({}, {"epochs": 1, "rate": 1e-3, "batch_size": 64}),
    },
}


@dataclass(frozen=True, kw_only=True)
class PartSizes:
    """VLGrammar's sizes. The defaults are the published ones."""

    objects: tuple[int, int]  # to generate in each category, for training and for test
    side: int = 256  # of a part's image
    width: int = 64  # of the ResNet
    smallest_crop: float = 0.2
    neighbours: int = 20
    clustering: Sizes  # fields of `ClusteringConfig`
    words: Sizes  # of `PcfgConfig`
    joint: Sizes  # of `VlGrammarConfig`
    simclr: Sizes  # of a `Schedule`, like the next two
    scan: Sizes
    grammars: Sizes
    for_bags: tuple[Sizes, Sizes] = ({}, {})  # changes to `joint` and `grammars`, since a bag has so few parts

    def of(self, categories: tuple[str, ...]) -> Self:
        joint, grammars = self.for_bags if categories == ("bag",) else ({}, {})
        return replace(self, joint=self.joint | joint, grammars=self.grammars | grammars)


_GRAMMARS = _PCFG | {"rate": 0.01, "batch_size": 8, "max_length": 45}
_SMALL_WORDS = {"nonterminals": 12, "preterminals": 20, "symbol_dim": 32, "latent_dim": 8, "lstm_dim": 32}
PART_SIZES = {
    "paper": PartSizes(
        objects=(4000, 1000),
        clustering={},
        words={"nonterminals": 20, "preterminals": 30},
        joint={},
        simclr={
            "epochs": 100,
            "rate": 0.4,
            "batch_size": 128,
            "optimiser": "sgd",
            "decay": "cosine",
            "weight_decay": 1e-4,
        },
        scan={"epochs": 100, "rate": 1e-4, "batch_size": 64, "weight_decay": 1e-4},
        grammars=_GRAMMARS | {"epochs": 100},
    ),
    "laptop": PartSizes(
        objects=(600, 200),
        side=32,
        width=8,
        smallest_crop=0.5,
        clustering={"entropy_weight": 2.0, "temperature": 0.3, "heads": 4},
        words=_SMALL_WORDS | _HEAD_INITIAL,
        joint={"joint_dim": 32, "clustering_rate": 0.01, "vision_rate": 0.4, "left_recursive": 12.0, "margin": 1.0},
        simclr={"epochs": 4, "rate": 3e-3, "batch_size": 128, "decay": "cosine"},
        scan={"epochs": 5, "rate": 3e-3, "batch_size": 128},
        grammars=_GRAMMARS | {"epochs": 5, "batch_size": 16},
        for_bags=({"left_recursive": 0.0, "vision_rate": 1.0}, {"epochs": 8}),
    ),
    "quick": PartSizes(
        objects=(24, 8),
        side=16,
        width=4,
        clustering={},
        words=_SMALL_PCFG,
        joint={"joint_dim": 8},
        simclr={"epochs": 1, "rate": 3e-3},
        scan={"epochs": 1, "rate": 1e-3},
        grammars=_GRAMMARS | {"epochs": 1},
    ),
}
