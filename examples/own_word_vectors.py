"""Contextual word vectors: the last states of a pretrained encoder, each word by its first piece.

cliora run ablations -p ablations "" -p systems examples/own_word_vectors.py
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from torch import Tensor

from cliora.hub import TEXT_MODEL, pretrained
from cliora.plus.contextual import Contextual
from cliora.systems import SYSTEMS


@cache
def encoder() -> tuple[Any, Any]:
    return pretrained("AutoTokenizer", TEXT_MODEL), pretrained("AutoModel", TEXT_MODEL).eval()


class Encoded(Contextual):
    @staticmethod
    def contextual_vectors(captions: Sequence[Sequence[str]]) -> list[Tensor]:
        """[n, K] for each caption. It is called once for each, and the result is kept on disk."""
        tokenizer, model = encoder()
        pieces = tokenizer([*map(list, captions)], is_split_into_words=True, padding=True, return_tensors="pt")
        states = model(**pieces).last_hidden_state  # [B, pieces, K]
        return [states[b, [pieces.word_ids(b).index(k) for k in range(len(words))]] for b, words in enumerate(captions)]


text = SYSTEMS["diora"].vary("contextual", model=Encoded)
contextual = SYSTEMS["cliora"].vary("contextual", model=Encoded, start=text)
