"""CLIORA: one tree that parses a caption and ties each phrase to a region of its image.

Data flows one way, and no package imports from a later one:
corpus → synthetic → regions → chart → models → training → evaluation → systems → figures → workbook → apply.
The public names are those in each package's ``__all__``.
"""

from typing import TYPE_CHECKING

from cliora.aliases import lazy_names
from cliora.errors import ClioraError, InputError
from cliora.structure import Box, Parse, Span

if TYPE_CHECKING:
    from cliora.apply.applying import parse

__version__ = "0.2.0"
__all__ = ["Box", "ClioraError", "InputError", "Parse", "Span", "parse"]
__getattr__ = lazy_names(__name__)
