"""Recognising a corpus by its content."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cliora.corpus.decoding import TextFile
from cliora.corpus.files import read_caption_file, read_caption_files
from cliora.corpus.papers import read_annotation, read_entities, read_split_files, split_file, with_trees
from cliora.corpus.pictures import Picture, PictureFinder, image_key
from cliora.corpus.segmenting import language_of, segment_all
from cliora.corpus.splits import draw_splits, id_lists, split_in_folders, split_in_name, with_given_splits
from cliora.corpus.tables import SAMPLE
from cliora.corpus.text import MAX_TOKENS, check_length, is_punctuation
from cliora.corpus.types import SPLITS, Caption, Corpus
from cliora.errors import InputError, unknown_name
from cliora.progress import log

ENTITIES, SPLIT_FILES = "Flickr30k Entities", "a file for each split"


class Item(NamedTuple):
    """One caption of a user's input."""

    caption: Caption
    problem: str | None = None  # why it cannot be parsed
    picture: Picture | None = None  # its corpus's own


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
    corpus, captions = _read(Path(path).expanduser(), keep_punctuation, encoding, None, elsewhere)
    if elsewhere and not corpus.pictures:
        raise InputError(f"{path}: its captions name no images, so there are none to find in {elsewhere}")
    for caption in captions if corpus.layout in (ENTITIES, SPLIT_FILES) else ():
        check_length(caption.tokens, caption.place)
    splits = {name: own for name in SPLITS if (own := [c for c in captions if c.split == name and not _unusable(c)])}
    skipped = (*corpus.skipped, *(f"{c.place}: {problem}" for c in captions if (problem := _unusable(c))))
    for warning in corpus.warnings:
        log.warning("%s: %s", path, warning)
    return replace(corpus, splits=splits, skipped=skipped, language=language_of(captions))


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

    A whole file's captions are made as they are asked for, so only its text stays in memory. `language` and `mirror`
    are those of the corpus that a model was trained on.
    """
    path, pictures = Path(path).expanduser(), {}
    if path.is_file() and split is None:
        captions = segment_all(read_caption_file(path, encoding=encoding)[1], language, SAMPLE)
    else:
        corpus, found = _read(path, keep_punctuation, encoding, language)
        if split not in (None, *(known := {caption.split for caption in found if caption.split})):
            raise unknown_name("split", str(split), known)
        for warning in corpus.warnings if split else ():
            log.warning("%s: %s", path, warning)
        for reason in (*corpus.skipped, *(f"{c.place}: {_unusable(c)}" for c in found if split and not c.split)):
            log.warning("skipped %s", reason)
        captions, pictures = (caption for caption in found if split in (None, caption.split)), corpus.pictures
    for caption in captions:
        caption = caption if keep_punctuation else caption.without_punctuation()
        yield Item(caption.mirrored() if mirror else caption, _unparsable(caption), pictures.get(caption.image or ""))


def corpus_name(path: Path) -> str:
    path = path.expanduser().resolve()
    return path.stem if path.is_file() else path.name


def _unparsable(caption: Caption) -> str | None:
    if len(caption.tokens) > MAX_TOKENS:
        return f"the caption has {len(caption.tokens)} tokens; the limit is {MAX_TOKENS}"
    return "the caption has no words" if all(map(is_punctuation, caption.tokens)) else None


def _unusable(caption: Caption) -> str | None:
    return _unparsable(caption) or ("the caption names no image" if caption.image == "" else None)


def _read(
    path: Path, keep_punctuation: bool, encoding: str | None, language: str | None, image_folder: Path | None = None
) -> tuple[Corpus, list[Caption]]:
    """The corpus without its captions, and all of these in the order of their files."""

    def words(captions: list[Caption]) -> list[Caption]:
        return [c if keep_punctuation else c.without_punctuation() for c in segment_all(captions, language)]

    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    layout = ENTITIES if (path / "Sentences").is_dir() else SPLIT_FILES
    splits, pictures = (read_entities if layout == ENTITIES else read_split_files)(path, encoding)
    if not splits:
        return _read_own(path, words, encoding, image_folder)
    if image_folder:
        raise InputError(f"{path}: this layout ({layout}) has its own place for images; leave out the image folder")
    captions = []
    for split, own in splits.items():
        own = words(own)
        # Trees are matched by position, which only means something in a split that the corpus itself defines.
        if trees := split_file(path, split, "trees/{}.txt", "{}_ground-truth.txt"):
            own = list(with_trees(own, TextFile(trees, encoding), keep_punctuation))
        captions += [replace(caption, split=split) for caption in own]
    return Corpus(corpus_name(path), path, {}, pictures, layout), captions


def _read_own(path: Path, words: Callable, encoding: str | None, images: Path | None) -> tuple[Corpus, list[Caption]]:
    """As `_read`, for a user's own caption files, whose pictures must be found and whose splits may be missing."""
    if path.is_dir():
        folder, (layout, files, passed_over) = path, read_caption_files(path, encoding)
        if (path / "trees").is_dir() and not any(file.parent.name == "trees" for file in files):
            passed_over.append(f"{path / 'trees'}: reference trees are not read with this layout")
    else:
        beside = path.parent.resolve()  # COCO keeps its images beside annotations/
        folder = beside.parent if beside.name == "annotations" else path.parent
        layout, found = read_caption_file(path, encoding=encoding)
        files, passed_over = {path: list(found)}, []
    first, listable = next(iter(files)), path.is_dir() or any(c.image for own in files.values() for c in own)
    lists = id_lists(folder, first.parent if first.is_file() else folder) - files.keys() if listable else ()
    folder = images or folder
    given, pictures = _with_pictures(words(with_given_splits(files, lists)), folder)
    drawn = iter(draw_splits([caption for caption in given if not _unusable(caption)]))
    captions = [caption if _unusable(caption) else replace(caption, split=next(drawn)) for caption in given]
    held = [new.split for new, old in zip(captions, given, strict=True) if new.split not in (old.split, "train")]
    warnings = []
    if held and any(caption.split for caption in given):
        names = " or ".join(name for name in SPLITS if name in held)
        warnings.append(f"no {names} split is given, so {len(held)} training caption(s) are held out for that")
    elif held and split_in_name(first) == "val":
        warnings.append(f"the name of a lone file gives no split, so {first.name} is divided into all three")
    return Corpus(corpus_name(path), folder, {}, pictures, layout, tuple(passed_over), tuple(warnings)), captions


