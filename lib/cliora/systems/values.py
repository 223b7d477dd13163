"""The types of parameters, which convert what papermill sends: ``"false"``, ``"0,1"``, ``7`` for ``007``."""

import os
import re
from dataclasses import Field as DataclassField
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from cliora.errors import InputError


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


def _as_entries(value: object) -> object:
    """Paths may hold commas and spaces, so ``;`` parts them."""
    text = _as_text(value)
    return [entry.strip() for entry in text.split(";") if entry.strip()] if isinstance(text, str) else text


Count = Annotated[int, BeforeValidator(_no_bool), Field(gt=0)]
Index = Annotated[int, BeforeValidator(_no_bool), Field(ge=0, lt=2**32)]
Rate = Annotated[float, BeforeValidator(_no_bool), Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, BeforeValidator(_no_bool), Field(ge=0, allow_inf_nan=False)]
Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Indices = Annotated[tuple[Index, ...], BeforeValidator(_as_list)]
Entries = Annotated[tuple[Text, ...], BeforeValidator(_as_entries)]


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
