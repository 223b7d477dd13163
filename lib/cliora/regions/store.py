"""The region store: one HDF5 file, read an image at a time.

Version 1 has the attributes ``format``, ``version`` and ``extractor``, and for N images of at most M regions,
best first: ``images`` [N] (ids), ``counts`` [N], ``features`` [N, M, F], ``boxes`` [N, M, 4] and ``labels``
[N, M] (indices into ``names``; −1 for none). Rows past an image's count are zero.

Version 2 adds, if the extractor gives a tree over each image's P patches, the fields of an `ImageTree`: ``merges``
[N, P − 1, 2] and ``nodes`` [N, M] (−1 past an image's count).
"""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from cliora.corpus.decoding import reading
from cliora.errors import InputError
from cliora.regions.tree import ImageTree
from cliora.storage import atomic, check_format, require

_KIND, _VERSION = "cliora-regions", 2


class Regions(NamedTuple):
    """One image's m regions, best first."""

    boxes: np.ndarray  # [m, 4]
    features: np.ndarray  # [m, F]
    labels: tuple[str, ...] = ()  # the detector's name for each, if it gives names
    tree: ImageTree | None = None  # over the whole image, if the extractor builds one

    def with_tree(self, tree: ImageTree | None) -> "Regions":
        return self._replace(tree=tree)


def write_store(path: Path, entries: Iterable[tuple[str, Regions]], size: int, count: int, extractor: str) -> None:
    """Stream `size` images into a new store, each with its first `count` regions."""
    images: list[str] = []
    names: dict[str, int] = {}
    # Through Python's file, so that a full disk is an OSError.
    with atomic(path) as temporary, temporary.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs.update(format=_KIND, version=_VERSION, extractor=extractor)
        counts, boxes = np.zeros(size, np.int32), np.zeros((size, count, 4), np.float32)
        labels = np.full((size, count), -1, np.int32)
        for row, (image, found) in zip(range(size), entries, strict=True):
            images.append(image)
            if row == 0:
                dim, tree_shape = found.features.shape[1], found.tree and found.tree.merges.shape
                features = file.create_dataset("features", (size, count, dim), found.features.dtype, fillvalue=0)
                if tree_shape:
                    file.create_dataset("merges", (size, *tree_shape), np.int32)
                    file.create_dataset("nodes", (size, count), np.int32, fillvalue=-1)
            if (found.tree and found.tree.merges.shape) != tree_shape:
                raise InputError(f"{extractor}: images {images[0]} and {image} need trees of one size, or none")
            if not len(found.boxes) or found.features.shape != (len(found.boxes), dim):
                raise InputError(
                    f"{extractor}: image {image} has {len(found.boxes)} boxes and features of shape "
                    f"{found.features.shape}; expected at least one box, each with {dim} features"
                )
            if not (np.isfinite(found.features).all() and np.isfinite(found.boxes).all()):
                raise InputError(f"{extractor}: image {image} has a box or a feature that is not finite")
            counts[row] = m = min(len(found.boxes), count)
            features[row, :m], boxes[row, :m] = found.features[:m], found.boxes[:m]
            if found.tree:
                file["merges"][row], file["nodes"][row, :m] = found.tree.merges, found.tree.nodes[:m]
            for slot, label in enumerate(found.labels[:m]):
                labels[row, slot] = names.setdefault(label, len(names))
        file.update(counts=counts, boxes=boxes, labels=labels)
        file.update(images=np.array(images, h5py.string_dtype()), names=np.array(list(names), h5py.string_dtype()))


class RegionStore:
    """Regions by image id. The features are read when asked for, and each process opens the file for itself."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with reading(self.path, "a region store"), h5py.File(require(self.path), "r", locking=False) as file:
            check_format(self.path, dict(file.attrs), _KIND, _VERSION)
            self.extractor: str = file.attrs["extractor"]
            self.feature_dim: int = file["features"].shape[2]
            self.images: tuple[str, ...] = tuple(file["images"].asstr()[:])
            self.names: tuple[str, ...] = tuple(file["names"].asstr()[:])
        self._rows = {image: row for row, image in enumerate(self.images)}

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, image: str) -> Regions:
        row, data = self._row(image), open_datasets(self, os.getpid())
        kept = slice(data["counts"][row])
        labels = tuple(self.names[index] for index in data["labels"][row, kept] if index >= 0)
        tree = ImageTree(data["merges"][row], data["nodes"][row, kept]) if "merges" in data else None
        return Regions(data["boxes"][row, kept].copy(), data["features"][row, kept], labels, tree)

    def read(self, images: Sequence[str], field: str) -> np.ndarray:
        """The ``features`` [B, M, F], ``boxes`` [B, M, 4], ``labels`` [B, M] or ``counts`` [B] of `images`."""
        data, rows = open_datasets(self, os.getpid())[field], [self._row(image) for image in images]
        return data[rows] if isinstance(data, np.ndarray) else np.stack([data[row] for row in rows])

    def _row(self, image: str) -> int:
        if image not in self._rows:
            raise InputError(f"{self.path}: has no regions for image {image!r}")
        return self._rows[image]


@lru_cache(maxsize=8)
def open_datasets(store: RegionStore, _process: int) -> dict[str, Any]:
    """The stores last read stay open, for each process apart: a handle does not survive a fork.

    The features stay on the disk. The rest is small, and slow to fetch a row at a time.
    """
    file = h5py.File(store.path, "r", locking=False)
    return dict(file) | {name: file[name][:] for name in ("counts", "boxes", "labels")}
