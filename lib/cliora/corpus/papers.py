"""The benchmark layouts, which define their splits.

Flickr30k Entities has split lists, ``Sentences/``, ``Annotations/`` and the photographs. The data folders of CLIORA's
release, VC-PCFG, VG-NSL and SCAN have one file a split, with features in arrays.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from cliora.corpus.decoding import TextFile, reading
from cliora.corpus.files import plain_captions, read_caption_file
from cliora.corpus.pictures import Picture, PictureFinder
from cliora.corpus.text import normalise
from cliora.corpus.trees import stream_trees
from cliora.corpus.types import SPLITS, Caption, Phrase
from cliora.errors import InputError
from cliora.pickles import read_pickled_dict
from cliora.storage import require
from cliora.structure import Box

_IMAGE_FOLDERS = ("flickr30k-images", "flickr30k_images", "images")
_PHRASE_OR_WORD = re.compile(r"\[/EN#(\d+)(\S*)\s([^\[\]]*)\]|(\S+)")
_CAPTION_FILES = ("flickr_{}.json", "{}_gold_caps.json", "{}_caps.json", "{}_caps.txt", "coco_{}.json")
_CAPTIONS_PER_IMAGE = 5


def read_entities(folder: Path, encoding: str | None = None) -> tuple[dict[str, list[Caption]], dict[str, Picture]]:
    """Captions by split, and pictures by id. The image files are not opened, and need not exist."""
    images = next((folder / name for name in _IMAGE_FOLDERS if (folder / name).is_dir()), folder / "images")
    files = {path.stem: path for path in sorted(images.glob("*"))}
    splits: dict[str, list[Caption]] = {split: [] for split in SPLITS if (folder / f"{split}.txt").is_file()}
    if not splits:
        raise InputError(f"{folder}: has Sentences/, but none of train.txt, val.txt and test.txt")
    pictures: dict[str, Picture] = {}
    for split, captions in splits.items():
        for number, image in TextFile(listing := folder / f"{split}.txt").filled():
            if image in pictures:
                raise InputError(f"{listing}, line {number}: image {image} is listed twice in this corpus")
            sentences = folder / "Sentences" / f"{image}.txt"
            if not sentences.is_file() or not (lines := list(TextFile(sentences, encoding or "utf-8").filled())):
                raise InputError(f"{listing}, line {number}: image {image!r} has no captions at {sentences}")
            size, boxes = read_annotation(folder / "Annotations" / f"{image}.xml")
            pictures[image] = Picture(files.get(image, images / f"{image}.jpg"), size)
            captions += [marked_caption(line, image, boxes, f"{sentences}, line {at}") for at, line in lines]
    return splits, pictures


def marked_caption(line: str, image: str, boxes: dict[str, list[Box]], place: str = "") -> Caption:
    """The caption of a line of ``Sentences/``, given each chain's `boxes`."""
    tokens: list[str] = []
    phrases, types = [], []
    for chain, kinds, words, word in _PHRASE_OR_WORD.findall(line):
        if "[/EN#" in word:
            raise InputError(f"{place}: a phrase is not of the form [/EN#<chain>/<type> words]")
        start = len(tokens)
        tokens += map(normalise, (word or words).split())
        if chain in boxes and len(tokens) > start:
            phrases.append(Phrase((start, len(tokens)), tuple(boxes[chain])))
            types.append(tuple(filter(None, kinds.split("/"))))
    return Caption(tuple(tokens), image, phrases=tuple(phrases), place=place, phrase_types=tuple(types))


def read_annotation(path: Path) -> tuple[tuple[int, int], dict[str, list[Box]]]:
    """The size of the annotated photograph, and each chain's boxes, moved from 1-based to 0-based."""
    with reading(path, "well-formed XML with the image's size"):
        root = ElementTree.parse(require(path)).getroot()
        width, height = (int(float(root.findtext(f"size/{side}", ""))) for side in ("width", "height"))
    boxes: dict[str, list[Box]] = {}
    for index, thing in enumerate(root.iter("object"), start=1):
        for box in thing.iter("bndbox"):
            with reading(f"{path}, object {index}", "a box of four numbers"):
                x1, y1, x2, y2 = (float(box.findtext(side, "")) - 1 for side in ("xmin", "ymin", "xmax", "ymax"))
            if not (0 <= x2 - x1 < np.inf and 0 <= y2 - y1 < np.inf):
                raise InputError(f"{path}, object {index}: the box ends before it starts, or is not finite")
            for name in thing.iter("name"):
                boxes.setdefault((name.text or "").strip(), []).append((x1, y1, x2, y2))
    return (width, height), boxes


def split_file(folder: Path, split: str, *patterns: str) -> Path | None:
    """The first of `patterns` that exists for this split. ``dev`` is another name for ``val``."""
    names = ("val", "dev") if split == "val" else (split,)
    candidates = (folder / pattern.format(name) for pattern in patterns for name in names)
    return next((path for path in candidates if path.is_file()), None)


