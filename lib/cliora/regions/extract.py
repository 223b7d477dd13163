"""Running an extractor over a corpus's pictures, resumably."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from cliora.corpus.pictures import Picture
from cliora.errors import InputError
from cliora.progress import Progress
from cliora.regions.store import Regions, RegionStore, write_store
from cliora.storage import file_fingerprint, fingerprint

_BATCH, _PART = 8, 64  # pictures in a call of the extractor, and in a saved part
_LONGEST_SIDE = 1600  # more than any extractor looks at


class Extractor(Protocol):
    @property
    def name(self) -> str:
        """Identifies the features: two extractors with one name are interchangeable."""

    def __call__(self, images: Sequence[Image.Image], count: int) -> list[Regions]:
        """Up to `count` regions of each image, best first, with boxes as fractions of width and height."""


def pictures_fingerprint(pictures: Mapping[str, Picture]) -> str:
    """Changes if any picture's id, frame or content does. Every file must exist."""
    return fingerprint([(image, p.size, file_fingerprint(p.path)) for image, p in pictures.items()])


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
        part = {image: pictures[image] for image in images[start : start + _PART]}
        parts[folder / f"{fingerprint(name, count, pictures_fingerprint(part))}.h5"] = part
    progress = Progress("regions", len(images), sum(len(part) for file, part in parts.items() if file.exists()))
    for file, part in parts.items():
        if not file.exists():
            found = _extract(list(part.values()), extractor, count)
            write_store(file, zip(part, found, strict=True), len(part), count, name)
            progress.advance(len(part))
        stores |= dict.fromkeys(part, RegionStore(file))

    def entries() -> Iterator[tuple[str, Regions]]:
        for store, own in groupby(pictures, stores.__getitem__):
            with closing(store):  # there may be thousands, and Windows deletes no open file
                yield from ((image, store[image]) for image in own)

    write_store(path, entries(), len(pictures), count, name)
    shutil.rmtree(folder, ignore_errors=True)
    progress.report(f"{len(images)} pictures")
    return RegionStore(path)


def _extract(pictures: list[Picture], extractor: Extractor, count: int) -> list[Regions]:
    found = []
    for start in range(0, len(pictures), _BATCH):
        opened = ((picture.open(), picture.size) for picture in pictures[start : start + _BATCH])
        found += regions_of(opened, extractor, count)
    return found


def regions_of(
    images: Iterable[tuple[Image.Image, tuple[int, int] | None]], extractor: Extractor, count: int
) -> list[Regions]:
    """The regions of one batch of images, with boxes in the frame (width, height) beside each, or else its own."""
    pixels, frames = [], []
    for image, size in images:
        frames.append(np.array((size or image.size) * 2))
        pixels.append(image.copy())
        pixels[-1].thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    found = zip(frames, extractor(pixels, count), strict=True)
    return [regions._replace(boxes=regions.boxes * frame).with_tree(regions.tree) for frame, regions in found]
