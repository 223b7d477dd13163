"""Recognising a corpus by its content."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cliora.corpus.entities import in_annotated_frames, read_entities
from cliora.corpus.files import read_caption_file, stream_caption_file
from cliora.corpus.folders import CaptionFiles, read_caption_files, split_in_folders, split_in_name
from cliora.corpus.papers import read_split_files, split_file
from cliora.corpus.pictures import Picture, find_pictures
from cliora.corpus.records import Record
from cliora.corpus.segmenting import language_of, segment_all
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


def load_corpus(
    path: str | Path,
    *,
    keep_punctuation: bool = False,
    encoding: str | None = None,
    image_folder: str | Path | None = None,
) -> Corpus:
    """Read a corpus folder or a caption file, in any layout that docs/data.md lists.

    Captions with no words or too many, or without an image where the others have one, are left out, and listed in
    `Corpus.skipped`. In a benchmark's layout, a caption that is too long is an error. Photographs and features are
    looked for in `image_folder`, or else with the captions.
    """
    elsewhere = Path(image_folder).expanduser() if image_folder else None
    if elsewhere and not elsewhere.is_dir():
        raise InputError(f"{elsewhere}: no such folder")
    found = _read(Path(path).expanduser(), keep_punctuation, encoding, image_folder=elsewhere)
    if elsewhere and not found.pictures:
        raise InputError(f"{path}: its captions name no images, so there are none to find in {elsewhere}")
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
    name, language = corpus_name(Path(path)), language_of([record.caption for record in found.records])
    return Corpus(name, found.folder, splits, found.pictures, found.layout, tuple(skipped), warnings, language)


def read_in_order(
    path: str | Path,
    *,
    split: str | None = None,
    keep_punctuation: bool = False,
    encoding: str | None = None,
    language: str | None = None,
    mirror: bool = False,
) -> Iterator[Item]:
    """Every caption of a file or a folder, or of one `split` of it, in the order of the input.

    A whole file of lines is read as its captions are asked for, so memory does not grow with it. `language` and
    `mirror` are those of the corpus that a model was trained on.
    """
    path = Path(path).expanduser()
    if path.is_file() and split is None:
        for caption in segment_all((record.caption for record in stream_caption_file(path, encoding)[1]), language):
            caption = caption if keep_punctuation else caption.without_punctuation()
            yield Item(caption.mirrored() if mirror else caption, _unparsable(caption))
        return
    found = _read(path, keep_punctuation, encoding, language)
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
            picture = found.pictures.get(caption.image or "")
            yield Item(caption.mirrored() if mirror else caption, _unparsable(caption), picture)


def corpus_name(path: Path) -> str:
    path = path.expanduser().resolve()
    return path.stem if path.is_file() else path.name


def _unparsable(caption: Caption) -> str | None:
    return "the caption has no words" if all(map(is_punctuation, caption.tokens)) else length_problem(caption.tokens)


def _unusable(caption: Caption) -> str | None:
    return _unparsable(caption) or ("the caption names no image" if caption.image == "" else None)


def _read(
    path: Path,
    keep_punctuation: bool,
    encoding: str | None,
    language: str | None = None,
    image_folder: Path | None = None,
) -> _Found:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        beside = path.parent.resolve()  # COCO keeps its images beside annotations/
        folder = beside.parent if beside.name == "annotations" else path.parent
        files = {path: read_caption_file(path, encoding=encoding)}
        return _from_files(files, image_folder or folder, [], keep_punctuation, language)
    layout = ENTITIES if (path / "Sentences").is_dir() else SPLIT_FILES
    splits, pictures = (read_entities if layout == ENTITIES else read_split_files)(path, encoding)
    if not splits:
        files, passed_over = read_caption_files(path, encoding)
        if (path / "trees").is_dir() and not any(file.parent.name == "trees" for file in files):
            passed_over.append(f"{path / 'trees'}: reference trees are not read with this layout")
        return _from_files(files, image_folder or path, passed_over, keep_punctuation, language)
    if image_folder:
        raise InputError(f"{path}: this layout ({layout}) has its own place for images; leave out the image folder")
    words = segment_all((caption for captions in splits.values() for caption in captions), language, None)
    records = []
    for split, captions in splits.items():
        captions = [c if keep_punctuation else c.without_punctuation() for c in islice(words, len(captions))]
        # Trees are matched by position, which only means something in a split that the corpus itself defines.
        if trees := split_file(path, split, "trees/{}.txt", "{}_ground-truth.txt"):
            captions = attach_trees(captions, trees, keep_punctuation, encoding)
        records += [Record(caption, split) for caption in captions]
    return _Found(layout, path, records, pictures, [], [])


def _from_files(
    files: CaptionFiles, folder: Path, passed_over: list[str], keep_punctuation: bool, language: str | None
) -> _Found:
    first, (layout, _) = next(iter(files.items()))
    named = {record.caption.image for _, own in files.values() for record in own if record.caption.image}
    lists = listed_splits(first if first.is_dir() else first.parent, named, set(files))
    words = segment_all((record.caption for _, own in files.values() for record in own), language, None)
    records = []
    for path, (_, own) in files.items():
        # A lone file's name gives no split: COCO's captions_val2017.json is often all that there is to train on.
        by_name = split_in_name(path) if len(files) > 1 else None
        for (_, split), caption in zip(own, words, strict=False):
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
    if (folder / "Sentences").is_dir():  # other captions of Flickr30k Entities' photographs
        pictures = in_annotated_frames(pictures, folder)
    given = [Record(caption, records[index].split) for caption, index in zip(captions, usable, strict=True)]
    splits, warnings = assign_splits(given)
    if split_in_name(first) in ("val", "test") and not any(record.split for record in given):
        warnings.append(f"the name of a lone file gives no split, so {first.name} is divided into all three")
    for index, caption, split in zip(usable, captions, splits, strict=True):
        records[index] = Record(caption, split)
    return _Found(layout, folder, records, pictures, passed_over, warnings)
