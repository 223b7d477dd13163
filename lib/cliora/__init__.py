"""CLIORA: one tree that parses a caption and ties each phrase to a region of its image.

Data flows one way, and no package imports from a later one:
corpus → regions → chart → models → training → evaluation → figures → workbook.
The public names are those in each package's ``__all__``.
"""

from cliora.errors import ClioraError, InputError
from cliora.structure import Box, Parse, Span

__version__ = "0.1.0"
__all__ = ["Box", "ClioraError", "InputError", "Parse", "Span"]
