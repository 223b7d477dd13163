"""Recognising a corpus by its content."""

from pathlib import Path

from cliora.corpus.entities import read_entities
from cliora.corpus.text import check_length, read_lines, tokenise
from cliora.corpus.trees import attach_trees, numbered_trees
from cliora.corpus.types import SPLITS, Caption, Corpus, Picture
from cliora.errors import InputError


def load_corpus(path: str | Path, *, keep_punctuation: bool = False) -> Corpus:
    """Read a corpus folder, or one file of captions or trees, which becomes the split ``all``.

    A folder is Flickr30k Entities' layout, or ``<split>_caps.txt`` files without images. Either may have
    reference trees in ``trees/<split>.txt`` or ``<split>_ground-truth.txt``.
    """
    path = Path(path).expanduser()
    pictures: dict[str, Picture] = {}
    if path.is_file():
        splits = {"all": _read_file(path)}
    elif not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    else:
        if (path / "Sentences").is_dir():
            splits, pictures = read_entities(path)
        else:
            files = {split: _find(path, split, "{}_caps.txt") for split in SPLITS}
            splits = {split: _read_captions(file) for split, file in files.items() if file}
        if not splits:
            raise InputError(
                f"{path}: not a corpus. Expected Sentences/, Annotations/ and train.txt (Flickr30k "
                "Entities), or train_caps.txt, val_caps.txt and test_caps.txt (captions alone)."
            )
    if not keep_punctuation:
        splits = {
            name: [caption.without_punctuation() for caption in split] for name, split in splits.items()
        }
    if path.is_file():
        return Corpus(path.stem, path.parent, splits)
    for split, captions in splits.items():
        if trees := _find(path, split, "trees/{}.txt", "{}_ground-truth.txt"):
            splits[split] = attach_trees(captions, trees, keep_punctuation)
    return Corpus(path.resolve().name, path, splits, pictures)


def _find(folder: Path, split: str, *patterns: str) -> Path | None:
    names = ("val", "dev") if split == "val" else (split,)
    candidates = (folder / pattern.format(name) for pattern in patterns for name in names)
    return next((path for path in candidates if path.is_file()), None)


def _read_file(path: Path) -> list[Caption]:
    lines = [line for _, line in read_lines(path)]
    if lines and lines[0].startswith("(") and lines[-1].endswith(")"):
        return [caption for _, caption in numbered_trees(path)]
    # Read as captions, these would give a count that looks right and is not.
    if lines and (lines[0].startswith(("{", "[", "<")) or path.suffix.lower() in (".csv", ".tsv", ".token")):
        raise InputError(f"{path}: a table, JSON or markup; expected one caption a line, or bracketed trees")
    return _read_captions(path)


def _read_captions(path: Path) -> list[Caption]:
    captions = []
    for number, line in read_lines(path):
        captions.append(Caption(tokenise(line)))
        check_length(captions[-1].tokens, f"{path}, line {number}")
    if not captions:
        raise InputError(f"{path}: holds no captions")
    return captions
