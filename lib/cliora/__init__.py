"""CLIORA: one tree that parses a caption and ties each phrase to a region of its image."""

from typing import Any

from cliora.errors import ClioraError, InputError
from cliora.structure import Box, Parse, Span

__version__ = "0.3.0"
__all__ = ["Box", "ClioraError", "InputError", "Parse", "Span", "parse"]


def __getattr__(name: str) -> Any:
    if name != "parse":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cliora.apply.parsing import parse  # it loads torch, which reading and scoring files do not need

    return parse
