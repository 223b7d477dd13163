"""Recognising a corpus by its content."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cliora.corpus.entities import read_entities
from cliora.corpus.files import read_caption_file, stream_caption_file
from cliora.corpus.folders import CaptionFiles, read_caption_files, split_in_folders, split_in_name
from cliora.corpus.papers import read_split_files, split_file
from cliora.corpus.pictures import Picture, find_pictures
from cliora.corpus.records import Record
from cliora.corpus.splits import assign_splits, leaks, listed_splits
from cliora.corpus.text import check_length, is_punctuation, length_problem
from cliora.corpus.trees import attach_trees
from cliora.corpus.types import SPLITS, Caption, Corpus
from cliora.errors import InputError, unknown_name
from cliora.progress import log

ENTITIES, SPLIT_FILES = "Flickr30k Entities", "a file for each split"


class Item(NamedTuple):
    """One caption of a user's input."""

    caption: Caption
    problem: str | None = None  # why it cannot be parsed
    picture: Picture | None = None  # its corpus's own


class _Found(NamedTuple):
    """All that a corpus's files hold, in their order."""

    layout: str
    folder: Path
    records: list[Record]
    pictures: dict[str, Picture]
    passed_over: list[str]
    warnings: list[str]


def load_corpus(path: str | Path, *, keep_punctuation: bool = False, encoding: str | None = None) -> Corpus:
    """Read a corpus folder or a caption file, in any layout that docs/data.md lists.

    Captions with no words or too many, or without an image where the others have one, are left out, and listed in
    `Corpus.skipped`. In a benchmark's layout, a caption that is too long is an error.
    """
    found = _read(Path(path).expanduser(), keep_punctuation, encoding)
    splits: dict[str, list[Caption]] = {split: [] for split in SPLITS}
    skipped = list(found.passed_over)
    for caption, split in found.records:
        if found.layout in (ENTITIES, SPLIT_FILES):
            check_length(caption.tokens, caption.place)
        if problem := _unusable(caption):
            skipped.append(f"{caption.place}: {problem}")
        else:
            splits[split or "train"].append(caption)
    splits = {split: captions for split, captions in splits.items() if captions}
    warnings = (*found.warnings, *leaks(splits))
    for warning in warnings:
        log.warning("%s: %s", path, warning)
    return Corpus(corpus_name(Path(path)), found.folder, splits, found.pictures, found.layout, tuple(skipped), warnings)


def read_in_order(
    path: str | Path, *, split: str | None = None, keep_punctuation: bool = False, encoding: str | None = None
) -> Iterator[Item]:
    """Every caption of a file or a folder, or of one `split` of it, in the order of the input.

    A whole file of lines is read as its captions are asked for, so memory does not grow with it.
    """
    path = Path(path).expanduser()
    if path.is_file() and split is None:
        for caption, _ in stream_caption_file(path, encoding)[1]:
            caption = caption if keep_punctuation else caption.without_punctuation()
            yield Item(caption, _unparsable(caption))
        return
    found = _read(path, keep_punctuation, encoding)
    if split is not None:
        known = {record.split for record in found.records if record.split}
        if split not in known:
            raise unknown_name("split", split, known)
        for warning in found.warnings:
            log.warning("%s: %s", path, warning)
    unsplit = [f"{c.place}: {_unusable(c)}" for c, own in found.records if split and own is None]
    for reason in (*found.passed_over, *unsplit):
        log.warning("skipped %s", reason)
    for caption, own in found.records:
        if split in (None, own):
            yield Item(caption, _unparsable(caption), found.pictures.get(caption.image or ""))


def corpus_name(path: Path) -> str:
    path = path.expanduser().resolve()
    return path.stem if path.is_file() else path.name


def _unparsable(caption: Caption) -> str | None:
    return "the caption has no words" if all(map(is_punctuation, caption.tokens)) else length_problem(caption.tokens)


def _unusable(caption: Caption) -> str | None:
    return _unparsable(caption) or ("the caption names no image" if caption.image == "" else None)


def _read(path: Path, keep_punctuation: bool, encoding: str | None) -> _Found:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        beside = path.parent.resolve()  # COCO keeps its images beside annotations/
        folder = beside.parent if beside.name == "annotations" else path.parent
        return _from_files({path: read_caption_file(path, encoding=encoding)}, folder, [], keep_punctuation)
    layout = ENTITIES if (path / "Sentences").is_dir() else SPLIT_FILES
    splits, pictures = (read_entities if layout == ENTITIES else read_split_files)(path, encoding)
    if not splits:
        files, passed_over = read_caption_files(path, encoding)
        if (path / "trees").is_dir() and not any(file.parent.name == "trees" for file in files):
            passed_over.append(f"{path / 'trees'}: reference trees are not read with this layout")
        return _from_files(files, path, passed_over, keep_punctuation)
    records = []
    for split, captions in splits.items():
        captions = captions if keep_punctuation else [caption.without_punctuation() for caption in captions]
        # Trees are matched by position, which only means something in a split that the corpus itself defines.
        if trees := split_file(path, split, "trees/{}.txt", "{}_ground-truth.txt"):
            captions = attach_trees(captions, trees, keep_punctuation, encoding)
        records += [Record(caption, split) for caption in captions]
    return _Found(layout, path, records, pictures, [], [])


def _from_files(files: CaptionFiles, folder: Path, passed_over: list[str], keep_punctuation: bool) -> _Found:
    first, (layout, _) = next(iter(files.items()))
    named = {record.caption.image for _, own in files.values() for record in own if record.caption.image}
    lists = listed_splits(first if first.is_dir() else first.parent, named, set(files))
    records = []
    for path, (_, own) in files.items():
        # A lone file's name gives no split: COCO's captions_val2017.json is often all that there is to train on.
        by_name = split_in_name(path) if len(files) > 1 else None
        for caption, split in own:
            image = caption.image or ""
            caption = caption if keep_punctuation else caption.without_punctuation()
            records.append(Record(caption, split or lists.get(image) or by_name or split_in_folders(image)))
    usable = [index for index, record in enumerate(records) if not _unusable(record.caption)]
    captions = [records[index].caption for index in usable]
    if named and (blind := next((caption for caption in captions if caption.image is None), None)):
        raise InputError(f"{blind.place}: names no image, though other captions do")
    # One file under two spellings is one image, or it could land in two splits.
    pictures = find_pictures(dict.fromkeys(caption.image for caption in captions if caption.image), folder)
    spelling = {picture.path: image for image, picture in sorted(pictures.items(), key=lambda item: item[0])}
    if len(spelling) < len(pictures):
        captions = [replace(caption, image=spelling[pictures[caption.image or ""].path]) for caption in captions]
        pictures = {image: pictures[image] for image in spelling.values()}
    given = [Record(caption, records[index].split) for caption, index in zip(captions, usable, strict=True)]
    splits, warnings = assign_splits(given)
    if split_in_name(first) in ("val", "test") and not any(record.split for record in given):
        warnings.append(f"the name of a lone file gives no split, so {first.name} is divided into all three")
    for index, caption, split in zip(usable, captions, splits, strict=True):
        records[index] = Record(caption, split)
    return _Found(layout, folder, records, pictures, passed_over, warnings)
