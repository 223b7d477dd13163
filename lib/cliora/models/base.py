"""What every system has in common: one way to train, one way to parse and one way to ground."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from cliora.errors import InputError
from cliora.models.batch import Batch
from cliora.structure import Box, Parse, Span


@dataclass(frozen=True)
class Losses:
    """The weighted `total`, and the unweighted `parts` that are switched on, by name."""

    total: Tensor
    parts: dict[str, Tensor]


class Model(nn.Module):
    """Calling a model on a batch gives its `Losses`. Its `config`, a dataclass, and its weights define it."""

    config: Any
    parsed_together = 256  # the most captions to parse at once

    def rate_factor(self, name: str) -> float:
        """The share of the learning rate that the weight of this `name` is trained at."""
        return 1.0


@runtime_checkable
class Parser(Protocol):
    def parse(self, batch: Batch) -> list[Parse]:
        """Each caption's binary tree. It depends neither on the other captions nor on padding."""


@runtime_checkable
class Grounder(Protocol):
    def ground(self, batch: Batch) -> list[dict[Span, Box]]:
        """For each caption, a box for every span of its words."""


def word_table(shape: tuple[int, int], vectors: Tensor | None, *, train: bool, scale: float = 1.0) -> nn.Embedding:
    """An embedding that starts from `vectors` [V, E] or, without them, from Normal(0, 1), times `scale`."""
    if vectors is not None and vectors.shape != shape:
        raise InputError(f"the word vectors have shape {tuple(vectors.shape)}, not {shape}")
    table = torch.randn(shape) if vectors is None else vectors.float()
    return nn.Embedding.from_pretrained(scale * table, freeze=not train)


def zero_layer(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
