"""Word vectors that depend on their caption, such as a pretrained encoder's. No part of CLIORA+."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor, nn

from cliora.errors import InputError
from cliora.models import Batch, Cliora, ForwardPass, ModelConfig
from cliora.models.base import ZeroLayer
from cliora.structure import Parse


@dataclass(frozen=True, kw_only=True)
class ContextualConfig(ModelConfig):
    contextual_dim: int = 0  # K, which the data fixes


class Contextual(Cliora):
    """Adds to each word's vector a projection of what a subclass's static method `contextual_vectors` gave it.

    The projection starts at zero, so the model may start from one that has none.
    """

    config_type = ContextualConfig
    supervision = (("trees", "contextual word vectors"),)

    def __init__(self, config: ContextualConfig, word_vectors: Tensor | None = None, words: Sequence[str] = ()) -> None:
        super().__init__(config, word_vectors, words)
        if not config.contextual_dim:
            raise InputError(f"{type(self).__name__} needs a static method contextual_vectors(captions)")
        self.from_context = ZeroLayer(config.contextual_dim, config.word_dim)

    def encode(self, batch: Batch, *, outside: bool = True) -> ForwardPass:
        def in_context(_: nn.Module, ids: tuple[Tensor], vectors: Tensor) -> Tensor:
            of_captions = ids[0] is batch.tokens and batch.contextual is not None
            return vectors + self.from_context(batch.contextual) if of_captions else vectors

        with self.words.register_forward_hook(in_context):
            return super().encode(batch, outside=outside)

    def reconstruction_loss(self, state: ForwardPass) -> Tensor:
        """The negatives have no context, so a true word that had one would give itself away."""
        return super().reconstruction_loss(replace(state, words=self.words(state.batch.tokens)))

    def parse(self, batch: Batch) -> list[Parse]:
        if batch.contextual is None:
            raise InputError(
                "this model reads contextual word vectors; use cliora.parse or a Study, or give them to Examples"
            )
        return super().parse(batch)