def read_split_files(folder: Path, encoding: str | None) -> tuple[dict[str, list[Caption]], dict[str, Picture]]:
    """Captions by split and pictures by id; both empty if the folder is not of this kind."""
    splits: dict[str, list[Caption]] = {}
    vectors: dict[str, tuple[Path, int]] = {}
    for split in SPLITS:
        if not (path := split_file(folder, split, *_CAPTION_FILES)):
            continue
        plain = path.suffix == ".txt"
        captions = plain_captions(TextFile(path, encoding)) if plain else read_caption_file(path, encoding=encoding)[1]
        own, by_id = list(captions), path.name.startswith("flickr_")
        splits[split] = _by_id(folder, split, own) if by_id else _by_position(folder, split, own, vectors)
    find, images = PictureFinder(folder), dict.fromkeys(c.image for own in splits.values() for c in own if c.image)
    return splits, {image: replace(find(image), vector=vectors.get(image)) for image in images}


def _by_id(folder: Path, split: str, captions: list[Caption]) -> list[Caption]:
    """Captions whose image and boxes are given by a list of image ids and sentence ids."""
    listing = split_file(folder, split, "{}.txt") or folder / f"{split}.txt"
    ids = [line.split() for _, line in TextFile(listing).filled()]
    if [len(pair) for pair in ids] != [2] * len(captions):
        raise InputError(f"{listing}: expected an image id and a sentence id for each of {len(captions)} captions")
    source = split_file(folder, split, "gt_anno_{}.pkl")
    annotations, found = read_pickled_dict(source) if source else {}, []
    for (image, sentence), caption in zip(ids, captions, strict=True):
        key, phrases = f"{image}_{sentence}", []
        with reading(f"{source}, entry {key}", "[{key: (start, end, box)}, mask]"):
            for i, j, box in annotations[key][0].values() if key in annotations else ():
                if not 0 <= i < j <= len(caption.tokens):
                    raise ValueError(f"({i}, {j}) is no span of {len(caption.tokens)} tokens")
                phrases.append(Phrase((int(i), int(j)), (tuple(np.asarray(box, float).reshape(4).tolist()),)))
        found.append(replace(caption, image=image, phrases=tuple(sorted(phrases))))
    return found


def _by_position(folder: Path, split: str, captions: list[Caption], vectors: dict) -> list[Caption]:
    """Captions whose image is given by their position: five to an image, or one. Adds each image's row to `vectors`."""
    listing, array = split_file(folder, split, "id_list/{}.txt"), split_file(folder, split, "{}_ims.npy")
    table = open_array(array, (2, 3)) if array else np.zeros(0)
    names = [line for _, line in TextFile(listing).filled()] if listing else [f"{split}-{k}" for k in range(len(table))]
    if not names:
        return captions
    for source, count in ((listing, len(names)), (array, len(table))):
        if source and len(captions) not in (count, count * _CAPTIONS_PER_IMAGE):
            raise InputError(f"{source}: {count} images for {len(captions)} captions; expected one or five each")
    images = [names[index * len(names) // len(captions)] for index in range(len(captions))]
    for index in range(len(captions)) if array else ():
        row = index * len(table) // len(captions)
        # With a row for each caption, an image's rows repeat. Its captions must not become negatives.
        if not listing and len(table) == len(captions) and row and (table[row] == table[row - 1]).all():
            images[index] = images[index - 1]
        vectors.setdefault(images[index], (array, row))
    return [replace(caption, image=image) for caption, image in zip(captions, images, strict=True)]


def open_array(path: Path, dimensions: tuple[int, ...] = (2,)) -> np.ndarray:
    """A ``.npy`` file with one of these numbers of dimensions, mapped and not read."""
    with reading(path, "an array of numbers"):
        array = np.load(require(path), mmap_mode="r")
    if array.ndim not in dimensions:
        raise InputError(f"{path}: expected rows of features, not an array of shape {array.shape}")
    return array


def with_trees(captions: list[Caption], file: TextFile, keep_punctuation: bool) -> Iterator[Caption]:
    """`captions`, each with its tree from `file`, which must spell the same words.

    A caption without phrases may be cut into tokens differently from its tree, and then takes the tree's.
    """
    trees = [tree if keep_punctuation else tree.without_punctuation() for _, tree in stream_trees(file)]
    for index, (caption, tree) in enumerate(zip(captions, trees, strict=False), start=1):
        ours, theirs = " ".join(caption.tokens), " ".join(tree.tokens)
        if ours != theirs and (caption.phrases or [*filter(str.isalnum, ours)] != [*filter(str.isalnum, theirs)]):
            owner = f" (image {caption.image})" if caption.image else ""
            raise InputError(f"{tree.place}: the tree spells {theirs!r}, but caption {index}{owner} is {ours!r}")
        yield replace(caption, tokens=tree.tokens, tree=tree.tree)
    if len(trees) != len(captions):
        raise InputError(f"{file.path}: {len(trees)} trees for {len(captions)} captions")
