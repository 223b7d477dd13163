"""A trained vector for each word, added to its query.

Words that are used alike, such as "ball" and "boat", have all but the same vector, though they name different things.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.models import Cliora, ModelConfig, parameter


@dataclass(frozen=True, kw_only=True)
class QueriesConfig(ModelConfig):
    own_queries: bool = parameter(True, "each word adds a trained vector of its own to its query", images=True)


class OwnQueries(Cliora):
    config_type = QueriesConfig

    def __init__(self, config: QueriesConfig, word_vectors: Tensor | None = None, words: Sequence[str] = ()) -> None:
        super().__init__(config, word_vectors, words)
        wanted, zeros = (
            config.own_queries and self.to_query is not None,
            torch.zeros(config.vocabulary_size, config.dim),
        )
        self.own_query = nn.Embedding.from_pretrained(zeros, freeze=False) if wanted else None

    def word_queries(self, tokens: Tensor) -> Tensor:
        queries = super().word_queries(tokens)
        return queries if self.own_query is None else queries + self.own_query(tokens)

    def rate_factor(self, name: str) -> float:
        """A row learns only from the batches that hold its word, so it takes larger steps."""
        return 12.0 if name == "own_query.weight" else super().rate_factor(name)

    def add_words(self, known: Sequence[str], new: Sequence[str]) -> None:
        super().add_words(known, new)
        if self.own_query is not None:
            self.own_query = nn.Embedding.from_pretrained(
                F.pad(self.own_query.weight, (0, 0, 0, len(new))), freeze=False
            )
