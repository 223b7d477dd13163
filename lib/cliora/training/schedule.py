"""How a model is trained."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The defaults are DIORA's."""

    epochs: int
    rate: float
    batch_size: int = 32
    max_length: int = 40  # longer captions are left out of the losses, though never out of the scores
    negatives: int = 100
    seed: int = 0
    bf16: bool = False  # on CUDA, or a CPU that has it
    optimiser: Literal["adam", "sgd"] = "adam"
    momentum: float = 0.9  # Adam's β₁
    weight_decay: float = 0.0
    clip: float = 5.0  # the largest gradient norm
    decay: Literal["none", "halfway", "cosine"] = "none"  # of the rate; halfway, it falls to a tenth
    averaging: float = 0.0  # above zero, the model kept is a running mean of the weights, with this decay a step
    plateau: float = 0.0  # above zero, training ends when two epochs lower the validation loss by less than this share

    def rate_of(self, epoch: int) -> float:
        """The learning rate in `epoch`, counted from one."""
        done = (epoch - 1) / self.epochs
        factors = {"none": 1, "halfway": 1 if done < 0.5 else 0.1, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return self.rate * factors[self.decay]
