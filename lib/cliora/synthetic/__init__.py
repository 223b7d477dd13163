"""The built-in corpus: generated scenes with their captions."""

from cliora.synthetic.scenes import minimal_pairs, write_scenes
