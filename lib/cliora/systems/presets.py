"""Sizes and schedules. `paper` has the published ones; the others were chosen on validation.

A system's sizes are listed by preset. A name such as ``laptop scenes`` stands in for its preset on that built-in corpus
or category. A system that has no ``overnight`` takes its ``laptop``.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from cliora.corpus.vectors import DEFAULT_MODEL
from cliora.models import FORMULATIONS
from cliora.vlgrammar.partit import CLASSES

Sizes = dict[str, dict[str, Any]]

_SHORT = {"diora_epochs": 1, "cliora_epochs": 1, "diora_rate": 2e-3, "cliora_rate": 5e-4, "batch_size": 32}
_PARAMETERS: Sizes = {
    "quick": _SHORT | {"dim": 32, "max_length": 12, "train_captions": 1500},
    "laptop": _SHORT | {"dim": 64, "max_length": 14},
    "overnight": _SHORT
    | {"dim": 128, "max_length": 16, "diora_epochs": 30, "cliora_epochs": 10, "plateau": 0.02}
    | {"seeds": (0, 1, 2, 3), "formulation": "released"},
    "paper": {"dim": 400, "max_length": 40, "batch_size": 64, "seeds": (0, 1, 2, 3), "categories": tuple(CLASSES)}
    | {"diora_epochs": 30, "cliora_epochs": 10, "diora_rate": 5e-4, "cliora_rate": 1e-5, "formulation": "released"},
}
_SCENES_RATES = {"diora_rate": 5e-3, "cliora_rate": 2e-3, "score_rate": 1.0}
_ON_SCENES: Sizes = {
    "quick": _SCENES_RATES,
    "laptop": _SCENES_RATES | {"diora_epochs": 3, "cliora_epochs": 2},
    "overnight": _SCENES_RATES,
}
# Weights that start at Normal(0, 1) need other learning rates, and shorter words and longer features than ours.
# `paper` takes the authors' features as they come.
_LENGTHS = {"word_length": 2.7, "feature_scale": 2.5}
_NORMAL_WEIGHTS: Sizes = {
    "laptop": {"diora_rate": 5e-2, "cliora_rate": 1e-5},
    "overnight": _LENGTHS | {"diora_rate": 1e-2, "cliora_rate": 1e-5},
    "paper": _LENGTHS | {"feature_scale": 1.0},
}


def preset_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that follow from the `given` preset, formulation and data. A wrong name is refused later."""
    preset = str(given.get("preset", "laptop"))
    values = {"plateau": 0.0, "word_length": 0.0, "feature_scale": 1.0, "formulation": "default"}
    values |= _PARAMETERS.get(preset, _PARAMETERS["laptop"])
    formulation = str(given.get("formulation", values["formulation"]))
    values |= asdict(FORMULATIONS.get(formulation, FORMULATIONS["default"]))
    values |= {"unit_validation": formulation == "released"}
    if given.get("data") is not None:
        values |= {"text_encoder": DEFAULT_MODEL}
    else:  # the built-in corpus is small, and needs no download
        values |= {"word_vectors": "contexts"} | _ON_SCENES.get(preset, {})
    if values["initialisation"] == "normal":
        values |= _NORMAL_WEIGHTS.get(preset, {})
    return values


# The scenes to generate: for training, and for each held-out split.
SCENES = {"quick": (200, 30), "laptop": (1500, 200), "overnight": (5000, 500), "paper": (10_000, 1000)}


def _plus(rate: float, published_rate: float, epochs: dict[str, int]) -> Sizes:
    sizes: Sizes = {}
    for preset in _PARAMETERS:
        sizes[preset] = {
            "epochs": epochs[preset],
            "rate": published_rate if preset == "paper" else rate,
            "averaging": 0.995,
        }
        if preset != "quick":
            sizes[preset]["max_length"] = 40  # long captions are where the subjects are
        # The scenes' things are not their large regions.
        scenes = {"epochs": epochs.get(f"{preset} scenes", epochs[preset]), "region_prior": 0.0}
        sizes[f"{preset} scenes"] = sizes[preset] | scenes
    return sizes


