"""Vectors for a vocabulary's words, and for whole captions."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from cliora.corpus.decoding import COMPRESSED, LONGEST_LINE, TextFile, inner_suffix, open_bytes, reading
from cliora.corpus.text import normalise
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError
from cliora.hub import TEXT_MODEL, pretrained
from cliora.pickles import read_pickled_dict
from cliora.progress import Progress, log
from cliora.storage import require

DEFAULT_MODEL = TEXT_MODEL
MULTILINGUAL_MODEL = (
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2@e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
)
TABLES = (".npy", ".h5", ".hdf5")  # each with its words in a .txt beside it
Entries = Iterable[tuple[str, np.ndarray]]
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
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

    A word that the source lacks gets the mean vector, and is counted in the log. It must have most of them.
    """
    found = read_vectors(words, source)
    known = [index for index, word in enumerate(words) if word in found]
    missing = [word for word in words if word not in found and word != UNKNOWN]
    if len(known) < max(len(missing), 2):
        raise InputError(
            f"{source}: has vectors for only {len(known)} of the vocabulary's {len(words)} words, and none for "
            f"{missing[:5]}. Give vectors of the captions' language, or set word_vectors to contexts"
        )
    if missing:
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
    is_file = source_files(source) and not path.is_dir()
    entries = _from_file(path, set(words)) if is_file else _from_model(str(path if path.is_dir() else source), words)
    found: dict[str, np.ndarray] = {}
    for word, vector in entries:
        if word == (key := normalise(word)) or key not in found:  # another spelling serves if it is the only one
            found[key] = vector
    return found


def sentence_vectors(captions: Sequence[Sequence[str]], name: str, device: str = "cpu") -> np.ndarray:
    """[N, E] float16: the mean of a Hugging Face encoder's last states over each caption, layer-normalised."""
    import torch  # reading a corpus does not need it

    tokenizer, encoder = pretrained("AutoTokenizer", name), _text_encoder(name).to(device).eval()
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


def _text_encoder(name: str) -> Any:
    """The part of a Hugging Face model that reads text: all of BERT, T5's encoder, CLIP's text tower."""
    model = pretrained("AutoModel", name)
    encoder = model.get_encoder() if model.config.is_encoder_decoder else getattr(model, "text_model", model)
    with suppress(AttributeError, NotImplementedError):
        if encoder.get_input_embeddings().num_embeddings:
            return encoder
    raise InputError(f"{name}: holds a model of type {model.config.model_type}, which has no table of word vectors")


def _from_model(name: str, words: Sequence[str]) -> Entries:
    tokenizer = pretrained("AutoTokenizer", name)
    table = _text_encoder(name).get_input_embeddings().weight.detach().numpy()
    # The space makes byte-level tokenisers spell each word as it stands within a sentence.
    pieces = tokenizer([f" {word}" for word in words], add_special_tokens=False)["input_ids"]
    spelt = ((word, ids) for word, ids in zip(words, pieces, strict=True) if set(ids) - {tokenizer.unk_token_id})
    return [(word, table[ids].mean(0)) for word, ids in spelt if word != UNKNOWN]


def _from_file(path: Path, wanted: set[str]) -> Entries:
    """The file's entries. Those formats that run to gigabytes are streamed, and give only the `wanted` words."""
    with reading(path, "word vectors in the format of its suffix"):
        if path.suffix in (".pkl", ".npz", *TABLES):
            yield from _from_table(path)
        elif path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                name = max(archive.infolist(), key=lambda member: member.file_size).filename
                if len(archive.namelist()) > 1:
                    log.warning("%s: reading its largest file, %s; to use another, unpack it", path, name)
                yield from (_from_binary if name.endswith(".bin") else _from_text)(archive.open(name), path, wanted)
        else:
            with open_bytes(path) as file:
                yield from (_from_binary if inner_suffix(path) == ".bin" else _from_text)(file, path, wanted)


def _from_table(path: Path) -> Entries:
    import h5py  # slow to import

    if path.suffix == ".pkl":
        content = read_pickled_dict(path)
        words, table = list(content), np.stack([np.asarray(row, np.float32).ravel() for row in content.values()])
    elif path.suffix == ".npz":
        with np.load(path) as file:
            words, table = file["words"].astype(str).tolist(), file["vectors"]
    else:
        words = [line for _, line in TextFile(path.with_suffix(".txt")).filled()]
        table = np.load(path) if path.suffix == ".npy" else h5py.File(path)["embedding"][:]
    if table.ndim != 2 or len(table) != len(words):
        raise InputError(f"{path}: a table of shape {table.shape} for {len(words)} words")
    return zip(map(str, words), table, strict=True)


def _from_binary(file: IO[bytes], path: Path, wanted: set[str]) -> Entries:
    """word2vec's: a line with the two sizes, then for each word its text, a space and its float32 numbers."""
    if not (header := re.fullmatch(rb"(\d+) ([1-9]\d{0,4})\s+", file.readline(40))):
        raise InputError(f"{path}: not word2vec's binary format. For fastText, give the .vec file")
    count, size = int(header[1]), 4 * int(header[2])
    for index in range(count):
        word = bytearray()
        while (byte := file.read(1)) not in b" ":
            word += byte
        if len(data := file.read(size)) < size:
            raise InputError(f"{path}: truncated after {index} of its {count} words")
        if normalise(text := word.lstrip(b"\n").decode(errors="replace")) in wanted:
            yield text, np.frombuffer(data, "<f4").copy()
    if file.read(4).strip():
        raise InputError(f"{path}: goes on after its {count} binary vectors; if it is text, name it .txt")


def _from_text(file: IO[bytes], path: Path, wanted: set[str]) -> Entries:
    """A word and its numbers a line, in UTF-8. Only ASCII spaces part them: a no-break space is part of a word."""
    dim = 0
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), b""), start=1):
        word = b"".join(line.split(maxsplit=1)[:1]).decode("utf-8-sig", "replace")
        if not word or (dim and normalise(word) not in wanted):
            continue
        numbers = line.split()[1:]
        if not dim and word.isdecimal() and len(numbers) == 1:  # word2vec's header
            dim = int(numbers[0])
        elif not dim or len(numbers) <= dim or _NUMBER.fullmatch(numbers[0]):  # else an entry of several words
            dim = dim or len(numbers)
            if len(numbers) != dim or not dim or not all(map(_NUMBER.fullmatch, numbers)):
                raise InputError(f"{path}, line {number}: expected a word and {dim or 'some'} numbers, in UTF-8")
            yield word, np.array(numbers, np.float32)
