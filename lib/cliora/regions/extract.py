"""Running an extractor over a corpus's pictures, resumably."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from cliora.corpus.pictures import Picture
from cliora.errors import InputError
from cliora.progress import Progress
from cliora.regions.store import Regions, RegionStore, open_datasets, write_store
from cliora.storage import file_fingerprint, fingerprint

_BATCH, _PART = 8, 64  # pictures in a call of the extractor, and in a saved part
_LONGEST_SIDE = 1600  # more than any extractor looks at


class Extractor(Protocol):
    @property
    def name(self) -> str:
        """Identifies the features: two extractors with one name are interchangeable."""

    def __call__(self, images: Sequence[Image.Image], count: int) -> list[Regions]:
        """Up to `count` regions of each image, best first, with boxes as fractions of width and height."""


def extract_regions(
    pictures: Mapping[str, Picture],
    extractor: Extractor,
    path: str | Path,
    count: int = 36,
    *,
    known: Mapping[str, RegionStore] | None = None,
) -> RegionStore:
    """Extract `count` regions from each of `pictures` into a new store at `path`.

    Finished parts wait in a folder beside `path`, so an interrupted call goes on where it stopped.
    `known` gives the stores from which to take over pictures that the same extractor has seen.
    """
    path, stores = Path(path), dict(known or {})
    if not pictures:
        raise InputError("there are no pictures to extract regions from")
    for image in (images := [image for image in pictures if image not in stores]):  # now, and not an hour into the work
        pictures[image].check()
    folder, name, parts = path.with_name(f"{path.name}.parts"), extractor.name, {}
    for start in range(0, len(images), _PART):
        part = images[start : start + _PART]
        content = [(image, pictures[image].size, file_fingerprint(pictures[image].path)) for image in part]
        parts[folder / f"{fingerprint(name, count, content)}.h5"] = part
    progress = Progress("regions", len(images), sum(len(part) for file, part in parts.items() if file.exists()))
    for file, part in parts.items():
        if not file.exists():
            found = regions_of(((pictures[image].open(), pictures[image].size) for image in part), extractor, count)
            write_store(file, zip(part, found, strict=True), len(part), count, name)
            progress.advance(len(part))
        stores |= dict.fromkeys(part, RegionStore(file))
    write_store(path, ((image, stores[image][image]) for image in pictures), len(pictures), count, name)
    open_datasets.cache_clear()  # Windows deletes no open file
    shutil.rmtree(folder, ignore_errors=True)
    progress.report(f"{len(images)} pictures")
    return RegionStore(path)


def regions_of(
    images: Iterable[tuple[Image.Image, tuple[int, int] | None]], extractor: Extractor, count: int
) -> list[Regions]:
    """The regions of `images`, with boxes in the frame (width, height) beside each, or else its own."""
    images, found = iter(images), []
    while batch := [(image.copy(), size or image.size) for image, size in islice(images, _BATCH)]:
        for image, _ in batch:
            image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        for regions, (_, frame) in zip(extractor([image for image, _ in batch], count), batch, strict=True):
            found.append(regions._replace(boxes=regions.boxes * np.tile(frame, 2)))
    return found