# By preset: fields of a model's configuration and of its `Schedule`.
# The authors train CLIORA for 9,300 steps of 32 captions, on four GPUs. `overnight` takes one GPU's share of a batch:
# the same steps and negatives and, on a quarter of their photographs, the same two passes.
_AUTHORS = {"epoch_steps": 930, "group_size": 8, "plateau": 0.0}
CLIORA: Sizes = {"paper": _AUTHORS | {"batch_size": 32}, "overnight": _AUTHORS | {"batch_size": 8}}
DIORA_PLUS = _plus(5e-3, 5e-4, {"quick": 1, "laptop": 2, "laptop scenes": 3, "overnight": 30, "paper": 30})
CLIORA_PLUS = _plus(2e-3, 1e-5, {"quick": 1, "laptop": 1, "laptop scenes": 2, "overnight": 3, "paper": 10})
_GRAMMAR = {"momentum": 0.75, "clip": 3.0, "epochs": 1, "rate": 1e-2}
_NARROW = {"symbol_dim": 32, "latent_dim": 8, "lstm_dim": 16, "joint_dim": 32}
_SMALL = _NARROW | {"nonterminals": 8, "preterminals": 16, "head_initial": 12.0}
_LARGER = _NARROW | {"nonterminals": 16, "preterminals": 32, "head_initial": 24.0, "vocabulary_size": 1000}
PCFG: Sizes = {
    "paper": _GRAMMAR | {"epochs": 30, "rate": 1e-3, "batch_size": 5},
    "overnight": _GRAMMAR | _LARGER | {"epochs": 30, "batch_size": 32, "head_initial": 0.0, "plateau": 0.01},
    "laptop": _GRAMMAR | _LARGER | {"batch_size": 32},
    "laptop scenes": _GRAMMAR | _SMALL | {"batch_size": 32},
    "quick": _GRAMMAR | _SMALL | {"batch_size": 64},
}
VGNSL: Sizes = {
    "paper": {"clip": 2.0, "epochs": 30, "rate": 5e-4, "batch_size": 128, "decay": "halfway"},
    "laptop": {"clip": 2.0, "epochs": 4, "rate": 3e-3, "batch_size": 64, "dim": 64, "hidden": 64},
    "laptop scenes": {"clip": 2.0, "epochs": 2, "rate": 1e-2, "batch_size": 64, "dim": 32, "hidden": 32},
    "quick": {"clip": 2.0, "epochs": 1, "rate": 1e-2, "batch_size": 64, "dim": 16, "hidden": 16},
}
MAF_STAR: Sizes = {  # it is CLIORA's word loss, so the authors' recipe trains it as that
    "paper": CLIORA["paper"] | _LENGTHS | {"epochs": 10, "rate": 1e-5, "feature_scale": 1.0},
    "overnight": CLIORA["overnight"] | _LENGTHS | {"epochs": 10, "rate": 1e-5, "dim": 128},
    "laptop": {"epochs": 1, "rate": 1e-5, "batch_size": 64, "averaging": 0.99},
    "laptop scenes": {"epochs": 3, "rate": 3e-3, "batch_size": 64, "dim": 32},
    "quick": {"epochs": 1, "rate": 1e-3, "batch_size": 64, "dim": 16},
}
_MAF = {"epochs": 25, "rate": 1e-5, "batch_size": 64, "word_length": 6.0}
MAF: Sizes = {
    "paper": _MAF,
    "overnight": _MAF | {"word_length": 1.5, "feature_scale": 20.0},
    "laptop": {"epochs": 2, "rate": 1e-5, "batch_size": 256, "averaging": 0.99}
    | {"word_length": 1.5, "feature_scale": 100.0},
    "laptop scenes": _MAF | {"epochs": 3, "rate": 1e-2},
    "quick": _MAF | {"epochs": 1, "rate": 1e-3},
}


_CLUSTERING = {"width": 8, "entropy_weight": 2.0, "temperature": 0.3, "heads": 4, "rate": 3e-3, "batch_size": 128}
SIMCLR: Sizes = {
    "paper": {"epochs": 100, "rate": 0.4, "batch_size": 128, "optimiser": "sgd", "decay": "cosine"}
    | {"weight_decay": 1e-4},
    "laptop": _CLUSTERING | {"epochs": 4, "decay": "cosine"},
    "quick": {"width": 4, "epochs": 1, "rate": 3e-3},
}
SCAN: Sizes = {
    "paper": {"epochs": 100, "rate": 1e-4, "batch_size": 64, "weight_decay": 1e-4},
    "laptop": _CLUSTERING | {"epochs": 5},
    "quick": {"width": 4, "epochs": 1, "rate": 1e-3},
}
_JOINT = _GRAMMAR | {"batch_size": 8, "max_length": 45}
_WORDS = {"nonterminals": 12, "preterminals": 20, "symbol_dim": 32, "latent_dim": 8, "lstm_dim": 32}
_SMALL_JOINT = _JOINT | {"words": _WORDS | {"head_initial": 12.0}, "width": 8, "joint_dim": 32, "batch_size": 16}
_SMALL_JOINT |= {"clustering_rate": 0.01, "margin": 1.0}
VLGRAMMAR: Sizes = {
    "paper": _JOINT | {"epochs": 100, "words": {"nonterminals": 20, "preterminals": 30}},
    "laptop": _SMALL_JOINT | {"epochs": 5, "left_recursive": 12.0, "vision_rate": 0.4},
    "overnight": _SMALL_JOINT | {"epochs": 12, "left_recursive": 12.0, "vision_rate": 0.4, "alignment_weight": 10.0},
    "overnight bag": _SMALL_JOINT | {"epochs": 12, "alignment_weight": 10.0},
    "laptop bag": _SMALL_JOINT | {"epochs": 8},  # which have so few parts
    "quick": _JOINT | {"words": _SMALL, "width": 4, "joint_dim": 8},
}
