"""Recognising a corpus by its content."""

import re
from dataclasses import replace
from pathlib import Path

from cliora.corpus.entities import read_entities
from cliora.corpus.files import PLAIN, read_caption_file
from cliora.corpus.papers import read_split_files, split_file
from cliora.corpus.pictures import Picture, find_pictures, image_key
from cliora.corpus.records import SPLIT_NAMES, Record
from cliora.corpus.splits import assign_splits
from cliora.corpus.text import is_punctuation, read_lines
from cliora.corpus.trees import attach_trees
from cliora.corpus.types import Caption, Corpus
from cliora.errors import InputError

ENTITIES, SPLIT_FILES = "Flickr30k Entities", "a file for each split"
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".token", ".txt")
# What lies beside captions in the common downloads, and holds none.
_OTHER_FILES = re.compile(
    r"readme|licen[cs]e|instances_|keypoints|lemma|images\.txt$|annotations\.txt$|detection_dict|vocab", re.IGNORECASE
)
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(sorted(SPLIT_NAMES, reverse=True))})(?![a-z])")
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
    layout, splits, pictures, skipped = _read_folder(path) if path.is_dir() else _read_files([path], folder)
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
    for pattern in ("*", "*/*"):
        files = [path for path in sorted(folder.glob(pattern)) if _may_hold_captions(path)]
        if files:
            return _read_files(files, folder)
    raise InputError(
        f"{folder}: not a corpus. It has no Sentences/ folder, and no caption file ({', '.join(_SUFFIXES)})."
    )


def _may_hold_captions(path: Path) -> bool:
    if path.suffix.lower() not in _SUFFIXES or path.name.startswith(".") or _OTHER_FILES.search(path.name):
        return False
    return path.is_file() and not is_feature_table(path)


def is_feature_table(path: Path) -> bool:
    """Whether `path` is bottom-up-attention's TSV: an id, three whole numbers, then base64."""
    with path.open("rb") as file:
        return re.match(rb"(\xef\xbb\xbf)?\s*[^\t\n]+(\t\d+){3}\t(b')?[A-Za-z0-9+/]{20}", file.read(400)) is not None


def _read_files(files: list[Path], folder: Path) -> _Found:
    read = {path: read_caption_file(path) for path in files}
    # Beside captions that name images, plain text is someone's notes.
    used = [path for path, (kind, _) in read.items() if kind != PLAIN] or files
    skipped = [f"{path}: names no images, so it was not read as captions" for path in files if path not in used]
    named = {path: match[1] for path in used if (match := _SPLIT_IN_NAME.search(path.stem.lower()))}
    if len(used) > 1 and len(named) < len(used):
        raise InputError(f"{folder}: {used[0].name} and {used[1].name} both hold captions; give the file to use")
    lists = {
        image_key(image): SPLIT_NAMES[split]
        for split in ("train", "dev", "test")
        for listing in used[0].parent.glob(f"*.{split}Images.txt")  # Flickr8k's
        for _, image in read_lines(listing)
    }
    records = [
        Record(caption, split or lists.get(image_key(caption.image or "")) or SPLIT_NAMES.get(named.get(path, "")))
        for path in used
        for caption, split in read[path][1]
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
    return read[used[0]][0], assign_splits(records), pictures, skipped
