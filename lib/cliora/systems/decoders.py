"""The parameter `decoding`: one way to read trees and boxes off every system, for tables that compare fairly."""

from typing import Any

from cliora.models import Model

_PLAIN = {"minimum_risk": False, "right_edge": 0.0, "region_prior": 0.0, "relative_prior": 0.0, "head_word": False}
DECODERS: dict[str, dict[str, Any]] = {
    "own": {},
    "plain": _PLAIN | {"plural_boxes": 1, "plural_reach": 0.0},
    "helped": _PLAIN
    | {"minimum_risk": True, "right_edge": 0.25}
    | {"unit_words": False, "relative_prior": 0.5, "head_word": True, "plural_boxes": 3},
}


def decoded(model: type[Model], config: dict[str, Any], decoding: str) -> dict[str, Any]:
    """`config`, with the decoder's value for each field, at any depth, that this `model` only decodes by."""
    values = {name: value for name, value in DECODERS[decoding].items() if name in model.decoding}
    return {
        name: decoded(model, value, decoding) if isinstance(value, dict) else values.get(name, value)
        for name, value in config.items()
    }
