"""Another optimiser, a learning rate that warms up and cools down, and a curriculum of short captions first.

cliora run ablations -p ablations "" -p systems examples/own_training.py
"""

from functools import partial

from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from cliora.systems import SYSTEMS
from cliora.training import Examples


def triangle(optimiser: Optimizer, steps: int) -> LambdaLR:
    """Up for a tenth of all `steps`, and then down to zero."""
    return LambdaLR(optimiser, lambda step: min(10 * (step + 1) / steps, (1 - step / steps) / 0.9))


def short_first(epoch: int, batches: list[list[int]], examples: Examples) -> list[list[int]]:
    """The first epoch goes from the shortest captions to the longest. A batch's captions are equally long."""
    return sorted(batches, key=lambda batch: len(examples.tokens[batch[0]])) if epoch == 1 else batches


adamw = SYSTEMS["cliora"].vary(
    "adamw", optimiser=partial(AdamW, weight_decay=0.01), scheduler=triangle, curriculum=short_first
)
