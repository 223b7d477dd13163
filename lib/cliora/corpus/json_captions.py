"""Captions in JSON: COCO, Karpathy's splits, a list or lines of objects, and the papers' lines of spans."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, starmap
from pathlib import Path
from typing import Any

from cliora.corpus.decoding import TextFile, reading
from cliora.corpus.tables import captions_of_records, find_fields, make_captions
from cliora.corpus.text import normalise
from cliora.corpus.trees import checked_spans
from cliora.corpus.types import Caption, Constituent
from cliora.errors import InputError


def read_json_captions(file: TextFile) -> tuple[str, Iterator[Caption]]:
    """The file's kind and its captions."""
    path, (number, line) = file.path, next(file.filled())
    values: Iterable[tuple[str, Any]]
    try:
        first = json.loads(line)
        values = ((f"{path}, line {number}", parse_json(line, path, number)) for number, line in file.filled())
    except (ValueError, RecursionError):  # one value over many lines
        first = parse_json("\n".join(file.lines), path)
        values = [(f"{path}, line {number}", first)]
    match first:
        case [str(), list(), *_]:
            return "sentences with spans", starmap(_with_spans, values)
        case {"images": [{"caption": str()}, *_] as images}:  # MDETR's
            values = ((f"{path}, images[{index}]", image) for index, image in enumerate(images))
        case {"images": list(images), "annotations": list(annotations)}:
            return "COCO", _coco(path, images, annotations)
        case {"images": [{"sentences": list()}, *_] as images}:
            return "Karpathy", _karpathy(path, images)
        case list():
            items = chain.from_iterable(value if isinstance(value, list) else [value] for _, value in values)
            values = ((f"{path}, item {number}", item) for number, item in enumerate(items, start=1))
    return "JSON records", captions_of_records(chain.from_iterable(starmap(_records, values)))


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{place}: truncated, or not JSON ({error.msg})") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {first_line}: not JSON that can be read ({error})") from error


def _coco(path: Path, images: list, annotations: list) -> Iterator[Caption]:
    with reading(f"{path}, images", "COCO's"):
        files = {str(image["id"]): image for image in images}
    for index, entry in enumerate(annotations):
        with reading(place := f"{path}, annotations[{index}]", "a caption of COCO's"):
            if not (image := files.get(str(entry["image_id"]))):
                raise InputError(f"{place}: image_id {entry['image_id']} is not among the file's images")
            if not entry.get("is_rejected") and not entry.get("is_precanned"):  # VizWiz marks what is no description
                split = entry.get("split", image.get("split"))
                yield from make_captions(place, entry["caption"], image["file_name"] or "", split)


def _karpathy(path: Path, images: list) -> Iterator[Caption]:
    for index, image in enumerate(images):
        with reading(place := f"{path}, images[{index}]", "an image of Karpathy's"):
            for sentence in image["sentences"]:  # the raw text: `tokens` has lost its hyphens
                yield from make_captions(place, sentence["raw"], image["filename"] or "", image.get("split"))


def _records(place: str, entry: Any) -> Iterator[tuple[str, dict]]:
    match entry:
        case {"grounding": dict(inner)}:  # Grounding DINO's
            yield place, entry | inner
        case {"regions": list(regions)} if "caption" not in find_fields(entry):  # Visual Genome's
            yield from chain.from_iterable(_records(place, region) for region in regions)
        case dict():
            yield place, entry
        case _:
            raise InputError(f"{place}: expected an object with a 'caption', not {entry!r:.40}")


def _with_spans(place: str, value: Any) -> Caption:
    """``[sentence, spans]`` or ``[sentence, spans, labels, tags]``, with inclusive spans."""
    with reading(place, "[sentence, spans], or those and a label for each span"):
        tokens = tuple(map(normalise, value[0].split()))
        spans = checked_spans(value[1], len(tokens), place, inclusive=True)
        labels = value[2] if len(value) > 2 else [""] * len(spans)
        nodes = [Constituent(span, str(label)) for span, label in zip(spans, labels, strict=True)]
    tree = sorted(nodes, key=lambda node: (node.span[0], -node.span[1]))
    return Caption(tokens, tree=tuple(tree), place=place)
