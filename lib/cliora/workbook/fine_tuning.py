"""Carrying a stored model over to another corpus: its vocabulary grows, and its weights start the training."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from torch import nn

from cliora.apply.unknown_words import with_words
from cliora.corpus.vectors import context_vectors
from cliora.errors import InputError
from cliora.models import Checkpoint
from cliora.progress import log


def grown_table(start: Checkpoint, words: Sequence[str], source: str | list[list[int]]) -> np.ndarray:
    """[V, E]: the word vectors of `start`, and after them those of the rest of `words`.

    `source` is where its pretrained vectors are from, and a word that is not there gets the mean vector. Or it is
    the training captions' word ids, and a new word is placed near the known words that are used like it.
    """
    old = start.model.get_parameter("words.weight").detach().numpy()
    if not (new := words[len(old) :]):
        return old
    if isinstance(source, str):
        grown = with_words(start, new, source)
        rows = dict(zip(grown.words, grown.model.get_parameter("words.weight").detach().numpy(), strict=True))
        mean = old.mean(0)
        return np.vstack([old, *(rows.get(word, mean) for word in new)])
    used = np.unique(np.concatenate(source))  # the known words first, and then every new one
    by_context = context_vectors([np.searchsorted(used, ids).tolist() for ids in source], len(used))
    return np.vstack([old, carried_over(by_context[-len(new) :], by_context[: -len(new)], old[used[: -len(new)]], old)])


def carried_over(vectors: np.ndarray, here: np.ndarray, there: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`vectors`, under the rotation that best takes the rows `here` to `there` (Procrustes), at `table`'s scale."""
    left, _, right = np.linalg.svd(here.T @ there, full_matrices=False)
    turned = vectors @ left @ right
    return turned * (np.sqrt(np.mean(table**2)) / max(np.sqrt(np.mean(turned**2)), 1e-8))


def take_over(model: Any, start: Checkpoint, vectors: Any, extractor: str | None, file: object) -> None:
    """Give `model`, whose vocabulary begins with that of `start`, the word `vectors` and every weight that fits.

    The layers that read regions are left as they are if `extractor`'s features are not those that they were trained on.
    """
    source: Any = deepcopy(start.model)
    source.words = nn.Embedding.from_pretrained(vectors)
    source.add_words(start.words, model.known_words[len(start.words) :])
    weights, own = source.state_dict(), model.state_dict()
    # Imported features do not say what made them, so only their size can tell them apart.
    named = {name for name in (start.extractor, extractor) if name and not name.startswith("imported/")}
    if (
        source.config.feature_dim
        and extractor
        and (len(named) > 1 or source.config.feature_dim != model.config.feature_dim)
    ):
        log.warning("%s was trained on other features than these, so it learns anew to read regions", file)
        weights = {name: weight for name, weight in weights.items() if not name.startswith("region_to_")}
    for name, weight in weights.items():
        if name in own and own[name].shape != weight.shape:
            shapes = f"{tuple(weight.shape)}, and these settings ask for {tuple(own[name].shape)}"
            raise InputError(f"{file}: its {name} has the shape {shapes}; leave its sizes as they are")
    if unused := model.load_state_dict(weights, strict=False).unexpected_keys:
        log.info("%s: this system has no place for %s", file, ", ".join(sorted({x.split(".")[0] for x in unused})))
