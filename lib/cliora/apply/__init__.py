"""A trained model on new captions and photographs: from Python, from the command line, and in the explorer."""

from importlib import import_module
from typing import Any

__all__ = ["Explorer", "ParsedCaption", "data_frame"]


def __getattr__(name: str) -> Any:
    """These names load torch, which scoring predictions does not need."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".explorer" if name == "Explorer" else ".parsed", __name__), name)
