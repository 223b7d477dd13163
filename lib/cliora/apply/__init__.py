"""A trained model on new captions and photographs: from Python, from the command line, and in the explorer."""

from cliora.aliases import lazy_names

__all__ = ["Explorer", "ParsedCaption"]
__getattr__ = lazy_names(__name__)
