"""CLIORA: one tree that parses a caption and ties each phrase to a region of its image.

Data flows one way, and no package imports from a later one:
corpus → regions → chart → models → training → evaluation → figures → workbook.
The public names are those in each package's ``__all__``.
"""

from typing import TYPE_CHECKING, Any

from cliora.errors import ClioraError, InputError
from cliora.structure import Box, Parse, Span

if TYPE_CHECKING:
    from cliora.workbook.applying import parse

__version__ = "0.1.0"
__all__ = ["Box", "ClioraError", "InputError", "Parse", "Span", "parse"]


def __getattr__(name: str) -> Any:
    if name != "parse":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cliora.workbook.applying import parse  # on first use, since it loads torch and matplotlib

    return parse
