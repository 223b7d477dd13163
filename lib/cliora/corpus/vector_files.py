"""Word vectors in files: GloVe's and fastText's text, word2vec's binary, tables and pickles."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from cliora.corpus.decoding import inner_suffix, open_bytes, read_lines
from cliora.corpus.text import normalise
from cliora.errors import InputError
from cliora.pickles import read_pickled_dict
from cliora.progress import log

TABLES = (".npy", ".h5", ".hdf5")  # each with its words in a .txt beside it
Entries = Iterable[tuple[str, np.ndarray]]
_FIELD = re.compile(r"\S+", re.ASCII)  # a no-break or a thin space is part of a word


def read_vector_file(path: Path, wanted: set[str]) -> Entries:
    """The file's entries. Those formats that run to gigabytes are streamed, and give only the `wanted` words."""
    if path.suffix == ".pkl":
        yield from _from_pickle(path)
    elif path.suffix in (".npz", *TABLES):
        yield from _from_table(path)
    elif path.suffix.lower() == ".zip":
        yield from _from_archive(path, wanted)
    else:
        with open_bytes(path) as file:
            yield from (_from_binary if inner_suffix(path) == ".bin" else _from_text)(file, str(path), wanted)


def _from_archive(path: Path, wanted: set[str]) -> Entries:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if re.fullmatch(r"(?!__MACOSX).*\.(txt|vec|bin)", m.filename)]
            if not members:
                raise InputError(f"{path}: holds no .txt, .vec or .bin file of vectors")
            name = max(members, key=lambda member: member.file_size).filename
            if len(members) > 1:
                log.warning("%s: reading its largest file, %s; to use another, unpack it", path, name)
            with archive.open(name) as file:
                yield from (_from_binary if name.endswith(".bin") else _from_text)(file, f"{path}, {name}", wanted)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path}: truncated, or not a zip archive that can be read ({error})") from error


def _from_binary(file: IO[bytes], place: str, wanted: set[str]) -> Entries:
    """word2vec's: a line with the two sizes, then for each word its text, a space and its float32 numbers."""
    if not (header := re.fullmatch(rb"(\d+) ([1-9]\d{0,4})\s+", file.readline(40))):
        raise InputError(f"{place}: not word2vec's binary format. For fastText, give the .vec file")
    count, size = int(header[1]), 4 * int(header[2])
    for index in range(count):
        word = bytearray()
        while (byte := file.read(1)) not in b" ":
            word += byte
        if len(data := file.read(size)) < size:
            raise InputError(f"{place}: truncated after {index} of its {count} words")
        if normalise(text := word.lstrip(b"\n").decode(errors="replace")) in wanted:
            yield text, np.frombuffer(data, "<f4").copy()
    if file.read(4).strip():
        raise InputError(f"{place}: goes on after its {count} binary vectors; if it is text, name it .txt")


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
                import h5py

                with h5py.File(path) as file:
                    table = file["embedding"][:]
    except (KeyError, OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a table of word vectors ({error})") from error
    if table.ndim != 2 or len(table) != len(words):
        raise InputError(f"{path}: a table of shape {table.shape} for {len(words)} words")
    return zip(words, table, strict=True)


def _from_text(data: IO[bytes], place: str, wanted: set[str]) -> Entries:
    dim = 0
    with io.TextIOWrapper(data, "utf-8-sig", "replace") as file:
        for number, line in enumerate(file, start=1):
            if "\0" in line:
                raise InputError(f"{place}: not UTF-8 text; name a binary file .bin, and a compressed one .gz or .zip")
            if not (head := _FIELD.search(line)) or (dim and normalise(head[0]) not in wanted):
                continue
            fields = _FIELD.findall(line)
            if not dim and len(fields) == 2 and all(map(str.isdecimal, fields)):  # word2vec's header
                dim = int(fields[1])
                continue
            dim = dim or len(fields) - 1
            if len(fields) > dim + 1 and not _is_number(fields[1]):  # an entry of several words
                continue
            if len(fields) != dim + 1 or not dim or not all(map(_is_number, fields[1:])):
                raise InputError(f"{place}, line {number}: expected a word and {dim or 'some'} numbers")
            yield fields[0], np.array(fields[1:], np.float32)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
