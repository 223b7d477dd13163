"""Word ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from cliora.corpus.types import Caption

UNKNOWN = "<unk>"


class Vocabulary:
    """`words` by id. Any other word gets the id of ``<unk>``, which must be among them."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = tuple(words)
        self._ids = {word: index for index, word in enumerate(self.words)}
        self._unknown = self.words.index(UNKNOWN)

    @classmethod
    def build(cls, captions: Iterable[Caption], size: int = 10_000, min_count: int = 2) -> Self:
        """The `size` commonest words, ``<unk>`` included.

        Words rarer than `min_count` are left out even if there is room, or ``<unk>`` would never be trained.
        """
        counts = Counter(token for caption in captions for token in caption.tokens if token != UNKNOWN)
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        return cls([UNKNOWN, *(word for word in ranked[: size - 1] if counts[word] >= min_count)])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self._ids.get(token, self._unknown) for token in tokens]
