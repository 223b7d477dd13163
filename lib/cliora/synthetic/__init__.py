"""The built-in data: generated scenes with their captions, and generated objects with their descriptions."""

from cliora.synthetic.objects import write_objects
from cliora.synthetic.pairs import minimal_pairs
from cliora.synthetic.scenes import write_scenes

__all__ = ["minimal_pairs", "write_objects", "write_scenes"]
