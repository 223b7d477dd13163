"""The notebook parameters that can change a result, each declared once with its type, range and meaning."""

from dataclasses import fields
from typing import Annotated, Any, Literal, Self, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from cliora.comparison import CompoundPcfg, Maf, MafStar, Vgnsl
from cliora.corpus.vectors import DEFAULT_MODEL
from cliora.errors import unknown_name
from cliora.models import Formulation, Model
from cliora.systems.presets import preset_values
from cliora.systems.values import Count, Names, Rate, Text, Weight, checked_type, refusal
from cliora.vlgrammar.model import VlGrammar

Batch = Annotated[Count, Field(gt=1)]
PRESET: Any = ...  # in place of a default: `preset_values` always has one
FORMULATION = tuple(field.name for field in fields(Formulation))


def declare(default: Any, meaning: str, *, shapes: str = "", shown: str = "") -> Any:
    """A parameter. `shapes` names the input that it acts on; `shown` is its default as the docs give it."""
    return Field(default, description=meaning, json_schema_extra={"shapes": shapes, "shown": shown})


def sizes_of(model: type[Model]) -> dict[str, str]:
    """For a comparison system: the parameter that sets each field, such as ``pcfg_nonterminals``."""
    marked = [field.name for field in fields(model.config_type) if "meaning" in field.metadata]
    own = [name for name in (*marked, "rate", "batch_size") if name not in model.unused(regions=True)]
    return {name: f"{model.kind}_{name}" for name in own}


def _from_configurations() -> dict[str, Any]:
    """The parameters that the models' configurations declare."""

    def described(config: Any) -> dict[str, Any]:
        types = get_type_hints(config)
        return {own.name: (checked_type(own, types[own.name]), own.metadata.get("meaning")) for own in fields(config)}

    found = {
        name: (kind, declare(PRESET, meaning, shown="formulation"))
        for name, (kind, meaning) in described(Formulation).items()
    }
    for model in (CompoundPcfg, Vgnsl, MafStar, Maf, VlGrammar):
        own = described(model.config_type) | {
            "rate": (Rate, "the learning rate"),
            "batch_size": (Batch, "examples a step"),
        }
        for field, name in sizes_of(model).items():
            found[name] = own[field][0] | None, declare(None, own[field][1], shown="preset")
    return found


class _Declared(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    data: Text | None = declare(None, "a corpus folder or a caption file", shown="the built-in scenes")
    image_folder: Text | None = declare(
        None, "the folder with the photographs or features that a caption file names", shown="that of `data`"
    )
    encoding: Text | None = declare(None, "of the caption files, such as `gbk` or `cp1251`", shown="see data.md")
    preset: Literal["quick", "laptop", "overnight", "paper"] = declare("laptop", "size and schedule")

    keep_punctuation: bool = declare(False, "train and score with punctuation", shapes="trees")
    mirror: bool = declare(False, "read every caption backwards: the test of a branching bias", shapes="trees")
    vocabulary_size: Annotated[Count, Field(gt=2)] = declare(
        10_000, "with `<unk>`. Words seen once are left out even if there is room", shapes="text"
    )
    train_captions: Count | None = declare(None, "use the first so many", shapes="text", shown="preset")
    extra_captions: Text | None = declare(
        None, "another corpus, whose training captions text-only systems read too", shapes="text", shown="none"
    )
    train_images: Batch | None = declare(
        None, "use the first so many. Text-only systems still read every caption", shapes="image_captions", shown="all"
    )
    word_vectors: Text = declare(DEFAULT_MODEL, "a model, a file, `contexts` or `random`", shapes="vectors")
    text_encoder: Text | None = declare(
        None, "the Hugging Face model that `cpcfg_encoder` reads", shapes="encoder", shown=f"`{DEFAULT_MODEL}`"
    )
    regions: Literal["auto", "extract", "patches", "faster_rcnn"] = declare(
        "auto",
        "`auto` imports the corpus's features, or else extracts with OWL-ViT; `patches` needs no detector",
        shapes="detector",
    )
    detector_weights: Text | None = declare(
        None,
        "a local folder for OWL-ViT or DINOv2, or a state dict for `faster_rcnn`",
        shapes="detector",
        shown="downloaded",
    )
    region_count: Count = declare(36, "regions kept for each image", shapes="regions")

    formulation: Literal["default", "english", "released", "printed"] = declare(
        "default", "sets each field of a formulation"
    )
    dim: Count = declare(PRESET, "D, the size of a cell")
    diora_epochs: Count = declare(PRESET, "of the warm start")
    cliora_epochs: Count = declare(PRESET, "also of every ablation")
    diora_rate: Rate = declare(PRESET, "Adam's learning rate in the warm start")
    cliora_rate: Rate = declare(PRESET, "and after it")
    plateau: Annotated[Weight, Field(lt=1)] = declare(
        PRESET, "stop when two epochs lower the validation loss by less than this share; at 0, never"
    )
    batch_size: Batch = declare(PRESET, "of DIORA and CLIORA, over all processes")
    max_length: Count = declare(PRESET, "longer captions are not trained on. All are scored")
    negatives: Count = declare(100, "words that reconstruction ranks against")
    bf16: bool = declare(False, "DIORA's and CLIORA's matrix products in bfloat16, on a device that has it")
    decoding: Literal["own", "plain", "helped"] = declare(
        "own", "`plain` decodes every system as its paper does, and `helped` gives each the same help"
    )
    comparison_epochs: Count | None = declare(None, "of every PCFG, VG-NSL and MAF", shown="preset")
    vlgrammar_epochs: Count | None = declare(None, "of VLGrammar and its ablations", shown="preset")
    trained_on: Names = declare(
        (), "categories to train one model on, to test on each of `categories`", shapes="objects", shown="each itself"
    )


_Base: Any = create_model("_Base", __base__=_Declared, **_from_configurations())


class Parameters(_Base):
    """Checked and converted values. None means the preset's."""

    def __init__(self, **given: Any) -> None:
        known = type(self).model_fields
        for name in given.keys() - known.keys():
            raise unknown_name("parameter", name, known)
        given = {name: value for name, value in given.items() if value is not None and value != "None"}
        values = {name: value for name, value in preset_values(given).items() if name in known}
        try:
            super().__init__(**values | given)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise refusal(f"parameter {name}", given[name], error) from None

    def departures(self) -> dict[str, Any]:
        """The fewest parameters that give these values."""
        values, declared = dict(self), type(self).model_fields
        usual = {name: field.default for name, field in declared.items()} | preset_values(values)
        return {name: value for name, value in values.items() if value != usual[name]}

    def replace(self, **changes: Any) -> Self:
        """These parameters with `changes`. What was left to the preset or the formulation follows the new one."""
        return type(self)(**self.departures() | changes)

    @property
    def formulation_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FORMULATION}


def shaping(inputs: frozenset[str]) -> list[str]:
    """The parameters that act on any of these inputs."""
    return [name for name, field in Parameters.model_fields.items() if field.json_schema_extra["shapes"] in inputs]
