"""Vectors for a vocabulary's words, and for whole captions."""

from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from cliora.corpus.decoding import COMPRESSED
from cliora.corpus.text import normalise
from cliora.corpus.vector_files import TABLES, Entries, read_vector_file
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError
from cliora.hub import TEXT_MODEL, pretrained
from cliora.progress import Progress, log
from cliora.storage import require

DEFAULT_MODEL = TEXT_MODEL
MULTILINGUAL_MODEL = (
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2@e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
)
_FILES = (".txt", ".vec", ".npz", ".pkl", ".bin", ".zip", *COMPRESSED, *TABLES)


def covering_model(words: Iterable[str]) -> str:
    """The default model, which knows only English, unless most of these running words have no Latin letter."""
    latin = [any(map(str.isascii, word)) for word in words if any(map(str.isalpha, word))]
    return MULTILINGUAL_MODEL if 2 * sum(latin) < len(latin) else DEFAULT_MODEL


def source_files(source: str | Path) -> list[Path]:
    """The local files that `source` stands for: none for the name of a model on the hub."""
    path = Path(source).expanduser()
    if path.is_dir():
        return sorted(file for file in path.iterdir() if file.is_file())
    if path.suffix in TABLES:
        return [require(path), require(path.with_suffix(".txt"))]
    return [require(path)] if path.exists() or path.suffix in _FILES or path.is_absolute() else []


def word_vectors(words: Sequence[str], source: str | Path = DEFAULT_MODEL) -> np.ndarray:
    """[V, E] float32 vectors for `words`, each dimension standardised over the vocabulary.

    Args:
        source: a Hugging Face model, by name or folder, whose input embeddings are averaged over each word's
            pieces; a GloVe, fastText or word2vec file, perhaps compressed; a pickled dictionary; an ``.npz`` with
            ``words`` and ``vectors``; or a table (``.npy``, or HDF5 with the dataset ``embedding``, as ELMo's token
            layer is exported) with its words, one a line, in a ``.txt`` of the same name.

    A word that the source lacks gets the mean vector, and is counted in the log.
    """
    found = read_vectors(words, source)
    known = [index for index, word in enumerate(words) if word in found]
    if len(known) < 2:
        raise InputError(f"{source}: has vectors for {len(known)} of the vocabulary's {len(words)} words")
    if missing := [word for word in words if word not in found and word != UNKNOWN]:
        log.warning("%s lacks %d words, which get the mean vector: %s", source, len(missing), missing[:10])
    rows = np.stack([found[words[index]] for index in known]).astype(np.float64)
    if not (finite := np.isfinite(rows).all(1)).all():
        raise InputError(f"{source}: the vector of {words[known[finite.argmin()]]!r} is not finite")
    table = np.zeros((len(words), rows.shape[1]), np.float32)
    table[known] = (rows - rows.mean(0)) / np.maximum(rows.std(0), 1e-8)
    return table


def read_vectors(words: Sequence[str], source: str | Path) -> dict[str, np.ndarray]:
    """The vectors that `source` has for `words`, and perhaps others, as they stand there."""
    path = Path(source).expanduser()
    if not source_files(source) or path.is_dir():
        entries = _from_model(str(path) if path.is_dir() else str(source), words)
    else:
        entries = read_vector_file(path, set(words))
    found: dict[str, np.ndarray] = {}
    for word, vector in entries:
        if word == (key := normalise(word)) or key not in found:  # another spelling serves if it is the only one
            found[key] = vector
    return found


def sentence_vectors(captions: Sequence[Sequence[str]], name: str, device: str = "cpu") -> np.ndarray:
    """[N, E] float16: the mean of a Hugging Face encoder's last states over each caption, layer-normalised."""
    import torch  # reading a corpus does not need it

    tokenizer, encoder = pretrained("AutoTokenizer", name), pretrained("AutoModel", name).to(device).eval()
    encoder = encoder.get_encoder() if encoder.config.is_encoder_decoder else encoder
    pieces = tokenizer([" ".join(caption) for caption in captions], truncation=True)["input_ids"]
    vectors: dict[int, np.ndarray] = {}
    progress = Progress("encoding captions", len(pieces))
    # Batches of one length need no padding, so a vector does not depend on its companions.
    for _, group in groupby(sorted(range(len(pieces)), key=lambda i: len(pieces[i])), lambda i: len(pieces[i])):
        while indices := list(islice(group, 64)):
            with torch.no_grad():
                means = encoder(torch.tensor([pieces[i] for i in indices], device=device))[0].float().mean(1)
            vectors.update(zip(indices, torch.layer_norm(means, means.shape[1:]).half().cpu().numpy(), strict=True))
            progress.advance(len(indices))
    return np.stack([vectors[index] for index in range(len(pieces))])


def context_vectors(captions: Iterable[Sequence[int]], size: int, dim: int = 32) -> np.ndarray:
    """[V, at most `dim`] vectors made from the captions' word ids alone, for when nothing may be downloaded.

    A word is described by the square roots of its left and right neighbours' frequencies, reduced to their
    standardised principal components, so that words which are used alike start alike.
    """
    from scipy import linalg, sparse  # slow to import

    edge = size  # stands for the start and the end of a caption
    padded = ([edge, *caption, edge] for caption in captions)
    left, word, right = np.array([ids[i : i + 3] for ids in padded for i in range(len(ids) - 2)]).T
    places = (np.tile(word, 2), np.concatenate([left, size + 1 + right]))
    counts = sparse.coo_array((np.ones(2 * len(word)), places), shape=(size, 2 * size + 2)).tocsr()
    roots = (sparse.diags_array(1 / np.maximum(counts.sum(1), 1)) @ counts).sqrt()
    mean = roots.mean(0)
    gram = (roots @ roots.T).toarray() - (roots @ mean)[:, None] - (roots @ mean)[None] + mean @ mean
    values, axes = linalg.eigh(gram, subset_by_index=(max(size - dim, 0), size - 1))
    axes *= np.sign(axes[np.abs(axes).argmax(0), np.arange(axes.shape[1])])  # an eigenvector's sign is arbitrary
    return np.ascontiguousarray(axes[:, values > 1e-9] * size**0.5, np.float32)


def _from_model(name: str, words: Sequence[str]) -> Entries:
    tokenizer = pretrained("AutoTokenizer", name)
    table = pretrained("AutoModel", name).get_input_embeddings().weight.detach().float().numpy()
    # The space makes byte-level tokenisers spell each word as it stands within a sentence.
    pieces = tokenizer([f" {word}" for word in words], add_special_tokens=False)["input_ids"]
    spelt = ((word, ids) for word, ids in zip(words, pieces, strict=True) if set(ids) - {tokenizer.unk_token_id})
    return [(word, table[ids].mean(0)) for word, ids in spelt if word != UNKNOWN]
