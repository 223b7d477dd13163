"""Recognising a corpus by its content."""

from dataclasses import replace
from pathlib import Path

from cliora.corpus.entities import read_entities
from cliora.corpus.files import read_caption_file
from cliora.corpus.folders import CaptionFiles, read_caption_files, split_in_name
from cliora.corpus.papers import read_split_files, split_file
from cliora.corpus.pictures import Picture, find_pictures, image_key
from cliora.corpus.records import SPLIT_NAMES, Record
from cliora.corpus.splits import assign_splits
from cliora.corpus.text import is_punctuation, read_lines
from cliora.corpus.trees import attach_trees
from cliora.corpus.types import Caption, Corpus
from cliora.errors import InputError

ENTITIES, SPLIT_FILES = "Flickr30k Entities", "a file for each split"
_Found = tuple[str, dict[str, list[Caption]], dict[str, Picture], list[str]]


def load_corpus(path: str | Path, *, keep_punctuation: bool = False) -> Corpus:
    """Read a corpus folder or a caption file, in any layout that docs/data.md lists.

    Captions without words, or without an image where the others have one, are left out, and listed in
    `Corpus.skipped`.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    folder = path if path.is_dir() else path.parent
    if path.is_file() and folder.resolve().name == "annotations":  # COCO keeps its images beside that folder
        folder = folder.resolve().parent
    found = _read_folder(path) if path.is_dir() else _from_files({path: read_caption_file(path)}, folder, [])
    layout, splits, pictures, skipped = found
    for split, captions in splits.items():
        captions = captions if keep_punctuation else [caption.without_punctuation() for caption in captions]
        # Trees are matched by position, which only means something in a split that the corpus itself defines.
        if layout in (ENTITIES, SPLIT_FILES) and (
            trees := split_file(path, split, "trees/{}.txt", "{}_ground-truth.txt")
        ):
            captions = attach_trees(captions, trees, keep_punctuation)
        splits[split] = [caption for caption in captions if _usable(caption, skipped)]
    return Corpus(corpus_name(path), folder, splits, pictures, layout, tuple(skipped))


def corpus_name(path: Path) -> str:
    path = path.expanduser().resolve()
    return path.stem if path.is_file() else path.name


def _usable(caption: Caption, skipped: list[str]) -> bool:
    if all(map(is_punctuation, caption.tokens)):
        skipped.append(f"{caption.place}: the caption has no words")
    elif caption.image == "":
        skipped.append(f"{caption.place}: the caption names no image")
    else:
        return True
    return False


def _read_folder(folder: Path) -> _Found:
    if (folder / "Sentences").is_dir():
        return ENTITIES, *read_entities(folder), []
    splits, pictures = read_split_files(folder)
    if splits:
        return SPLIT_FILES, splits, pictures, []
    files, skipped = read_caption_files(folder)
    if (folder / "trees").is_dir():
        skipped.append(f"{folder / 'trees'}: reference trees are not read with this layout")
    return _from_files(files, folder, skipped)


def _from_files(files: CaptionFiles, folder: Path, skipped: list[str]) -> _Found:
    first = next(iter(files))
    lists = {
        image_key(image): SPLIT_NAMES[split]
        for split in ("train", "dev", "test")
        for listing in first.parent.glob(f"*.{split}Images.txt")  # Flickr8k's
        for _, image in read_lines(listing)
    }
    records = [
        Record(caption, split or lists.get(image_key(caption.image or "")) or split_in_name(path))
        for path, (_, own) in files.items()
        for caption, split in own
        if _usable(caption, skipped)
    ]
    images = dict.fromkeys(record.caption.image for record in records if record.caption.image)
    for caption, _ in records if images else ():
        if caption.image is None:
            raise InputError(f"{caption.place}: names no image, though other captions do")
    # One file under two spellings is one image, or it could land in two splits.
    pictures = find_pictures(images, folder)
    spelling = {picture.path: image for image, picture in sorted(pictures.items(), key=lambda item: item[0])}
    if len(spelling) < len(pictures):
        records = [Record(replace(c, image=spelling[pictures[c.image or ""].path]), split) for c, split in records]
        pictures = {image: pictures[image] for image in spelling.values()}
    return files[first][0], assign_splits(records), pictures, skipped
