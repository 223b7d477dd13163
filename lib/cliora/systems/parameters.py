"""The notebook parameters that can change a result, each declared once with its type, range and meaning.

The types convert what papermill sends: ``"false"``, ``"0,1"``, ``7`` for ``007``.
"""

import os
import re
from collections.abc import Callable
from dataclasses import Field as DataclassField
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    WrapValidator,
    create_model,
)

from cliora.corpus.vectors import DEFAULT_MODEL
from cliora.errors import InputError
from cliora.models import Formulation
from cliora.systems.presets import preset_values


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _as_list(value: object) -> object:
    """``3``, ``"0,1"``, ``"0 1"``, ``"(0, 1)"`` and ``"['flf']"`` all arrive for what should be a list."""
    if isinstance(value, str):
        return re.findall(r"""[^\s,()\[\]'"]+""", value)
    return [value] if isinstance(value, int) else value


def _with_ranges(value: object) -> object:
    """`_as_list`, in which ``0-3`` stands for 0, 1, 2 and 3."""
    if not isinstance(items := _as_list(value), list | tuple):
        return items
    found: list[object] = []
    for item in items:
        ends = re.fullmatch(r"(\d+)-(\d+)", str(item))
        if ends and not 0 <= int(ends[2]) - int(ends[1]) < 1000:
            raise ValueError(f"the range {item} must rise, through at most 1,000 numbers")
        found += range(int(ends[1]), int(ends[2]) + 1) if ends else [item]
    return found


def _or_folder(value: object, keyword: Callable) -> object:
    path = _as_text(value)
    if isinstance(path, str) and path not in get_args(RegionSource):
        if os.sep not in path and not Path(path).is_dir():
            raise ValueError(f"expected {', '.join(get_args(RegionSource))}, or a folder of features")
        return path
    return keyword(path)


def _as_text(value: object) -> object:
    if isinstance(value, int | float):
        raise ValueError("expected text; under papermill, pass a name that looks like a number with -r")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_entries(value: object) -> object:
    """Paths may hold commas and spaces, so ``;`` parts them."""
    text = _as_text(value)
    return [entry.strip() for entry in text.split(";") if entry.strip()] if isinstance(text, str) else text


Count = Annotated[int, BeforeValidator(_no_bool), Field(gt=0)]
Batch = Annotated[Count, Field(gt=1)]
Index = Annotated[int, BeforeValidator(_no_bool), Field(ge=0, lt=2**32)]
Rate = Annotated[float, BeforeValidator(_no_bool), Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, BeforeValidator(_no_bool), Field(ge=0, allow_inf_nan=False)]
Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Indices = Annotated[tuple[Index, ...], BeforeValidator(_with_ranges)]
Entries = Annotated[tuple[Text, ...], BeforeValidator(_as_entries)]
RegionSource = Literal["auto", "extract", "patches", "faster_rcnn"]


def checked_type(field: DataclassField, kind: Any) -> Any:
    """`kind`, within the range that `models.base.parameter` gave `field`, if it declared it."""
    if "meaning" not in field.metadata:
        return kind
    bounds: dict[str, Any] = {key: field.metadata[key] for key in ("ge", "gt", "le", "lt") if key in field.metadata}
    usual = kind if bounds.keys() & {"ge", "gt"} else {int: Count, float: Weight}.get(kind, kind)
    return Annotated[usual, Field(**bounds)]


def converted(what: str, kind: Any, value: Any) -> Any:
    """`value` as a `kind`, or an error that calls it `what`."""
    try:
        adapter: TypeAdapter = TypeAdapter(kind)
        return adapter.dump_python(adapter.validate_python(value))
    except ValidationError as error:
        raise refusal(what, value, error) from None


def refusal(what: str, value: object, error: ValidationError) -> InputError:
    cause = error.errors()[0]["msg"].removeprefix("Value error, ")
    return InputError(f"{what} = {value!r}: {cause[0].lower()}{cause[1:]}")


PRESET: Any = ...  # in place of a default: `preset_values` always has one
FORMULATION = tuple(field.name for field in fields(Formulation))


