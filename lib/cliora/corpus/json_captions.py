"""Captions in JSON: COCO, Karpathy's splits, a list or lines of objects, and the papers' lines of spans."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any

from cliora.corpus.decoding import TextFile
from cliora.corpus.records import Record, find_fields, make_record, make_records
from cliora.corpus.text import normalise
from cliora.corpus.trees import checked_spans
from cliora.corpus.types import Caption, Constituent
from cliora.errors import InputError


def read_json_captions(file: TextFile) -> tuple[str, Iterator[Record]]:
    """The file's kind and its records. JSON Lines are read as they are asked for."""
    path, head = file.path, list(islice(file.filled(), 2))
    try:
        first = json.loads(head[0][1])
    except (ValueError, RecursionError):  # one value over many lines
        first, head = parse_json(file.text(), path), head[:1]
    values: Iterable[tuple[str, Any]] = [(f"{path}, line {head[0][0]}", first)]
    if len(head) > 1:
        values = ((f"{path}, line {number}", parse_json(line, path, number)) for number, line in file.filled())
    if isinstance(first, list) and first and isinstance(first[0], str) and isinstance(first[-1], list):
        return "sentences with spans", starmap(_with_spans, values)
    if len(head) == 1 and isinstance(first, dict) and isinstance(first.get("images"), list):
        return ("COCO", _coco(path, first)) if "annotations" in first else ("Karpathy", _karpathy(path, first))
    if len(head) == 1 and isinstance(first, list):
        values = ((f"{path}, item {number}", value) for number, value in enumerate(first, start=1))
    return "JSON records", chain.from_iterable(starmap(_object, values))


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{place}: truncated, or not JSON ({error.msg})") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {first_line}: not JSON that can be read ({error})") from error


def _field(place: str, entry: Any, key: str, kind: Any = str | int) -> Any:
    if not isinstance(entry, dict) or not isinstance(entry.get(key), kind):
        raise InputError(f"{place}: has no usable {key!r}")
    return entry[key]


def _items(place: str, entry: Any, key: str) -> Iterator[tuple[str, Any]]:
    return ((f"{place}, {key}[{index}]", item) for index, item in enumerate(_field(place, entry, key, list)))


def _coco(path: Path, content: dict[str, Any]) -> Iterator[Record]:
    images = _items(str(path), content, "images")
    files = {str(_field(place, image, "id")): _field(place, image, "file_name") for place, image in images}
    for place, entry in _items(str(path), content, "annotations"):
        if (image := str(_field(place, entry, "image_id"))) not in files:
            raise InputError(f"{place}: image_id {image} is not among the file's images")
        yield make_record(place, _field(place, entry, "caption"), files[image])


def _karpathy(path: Path, content: dict[str, Any]) -> Iterator[Record]:
    for place, image in _items(str(path), content, "images"):
        name = _field(place, image, "filename")
        for own, sentence in _items(place, image, "sentences"):  # the raw text: `tokens` has lost its hyphens
            yield make_record(own, _field(own, sentence, "raw"), name, image.get("split"))


def _object(place: str, entry: Any) -> list[Record]:
    fields = find_fields(list(entry)) if isinstance(entry, dict) else {}
    if "caption" not in fields:
        raise InputError(f"{place}: expected an object with a 'caption' and, if there are images, an 'image'")
    cells = {field: list(entry.values())[index] for field, index in fields.items()}
    return make_records(place, cells["caption"], cells.get("image"), cells.get("split"))


def _with_spans(place: str, value: Any) -> Record:
    """``[sentence, spans]`` or ``[sentence, spans, labels, tags]``, with inclusive spans."""
    if not (isinstance(value, list) and len(value) > 1 and isinstance(value[0], str)):
        raise InputError(f"{place}: expected [sentence, spans, …]")
    tokens = tuple(map(normalise, value[0].split()))
    spans = checked_spans(value[1], len(tokens), place, inclusive=True)
    labels = value[2] if len(value) > 2 else [""] * len(spans)
    if not isinstance(labels, list) or len(labels) != len(spans):
        raise InputError(f"{place}: expected one label for each of the {len(spans)} spans")
    tree = sorted(map(Constituent, spans, map(str, labels)), key=lambda node: (node.span[0], -node.span[1]))
    return Record(Caption(tokens, tree=tuple(tree), place=place))
