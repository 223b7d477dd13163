"""The built-in corpus: generated scenes with their captions."""

from cliora.synthetic.pairs import minimal_pairs
from cliora.synthetic.scenes import write_scenes

__all__ = ["minimal_pairs", "write_scenes"]
