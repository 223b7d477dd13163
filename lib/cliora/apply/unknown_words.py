"""Words that a model was not trained on: refusing a text of little else, and reading them through word vectors."""

from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from cliora.corpus.text import is_punctuation
from cliora.corpus.vectors import DEFAULT_MODEL, read_vectors
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError
from cliora.models import Checkpoint

_TOO_FEW = 5  # words to tell a language by


def check_known(checkpoint: Checkpoint, tokens: Counter[str], source: object) -> None:
    """Refuse a text of whose words the model was trained on under a quarter. Its trees would look like any others."""
    words = Counter({token: count for token, count in tokens.items() if not is_punctuation(token)})
    known = sum(words.pop(word, 0) for word in checkpoint.words)
    if (total := known + words.total()) >= _TOO_FEW and 4 * known < total:
        raise InputError(
            f"{source}: the model knows only {known} of {total} words, and not {commonest(words)}. Is the text in "
            "another language? Train a model on such captions (cliora run --data), and parse with that"
        )


def commonest(words: Counter[str]) -> str:
    return ", ".join(f"{word!r:.30}" for word, _ in words.most_common(5))


def with_words(checkpoint: Checkpoint, words: Iterable[str], source: str | Path | None = None) -> Checkpoint:
    """A copy that also knows those of `words` that have a vector in `source`, by default its own source.

    The model's table is the source's, shifted and scaled in each dimension. Its own words tell by how much.
    """
    embedding = getattr(checkpoint.model, "words", None)
    recorded = checkpoint.record.get("word_source", DEFAULT_MODEL)  # older files do not say
    if not isinstance(embedding, nn.Embedding) or embedding.weight.requires_grad or recorded in ("contexts", "random"):
        raise InputError("only a model with frozen pretrained word vectors can embed unknown words")
    source, old, known = source or recorded, checkpoint.words, set(checkpoint.words)
    if not (wanted := sorted(set(words) - known)):
        return checkpoint
    found = read_vectors([*old, *wanted], source)
    table = embedding.weight.detach().cpu()  # [V, E]
    shared = [index for index, word in enumerate(old) if word in found and word != UNKNOWN]
    wrong = InputError(f"{source}: these are not the model's word vectors; name its own with --word-vectors")
    if len(shared) < 3 or len(found[old[shared[0]]]) != table.shape[1]:
        raise wrong
    theirs, ours = np.stack([found[old[index]] for index in shared]).astype(np.float64), table[shared].double().numpy()
    scale = ours.std(0) / np.maximum(theirs.std(0), 1e-8)
    shift = ours.mean(0) - scale * theirs.mean(0)
    if not np.allclose(scale * theirs + shift, ours, atol=1e-2):
        raise wrong
    new = [word for word in wanted if word in found and np.isfinite(found[word]).all()]
    if not new:
        return checkpoint
    rows = torch.from_numpy(scale * np.stack([found[word] for word in new]) + shift).float()

    model = deepcopy(checkpoint.model)
    model.words = nn.Embedding.from_pretrained(torch.cat([table, rows]))
    model.config = replace(model.config, vocabulary_size=len(old) + len(new))
    model.add_words(old, new)
    return replace(checkpoint, model=model, words=(*old, *new))
