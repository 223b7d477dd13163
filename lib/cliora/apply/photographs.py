"""The regions of the images that a stream of captions names."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from cliora.apply.batches import detect, region_count
from cliora.apply.predictions import stored_size
from cliora.boxes import rescale
from cliora.corpus import Picture
from cliora.corpus.load import Item
from cliora.corpus.pictures import PictureFinder
from cliora.errors import InputError
from cliora.models import Checkpoint
from cliora.regions import Extractor, Regions, RegionStore
from cliora.regions.imported import find_features
from cliora.structure import Parse


class Photographs:
    """Give it a source first: `extract`, `import_features` or `open_store`.

    An image's regions are made once, and wait in the file `spool` for its later captions.
    """

    def __init__(self, checkpoint: Checkpoint, spool: IO[bytes]) -> None:
        self._checkpoint, self._count, self._spool = checkpoint, region_count(checkpoint), spool
        self._finder: PictureFinder | None = None
        self._extractor: Extractor | None = None
        self._store: RegionStore | None = None
        # By image name, or by photograph: where the regions start in the spool, and their labels; or a problem.
        self._known: dict[str | Picture, tuple[int, tuple[str, ...]] | str] = {}
        self.any_found = False

    def extract(self, folder: Path, extractor: Extractor) -> None:
        self._finder, self._extractor = PictureFinder(folder), extractor

    def open_store(self, path: Path) -> None:
        self._store = RegionStore(path)
        self._checkpoint.check_features(self._store.extractor, self._store.feature_dim)

    def import_features(self, folder: Path, items: Iterable[Item]) -> None:
        pictures = {item.caption.image: self._picture(item) for item in items if item.caption.image}
        if (features := find_features(folder, pictures)) is None:
            raise InputError(f"{folder}: has no features in any of the layouts that docs/data.md lists")
        for image, regions in features.read(features.files, pictures):
            self._checkpoint.check_features(features.name, regions.features.shape[-1])
            if image not in self._known:
                self._keep(image, regions)

    def regions(self, items: Mapping[int, Item]) -> dict[int, Regions | str]:
        """Each item's regions, in the corpus's frame as in training, or why there are none."""
        keys = {index: self._key(item) for index, item in items.items() if item.caption.image}
        if self._extractor:
            new = {key: key for key in keys.values() if isinstance(key, Picture) and key not in self._known}
            self.any_found |= any(picture.path.is_file() for picture in new)
            for picture, regions in detect(new, self._extractor, self._count):
                self._keep(picture, regions)
        found = {key: self._read(key) for key in dict.fromkeys(keys.values())}
        self.any_found |= not all(isinstance(own, str) for own in found.values())
        return {index: found[keys[index]] if index in keys else "the caption names no image" for index in items}

    def in_stored_pixels(self, item: Item, parse: Parse) -> Parse:
        """`parse`, with its boxes moved from the corpus's frame to the photograph's, if that is at hand."""
        picture = self._picture(item)
        if picture.size and (size := stored_size(picture)):
            return parse.with_boxes(partial(rescale, size=picture.size, new_size=size))
        return parse

    def _picture(self, item: Item) -> Picture:
        name, own = item.caption.image or "", item.picture
        if self._finder:
            return Picture(self._finder(name).path, own.size if own else None)
        return own or Picture(Path(name))

    def _key(self, item: Item) -> str | Picture:
        name = item.caption.image or ""
        try:
            return self._picture(item) if self._finder else name
        except InputError as error:  # the name fits two files
            self._known[name] = str(error)
            return name

    def _keep(self, key: str | Picture, regions: Regions | str) -> None:
        if isinstance(regions, str):
            self._known[key] = regions
        elif not (len(regions.boxes) and np.isfinite(regions.boxes).all() and np.isfinite(regions.features).all()):
            self._known[key] = "the image has no regions, or some that are not finite"
        else:
            self._known[key] = self._spool.seek(0, os.SEEK_END), regions.labels[: self._count]
            for array in (regions.boxes, regions.features):
                np.save(self._spool, array[: self._count])

    def _read(self, key: str | Picture) -> Regions | str:
        if self._store is not None:
            try:
                return self._store[str(key)]
            except InputError as error:
                return str(error)
        if isinstance(known := self._known.get(key, f"there are no features for image {key!r}"), str):
            return known
        self._spool.seek(known[0])
        return Regions(np.load(self._spool), np.load(self._spool), known[1])
