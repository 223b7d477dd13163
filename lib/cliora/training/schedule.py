"""How a model is trained."""

import inspect
import math
from collections.abc import Callable
from dataclasses import MISSING, dataclass
from typing import Any, Literal

import torch

from cliora.errors import InputError
from cliora.models import parameter


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The defaults are DIORA's."""

    epochs: int = parameter(MISSING, "each ends with a validation, and the best is kept", ge=0)
    rate: float = parameter(MISSING, "the learning rate", gt=0, lt=math.inf)
    batch_size: int = parameter(32, "examples a step", gt=1)
    max_length: int = parameter(40, "longer captions are left out of the losses, though never out of the scores")
    epoch_steps: int = parameter(0, "batches in an epoch, drawn at random; at 0, an epoch is one pass", ge=0)
    group_size: int = parameter(0, "a caption's negative images come from a group of so many; at 0, the batch", ge=0)
    unit_validation: bool = False  # see `ForwardPass.word_sides`
    negatives: int = 100
    seed: int = 0
    bf16: bool = False  # on CUDA, or a CPU that has it
    optimiser: Literal["adam", "sgd"] | Callable = "adam"  # or any: ``optimiser(parameter_groups)``
    momentum: float = 0.9  # Adam's β₁
    weight_decay: float = 0.0
    clip: float = 5.0  # the largest gradient norm
    decay: Literal["none", "halfway", "cosine"] = "none"  # of the rate, by the step; halfway, it falls to a tenth
    averaging: float = parameter(0.0, "keep a running mean of the weights, with this decay a step", lt=1)
    plateau: float = 0.0  # above zero, training ends when two epochs lower the validation loss by less than this share
    scheduler: Callable | None = None  # in place of `decay`: ``scheduler(optimiser, all_steps)``, stepped every step
    curriculum: Callable | None = None  # ``curriculum(epoch, batches, examples)``: the batches to take, in order

    def described(self) -> dict[str, Any]:
        """As JSON, in which a function is its name."""
        functions = {name: getattr(x, "func", x) for name, x in vars(self).items() if callable(x)}  # through `partial`
        return vars(self) | {name: getattr(function, "__name__", name) for name, function in functions.items()}

    def rate_at(self, epochs: float) -> float:
        """The learning rate after so many `epochs`."""
        done = epochs / self.epochs
        factors = {"none": 1, "halfway": 1 if done < 0.5 else 0.1, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return self.rate * factors[self.decay]

    def optimiser_of(self, weights: dict[str, Any], factor: Callable[[str], float]) -> torch.optim.Optimizer:
        """With a group for each `factor` of the rate that some weight has."""
        groups = [
            {"params": [x for name, x in weights.items() if factor(name) == own], "factor": own, "lr": own * self.rate}
            for own in sorted(set(map(factor, weights)))
        ]
        if callable(self.optimiser):
            return _own_optimiser(self.optimiser, groups)
        options: dict[str, Any] = {"weight_decay": self.weight_decay, "fused": True}
        if self.optimiser == "sgd":
            return torch.optim.SGD(groups, momentum=self.momentum, **options)
        return torch.optim.Adam(groups, betas=(self.momentum, 0.999), **options)


def _own_optimiser(make: Callable, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    """The `groups` bring their rates, so one that `make` gives to the optimiser would silently be passed over."""
    optimiser = make(groups)
    usual = inspect.signature(type(optimiser)).parameters.get("lr")
    changed = usual and usual.default not in (usual.empty, optimiser.defaults.get("lr"))
    if changed or "lr" in getattr(make, "keywords", ()):
        raise InputError("optimiser: its lr would not act; leave that out, and give the learning rate as rate")
    return optimiser
