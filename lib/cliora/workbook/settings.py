"""Every notebook parameter, checked and converted in one place."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cliora.corpus.load import corpus_name
from cliora.corpus.partit import CLASSES
from cliora.corpus.vectors import DEFAULT_MODEL
from cliora.errors import InputError, unknown_name
from cliora.models import FORMULATIONS
from cliora.workbook.systems import ABLATIONS, COMPARISONS, INGREDIENTS, PART_RECIPES, RECIPES, RELEASED_RATES

_PRESETS: dict[str, dict[str, Any]] = {
    "quick": {"dim": 32, "diora_epochs": 1, "cliora_epochs": 1, "max_length": 12, "train_captions": 1500},
    "laptop": {"dim": 64, "diora_epochs": 1, "cliora_epochs": 1, "max_length": 14},
    "paper": {
        "dim": 400,
        "diora_epochs": 30,
        "cliora_epochs": 10,
        "diora_rate": 5e-4,
        "cliora_rate": 1e-5,
        "batch_size": 64,
        "max_length": 40,
        "seeds": (0, 1, 2, 3),
        "categories": tuple(CLASSES),
    },
}
# The built-in corpus has a small vocabulary, and needs no download.
_BUILT_IN_LAPTOP = {"diora_epochs": 3, "cliora_epochs": 2}
_BUILT_IN_CHOICES = {"region_prior": 0.0}  # its things are not the large regions
# Settings that override the formulation's, for trees and for boxes.
TREE_CHOICES, BOX_CHOICES = ("composition", "score_init", "right_edge"), ("region_prior", "plural_boxes")
# The settings that change a result, by what they act on.
_OF_TREES = ("keep_punctuation",)
_OF_TEXT = ("vocabulary_size", "train_captions")
_OF_DIORA = (
    *(*_OF_TREES, "formulation", *TREE_CHOICES, "word_vectors", *_OF_TEXT, "dim"),
    *("diora_epochs", "diora_rate", "batch_size", "max_length", "negatives", "bf16"),
)
_OF_REGIONS = ("regions", "detector_weights", "region_count")


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _as_list(value: object) -> object:
    """``3``, ``"0,1"``, ``"0 1"``, ``"(0, 1)"`` and ``"['flf']"`` all arrive for what should be a list."""
    if isinstance(value, str):
        return re.findall(r"""[^\s,()\[\]'"]+""", value)
    return [value] if isinstance(value, int) else value


def _as_text(value: object) -> object:
    if isinstance(value, int | float):
        raise ValueError("expected text; under papermill, pass a name that looks like a number with -r")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Count = Annotated[int, BeforeValidator(_no_bool), Field(gt=0)]
Index = Annotated[int, BeforeValidator(_no_bool), Field(ge=0, lt=2**32)]
Rate = Annotated[float, BeforeValidator(_no_bool), Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, BeforeValidator(_no_bool), Field(ge=0, allow_inf_nan=False)]
Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class Settings(BaseModel):
    """The workbook's parameters; docs/parameters.md describes each. None means the preset's value."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: Text | None = None
    out: Text | None = None
    artefacts: Text | None = None
    preset: Literal["quick", "laptop", "paper"] = "laptop"
    seeds: Annotated[tuple[Index, ...], BeforeValidator(_as_list), Field(min_length=1)] = (0,)
    ablations: Names = tuple(ABLATIONS)
    comparisons: Names = tuple(COMPARISONS)
    ingredients: Names = ()
    example: Index = 0

    keep_punctuation: bool = False
    vocabulary_size: Annotated[Count, Field(gt=2)] = 10_000
    train_captions: Count | None = None
    train_images: Annotated[Count, Field(gt=1)] | None = None
    word_vectors: Text = DEFAULT_MODEL
    text_encoder: Text | None = None
    regions: Literal["auto", "extract", "faster_rcnn"] = "auto"
    detector_weights: Text | None = None
    region_count: Count = 36

    formulation: Literal["default", "released", "printed"] = "default"
    composition: Literal["pooled", "per_split"]
    score_init: Weight
    right_edge: Weight
    region_prior: Weight
    plural_boxes: Count
    dim: Count
    diora_epochs: Count
    cliora_epochs: Count
    diora_rate: Rate = 5e-3
    cliora_rate: Rate = 2e-3
    batch_size: Annotated[Count, Field(gt=1)] = 32
    max_length: Count
    negatives: Count = 100
    comparison_epochs: Count | None = None

    parts: Text | None = None
    categories: Annotated[Names, Field(min_length=1)] = ("chair",)
    part_systems: Names = ("vlgrammar", "lpcfg", "vpcfg")
    trained_on: Names = ()

    device: Text = "auto"
    jobs: Count = 1
    processes: Count = 1
    torchrun: Text = "--standalone"
    backend: Literal["auto", "torch"] = "auto"
    bf16: bool = False
    cuda_graphs: bool = False

    def __init__(self, **given: Any) -> None:
        for name in given:
            if name not in Settings.model_fields:
                raise unknown_name("parameter", name, Settings.model_fields)
        given = {name: value for name, value in given.items() if value is not None and value != "None"}
        preset, name = str(given.get("preset", "laptop")), str(given.get("formulation", "default"))
        formulation = FORMULATIONS.get(name, FORMULATIONS["default"])  # a wrong name is refused below
        choices = {key: getattr(formulation, key) for key in (*TREE_CHOICES, *BOX_CHOICES)}
        values = _PRESETS.get(preset, _PRESETS["laptop"]) | choices
        if preset == "laptop" and name in ("released", "printed"):
            values |= RELEASED_RATES
        if "data" in given:
            values |= {"text_encoder": DEFAULT_MODEL}
        else:
            values |= {"word_vectors": "contexts"} | (_BUILT_IN_LAPTOP if preset == "laptop" else {})
            values |= _BUILT_IN_CHOICES if name == "default" else {}
        try:
            super().__init__(**values | given)
        except ValidationError as error:
            problem = error.errors()[0]
            name, cause = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
            raise InputError(f"parameter {name} = {given[name]!r}: {cause[0].lower()}{cause[1:]}") from None
        for what, names, known in (
            ("ablation", self.ablations, ABLATIONS),
            ("system", self.comparisons, COMPARISONS),
            ("ingredient", self.ingredients, ["all", *INGREDIENTS]),
            ("system", self.part_systems, PART_RECIPES),
            ("category", (*self.categories, *self.trained_on), CLASSES),
        ):
            for name in names:
                if name not in known:
                    raise unknown_name(what, name, known)
        if len(set(self.seeds)) < len(self.seeds):
            raise InputError(f"parameter seeds = {given['seeds']!r}: a seed is repeated")
        if self.detector_weights and self.regions != "faster_rcnn":
            raise InputError("parameter detector_weights is for regions = faster_rcnn")
        if self.jobs > 1 and self.uses_torchrun:
            raise InputError("use either jobs (several runs at once) or processes (one run on several devices)")

    @property
    def uses_torchrun(self) -> bool:
        return self.processes > 1 or self.torchrun != "--standalone"

    @property
    def corpus_name(self) -> str:
        return "scenes" if self.data is None else corpus_name(Path(self.data))

    @property
    def out_folder(self) -> Path:
        return Path(self.out or Path(os.environ.get("CLIORA_RUNS", "runs"), self.corpus_name)).expanduser()

    @property
    def artefact_folder(self) -> Path:
        return Path(self.artefacts).expanduser() if self.artefacts else self.out_folder / "artefacts"

    def variant(self, name: str) -> str:
        """The ``variant`` column for a system or an ablation: ``default``, or all that departs from it."""
        if name in PART_RECIPES:
            source = f"trained_on={'&'.join(self.trained_on)}" if self.trained_on else ""
            return "+".join(filter(None, (source, PART_RECIPES[name].variant))) or "default"
        usual = Settings(data=self.data, preset=self.preset, formulation=self.formulation).model_dump()
        usual["formulation"] = "default"
        parts = [_part(field, value) for field in _acting_on(name) if (value := getattr(self, field)) != usual[field]]
        own = RECIPES[name].variant if name in RECIPES else ""
        return "+".join([*parts, own] if own else parts) or "default"


def _acting_on(name: str) -> list[str]:
    """The settings that can change the results of a system, a baseline or a bound."""
    if name in ("left", "right", "random", "best_binary"):
        return [*_OF_TREES]
    if name in ("largest_box", "best_region"):
        return [*_OF_REGIONS]
    if name not in RECIPES:  # it combines trained models
        parts = ("diora", "maf_star") if name == "diora_maf_star" else ("cliora", "cpcfg_encoder")
        return list(dict.fromkeys(field for part in parts for field in _acting_on(part)))
    recipe = RECIPES[RECIPES[name].weights_of or name]
    if recipe.kind == "cliora":
        fields = [*_OF_DIORA, *(("cliora_epochs", "cliora_rate") if recipe.parent else ())]
    else:
        fields = [*_OF_TREES, *_OF_TEXT, "max_length", "comparison_epochs"]
        fields += ["word_vectors"] * recipe.kind.startswith("maf") + ["text_encoder"] * recipe.reads_encoder
    fields += [*_OF_REGIONS, "train_images"] * recipe.uses_regions + [*BOX_CHOICES] * (recipe.system == "cliora")
    fixed = ["word_vectors"] * recipe.random_words
    fixed += ["formulation", *TREE_CHOICES, *BOX_CHOICES] * (recipe.formulation is not None and not recipe.parent)
    return [field for field in fields if field not in fixed]


def _part(field: str, value: Any) -> str:
    if field in ("formulation", "composition", "regions"):
        return value
    if field == "detector_weights":
        return f"detector={Path(value).name}"
    if field == "text_encoder":
        return f"encoder={Path(value).name}"
    if field == "word_vectors":
        return "random_words" if value == "random" else f"words={Path(value).name}"
    return field if value is True else f"{field}={value}"