def _with_pictures(captions: list[Caption], folder: Path) -> tuple[list[Caption], dict[str, Picture]]:
    """The captions and their pictures. One file under two spellings is one image, or it could land in two splits.

    A caption without a split takes that of the folder in which its picture is found.
    """
    if not (names := dict.fromkeys(c.image for c in captions if c.image and not _unusable(c))):
        return captions, {}
    found = dict(zip(names, map(PictureFinder(folder), names), strict=True))
    spelling = {found[image]: image for image in sorted(found)}
    pictures = {image: picture for image, picture in found.items() if spelling[picture] == image}
    # Other captions of Flickr30k Entities' photographs keep the annotation's frame, where the features' boxes lie.
    annotations = {image_key(file.stem): file for file in folder.glob("Annotations/*.xml")}
    for image in pictures if (folder / "Sentences").is_dir() else ():
        if file := annotations.get(image_key(image)):
            pictures[image] = replace(pictures[image], size=read_annotation(file)[0])

    def placed(caption: Caption, picture: Picture) -> Caption:
        below = picture.path.relative_to(folder).as_posix() if picture.path.is_relative_to(folder) else ""
        return replace(caption, image=spelling[picture], split=caption.split or split_in_folders(below))

    return [placed(c, found[c.image]) if c.image in found else c for c in captions], pictures
