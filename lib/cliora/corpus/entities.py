"""Flickr30k Entities as distributed: split lists, ``Sentences/``, ``Annotations/`` and the photographs."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from cliora.corpus.decoding import read_lines
from cliora.corpus.pictures import Picture, image_key
from cliora.corpus.text import normalise
from cliora.corpus.types import SPLITS, Caption, Phrase
from cliora.errors import InputError
from cliora.storage import require
from cliora.structure import Box

_IMAGE_FOLDERS = ("flickr30k-images", "flickr30k_images", "images")
_PHRASE = re.compile(r"\[/EN#(\d+)(\S*)\s([^\[\]]*)\]")


def read_entities(folder: Path, encoding: str | None = None) -> tuple[dict[str, list[Caption]], dict[str, Picture]]:
    """Captions by split, and pictures by id. The image files are not opened, and need not exist."""
    images = next((folder / name for name in _IMAGE_FOLDERS if (folder / name).is_dir()), folder / "images")
    files = {path.stem: path for path in sorted(images.glob("*"))}
    splits: dict[str, list[Caption]] = {}
    pictures: dict[str, Picture] = {}
    for split in SPLITS:
        listing = folder / f"{split}.txt"
        if not listing.is_file():
            continue
        splits[split] = []
        for number, image in read_lines(listing):
            sentences = folder / "Sentences" / f"{image}.txt"
            if image in pictures:
                raise InputError(f"{listing}, line {number}: image {image} is listed twice in this corpus")
            if not sentences.is_file():
                raise InputError(f"{listing}, line {number}: image {image!r} has no captions at {sentences}")
            size, boxes = _read_boxes(folder / "Annotations" / f"{image}.xml")
            pictures[image] = Picture(files.get(image, images / f"{image}.jpg"), size)
            lines = read_lines(sentences, encoding)
            if not lines:
                raise InputError(f"{sentences}: holds no captions")
            splits[split] += [_caption(line, image, boxes, f"{sentences}, line {at}") for at, line in lines]
    if not splits:
        raise InputError(f"{folder}: has Sentences/, but none of train.txt, val.txt and test.txt")
    return splits, pictures


def in_annotated_frames(pictures: dict[str, Picture], folder: Path) -> dict[str, Picture]:
    """`pictures`, each in the frame of its annotation in `folder`, where the boxes of its features lie too."""
    annotations = {image_key(file.stem): file for file in folder.glob("Annotations/*.xml")}
    files = {image: annotations.get(image_key(image)) for image in pictures}
    return pictures | {
        image: replace(pictures[image], size=_read_boxes(file)[0]) for image, file in files.items() if file
    }


def _caption(line: str, image: str, boxes: dict[str, list[Box]], place: str) -> Caption:
    tokens: list[str] = []
    phrases, types = [], []
    pieces = _PHRASE.split(line)  # text, then (chain, types, words, text) for each phrase
    for index in range(0, len(pieces), 4):
        if "[/EN#" in pieces[index]:
            raise InputError(f"{place}: a phrase is not of the form [/EN#<chain>/<type> words]")
        tokens += map(normalise, pieces[index].split())
        if index + 1 < len(pieces):
            chain, start = pieces[index + 1], len(tokens)
            tokens += map(normalise, pieces[index + 3].split())
            if chain in boxes and len(tokens) > start:
                phrases.append(Phrase((start, len(tokens)), tuple(boxes[chain])))
                types.append(tuple(filter(None, pieces[index + 2].split("/"))))
    return Caption(tuple(tokens), image, phrases=tuple(phrases), place=place, phrase_types=tuple(types))


def _read_boxes(path: Path) -> tuple[tuple[int, int], dict[str, list[Box]]]:
    """The size of the annotated photograph, and each chain's boxes, moved from 1-based to 0-based."""
    try:
        root = ElementTree.parse(require(path)).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not well-formed XML ({error})") from error

    def number(element: ElementTree.Element, field: str, place: str) -> float:
        text = element.findtext(field)
        try:
            if math.isfinite(value := float(text or "")):
                return value
        except ValueError:
            pass
        raise InputError(f"{path}{place}: <{field}> must be a number, not {text!r}")

    boxes = defaultdict(list)
    for index, thing in enumerate(root.iter("object"), start=1):
        for box in thing.iter("bndbox"):
            place = f", object {index}"
            x1, y1, x2, y2 = (number(box, side, place) - 1 for side in ("xmin", "ymin", "xmax", "ymax"))
            if x2 < x1 or y2 < y1:
                raise InputError(f"{path}{place}: the box ends before it starts")
            for name in thing.iter("name"):
                boxes[(name.text or "").strip()].append((x1, y1, x2, y2))
    return (int(number(root, "size/width", "")), int(number(root, "size/height", ""))), dict(boxes)
