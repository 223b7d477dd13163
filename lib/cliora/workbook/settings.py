"""Every notebook parameter, checked and converted in one place."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cliora.corpus.load import corpus_name
from cliora.corpus.vectors import DEFAULT_MODEL
from cliora.errors import InputError, unknown_name
from cliora.models import FORMULATIONS
from cliora.workbook.systems import ABLATIONS

_PRESETS: dict[str, dict[str, Any]] = {
    "quick": {"dim": 32, "diora_epochs": 1, "cliora_epochs": 1, "max_length": 12, "train_captions": 1500},
    "laptop": {"dim": 128, "diora_epochs": 4, "cliora_epochs": 2, "max_length": 20},
    "paper": {
        "dim": 400,
        "diora_epochs": 30,
        "cliora_epochs": 10,
        "diora_rate": 5e-4,
        "cliora_rate": 1e-5,
        "batch_size": 64,
        "max_length": 40,
        "seeds": (0, 1, 2, 3),
    },
}
# The built-in corpus has a small vocabulary, and needs no download.
_BUILT_IN_LAPTOP = {
    "dim": 64,
    "diora_epochs": 3,
    "cliora_epochs": 3,
    "diora_rate": 5e-3,
    "cliora_rate": 2e-3,
    "max_length": 14,
}
# On its small grammar a random W decides the tree for good, and its things are not the large regions.
_BUILT_IN_CHOICES = {"score_init": 0.0, "region_prior": 0.0}
CHOICES = ("composition", "score_init", "region_prior")  # settings that override the formulation's
# The settings that change a result, from the one that changes all results to those that change CLIORA's only.
_OF_TREES = ("keep_punctuation",)
_OF_DIORA = (
    *_OF_TREES,
    *("formulation", "composition", "score_init", "word_vectors", "vocabulary_size", "train_captions", "dim"),
    *("diora_epochs", "diora_rate", "batch_size", "max_length", "negatives", "bf16"),
)
_OF_CONTINUED = (*_OF_DIORA, "cliora_epochs", "cliora_rate")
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


class Settings(BaseModel):
    """The workbook's parameters; docs/parameters.md describes each. None means the preset's value."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: Text | None = None
    out: Text | None = None
    artefacts: Text | None = None
    preset: Literal["quick", "laptop", "paper"] = "laptop"
    seeds: Annotated[tuple[Index, ...], BeforeValidator(_as_list), Field(min_length=1)] = (0,)
    ablations: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = tuple(ABLATIONS)
    example: Index = 0

    keep_punctuation: bool = False
    vocabulary_size: Annotated[Count, Field(gt=2)] = 10_000
    train_captions: Count | None = None
    word_vectors: Text = DEFAULT_MODEL
    regions: Literal["auto", "extract", "faster_rcnn"] = "auto"
    detector_weights: Text | None = None
    region_count: Count = 36

    formulation: Literal["default", "released", "printed"] = "default"
    composition: Literal["pooled", "per_split"]
    score_init: Weight
    region_prior: Weight
    dim: Count
    diora_epochs: Count
    cliora_epochs: Count
    diora_rate: Rate = 2e-3
    cliora_rate: Rate = 5e-4
    batch_size: Annotated[Count, Field(gt=1)] = 32
    max_length: Count
    negatives: Count = 100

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
        values = _PRESETS.get(preset, _PRESETS["laptop"]) | {key: getattr(formulation, key) for key in CHOICES}
        if "data" not in given:
            values |= {"word_vectors": "contexts"} | (_BUILT_IN_LAPTOP if preset == "laptop" else {})
            values |= _BUILT_IN_CHOICES if name == "default" else {}
        try:
            super().__init__(**values | given)
        except ValidationError as error:
            problem = error.errors()[0]
            name, cause = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
            raise InputError(f"parameter {name} = {given[name]!r}: {cause[0].lower()}{cause[1:]}") from None
        for name in self.ablations:
            if name not in ABLATIONS:
                raise unknown_name("ablation", name, ABLATIONS)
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
        fields = {
            **dict.fromkeys(("left", "right", "random", "best_binary"), _OF_TREES),
            **dict.fromkeys(("largest_box", "best_region"), _OF_REGIONS),
            "diora": _OF_DIORA,
            "continued": _OF_CONTINUED,
        }.get(name, (*_OF_CONTINUED, *_OF_REGIONS, "region_prior"))
        usual = Settings(data=self.data, preset=self.preset, formulation=self.formulation).model_dump()
        usual["formulation"] = "default"
        parts = [_part(field, value) for field in fields if (value := getattr(self, field)) != usual[field]]
        return "+".join([*parts, name] if name in ABLATIONS else parts) or "default"


def _part(field: str, value: Any) -> str:
    if field in ("formulation", "composition", "regions"):
        return value
    if field == "detector_weights":
        return f"detector={Path(value).name}"
    if field == "word_vectors":
        return "random_words" if value == "random" else f"words={Path(value).name}"
    return field if value is True else f"{field}={value}"
