"""Go on from a stored model, here the shipped one. Its vocabulary gains the corpus's words.

cliora run ablations -p ablations "" -p systems examples/fine_tuning.py --data path/to/corpus
"""

from cliora.systems import SYSTEMS

tuned = SYSTEMS["cliora_plus"].vary("tuned", start="shipped", rate=5e-4)  # or start="path/to/model.safetensors"
