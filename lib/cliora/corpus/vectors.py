"""Vectors for a vocabulary's words, and for whole captions."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

import h5py
import numpy as np
from scipy import linalg, sparse

from cliora.corpus.text import normalise, read_lines
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError
from cliora.hub import pretrained
from cliora.pickles import read_pickled_dict
from cliora.progress import Progress, log
from cliora.storage import require

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_TABLES = (".npy", ".h5", ".hdf5")
_FILES = (".txt", ".vec", ".npz", ".pkl", ".bin", ".gz", ".zip", *_TABLES)
Entries = Iterable[tuple[str, np.ndarray]]


def source_files(source: str | Path) -> list[Path]:
    """The local files that `source` stands for: none for the name of a model on the hub."""
    path = Path(source).expanduser()
    if path.is_dir():
        return sorted(file for file in path.iterdir() if file.is_file())
    if path.suffix in _TABLES:
        return [require(path), require(path.with_suffix(".txt"))]
    return [require(path)] if path.exists() or path.suffix in _FILES or path.is_absolute() else []


def word_vectors(words: Sequence[str], source: str | Path = DEFAULT_MODEL) -> np.ndarray:
    """[V, E] float32 vectors for `words`, each dimension standardised over the vocabulary.

    Args:
        source: a Hugging Face model, by name or folder, whose input embeddings are averaged over each word's
            pieces; a GloVe or word2vec text file; a pickled dictionary; an ``.npz`` with ``words`` and
            ``vectors``; or a table (``.npy``, or HDF5 with the dataset ``embedding``, as ELMo's token layer is
            exported) with its words, one a line, in a ``.txt`` of the same name.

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
    elif path.suffix == ".pkl":
        entries = _from_pickle(path)
    elif path.suffix in (".npz", *_TABLES):
        entries = _from_table(path)
    else:
        entries = _from_text(path, set(words))
    found: dict[str, np.ndarray] = {}
    for word, vector in entries:
        if word == word.lower() or word.lower() not in found:  # a cased entry serves if it is the only one
            found[normalise(word)] = vector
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
    return [(word, table[ids].mean(0)) for word, ids in zip(words, pieces, strict=True) if ids and word != UNKNOWN]


def _from_pickle(path: Path) -> Entries:
    content = read_pickled_dict(path)
    try:
        table = np.stack([np.asarray(vector, np.float32).ravel() for vector in content.values()])
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: expected a dictionary from words to vectors of one length") from error
    return zip(map(str, content), table, strict=True)


def _from_table(path: Path) -> Entries:
    try:
        if path.suffix == ".npz":
            with np.load(path) as file:
                words, table = file["words"].astype(str).tolist(), file["vectors"]
        else:
            words = [line for _, line in read_lines(path.with_suffix(".txt"))]
            if path.suffix == ".npy":
                table = np.load(path)
            else:
                with h5py.File(path) as file:
                    table = file["embedding"][:]
    except (KeyError, OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a table of word vectors ({error})") from error
    if table.ndim != 2 or len(table) != len(words):
        raise InputError(f"{path}: a table of shape {table.shape} for {len(words)} words")
    return zip(words, table, strict=True)


def _from_text(path: Path, wanted: set[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Streams the file, which may be several gigabytes, and converts only the rows that are wanted."""
    dim = 0
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            if "\0" in line:
                raise InputError(f"{path}: binary, compressed or UTF-16; save the vectors as UTF-8 text")
            head = line.split(maxsplit=1)
            if not head or (dim and normalise(head[0]) not in wanted):
                continue
            fields = line.split()
            if not dim and len(fields) == 2 and all(map(str.isdigit, fields)):  # word2vec's header
                dim = int(fields[1])
                continue
            dim = dim or len(fields) - 1
            if len(fields) > dim + 1 and not _is_number(fields[1]):  # an entry of several words
                continue
            if len(fields) != dim + 1 or not dim or not all(map(_is_number, fields[1:])):
                raise InputError(f"{path}, line {number}: expected a word and {dim or 'some'} numbers")
            yield fields[0], np.array(fields[1:], np.float32)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
