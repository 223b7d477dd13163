"""What every system has in common: one way to train, one way to parse and one way to ground."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import wraps
from typing import Any, ClassVar, Protocol, Self, get_type_hints, runtime_checkable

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


def parameter(default: Any, meaning: str, **facts: Any) -> Any:
    """A field of a configuration that a notebook parameter can set.

    A float is at least zero and a whole number at least one, unless `facts` give ``ge``, ``gt``, ``le`` or ``lt``.
    With ``images=True`` it plays no part without regions, and with ``decoding=True`` none in training.
    With ``needs="other"`` it acts only while that field is on. ``helps=("trees" or "boxes", words)`` is what a table
    says of a row whose value is not ``off``, by default zero.
    """
    return field(default=default, metadata={"meaning": meaning} | facts)


def marked(config_type: Any, fact: str) -> dict[str, Any]:
    """What `parameter` declared of those fields of a configuration, at any depth, that have this `fact`; by name."""
    if not is_dataclass(config_type):
        return {}
    found = {own.name: own.metadata for own in fields(config_type) if fact in own.metadata}
    return found | {name: facts for own in fields(config_type) for name, facts in marked(own.type, fact).items()}


class Model(nn.Module):
    """Calling a model on a batch gives its `Losses`. Its `config`, a dataclass, and its weights define it."""

    config: Any
    config_type: ClassVar[Any]  # the class of `config`
    kind: ClassVar[str]  # what its files call it. A subclass that declares none goes by its own name
    decoding: ClassVar[tuple[str, ...]] = ()  # the fields of `config` that training never reads
    supervision: ClassVar[tuple[tuple[str, str], ...]] = ()  # like a field's ``helps``, for what it always has
    contextual_vectors: ClassVar[Callable | None] = None  # of captions' tokens, each [n, K]: `Batch.contextual`
    known_words: Sequence[str] = ()  # its vocabulary, if it has been told
    takes_words = False  # whether `__init__` takes the word vectors and the vocabulary after the configuration
    parsed_together = 256  # the most captions to parse at once
    scheduled_epochs = math.inf  # the trainer sets it

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.kind = vars(cls).get("kind", cls.__name__)
        if "config_type" in vars(cls) and "decoding" not in vars(cls):
            bases: list[Any] = [base for base in cls.__bases__ if hasattr(base, "config_type")]
            new = set(marked(cls.config_type, "decoding")).difference(
                *(marked(b.config_type, "decoding") for b in bases)
            )
            cls.decoding = tuple(sorted(new.union(*(base.decoding for base in bases))))

    @classmethod
    def build(cls, config: Any, word_vectors: Tensor | None, words: Sequence[str]) -> Self:
        """A new model. Override it, or set `takes_words`, to receive `word_vectors` [V, E] or the vocabulary."""
        return cls(config, word_vectors, words) if cls.takes_words else cls(config)

    @classmethod
    def unused(cls, *, regions: bool) -> tuple[str, ...]:
        """The fields of `config` that make no difference to a model with, or without, `regions`."""
        return tuple(marked(cls.config_type, "images")) if is_ours(cls) and not regions else ()  # a user's may read any

    def warm_start(self, source: "Model") -> None:
        """Copy every weight of `source`, usually a DIORA. Weights that it lacks stay as they are."""
        if self.known_words and source.known_words and tuple(self.known_words) != tuple(source.known_words):
            raise InputError("cannot warm-start from a model with another vocabulary")
        own = self.state_dict()
        for name, weight in source.state_dict().items():
            if name not in own or own[name].shape != weight.shape:
                raise InputError(f"cannot warm-start: this model has no {name} of shape {tuple(weight.shape)}")
        self.load_state_dict(source.state_dict(), strict=False)

    def is_due(self, epochs: float) -> bool:
        """Whether the trainer should call `estimate` now, after so many `epochs`."""
        return False

    def estimate(self, batches: Iterable[Batch]) -> None:
        """Set what is learned from the training split as a whole, and not by gradient. Keep it in buffers."""

    def rate_factor(self, name: str) -> float:
        """The share of the learning rate that the weight of this `name` is trained at."""
        return 1.0

    def add_words(self, known: Sequence[str], new: Sequence[str]) -> None:
        """The table of word vectors has gained rows for `new` words: extend whatever else has a row for each word."""


def evaluating(method: Callable[..., Any]) -> Callable[..., Any]:
    """Run a model's method without dropout and without a gradient."""

    @wraps(method)
    def call(model: Model, *arguments: Any) -> Any:
        training = model.training
        try:
            with torch.no_grad():
                return method(model.eval(), *arguments)
        finally:
            model.train(training)

    return call


def read_config(config_type: Any, stored: dict[str, Any]) -> Any:
    """The inverse of ``dataclasses.asdict``. A field that is not there takes its default."""
    types = get_type_hints(config_type)
    inner = [own.name for own in fields(config_type) if is_dataclass(types[own.name]) and own.name in stored]
    stored = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
    return config_type(**stored | {name: read_config(types[name], stored[name]) for name in inner})


def without(config: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """A configuration, as ``dataclasses.asdict`` gives it, less the fields of these `names` at any depth."""
    return {key: without(x, names) if isinstance(x, dict) else x for key, x in config.items() if key not in names}


def defined_models(base: type[Model] = Model) -> Iterator[type[Model]]:
    """Every model class that this process has defined."""
    for model in base.__subclasses__():
        yield model
        yield from defined_models(model)


def is_ours(model: type[Model]) -> bool:
    """Whether the class is the package's, and not a user's."""
    return model.__module__.startswith("cliora.")


def defining_file(model: type[Model]) -> str | None:
    """The file of a user's own class. None for ours, and for a class of a notebook's cell."""
    return None if is_ours(model) else getattr(sys.modules.get(model.__module__), "__file__", None)


@runtime_checkable
class Parser(Protocol):
    def parse(self, batch: Batch) -> list[Parse]:
        """Each caption's binary tree. It depends neither on the other captions nor on padding."""


@runtime_checkable
class Grounder(Protocol):
    def ground(self, batch: Batch) -> list[dict[Span, Box]]:
        """For each caption, a box for every span of its words."""


def word_table(config: Any, vectors: Tensor | None, *, train: bool) -> nn.Embedding:
    """An embedding that starts from standardised `vectors` [V, E] or from Normal(0, 1), at any `word_length`."""
    shape = config.vocabulary_size, config.word_dim
    if vectors is not None and vectors.shape != shape:
        raise InputError(f"the word vectors have shape {tuple(vectors.shape)}, not {shape}")
    table = torch.randn(shape) if vectors is None else vectors.float()
    return nn.Embedding.from_pretrained((config.word_length / shape[1] ** 0.5 or 1) * table, freeze=not train)


def initialise(model: nn.Module, how: str) -> None:
    """Draw each linear layer from Normal(0, 1) or, by ``fan_in``, with a variance of one over its inputs."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5 if how == "fan_in" else 1.0)
            if layer.bias is not None:
                nn.init.normal_(layer.bias, std=0.0 if how == "fan_in" else 1.0)


class ZeroLayer(nn.Linear):
    """An affine map that starts at zero, of its input times `scale`."""

    def __init__(self, inputs: int, outputs: int, scale: float = 1.0) -> None:
        super().__init__(inputs, outputs)
        self.scale = scale
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x if self.scale == 1 else self.scale * x)