def declare(default: Any, meaning: str, *, shapes: str = "", shown: str = "") -> Any:
    """A parameter. `shapes` names the input that it acts on; `shown` is its default as the docs give it."""
    return Field(default, description=meaning, json_schema_extra={"shapes": shapes, "shown": shown})


class _Declared(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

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
    regions: Annotated[RegionSource, WrapValidator(_or_folder)] = declare(
        "auto",
        "or a folder of your own features. `auto` imports the corpus's, or else extracts with OWL-ViT; "
        "`patches` needs no detector",
        shapes="detector",
    )
    detector_weights: Text | None = declare(
        None,
        "a local folder for OWL-ViT or DINOv2, or a state dict for `faster_rcnn`",
        shapes="detector",
        shown="downloaded",
    )
    region_count: Count = declare(36, "regions kept for each image", shapes="regions")

    start: Text | None = declare(
        None, "a model's file, or `shipped`, that both models are fine-tuned from", shapes="start", shown="none"
    )
    formulation: Literal["default", "released", "printed"] = declare(
        PRESET,
        "of the paper's model: it sets each field of a formulation",
        shown="`default`; under `overnight` and `paper`, `released`",
    )
    dim: Count = declare(PRESET, "D, the size of a cell")
    word_length: Weight = declare(PRESET, "of the paper's model's word vectors; at 0, as they come, which is √E")
    feature_scale: Rate = declare(PRESET, "multiplies the regions' features in CLIORA")
    diora_epochs: Count = declare(PRESET, "of the warm start")
    cliora_epochs: Count = declare(PRESET, "also of every ablation")
    diora_rate: Rate = declare(PRESET, "Adam's learning rate in the warm start")
    cliora_rate: Rate = declare(PRESET, "and after it")
    plateau: Annotated[Weight, Field(lt=1)] = declare(
        PRESET, "stop when two epochs lower the validation loss by less than this share; at 0, never"
    )
    unit_validation: bool = declare(
        PRESET, "CLIORA's word loss is validated on the release's test-time scores", shown="under `released`"
    )
    batch_size: Batch = declare(PRESET, "of DIORA and CLIORA, over all processes")
    max_length: Count = declare(PRESET, "longer captions are not trained on. All are scored")
    negatives: Count = declare(100, "words that reconstruction ranks against")
    bf16: bool = declare(False, "the chart's matrix products in bfloat16, on a device that has it")
    decoding: Literal["own", "plain", "helped"] = declare(
        "own", "`plain` decodes every system as its paper does, and `helped` gives each the same help"
    )
    trained_on: Names = declare(
        (), "categories to train one model on, to test on each of `categories`", shapes="objects", shown="each itself"
    )


_FIELDS: dict[str, Any] = {
    own.name: (checked_type(own, own.type), declare(PRESET, own.metadata["meaning"])) for own in fields(Formulation)
}
_Base: Any = create_model("_Base", __base__=_Declared, **_FIELDS)


class Parameters(_Base):
    """Checked and converted values. Each has two layers: the preset's, and over it what the user gave.

    Any further name is a ``<system>_<field>``, which `Settings` has checked.
    """

    _given: frozenset[str] = PrivateAttr()

    def __init__(self, **given: Any) -> None:
        given = {name: value for name, value in given.items() if value is not None and value != "None"}
        values = {name: value for name, value in preset_values(given).items() if name in type(self).model_fields}
        try:
            super().__init__(**values | given)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise refusal(f"parameter {name}", given[name], error) from None
        self._given = frozenset(given)

    @property
    def given(self) -> dict[str, Any]:
        """What the user gave, also where it equals the preset's value."""
        return {name: value for name, value in self if name in self._given}

    def replace(self, **changes: Any) -> Self:
        """These parameters with `changes`. None gives a parameter back to the preset."""
        return type(self)(**self.given | changes)


def shaping(inputs: frozenset[str]) -> list[str]:
    """The parameters that act on any of these inputs."""
    return [name for name, field in Parameters.model_fields.items() if field.json_schema_extra["shapes"] in inputs]
